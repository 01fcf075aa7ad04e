//! Receives a body that did not come with its header. What its sender only announces costs nothing.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use crate::message::body::{Body, POOLED_BYTES, Pace};
use crate::message::http::{BodyDecoder, Framing};
use crate::message::{Fault, Refusal};
use crate::rt::{Buf, Deadline, Socket};
use crate::state::State;

/// A body slower than this, beyond the allowance of `body_timeout`, only ties up memory.
const MIN_BODY_BYTES_PER_SECOND: u64 = 1024;
const MAX_RESERVED_BY_A_THREAD: usize = 64 << 20;

thread_local! {
    static RESERVED: Cell<usize> = const { Cell::new(0) };
}

/// Room that is made before its bytes have come, which saves copying them.
struct Reservation(usize);

impl Reservation {
    fn make(length: u64, bytes: &mut Buf) -> Option<Self> {
        let size = length.min(POOLED_BYTES as u64) as usize;
        (RESERVED.get() + size <= MAX_RESERVED_BY_A_THREAD).then(|| {
            RESERVED.set(RESERVED.get() + size);
            bytes.reserve(size);
            Self(size)
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.set(RESERVED.get() - self.0);
    }
}

pub(super) async fn receive(
    socket: &mut Socket,
    framing: Framing,
    body: &mut Body,
    limit: usize,
    state: &State,
    deadline: &mut Deadline,
) -> Result<(), Refusal> {
    let mut watch = Watch::new(state, deadline);
    let budget = &state.budget;
    let mut decoder = BodyDecoder::new(framing);
    let length = match framing {
        Framing::Length(length) => Some(length),
        _ => None,
    };
    let reservation = length.and_then(|length| Reservation::make(length, &mut body.bytes));
    loop {
        let held = body.len();
        let is_done = if let Some(length) = length
            && (reservation.is_some() || held >= POOLED_BYTES)
        {
            let missing = length as usize - held;
            body.make_room(missing.min(Socket::DIRECT_READ), budget);
            let read = socket.read_onto(&mut body.bytes, missing);
            match watch.over(read, held).await? {
                0 => return Err(Fault::Cancelled.into()),
                count => count == missing,
            }
        } else {
            if socket.input.is_empty() {
                watch.over(socket.fill(), held).await?;
            }
            body.make_room(socket.input.len(), budget);
            let used = decoder.decode(&socket.input, &mut body.bytes)?;
            socket.input.consume(used);
            decoder.is_done()
        };
        body.settle_fairly(limit, budget).await?;
        if is_done {
            return Ok(());
        }
    }
}

/// Gives up on a body that is too slow.
struct Watch<'a> {
    state: &'a State,
    deadline: &'a mut Deadline,
    started: Instant,
    pace: Pace,
}

impl<'a> Watch<'a> {
    fn new(state: &'a State, deadline: &'a mut Deadline) -> Self {
        let started = Instant::now();
        Self {
            state,
            deadline,
            started,
            pace: Pace::new(started),
        }
    }

    async fn over<T>(
        &mut self,
        read: impl Future<Output = io::Result<T>>,
        held: usize,
    ) -> Result<T, Refusal> {
        let (mut read, mut now) = (pin!(read), Instant::now());
        let began = now;
        let limit = patience(self.state.limits.body_timeout, now - self.started, held);
        loop {
            if self.pace.is_hoarding(now, held, &self.state.budget) {
                return Err(Fault::Busy.into());
            }
            let left = limit.saturating_sub(now - began);
            self.deadline.set_from(now, Pace::next_look(held, left));
            if let Some(read) = self.deadline.within(read.as_mut()).await {
                return Ok(read.map_err(|_| Fault::Cancelled)?);
            }
            now = Instant::now();
            if now - began >= limit {
                return Err(Refusal::too_slow("body", "routing.body_timeout"));
            }
        }
    }
}

/// How long the next bytes of a body may take.
fn patience(timeout: Duration, elapsed: Duration, received: usize) -> Duration {
    let earned = Duration::from_millis(received as u64 * 1000 / MIN_BODY_BYTES_PER_SECOND);
    timeout.min(timeout.saturating_add(earned).saturating_sub(elapsed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_upload_never_runs_out_of_time_and_a_trickle_does() {
        let seconds = Duration::from_secs;
        assert_eq!(
            patience(seconds(30), seconds(3600), 3600 << 10),
            seconds(30)
        );
        assert_eq!(patience(seconds(30), seconds(25), 1 << 10), seconds(6));
        assert_eq!(patience(seconds(30), seconds(40), 1 << 10), seconds(0));
    }
}
