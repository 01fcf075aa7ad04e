//! This node's ranks, each with the load that it was given and the load that its engine reports.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use otela_common::dialect::Figures;
use otela_common::{MAX_RANKS, RankReport, Report};
use smallvec::SmallVec;

use super::prefill::Prefill;

/// In place of a rank's number, for an engine that has none.
const NO_NUMBER: u32 = u32::MAX;

/// What a survey has found of one rank.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Finding {
    /// The key of its engine.
    pub(crate) engine: u64,
    /// What that engine calls it, if it has several.
    pub(crate) number: Option<u32>,
    pub(crate) figures: Figures,
}

/// All ranks. It takes no memory until the first survey.
#[derive(Default)]
pub(crate) struct Ranks {
    /// For the requests that were sent to no rank in particular.
    pub(crate) whole: Prefill,
    all: OnceLock<Box<[Rank]>>,
    /// Zero if there is one, and its engine reports nothing.
    count: AtomicUsize,
}

#[derive(Default)]
struct Rank {
    engine: AtomicU64,
    number: AtomicU32,
    prefill: Prefill,
    running: AtomicU32,
    /// Requests that its engine counts, and we do not.
    foreign: AtomicU32,
    queued_micros: AtomicU32,
    memory_permille: AtomicU32,
}

impl Ranks {
    fn in_use(&self) -> &[Rank] {
        (self.all.get()).map_or(&[], |all| &all[..self.count.load(Relaxed)])
    }

    fn get(&self, rank: u8) -> Option<&Rank> {
        self.all.get()?.get(usize::from(rank))
    }

    /// Whether there has ever been anything to report.
    pub(crate) fn is_surveyed(&self) -> bool {
        self.all.get().is_some()
    }

    /// The key of a rank's engine and its number there, if there is a choice of ranks.
    pub(crate) fn place(&self, rank: u8) -> Option<(u64, Option<u32>)> {
        let all = self.in_use();
        let rank = all.get(usize::from(rank)).filter(|_| all.len() > 1)?;
        let number = Some(rank.number.load(Relaxed)).filter(|it| *it != NO_NUMBER);
        Some((rank.engine.load(Relaxed), number))
    }

    /// The ranks that the engine with this key had at the last survey.
    pub(crate) fn of_engine(&self, key: u64) -> impl Iterator<Item = u8> {
        let all = self.in_use().iter().zip(0..);
        all.filter_map(move |(rank, at)| (rank.engine.load(Relaxed) == key).then_some(at))
    }

    /// Where a request for no rank in particular goes in this engine; `None` if the engine picks.
    pub(crate) fn only_one_of(&self, key: u64) -> Option<u8> {
        if self.in_use().len() < 2 {
            return Some(0);
        }
        let mut ranks = self.of_engine(key);
        ranks.next().filter(|_| ranks.next().is_none())
    }

    #[inline]
    pub(crate) fn prefill(&self, rank: Option<u8>) -> &Prefill {
        (rank.and_then(|rank| self.get(rank))).map_or(&self.whole, |rank| &rank.prefill)
    }

    /// Counts one request more, or one fewer.
    pub(crate) fn count(&self, rank: u8, change: i32) {
        if let Some(rank) = self.get(rank) {
            rank.running.fetch_add(change.cast_unsigned(), Relaxed);
        }
    }

    /// Takes in a survey. `running` is our own count for a sole rank. Returns whether it was news.
    pub(crate) fn set(&self, findings: &[Finding], running: u32, now: u64) -> bool {
        if findings.is_empty() && !self.is_surveyed() {
            return false;
        }
        let make = || (0..MAX_RANKS).map(|_| Rank::default()).collect();
        let count = findings.len().min(MAX_RANKS);
        let mut is_news = self.count.load(Relaxed) != count;
        for (rank, finding) in self.all.get_or_init(make).iter().zip(findings) {
            let (prefill, ours) = match count {
                1 => (&self.whole, running),
                _ => (&rank.prefill, rank.running.load(Relaxed)),
            };
            let Figures {
                running,
                waiting,
                memory,
            } = finding.figures;
            let queued = prefill.beyond_backlog(waiting, now) / 1000;
            for (figure, value) in [
                (
                    &rank.foreign,
                    running.saturating_add(waiting).saturating_sub(ours),
                ),
                (&rank.queued_micros, queued.try_into().unwrap_or(u32::MAX)),
                (&rank.memory_permille, (memory * 1000.0) as u32),
            ] {
                is_news |= figure.swap(value, Relaxed) != value;
            }
            rank.engine.store(finding.engine, Relaxed);
            (rank.number).store(finding.number.unwrap_or(NO_NUMBER), Relaxed);
        }
        self.count.store(count, Relaxed);
        is_news
    }

    /// The load of the worker as a whole. A new prompt would go to the rank with the least to do.
    pub(crate) fn report(&self, others: u32, capacity: u32, now: u64) -> Report {
        let whole = self.whole.report(others, capacity, now);
        let all = self.in_use().iter();
        let reports = all.map(|rank| rank.prefill.report(others, capacity, now));
        let idlest = reports.min_by_key(|report| report.backlog_micros);
        let load = |report: &Report| (report.backlog_micros, report.prefill_speed);
        idlest.filter(|it| load(it) > load(&whole)).unwrap_or(whole)
    }

    pub(crate) fn reports(&self, now: u64) -> SmallVec<[RankReport; 8]> {
        let all = self.in_use();
        let report = |rank: &Rank| {
            let (prefill, ours) = match all.len() {
                1 => (&self.whole, 0),
                _ => (&rank.prefill, rank.running.load(Relaxed)),
            };
            let report = prefill.report(0, 0, now);
            RankReport {
                running: ours.saturating_add(rank.foreign.load(Relaxed)),
                backlog_micros: report.backlog_micros,
                prefill_speed: report.prefill_speed,
                last_prefill_micros: report.last_prefill_micros,
                queued_micros: rank.queued_micros.load(Relaxed),
                memory_permille: rank.memory_permille.load(Relaxed),
            }
        };
        all.iter().map(report).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_for_no_rank_has_a_known_one_unless_its_engine_has_several() {
        let ranks = Ranks::default();
        assert_eq!(ranks.only_one_of(7), Some(0));
        let findings = [7, 7, 8].map(|engine| Finding {
            engine,
            ..Finding::default()
        });
        ranks.set(&findings, 0, 1);
        assert_eq!(
            [7, 8, 9].map(|key| ranks.only_one_of(key)),
            [None, Some(2), None]
        );
    }
}
