//! A dispatcher's hold on the load of the worker at the other end of a link.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use otela_common::{PeerId, PeerLoad, SECOND, Snapshot, ticks};

use super::driver::LinkEvent;
use super::frame::{Wish, rank_report};
use crate::transport::load_sink::LoadSink;

/// A worker is heard on so many hashes a second, about 160 prompts of 64 KiB, so that it cannot
/// push the others' out of the index at once. It may be two whole answers ahead of that.
const HASHES_PER_SECOND: u64 = 1 << 14;
const HASHES_AHEAD: u64 = 2 * Wish::MOST_HASHES as u64 * SECOND / HASHES_PER_SECOND;

/// The worker's load, which this link keeps current for as long as it lives.
pub(super) struct Subscription {
    load: Option<Arc<PeerLoad>>,
    is_direct: bool,
}

impl Subscription {
    pub(super) fn new(is_direct: bool) -> Self {
        Self {
            load: None,
            is_direct,
        }
    }

    pub(super) fn hear(
        &mut self,
        snapshot: &Snapshot,
        sink: &LoadSink,
        worker: PeerId,
        event: LinkEvent<'_>,
    ) {
        let Some(peer) = snapshot.peers.get(&worker) else {
            return;
        };
        let (load, now) = (&peer.load, ticks(Instant::now()));
        // A worker that dropped out of the table for a while has a new record.
        if !self
            .load
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(known, load))
        {
            load.link_opened(self.is_direct);
            *self = Self {
                load: Some(Arc::clone(load)),
                is_direct: self.is_direct,
            };
        }
        match event {
            LinkEvent::Load(report) => sink.hear(load, report, now),
            LinkEvent::Ranks(ranks) => load.hear_ranks(ranks.iter().map(rank_report), now),
            LinkEvent::Prompt(prompt) => {
                if takes_hashes(load, prompt.hashes.len(), now) {
                    sink.hear_prompt(peer, prompt);
                }
            }
            LinkEvent::Request(_) | LinkEvent::Follow(_) => {}
        }
    }
}

/// Whether `worker` may tell so many more hashes, which are then counted.
fn takes_hashes(worker: &PeerLoad, count: usize, now: u64) -> bool {
    let time = count as u64 * SECOND / HASHES_PER_SECOND;
    let later = |due_at: u64| Some(due_at.max(now) + time).filter(|it| *it <= now + HASHES_AHEAD);
    (worker.following.hashes_due_at)
        .fetch_update(Relaxed, Relaxed, later)
        .is_ok()
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.load
            .as_ref()
            .inspect(|load| load.link_closed(self.is_direct));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_heard_on_two_answers_at_once_and_then_on_16384_hashes_a_second() {
        let worker = PeerLoad::default();
        let heard = |now| {
            1024 * (0..1000)
                .filter(|_| takes_hashes(&worker, 1024, now))
                .count()
        };
        assert_eq!([SECOND, 2 * SECOND].map(heard), [131_072, 16_384]);
    }
}
