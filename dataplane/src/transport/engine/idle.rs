//! Engine connections that wait for the next request.

use std::cell::RefCell;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use otela_common::Endpoint;

use crate::rt::Socket;

/// vLLM, SGLang and llama.cpp close an idle connection after five seconds.
const MAX_IDLE_TIME: Duration = Duration::from_secs(3);
const MAX_IDLE_PER_ENGINE: usize = 1024;

#[derive(Default)]
pub(crate) struct IdleSockets(RefCell<HashMap<Endpoint, Vec<(Socket, Instant)>>>);

impl IdleSockets {
    pub(super) fn put(&self, addr: Endpoint, mut socket: Socket) {
        let mut by_addr = self.0.borrow_mut();
        let idle = by_addr.entry(addr).or_default();
        socket.expect_little();
        if idle.len() < MAX_IDLE_PER_ENGINE && is_quiet(&mut socket) {
            idle.push((socket, Instant::now()));
        }
    }

    /// The most recently used, so that the others expire after a burst.
    pub(super) fn take(&self, addr: &Endpoint) -> Option<Socket> {
        let mut by_addr = self.0.borrow_mut();
        let idle = by_addr.get_mut(addr)?;
        let mut sockets = std::iter::from_fn(|| idle.pop());
        sockets.find_map(|(mut socket, _)| is_quiet(&mut socket).then_some(socket))
    }

    pub(crate) fn close_expired(&self, now: Instant) {
        self.0.borrow_mut().retain(|_, idle| {
            idle.retain(|(_, since)| now.duration_since(*since) < MAX_IDLE_TIME);
            !idle.is_empty()
        });
    }
}

/// Neither closed nor spoken on. The read that this starts is the one that the next reply ends.
fn is_quiet(socket: &mut Socket) -> bool {
    let nobody = &mut Context::from_waker(Waker::noop());
    socket.input.is_empty() && socket.poll_fill(nobody).is_pending()
}
