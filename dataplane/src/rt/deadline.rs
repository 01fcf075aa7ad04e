//! A timer that is cheap to move.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use monoio::time::{Instant, Sleep, sleep_until};

/// monoio's timer wheel spans two years.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// After a pause, what has arrived meanwhile gets this long to be read before any deadline passes.
const CATCHING_UP: Duration = Duration::from_millis(500);

/// A deadline that is moved for every event but seldom reached. Moving it later only notes the
/// time; the timer beneath is re-armed when it fires early.
pub(crate) struct Deadline {
    timer: Pin<Box<Sleep>>,
    at: Instant,
}

impl Deadline {
    pub(crate) fn after(duration: Duration) -> Self {
        let at = Instant::now() + duration.min(LONGEST);
        let timer = Box::pin(sleep_until(at));
        Self { timer, at }
    }

    pub(crate) fn set(&mut self, duration: Duration) {
        self.set_from(std::time::Instant::now(), duration);
    }

    /// Saves reading the clock again.
    pub(crate) fn set_from(&mut self, now: std::time::Instant, duration: Duration) {
        self.at = Instant::from_std(now + duration.min(LONGEST));
        if self.at < self.timer.deadline() {
            self.timer.as_mut().reset(self.at);
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            if self.timer.deadline() >= self.at {
                let caught_up = super::resumed_at().map(|at| Instant::from_std(at + CATCHING_UP));
                match caught_up.filter(|caught_up| *caught_up > self.at) {
                    Some(caught_up) => self.at = caught_up,
                    None => return Poll::Ready(()),
                }
            }
            self.timer.as_mut().reset(self.at);
        }
    }

    /// Runs `work` until it ends, or gives `None` once the deadline is reached.
    pub(crate) fn within<F: Future>(
        &mut self,
        mut work: Pin<&mut F>,
    ) -> impl Future<Output = Option<F::Output>> {
        poll_fn(move |cx| {
            let poll = work.as_mut().poll(cx);
            self.bound(cx, poll)
        })
    }

    /// Passes on a ready `poll`, or gives `None` once the deadline is reached.
    pub(crate) fn bound<T>(&mut self, cx: &mut Context<'_>, poll: Poll<T>) -> Poll<Option<T>> {
        match poll {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => self.poll(cx).map(|()| None),
        }
    }
}
