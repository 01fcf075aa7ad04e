//! Takes one turn of a conversation: writes its request, waits until it is due, and sends it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::body::{Prepared, Template};
use super::conversation::{Conversation, Label};
use super::endpoint::Endpoint;
use super::exchange::exchange;
use super::outcome::Outcome;

/// Writing a longer request on the runtime's threads would hold up the replies that they time.
const SHORT_REQUEST_BYTES: usize = 20 << 10;

pub(super) struct Sender {
    pub(super) endpoint: Endpoint,
    pub(super) template: Template,
    pub(super) timeout: Duration,
    /// The requests of this pass that have gone out.
    pub(super) begun: AtomicU64,
}

/// A conversation under way.
pub(super) struct Open {
    pub(super) conversation: Conversation,
    written: Option<(Label, Prepared)>,
    /// From when its first request was due, to its last reply or the end of its last pause.
    pub(super) span: Option<(Instant, Instant)>,
}

#[derive(Clone, Copy)]
pub(super) enum When {
    At(Instant),
    /// As soon as it is written.
    Written,
    /// After the turn's pause, unless the pass that began at `start` has reached its `end` by then.
    AfterReply {
        start: Instant,
        end: Option<Instant>,
    },
}

pub(super) struct Sent {
    pub(super) label: Label,
    pub(super) due: Instant,
    pub(super) outcome: Outcome,
}

impl Sender {
    /// An open loop writes a request before it is due, and a closed loop in the task that sends it.
    pub(super) fn open(&self, mut conversation: Conversation, writes_now: bool) -> Open {
        let written = writes_now.then(|| conversation.write_next(&self.template));
        Open {
            conversation,
            written: written.flatten(),
            span: None,
        }
    }

    pub(super) async fn send(self: Arc<Self>, mut open: Open, when: When) -> (Open, Option<Sent>) {
        let turn = open.conversation.turns.front();
        let (think, not_before) = turn.map(|it| (it.think, it.not_before)).unwrap_or_default();
        let Some((label, request)) = open
            .written
            .take()
            .or_else(|| self.write(&mut open.conversation))
        else {
            return (open, None);
        };
        let now = Instant::now();
        let (due, end) = match when {
            When::At(due) => (due, None),
            When::Written => (now, None),
            When::AfterReply { start, end } => {
                let replied = open.span.map_or(now, |(_, replied)| replied);
                let thought = replied + think.unwrap_or_default();
                (thought.max(start + not_before).max(now), end)
            }
        };
        let began = open.span.map_or(due, |(began, _)| began);
        if let Some(end) = end.filter(|end| due >= *end) {
            // It keeps its place, or a closed loop would end in a burst of first turns.
            wait_until(Some(end)).await;
            open.span = Some((began, Instant::now()));
            return (open, None);
        }
        wait_until(Some(due)).await;
        self.begun.fetch_add(1, Ordering::Relaxed);
        let outcome = exchange(&self.endpoint, request, due, self.timeout).await;
        open.span = Some((began, due + outcome.total));
        (
            open,
            Some(Sent {
                label,
                due,
                outcome,
            }),
        )
    }

    fn write(&self, conversation: &mut Conversation) -> Option<(Label, Prepared)> {
        match conversation.bytes {
            ..SHORT_REQUEST_BYTES => conversation.write_next(&self.template),
            _ => tokio::task::block_in_place(|| conversation.write_next(&self.template)),
        }
    }
}

pub(super) async fn wait_until(due: Option<Instant>) {
    // A timer rounds up to the next millisecond, even for a time that has passed.
    if let Some(due) = due.filter(|due| *due > Instant::now()) {
        tokio::time::sleep_until(due.into()).await;
    }
}
