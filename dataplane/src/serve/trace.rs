//! Gathers a request's trace while it is answered, for `GET /v1/admin/requests`.

use std::sync::Arc;

use otela_common::tenants::Key;
use otela_common::{Detours, Trace};

use super::context::Incoming;
use crate::dispatch::{InFlight, RequestMetrics};
use crate::message::{Completed, Refusal};

/// A refusal may repeat what its client sent.
const LONGEST_ERROR: usize = 200;

/// What a trace needs of a request that is dropped before its reply ends.
pub(super) struct Tracer {
    id: [u8; 28],
    key: Option<Arc<Key>>,
    refusal: Option<Box<(&'static str, String)>>,
}

impl Tracer {
    /// `None` for a request that came over a link, whose dispatcher has its trace.
    pub(super) fn begin(incoming: &Incoming) -> Option<Self> {
        let lease = incoming.principal.credential.lease();
        Some(Self {
            id: incoming.request.entry.as_ref()?.id,
            key: lease.map(|lease| Arc::clone(lease.key())),
            refusal: None,
        })
    }

    pub(super) fn note(&mut self, refusal: &Refusal) {
        let error = format!("{:.LONGEST_ERROR$}", refusal.error());
        self.refusal = Some(Box::new((refusal.code(), error)));
        self.key = self.key.take().or_else(|| refusal.key().cloned());
    }

    pub(super) fn has_refusal(&self) -> bool {
        self.refusal.is_some()
    }

    #[inline]
    pub(super) fn finish(
        self,
        completed: &Completed<'_>,
        metrics: Option<&RequestMetrics>,
        in_flight: Option<&InFlight>,
        mut detours: Option<Box<Detours>>,
    ) -> Trace {
        let dispatch = completed.dispatch;
        let moves = dispatch.and_then(|it| it.resumed).map_or(0, |it| it.moves);
        if moves > 0 || self.refusal.is_some() {
            let detours = detours.get_or_insert_default();
            (detours.moves, detours.refusal) = (moves, self.refusal.map(|it| *it));
        }
        Trace {
            id: self.id,
            status: completed.status,
            key: self.key,
            group: metrics.map(|it| Arc::clone(&it.group)),
            worker: in_flight.map(|it| Arc::clone(&it.peer)),
            decision: metrics.and_then(|it| it.decision),
            took: dispatch.map(|it| it.took),
            queued: dispatch.and_then(|it| it.queued),
            first_token: dispatch.and_then(|it| it.first_token),
            usage: completed.usage,
            detours,
        }
    }
}
