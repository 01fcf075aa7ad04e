//! The heads' answers to `GET /v1/demand`, and what they add up to for one model.

use std::collections::BTreeMap;
use std::time::Duration;

use otela_controlplane::api::{Demand, Served};

/// The service that every job offers.
const SERVICE: &str = "llm";

/// Each head's answer, by its URL.
pub(crate) type Answers = BTreeMap<String, Demand>;

/// One model at all the heads that answered.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub(super) workers: usize,
    pub(super) running: usize,
    pub(super) queued: usize,
    /// Since the reading before, as is the next.
    pub(super) was_used: bool,
    pub(super) has_refused: bool,
    /// How long ago it was last asked for while nobody served it.
    pub(super) missed: Option<Duration>,
}

impl Reading {
    pub(super) fn of(model: &str, answers: &Answers, earlier: &Answers) -> Self {
        let mut sum = Self::default();
        for (head, demand) in answers {
            let served = served_in(demand, model);
            // Every head sees the same workers, but only its own requests.
            sum.workers = sum.workers.max(served.workers);
            sum.running += served.running as usize;
            sum.queued += served.queued as usize;
            if let Some(before) = earlier.get(head).map(|demand| served_in(demand, model)) {
                let has_counted = |now, before| now != before && now > 0;
                sum.was_used |= has_counted(served.requests, before.requests);
                sum.has_refused |= has_counted(served.refused, before.refused);
            }
            let missed = (demand.unserved.iter())
                .filter(|wish| wish.service == SERVICE && wish.model == model)
                .map(|wish| Duration::from_secs(wish.idle_seconds.into()));
            sum.missed = missed.chain(sum.missed).min();
        }
        sum
    }

    pub(super) fn open(&self) -> usize {
        self.running + self.queued
    }
}

fn served_in(demand: &Demand, model: &str) -> Served {
    let is_it = |it: &&Served| it.service == SERVICE && it.model.as_deref() == Some(model);
    demand
        .models
        .iter()
        .find(is_it)
        .cloned()
        .unwrap_or_default()
}
