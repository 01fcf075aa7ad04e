//! The candidate with the earliest expected first token: the way there, its backlog, and then the
//! part of the prompt that it has not cached, at its own speed. What that reading costs the
//! requests that run there counts too, or a busy pool would read the same prefixes over and over.

use std::sync::atomic::Ordering::Relaxed;

use otela_common::{ASSUMED_PREFILL_SPEED, Candidate, PeerLoad, SECOND};

use super::bound::open_ranks;
use super::choice::Choice;
use super::shortest_queue;
use crate::dispatch::prefix::Prompt;

/// Each running request slows a new one by about this much, in seconds: one step of decoding.
const DELAY_PER_RUNNING: f32 = 0.01;
/// Reading a prompt holds up the tokens of each running request. A second of that counts for this
/// much beside a second to the first token.
const WEIGHT_OF_STALL: f32 = 0.1;
/// The wait for KV memory is taken to be this, in seconds, when half is held. It grows as a queue's
/// does, up to that of the fullest memory.
const DELAY_AT_HALF_MEMORY: f32 = 0.1;
const FULLEST_MEMORY: f32 = 0.98;
/// Other requests will use a popular prefix too, so the one that brings it to another rank is
/// charged only this share. In full, a system prompt would keep all agents on a few workers.
const SHARE_OF_POPULAR: f32 = 0.5;
/// What a lost segment costs a short request, in seconds: the shortest retransmission timeout.
const DELAY_PER_LOSS: f32 = 0.2;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let Some(prompt) = &choice.subject.prompt else {
        return shortest_queue::pick(choice);
    };
    let (sample, candidates) = (choice.sample(), choice.candidates);
    let costs = Costs::new(prompt, candidates, sample.clone(), choice.now);
    let cost = |index: usize| {
        let (candidate, load) = (&candidates[index], &candidates[index].peer.load);
        let ranks = open_ranks(load).map(|rank| costs.of(candidate, rank));
        network_delay(load) + ranks.fold(f32::INFINITY, f32::min)
    };
    let places = sample.chain(prompt.holders(candidates));
    cheapest(places.map(|index| (cost(index), index))).unwrap_or(0)
}

/// The best rank of the candidate that was picked.
pub(super) fn pick_rank(
    prompt: &Prompt,
    candidate: &Candidate,
    now: u64,
    random: &mut fastrand::Rng,
) -> Option<u8> {
    let costs = Costs::new(prompt, std::slice::from_ref(candidate), 0..1, now);
    let load = &candidate.peer.load;
    let (ranks, start) = (open_ranks(load), random.u8(load.ranks()));
    let rotated = (ranks.clone().filter(|it| *it >= start)).chain(ranks.filter(|it| *it < start));
    cheapest(rotated.map(|rank| (costs.of(candidate, rank), rank)))
}

fn cheapest<T>(costs: impl Iterator<Item = (f32, T)>) -> Option<T> {
    let least = costs.min_by(|a, b| a.0.total_cmp(&b.0));
    least.map(|(_, it)| it)
}

/// What the costs of one prompt on all ranks are worked out from.
struct Costs<'a> {
    prompt: &'a Prompt,
    /// Its bytes after the prefix that is popular.
    own_bytes: f32,
    /// A rank that has not been measured is given the benefit of the doubt, so that it soon is.
    fastest: u32,
    now: u64,
}

impl<'a> Costs<'a> {
    fn new(
        prompt: &'a Prompt,
        candidates: &[Candidate],
        sample: impl Iterator<Item = usize>,
        now: u64,
    ) -> Self {
        let speeds = sample.flat_map(|index| {
            let load = &candidates[index].peer.load;
            (load.ranks()).filter_map(|rank| load.rank(rank).prefill_speed())
        });
        Self {
            prompt,
            own_bytes: prompt.beyond_popular(candidates) as f32,
            fastest: speeds.max().unwrap_or(ASSUMED_PREFILL_SPEED),
            now,
        }
    }

    /// In seconds.
    fn of(&self, candidate: &Candidate, rank: u8) -> f32 {
        let (worker, load) = (&candidate.peer.load, candidate.peer.load.rank(rank));
        let uncached = self.prompt.uncached_on(candidate, rank);
        // A new rank is charged nothing for it, or it might never be tried.
        let is_new = load.cache_volume.load(Relaxed) == 0;
        let share = if is_new { 0.0 } else { SHARE_OF_POPULAR };
        let bytes = uncached - (1.0 - share) * (uncached - self.own_bytes).max(0.0);
        let prefill = bytes / load.prefill_speed().unwrap_or(self.fastest) as f32;
        // The engine's count is up to a second old, and some of that queue has gone since.
        let wait = (load.backlog(self.now) + load.queued() / 2) as f32 / SECOND as f32;
        let (running, memory) = (
            worker.running_on(rank) as f32,
            load.memory().min(FULLEST_MEMORY),
        );
        wait + prefill
            + running * (DELAY_PER_RUNNING + WEIGHT_OF_STALL * prefill)
            + DELAY_AT_HALF_MEMORY * memory / (1.0 - memory)
    }
}

/// In whole steps, or microseconds of difference would give one idle worker every new prompt.
fn network_delay(load: &PeerLoad) -> f32 {
    let seconds = load.round_trip() as f32 / SECOND as f32 + load.loss() * DELAY_PER_LOSS;
    (seconds / DELAY_PER_RUNNING).floor() * DELAY_PER_RUNNING
}
