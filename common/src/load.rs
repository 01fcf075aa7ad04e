//! What is known of each worker. It is shared by all threads, outlives snapshots and is never reset.
//!
//! Times are in [`ticks`](crate::ticks). The estimates are updated without a lock: a race can lose
//! one observation, which the next makes up for. The count of open requests is exact.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

use crate::{Health, MAX_RANKS, RankLoad, RankReport, SECOND};

/// A latency peak is forgotten with this time constant.
const PEAK_DECAY: u64 = 10 * SECOND;

/// What a worker tells a dispatcher about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Requests that it runs for other dispatchers. Each knows its own, and sooner.
    pub others: u32,
    /// How many it runs at most; zero if there is no limit.
    pub capacity: u32,
    /// Microseconds until it has read every prompt that it has been given.
    pub backlog_micros: u32,
    /// Bytes of uncached prompt that it reads a second; zero if it does not know yet.
    pub prefill_speed: u32,
    /// Microseconds that it spent on the prompt that it finished last.
    pub last_prefill_micros: u32,
}

/// One worker, as this node knows it.
#[derive(Debug, Default)]
pub struct PeerLoad {
    counters: CachePadded<Counters>,
    /// Whether it should be given requests.
    pub health: Health,
    /// How far this node has followed its caches.
    pub following: Following,
    /// The worker as one rank.
    whole: RankLoad,
    /// Its ranks and their number, once it has had several.
    ranks: OnceLock<Box<[RankLoad]>>,
    rank_count: AtomicU8,
    /// Its turn in a weighted round robin.
    pub flow_clock: AtomicU64,
    /// From sending it a streamed request to the first token.
    pub first_token: crate::RecentMean,
    /// Attempts that it, its engine or the way to it has failed.
    pub errors: crate::RecentCount,
}

/// How far this node has followed a worker's caches.
#[derive(Debug, Default)]
pub struct Following {
    /// The position in the worker's journal that this node has yet to hear; zero at first.
    pub next: AtomicU64,
    /// Since when it has owed an answer; zero if it owes none.
    pub asked_at: AtomicU64,
    /// It has answered, and has a link over which to tell what is new.
    pub is_current: AtomicBool,
    /// When the hashes that it has told, over all its links, would all have been due.
    pub hashes_due_at: AtomicU64,
}

impl Following {
    /// Since when it has owed an answer, which is from `now` if it owed none.
    pub fn owes_since(&self, now: u64) -> u64 {
        let earlier = self.asked_at.compare_exchange(0, now, Relaxed, Relaxed);
        earlier.err().unwrap_or(now)
    }
}

#[derive(Debug, Default)]
struct Counters {
    /// Open requests in the low half and ended ones in the high half, so one addition counts both.
    requests: AtomicU64,
    background: AtomicU32,
    others: AtomicU32,
    capacity: AtomicU32,
    direct_links: AtomicU32,
    mesh_links: AtomicU32,
    last_picked: AtomicU64,
    mean_latency: AtomicU64,
    peak_latency: AtomicU64,
    peak_at: AtomicU64,
    round_trip_micros: AtomicU32,
    loss_bits: AtomicU32,
}

impl PeerLoad {
    /// Counts a request. The caller must [`end`](Self::end) it, from a guard's drop.
    pub fn begin(&self, now: u64) {
        self.counters.requests.fetch_add(1, Relaxed);
        // It always advances, so that requests within one tick of the clock still take turns.
        let later = now.max(self.last_picked() + 1);
        self.counters.last_picked.store(later, Relaxed);
    }

    /// Releases a request's count.
    pub fn end(&self) {
        self.counters.requests.fetch_add((1 << 32) - 1, Relaxed);
    }

    /// Requests of this node that have ended there. The count wraps round.
    pub fn ended(&self) -> u32 {
        (self.counters.requests.load(Relaxed) >> 32) as u32
    }

    /// Requests that this node has open on it.
    pub fn in_flight(&self) -> u32 {
        self.counters.requests.load(Relaxed) as u32
    }

    /// Counts one more, or one fewer, of the background responses that this node has begun there.
    pub fn count_background(&self, change: i32) {
        (self.counters.background).fetch_add(change.cast_unsigned(), Relaxed);
    }

    /// Those, and the requests that are open. The worker reports the former among others' load.
    pub fn unfinished(&self) -> u32 {
        (self.in_flight()).saturating_add(self.counters.background.load(Relaxed))
    }

    /// Requests that it runs for all dispatchers together.
    pub fn running(&self) -> u32 {
        (self.in_flight()).saturating_add(self.counters.others.load(Relaxed))
    }

    /// How many requests it runs at most, if it has said so.
    pub fn capacity(&self) -> Option<u32> {
        Some(self.counters.capacity.load(Relaxed)).filter(|capacity| *capacity > 0)
    }

    /// Whether it would answer "busy".
    pub fn is_full(&self) -> bool {
        self.capacity().is_some_and(|slots| self.running() >= slots)
    }

    /// When this node last gave it a request; zero if never.
    pub fn last_picked(&self) -> u64 {
        self.counters.last_picked.load(Relaxed)
    }

    /// How long a prompt that is sent now would wait for those before it.
    pub fn backlog(&self, now: u64) -> u64 {
        self.whole.backlog(now)
    }

    /// In bytes a second, once it has been measured.
    pub fn prefill_speed(&self) -> Option<u32> {
        self.whole.prefill_speed()
    }

    /// The numbers of its ranks. There is always one.
    pub fn ranks(&self) -> Range<u8> {
        0..self.rank_count.load(Relaxed).max(1)
    }

    /// One of its ranks.
    pub fn rank(&self, rank: u8) -> &RankLoad {
        self.one_of_several(rank).unwrap_or(&self.whole)
    }

    fn one_of_several(&self, rank: u8) -> Option<&RankLoad> {
        let ranks = self.ranks.get().filter(|_| self.ranks().len() > 1)?;
        ranks.get(usize::from(rank))
    }

    /// The requests on a rank, also those that did not come through otela.
    pub fn running_on(&self, rank: u8) -> u32 {
        match self.one_of_several(rank) {
            Some(rank) => rank.running.load(Relaxed),
            None => (self.running()).saturating_add(self.whole.running.load(Relaxed)),
        }
    }

    /// Counts a request for one of several ranks, until the next report includes it.
    pub fn begin_on(&self, rank: u8) {
        if let Some(rank) = self.one_of_several(rank) {
            rank.running.fetch_add(1, Relaxed);
        }
    }

    /// Takes in what the worker says of its ranks.
    pub fn hear_ranks(&self, reports: impl ExactSizeIterator<Item = RankReport>, now: u64) {
        let make = || (0..MAX_RANKS).map(|_| RankLoad::default()).collect();
        let count = reports.len().min(MAX_RANKS);
        let ranks = match count {
            0 | 1 => std::slice::from_ref(&self.whole),
            _ => self.ranks.get_or_init(make),
        };
        if count == 0 {
            self.whole.forget_figures();
        }
        (ranks.iter().zip(reports)).for_each(|(rank, report)| rank.hear(report, now));
        self.rank_count.store(count as u8, Relaxed);
    }

    /// It will tell no more of them.
    pub fn forget_ranks(&self) {
        self.following.is_current.store(false, Relaxed);
        self.rank_count.store(0, Relaxed);
        self.whole.forget_figures();
    }

    /// Takes in what the worker says.
    pub fn hear(&self, report: Report, now: u64) {
        let counters = &self.counters;
        counters.others.store(report.others, Relaxed);
        counters.capacity.store(report.capacity, Relaxed);
        let (speed, last) = (report.prefill_speed, report.last_prefill_micros);
        (self.whole).hear_prefill(report.backlog_micros, speed, last, now);
    }

    /// This node's open links to it: direct ones, and those over the mesh.
    pub fn links(&self) -> [u32; 2] {
        [true, false].map(|is_direct| self.link_count(is_direct).load(Relaxed))
    }

    fn link_count(&self, is_direct: bool) -> &AtomicU32 {
        match is_direct {
            true => &self.counters.direct_links,
            false => &self.counters.mesh_links,
        }
    }

    /// A link to it has opened, and will bring its reports.
    pub fn link_opened(&self, is_direct: bool) {
        self.link_count(is_direct).fetch_add(1, Relaxed);
    }

    /// With the last link, what it said about others is forgotten: no correction could come.
    pub fn link_closed(&self, is_direct: bool) {
        self.link_count(is_direct).fetch_sub(1, Relaxed);
        if self.links() == [0, 0] {
            self.counters.others.store(0, Relaxed);
            self.whole.forget_backlog();
            self.forget_ranks();
        }
    }

    /// Takes in what the telemetry has measured of the path to it.
    pub fn observe_path(&self, round_trip_micros: u32, loss: f32) {
        (self.counters.round_trip_micros).store(round_trip_micros, Relaxed);
        self.counters.loss_bits.store(loss.to_bits(), Relaxed);
    }

    /// The shortest recent round trip to it, or to its relay; zero if that is not known.
    pub fn round_trip(&self) -> u64 {
        u64::from(self.counters.round_trip_micros.load(Relaxed)) * 1000
    }

    /// The share of recent TCP segments to it, or to its relay, that had to be sent again.
    pub fn loss(&self) -> f32 {
        f32::from_bits(self.counters.loss_bits.load(Relaxed))
    }

    /// Takes in the time that a request waited for its first token.
    pub fn observe_latency(&self, latency: u64, now: u64) {
        let counters = &self.counters;
        let mean = match counters.mean_latency.load(Relaxed) {
            0 => latency,
            mean => mean - mean / 16 + latency / 16,
        };
        counters.mean_latency.store(mean.max(1), Relaxed);
        let (peak, kept) = (counters.peak_latency.load(Relaxed), self.peak_kept(now));
        let blend = peak as f64 * kept + latency as f64 * (1.0 - kept);
        (counters.peak_latency).store(latency.max(blend as u64).max(1), Relaxed);
        counters.peak_at.store(now, Relaxed);
    }

    /// The mean of about its last 16 times to a first token.
    pub fn mean_latency(&self) -> Option<u64> {
        Some(self.counters.mean_latency.load(Relaxed)).filter(|mean| *mean > 0)
    }

    /// Rises at once with a slow reply, and fades, so that a worker that was slow is tried again.
    pub fn peak_latency(&self, now: u64) -> Option<f64> {
        let peak = self.counters.peak_latency.load(Relaxed);
        (peak > 0).then(|| peak as f64 * self.peak_kept(now))
    }

    fn peak_kept(&self, now: u64) -> f64 {
        let age = now.saturating_sub(self.counters.peak_at.load(Relaxed));
        (-(age as f64) / PEAK_DECAY as f64).exp()
    }
}
