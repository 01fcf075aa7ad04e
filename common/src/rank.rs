//! What is known of each of a worker's ranks.
//!
//! A rank is a part of a worker that has a prefix cache and a queue of its own: one data-parallel
//! rank of an engine, or one of several engines with the same models. Most workers are one rank.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use crate::{Intake, SECOND};

/// In bytes of prompt a second, until it has been measured: about 5,000 tokens.
pub const ASSUMED_PREFILL_SPEED: u32 = 20_000;
/// With more ranks than this, the choice among them is left to the engine.
pub const MAX_RANKS: usize = 64;

/// What a worker tells a dispatcher about one rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RankReport {
    /// The requests that it has. For a worker's only rank, just those that did not come through
    /// the worker, since a [`Report`](crate::Report) counts the others.
    pub running: u32,
    /// Microseconds until it has read every prompt that the worker has given it.
    pub backlog_micros: u32,
    /// Bytes of uncached prompt that it reads a second; zero if that is not known yet.
    pub prefill_speed: u32,
    /// Microseconds that it spent on the prompt that it finished last.
    pub last_prefill_micros: u32,
    /// Microseconds for the requests that wait by the engine's own count, beyond that backlog.
    pub queued_micros: u32,
    /// Thousandths of its KV memory that running requests hold, by the engine's own count.
    pub memory_permille: u32,
}

/// One rank, as this node knows it.
#[derive(Debug, Default)]
pub struct RankLoad {
    prefills_until: AtomicU64,
    prefill_speed: AtomicU32,
    last_prefill_micros: AtomicU32,
    pub(crate) running: AtomicU32,
    queued_micros: AtomicU32,
    memory_permille: AtomicU32,
    /// Bytes of prompt that have gone into its prefix cache, as far as this node has heard.
    pub cache_volume: AtomicU64,
    /// A prefix seems to stay cached until so many more bytes have gone in; zero if none was lost.
    pub cache_horizon: AtomicU64,
    /// The length of its latest prompt; zero if another dispatcher sent that.
    pub latest_bytes: AtomicU32,
    /// For each doubling of length, the hash of the shortest prefix there of the latest to reach it.
    pub latest_marks: [AtomicU32; 32],
    /// Its latest prompts, from all dispatchers.
    pub intake: Intake,
}

impl RankLoad {
    /// How long it needs for the prompts that the worker has given it.
    pub fn backlog(&self, now: u64) -> u64 {
        self.prefills_until.load(Relaxed).saturating_sub(now)
    }

    /// Adds a prompt that its next report will include.
    pub fn add_backlog(&self, prefill: u64, now: u64) {
        let _ = self.prefills_until.fetch_update(Relaxed, Relaxed, |t| {
            Some(t.max(now).saturating_add(prefill))
        });
    }

    /// How much longer than that a prompt would wait, by the engine's own count.
    pub fn queued(&self) -> u64 {
        u64::from(self.queued_micros.load(Relaxed)) * 1000
    }

    /// The share of its KV memory that running requests hold; zero if the engine does not tell.
    pub fn memory(&self) -> f32 {
        self.memory_permille.load(Relaxed).min(1000) as f32 / 1000.0
    }

    /// In bytes a second, once it has been measured.
    pub fn prefill_speed(&self) -> Option<u32> {
        Some(self.prefill_speed.load(Relaxed)).filter(|speed| *speed > 0)
    }

    /// How long it is expected to take over so many uncached bytes.
    pub fn time_to_read(&self, bytes: u32) -> u64 {
        u64::from(bytes) * SECOND / u64::from(self.prefill_speed().unwrap_or(ASSUMED_PREFILL_SPEED))
    }

    /// How long it spent on the prompt that it finished last.
    pub fn last_prefill(&self) -> u64 {
        u64::from(self.last_prefill_micros.load(Relaxed)) * 1000
    }

    pub(crate) fn hear_prefill(&self, backlog_micros: u32, speed: u32, last_micros: u32, now: u64) {
        self.prefill_speed.store(speed, Relaxed);
        self.last_prefill_micros.store(last_micros, Relaxed);
        let backlog = u64::from(backlog_micros) * 1000;
        self.prefills_until.store(now + backlog, Relaxed);
        self.intake.confirm(backlog, now);
    }

    pub(crate) fn hear(&self, report: RankReport, now: u64) {
        let (speed, last) = (report.prefill_speed, report.last_prefill_micros);
        self.hear_prefill(report.backlog_micros, speed, last, now);
        self.running.store(report.running, Relaxed);
        self.queued_micros.store(report.queued_micros, Relaxed);
        self.memory_permille.store(report.memory_permille, Relaxed);
    }

    pub(crate) fn forget_backlog(&self) {
        self.prefills_until.store(0, Relaxed);
    }

    pub(crate) fn forget_figures(&self) {
        for figure in [&self.running, &self.queued_micros, &self.memory_permille] {
            figure.store(0, Relaxed);
        }
    }
}
