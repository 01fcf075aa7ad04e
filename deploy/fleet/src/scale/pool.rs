//! The entries that scale on one model's demand.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::demand::Reading;
use crate::config::Scaling;
use crate::plan::Key;

/// How long one request keeps a first replica wanted that has not come to serve.
pub(crate) const LONGEST_START: Duration = Duration::from_hours(4);
/// A limit that is learnt too low would never be seen exceeded, so it lapses.
const LIMIT_LIFETIME: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Pool {
    /// Filled in this order, and emptied in reverse.
    members: Vec<Member>,
    /// When each total was last needed, within the cool-down.
    needs: BTreeMap<usize, Instant>,
    previous: Option<Reading>,
    /// Every head has been read twice, which it takes to see requests that are short.
    pub(super) knows_demand: bool,
    last_asked: Option<Instant>,
    /// How many requests a worker ran while others had to wait, and when.
    limit: Option<(usize, Instant)>,
}

struct Member {
    key: Key,
    scaling: Scaling,
    replicas: usize,
    /// Whether its cluster's queue has been read.
    is_seen: bool,
    /// Its running jobs, if it can get no further one.
    limit: Option<usize>,
}

/// The pool's jobs.
#[derive(Clone, Copy, Default)]
pub(super) struct Own {
    /// The most of the heads' workers that can be these.
    pub(super) running: usize,
    pub(super) is_starting: bool,
}

impl Pool {
    pub(super) fn total(&self) -> usize {
        let usable = |it: &Member| it.replicas.min(self.most_of(it));
        self.members.iter().map(usable).sum()
    }

    /// An entry gives way only where another can take its place.
    fn most_of(&self, member: &Member) -> usize {
        let has_other = (self.members.iter()).any(|it| it.limit.is_none() && it.scaling.max > 0);
        let limit = member.limit.filter(|_| has_other);
        limit.unwrap_or(usize::MAX).min(member.scaling.max)
    }

    pub(super) fn has(&self, key: &Key) -> bool {
        self.members.iter().any(|member| member.key == *key)
    }

    pub(super) fn handle_entries<'a>(&mut self, entries: impl Iterator<Item = &'a (Key, Scaling)>) {
        let earlier = std::mem::take(&mut self.members);
        for (key, scaling) in entries {
            let known = earlier.iter().find(|member| member.key == *key);
            self.members.push(Member {
                key: key.clone(),
                scaling: scaling.clone(),
                replicas: (known.map_or(0, |known| known.replicas)).clamp(scaling.min, scaling.max),
                is_seen: known.is_some_and(|known| known.is_seen),
                limit: known.and_then(|known| known.limit),
            });
        }
        self.resize(self.peak().max(self.total()));
    }

    /// Returns that entry's replicas. `found` counts only the first time: later, it also holds the
    /// successors of jobs that are being renewed.
    pub(super) fn handle_found(
        &mut self,
        now: Instant,
        key: &Key,
        found: usize,
        limit: Option<usize>,
    ) -> Option<usize> {
        let member = self.members.iter_mut().find(|member| member.key == *key)?;
        member.limit = limit;
        if std::mem::replace(&mut member.is_seen, true) {
            return Some(member.replicas);
        }
        let replicas = found.clamp(member.replicas, member.scaling.max);
        member.replicas = replicas;
        self.need(self.total(), now);
        Some(replicas)
    }

    pub(super) fn handle_reading(
        &mut self,
        now: Instant,
        reading: Reading,
        own: Own,
        is_complete: bool,
    ) {
        if is_complete {
            self.learn_limit(now, reading);
        } else {
            // A silent head may have any number of requests.
            self.need(self.total(), now);
        }
        let workers = self.workers_needed(reading);
        let others = reading.workers.saturating_sub(own.running);
        self.need(workers.saturating_sub(others), now);

        let missed = reading.missed.and_then(|ago| now.checked_sub(ago));
        if let Some(at) = missed.filter(|_| reading.workers == 0) {
            self.need(1, at);
        }
        self.last_asked = (self.last_asked.max(missed)).max((workers > 0).then_some(now));
        // A wait in SLURM's queue can outlast the cool-down, and then the model would never come.
        let is_awaited = self.last_asked.is_some_and(|at| now - at < LONGEST_START);
        if is_awaited && reading.workers == 0 && own.is_starting {
            self.need(self.total().min(1), now);
        }

        let cool_down = self.members.iter().map(|it| it.scaling.cool_down).max();
        self.needs.retain(|_, at| Some(now - *at) < cool_down);
        self.resize(self.peak());
        self.knows_demand |= is_complete && self.previous.is_some();
        self.previous = Some(reading);
    }

    /// Whoever they belong to.
    fn workers_needed(&self, reading: Reading) -> usize {
        let targets = self.members.iter().map(|it| it.scaling.requests_each);
        let targets = targets.map(|count| count as usize);
        let each = targets.chain(self.limit.map(|(limit, _)| limit)).min();
        // A burst that one reading catches is over long before a job could help.
        let previous = self.previous.unwrap_or_default();
        let lasting = reading.open().min(previous.open());
        let is_in_use = reading.was_used || reading.open() > 0;
        // A worker that has come since may already be the remedy.
        let refusing = reading.workers.min(previous.workers);
        (lasting.div_ceil(each.unwrap_or(1)))
            .max(usize::from(is_in_use))
            .max(if reading.has_refused { refusing + 1 } else { 0 })
    }

    /// Without this, the replicas that ended a queue would seem unneeded, and it would return.
    fn learn_limit(&mut self, now: Instant, reading: Reading) {
        let each = reading.running.checked_div(reading.workers).unwrap_or(0);
        self.limit = match self.limit.filter(|(_, at)| now - *at < LIMIT_LIFETIME) {
            _ if each > 0 && reading.queued > 0 => Some((each, now)),
            known => known.map(|(limit, at)| (limit.max(each), at)),
        };
    }

    fn need(&mut self, total: usize, at: Instant) {
        let most = self.members.iter().map(|it| it.scaling.max).sum();
        let latest = self.needs.entry(total.min(most)).or_insert(at);
        *latest = at.max(*latest);
    }

    fn peak(&self) -> usize {
        self.needs.last_key_value().map_or(0, |(total, _)| *total)
    }

    fn resize(&mut self, total: usize) {
        let total = total.max(self.members.iter().map(|it| it.scaling.min).sum());
        let mut missing = total.saturating_sub(self.total());
        let mut excess = self.total().saturating_sub(total);
        let most = Vec::from_iter(self.members.iter().map(|it| self.most_of(it)));
        for (member, most) in self.members.iter_mut().zip(most) {
            member.replicas = member.replicas.min(most).max(member.scaling.min);
            let added = missing.min(most.saturating_sub(member.replicas));
            (member.replicas, missing) = (member.replicas + added, missing - added);
        }
        for member in self.members.iter_mut().rev() {
            let removed = excess.min(member.replicas - member.scaling.min);
            (member.replicas, excess) = (member.replicas - removed, excess - removed);
        }
    }
}
