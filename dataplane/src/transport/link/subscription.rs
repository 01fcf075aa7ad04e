//! A dispatcher's hold on the load of the worker at the other end of a link.

use std::sync::Arc;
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
    /// When the hashes that it has told would all have been due.
    hashes_due_at: u64,
}

impl Subscription {
    pub(super) fn new(is_direct: bool) -> Self {
        Self {
            load: None,
            is_direct,
            hashes_due_at: 0,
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
                ..*self
            };
        }
        match event {
            LinkEvent::Load(report) => sink.hear(load, report, now),
            LinkEvent::Ranks(ranks) => load.hear_ranks(ranks.iter().map(rank_report), now),
            LinkEvent::Prompt(prompt) => {
                let time = prompt.hashes.len() as u64 * SECOND / HASHES_PER_SECOND;
                let due_at = self.hashes_due_at.max(now) + time;
                if due_at <= now + HASHES_AHEAD {
                    self.hashes_due_at = due_at;
                    sink.hear_prompt(peer, prompt);
                }
            }
            LinkEvent::Request(_) | LinkEvent::Follow(_) => {}
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.load
            .as_ref()
            .inspect(|load| load.link_closed(self.is_direct));
    }
}
