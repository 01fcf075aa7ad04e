//! A dispatcher's hold on the load of the worker at the other end of a link.

use std::sync::Arc;
use std::time::Instant;

use otela_common::{PeerId, PeerLoad, Report, Snapshot, ticks};

use crate::transport::load_sink::LoadSink;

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
        report: Report,
    ) {
        let Some(load) = snapshot.peers.get(&worker).map(|peer| &peer.load) else {
            return;
        };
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
        sink.hear(load, report, ticks(Instant::now()));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.load
            .as_ref()
            .inspect(|load| load.link_closed(self.is_direct));
    }
}
