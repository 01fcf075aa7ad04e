//! What a head notes of each request that it has routed or refused, so that an operator can ask later.
//!
//! Each thread has a ring of its own, which the control plane empties. A full ring loses its oldest entry.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;

use crate::tenants::Key;
use crate::{GroupLoad, Peer, Usage};

const RING_LENGTH: usize = 1024;

/// One finished request. A plain one allocates nothing, and none holds any of its header or body.
#[derive(Debug)]
pub struct Trace {
    /// As in `X-Otela-Request-Id`. It begins with the request's arrival in Unix nanoseconds.
    pub id: [u8; 28],
    /// What the reply meant: 502 if it was cut, and 499 if its client left.
    pub status: u16,
    /// Its client's key.
    pub key: Option<Arc<Key>>,
    /// The identity group that it matched.
    pub group: Option<Arc<CachePadded<GroupLoad>>>,
    /// The worker that answered.
    pub worker: Option<Arc<Peer>>,
    /// How the worker of its last attempt was chosen.
    pub decision: Option<Decision>,
    /// From finding its group to the end of its reply.
    pub took: Option<Duration>,
    /// Its wait for a free worker.
    pub queued: Option<Duration>,
    /// From finding its group to a stream's first token.
    pub first_token: Option<Duration>,
    /// What the reply reported.
    pub usage: Option<Usage>,
    /// `None` for a plain request.
    pub detours: Option<Box<Detours>>,
}

/// What the policy saw when it chose a worker.
#[derive(Clone, Copy, Debug)]
pub struct Decision {
    /// The policy's name.
    pub policy: &'static str,
    /// The connected workers of the group.
    pub workers: u32,
    /// The requests that the chosen one had already.
    pub running: u32,
    /// The bytes of the prompt that it was thought not to have cached, if the policy reads prompts.
    pub uncached_bytes: Option<u32>,
}

/// What happened to a request besides one attempt that was answered.
#[derive(Clone, Debug, Default)]
pub struct Detours {
    /// The alias that it asked for.
    pub alias: Option<String>,
    /// The attempts that came to nothing, each with the reason.
    pub setbacks: Vec<(Arc<Peer>, String)>,
    /// How often its stream moved to another worker.
    pub moves: u32,
    /// The code and the text of this node's refusal.
    pub refusal: Option<(&'static str, String)>,
}

/// One thread's ring. It is made at the first request, so a worker has none.
#[derive(Debug, Default)]
pub(crate) struct Ring(OnceLock<ArrayQueue<Trace>>);

impl Ring {
    pub(crate) fn push(&self, trace: Trace) {
        let queue = self.0.get_or_init(|| ArrayQueue::new(RING_LENGTH));
        queue.force_push(trace);
    }

    /// Oldest first. It ends even if its thread goes on adding.
    pub(crate) fn take(&self) -> impl Iterator<Item = Trace> {
        std::iter::from_fn(|| self.0.get()?.pop()).take(RING_LENGTH)
    }
}
