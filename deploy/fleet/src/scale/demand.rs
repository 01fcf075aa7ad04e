//! The heads' answers to `GET /v1/demand`, and what they add up to for one model.

use std::collections::BTreeMap;
use std::time::Duration;

use otela_common::GroupDemand;
use otela_controlplane::api::Demand;

/// The service that every job offers.
const SERVICE: &str = "llm";

/// Each head's answer, by its URL.
pub(crate) type Answers = BTreeMap<String, Demand>;

/// One model at all the heads that answered.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    pub(crate) workers: usize,
    pub(crate) running: usize,
    pub(crate) queued: usize,
    /// Since the reading before, as is the next.
    pub(crate) was_used: bool,
    pub(crate) has_refused: bool,
    /// Requests since then, served or not, and those of them that found no free worker or none.
    pub(crate) arrived: u64,
    pub(crate) refused: u64,
    /// How long ago it was last asked for while nobody served it.
    pub(crate) missed: Option<Duration>,
}

impl Reading {
    pub(crate) fn of(model: &str, answers: &Answers, earlier: &Answers) -> Self {
        let mut sum = Self::default();
        for (head, demand) in answers {
            let served = served_in(demand, model);
            // Every head sees the same workers, but only its own requests.
            sum.workers = sum.workers.max(served.workers);
            sum.running += served.running as usize;
            sum.queued += served.queued as usize;
            if let Some(before) = earlier.get(head) {
                // A counter that has fallen has started again.
                let added = |now: u64, before| now.checked_sub(before).unwrap_or(now);
                let in_vain = added(unserved_in(demand, model), unserved_in(before, model));
                let before = served_in(before, model);
                let requests = added(served.requests, before.requests);
                let refused = added(served.refused, before.refused);
                sum.was_used |= requests > 0;
                sum.has_refused |= refused > 0;
                sum.arrived += requests + in_vain;
                sum.refused += refused + in_vain;
            }
            let missed = (demand.unserved.iter())
                .filter(|wish| wish.service == SERVICE && wish.model == model)
                .map(|wish| Duration::from_secs(wish.idle_seconds.into()));
            sum.missed = missed.chain(sum.missed).min();
        }
        sum
    }

    pub(crate) fn open(&self) -> usize {
        self.running + self.queued
    }
}

fn unserved_in(demand: &Demand, model: &str) -> u64 {
    let mut wishes = demand.unserved.iter();
    let wish = wishes.find(|wish| wish.service == SERVICE && wish.model == model);
    wish.map_or(0, |wish| wish.refused)
}

fn served_in(demand: &Demand, model: &str) -> GroupDemand {
    let is_it = |it: &&GroupDemand| it.service == SERVICE && it.model.as_deref() == Some(model);
    demand
        .models
        .iter()
        .find(is_it)
        .cloned()
        .unwrap_or_default()
}
