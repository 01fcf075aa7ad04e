//! Gathers a request's trace while it is answered, for `GET /v1/admin/requests`.

use std::sync::Arc;

use otela_common::Trace;
use otela_common::tenants::Key;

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

    /// `None` if this node answered by itself and without an error, as for `/v1/models`.
    #[inline]
    pub(super) fn finish(
        self,
        completed: &Completed<'_>,
        metrics: Option<&RequestMetrics>,
        in_flight: Option<&InFlight>,
    ) -> Option<Trace> {
        if metrics.is_none() && in_flight.is_none() && self.refusal.is_none() {
            return None;
        }
        let (mut detours, dispatch) = (
            metrics.and_then(|it| it.detours.clone()),
            completed.dispatch,
        );
        let moves = dispatch.and_then(|it| it.resumed).map_or(0, |it| it.moves);
        if moves > 0 || self.refusal.is_some() {
            let detours = detours.get_or_insert_default();
            (detours.moves, detours.refusal) = (moves, self.refusal.map(|it| *it));
        }
        Some(Trace {
            id: self.id,
            status: completed.status,
            key: self.key,
            group: metrics.map(|it| Arc::clone(&it.group)),
            worker: in_flight.map(|it| Arc::clone(&it.peer)),
            decision: metrics.and_then(|it| it.decision),
            took: metrics.map(|it| completed.ended - it.started),
            queued: dispatch.and_then(|it| it.queued),
            first_token: dispatch.and_then(|it| it.first_token),
            usage: completed.usage,
            detours,
        })
    }
}
