//! The baselines: other routers' rules, simplified, and an all-knowing one. Each is told the truth
//! about every rank, with no delay, which no real router is.

use foldhash::HashMap;
use otela_common::stir;

use super::engine::Engine;
use super::rank::Rank;
use super::work::Job;

/// SGLang's defaults.
const MATCH_THRESHOLD: f64 = 0.3;
const SKEW_DIFFERENCE: usize = 64;
const SKEW_RATIO: f64 = 1.5;
/// The time to the first token that DualMap is given as its target, in seconds.
const DUAL_MAP_TARGET: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    /// The longest match if it is over 30% and the load is not skewed; else the shortest queue.
    Sglang,
    /// The least of uncached prefill plus active blocks.
    Dynamo,
    /// The least product of prefill and batch size.
    LMetric,
    /// Of the two ranks that the prefix hashes to, the longer match, unless that misses the target.
    DualMap,
    /// The earliest first token, with the time that the prompt takes to read added `again` so many
    /// times, and so many times more `for_each` request there. Those stand for its cost to others.
    AllKnowing { again: f64, for_each: f64 },
}

impl Rule {
    pub(super) const EARLIEST: Self = Self::all_knowing(0.0, 0.0);
    pub(super) const ALL: [Self; 9] = [
        Self::Sglang,
        Self::Dynamo,
        Self::LMetric,
        Self::DualMap,
        Self::EARLIEST,
        Self::all_knowing(1.0, 0.0),
        Self::all_knowing(0.0, 1.0 / 16.0),
        Self::all_knowing(0.0, 1.0 / 4.0),
        Self::all_knowing(0.0, 1.0),
    ];

    const fn all_knowing(again: f64, for_each: f64) -> Self {
        Self::AllKnowing { again, for_each }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Sglang => "sglang-rule",
            Self::Dynamo => "dynamo-rule",
            Self::LMetric => "lmetric-rule",
            Self::DualMap => "dualmap-rule",
            Self::AllKnowing { .. } => "all-knowing",
        }
    }
}

/// A rule, with what it remembers.
pub(super) struct Baseline {
    rule: Rule,
    /// How many requests have had each block, for DualMap.
    seen: HashMap<u64, usize>,
    requests: usize,
}

impl Baseline {
    pub(super) fn new(rule: Rule) -> Self {
        Self {
            rule,
            seen: HashMap::default(),
            requests: 0,
        }
    }

    /// Returns an engine, and one of its ranks.
    pub(super) fn pick(
        &mut self,
        engines: &[Engine<'_>],
        request: usize,
        job: &Job,
    ) -> (usize, usize) {
        let ranks = Vec::from_iter(engines.iter().flat_map(|engine| &engine.ranks));
        let all = || 0..ranks.len();
        let prefill = |rank: &Rank<'_>| rank.unread() + rank.uncached(job);
        let place = match self.rule {
            Rule::AllKnowing { again, for_each } => least(&ranks, all(), |it| {
                let weight = again + for_each * it.requests() as f64;
                it.first_token_in(job) + weight * it.reading_time(job)
            }),
            Rule::Dynamo => least(&ranks, all(), |it| prefill(it) + it.active_tokens()),
            Rule::LMetric => least(&ranks, all(), |it| prefill(it) * (it.requests() + 1) as f64),
            Rule::Sglang => sglang(&ranks, job),
            Rule::DualMap => {
                let key = self.key(job, ranks.len()).unwrap_or(!(request as u64));
                dual_map(&ranks, job, key)
            }
        };
        let each = ranks.len() / engines.len();
        (place / each, place % each)
    }

    /// The end of the shortest prefix that is not more of the traffic than two ranks should take.
    fn key(&mut self, job: &Job, ranks: usize) -> Option<u64> {
        self.requests += 1;
        job.blocks.iter().copied().find(|id| {
            let count = self.seen.entry(*id).or_default();
            *count += 1;
            (*count - 1) * ranks <= 2 * self.requests
        })
    }
}

/// Ties go to the rank with the fewest requests.
fn least(
    ranks: &[&Rank<'_>],
    among: impl Iterator<Item = usize>,
    cost: impl Fn(&Rank<'_>) -> f64,
) -> usize {
    let costs = among.map(|place| (cost(ranks[place]), ranks[place].requests(), place));
    let least = costs.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    least.map_or(0, |(.., place)| place)
}

fn sglang(ranks: &[&Rank<'_>], job: &Job) -> usize {
    let owner = least(ranks, 0..ranks.len(), |it| it.uncached(job));
    let idlest = least(ranks, 0..ranks.len(), |_| 0.0);
    let fewest = ranks[idlest].requests();
    let most = ranks.iter().map(|it| it.requests()).max().unwrap_or(0);
    let is_skewed = most - fewest > SKEW_DIFFERENCE && most as f64 > SKEW_RATIO * fewest as f64;
    let matched = 1.0 - ranks[owner].uncached(job) / f64::from(job.prompt_tokens);
    match !is_skewed && matched > MATCH_THRESHOLD {
        true => owner,
        false => idlest,
    }
}

fn dual_map(ranks: &[&Rank<'_>], job: &Job, key: u64) -> usize {
    let first = stir(key) as usize % ranks.len();
    let second = (first + 1 + stir(stir(key)) as usize % (ranks.len() - 1).max(1)) % ranks.len();
    let least = |cost: &dyn Fn(&Rank<'_>) -> f64| least(ranks, [first, second].into_iter(), cost);
    let (owner, idler) = (least(&|it| it.uncached(job)), least(&|it| it.unread()));
    let is_better = ranks[owner].uncached(job) < ranks[idler].uncached(job);
    match is_better && ranks[owner].first_token_in(job) <= DUAL_MAP_TARGET {
        true => owner,
        false => idler,
    }
}
