//! The rank on which a request costs least: its own time to the first token, what its prompt costs
//! later prompts, and what it does to the time for later tokens, its own and those of others.
//!
//! A per cent of the pool's mean first token counts as much as a per cent of its mean time for later
//! tokens. So slowing one reply by a share costs that share of the mean first token, and every
//! part of the cost is a time, forecast from the workers' backlogs and speeds.

use otela_common::{ASSUMED_PREFILL_SPEED, Candidate, PeerLoad, Rates, SECOND};

use super::bound::open_ranks;
use super::choice::{Choice, MAX_COMPARED};
use super::shortest_queue;
use crate::dispatch::prefix::{Popular, Prompt};

/// How far a request slows the others on its rank. With 1 they would share one processor, and with
/// 0 batching would be free. Engines lie in between, and a head cannot see where.
const INTERFERENCE: f32 = 0.5;
/// What a running request costs however early first tokens are, in seconds: some microseconds in
/// each of a reply's hundreds of steps. Without it, a near worker would keep any number of them.
const LEAST_PER_RUNNING: f32 = 0.002;
/// A busy engine's memory is always nearly full, so differences above this share say little.
const FULLEST_MEMORY: f32 = 0.9;
/// A rank takes requests while it runs less than this times the mean of its worker's ranks. That is
/// looser than for sessions, since the cost counts the load already.
const RANK_BOUND: f64 = 1.5;
/// What a lost segment costs a short request, in seconds: the shortest retransmission timeout.
const DELAY_PER_LOSS: f32 = 0.2;
/// Network delays are told apart in steps of this, in seconds, which is about one token's time.
const DELAY_STEP: f32 = 0.01;

pub(super) fn pick(mut choice: Choice<'_>) -> usize {
    let Some(prompt) = &choice.subject.prompt else {
        return shortest_queue::pick(choice);
    };
    let (sample, candidates) = (choice.sample(), choice.candidates);
    let costs = Costs::new(prompt, candidates, sample.clone(), choice.now);
    let cost = |index: usize| {
        let (candidate, load) = (&candidates[index], &candidates[index].peer.load);
        let ranks = open_ranks(load, RANK_BOUND).map(|rank| costs.of(candidate, rank));
        network_delay(load) + ranks.fold(f32::INFINITY, f32::min)
    };
    let holders = (candidates.len() > MAX_COMPARED).then(|| prompt.holders(candidates));
    let places = sample.chain(holders.into_iter().flatten());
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
    let (ranks, start) = (open_ranks(load, RANK_BOUND), random.u8(load.ranks()));
    let rotated = (ranks.clone().filter(|it| *it >= start)).chain(ranks.filter(|it| *it < start));
    cheapest(rotated.map(|rank| (costs.of(candidate, rank), rank)))
}

fn cheapest<T>(costs: impl Iterator<Item = (f32, T)>) -> Option<T> {
    let least = costs.min_by(|a, b| a.0.total_cmp(&b.0));
    least.map(|(_, it)| it)
}

/// The means of the ranks that are compared.
struct Means {
    /// In seconds, as it was expected for their latest prompts.
    first_token: f32,
    running: f32,
    /// The requests on a rank that have had no token yet.
    unanswered: f32,
    speed: f32,
    /// A rank that has not been measured is taken to be this fast, so that it soon is.
    fastest: u32,
    /// The share of memory that is held, and the requests that hold it, on ranks that tell of any.
    memory: f32,
    holding: f32,
}

impl Means {
    fn of<'a>(workers: impl Iterator<Item = &'a PeerLoad>, now: u64) -> Self {
        let (mut ranks, mut running, mut sums) = (0.0, 0.0, Rates::default());
        let (mut speeds, mut unmeasured, mut fastest) = (0.0, 0.0, None);
        let (mut telling, mut memory, mut holding) = (0.0_f32, 0.0, 0.0);
        for worker in workers {
            for rank in worker.ranks() {
                let load = worker.rank(rank);
                let (rates, speed) = (load.intake.rates(now), load.prefill_speed());
                ranks += 1.0;
                let requests = worker.running_on(rank) as f32;
                running += requests;
                if load.memory() > 0.0 {
                    telling += 1.0;
                    memory += load.memory();
                    holding += requests;
                }
                sums.prompts += rates.prompts;
                sums.unanswered += rates.unanswered;
                speeds += speed.unwrap_or(0) as f32;
                unmeasured += f32::from(speed.is_none());
                fastest = fastest.max(speed);
            }
        }
        let fastest = fastest.unwrap_or(ASSUMED_PREFILL_SPEED);
        Self {
            // By Little's law.
            first_token: sums.unanswered / sums.prompts.max(f32::MIN_POSITIVE),
            running: running / ranks,
            unanswered: sums.unanswered / ranks,
            speed: (speeds + unmeasured * fastest as f32) / ranks,
            fastest,
            memory: memory / telling.max(1.0),
            holding: holding / telling.max(1.0),
        }
    }

    /// The memory of a rank that tells of none, which would otherwise draw every new prompt. One
    /// request is left out, since it may be newer than a true figure of zero.
    fn untold_memory(&self, running: f32) -> f32 {
        self.memory * ((running - 1.0) / (self.holding - 1.0).max(1.0)).clamp(0.0, 1.0)
    }
}

/// What the costs of one prompt on all ranks are worked out from.
struct Costs<'a> {
    prompt: &'a Prompt,
    popular: Option<Popular>,
    means: Means,
    now: u64,
}

impl<'a> Costs<'a> {
    fn new(
        prompt: &'a Prompt,
        candidates: &[Candidate],
        sample: impl Iterator<Item = usize>,
        now: u64,
    ) -> Self {
        Self {
            prompt,
            popular: prompt.popular(candidates),
            means: Means::of(sample.map(|index| &*candidates[index].peer.load), now),
            now,
        }
    }

    /// In seconds.
    fn of(&self, candidate: &Candidate, rank: u8) -> f32 {
        let (means, load) = (&self.means, candidate.peer.load.rank(rank));
        let running = candidate.peer.load.running_on(rank) as f32;
        let told = Some(load.memory()).filter(|it| *it > 0.0);
        let memory = (told.unwrap_or_else(|| means.untold_memory(running))).min(FULLEST_MEMORY);
        let uncached = self.prompt.uncached_on(candidate, rank);
        let bytes = (self.popular).map_or(uncached, |it| it.charge(uncached, running));
        let reading = bytes / load.prefill_speed().unwrap_or(means.fastest) as f32;
        // The engine's count is up to a second old, and some of that queue has gone since.
        let waiting = (load.backlog(self.now) + load.queued() / 2) as f32 / SECOND as f32;

        // The pool has that much more to read, which delays as many as usually wait on a rank. The
        // bytes also push others out of the cache, which is the memory that is not held, and the
        // conversations that hold the rest will miss theirs.
        let later_prompts = bytes / means.speed * (means.unanswered + memory / (1.0 - memory));
        // Its reply stands still while the rank reads, and each step goes through the held memory.
        let own_reply = means.first_token * (load.intake.rates(self.now).reading + memory);
        // Its reading holds up the other replies, and it is one more in their batch. In the pool's
        // terms, a second of a rank's replies is worth as many as it usually has unanswered.
        let crowd = running / (means.running + 1.0);
        let other_replies = INTERFERENCE * crowd * (reading * means.unanswered + means.first_token);

        waiting + reading + later_prompts + own_reply + other_replies + LEAST_PER_RUNNING * running
    }
}

/// In whole steps, or microseconds of difference would give one idle worker every new prompt.
fn network_delay(load: &PeerLoad) -> f32 {
    let seconds = load.round_trip() as f32 / SECOND as f32 + load.loss() * DELAY_PER_LOSS;
    (seconds / DELAY_STEP).floor() * DELAY_STEP
}
