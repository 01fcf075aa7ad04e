//! When a starting node may be given clients. Pure.

use std::time::{Duration, Instant};

/// Longer than the pause between a worker's dials to a head that has just gone away.
const WORKERS_RETURN: Duration = Duration::from_millis(2500);
/// The longest wait for listed workers that may never answer.
const FIRST_DIALS: Duration = Duration::from_secs(4);

/// How far a node has come.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub(super) is_head: bool,
    /// It keeps the whole table, so it needs a copy and not just a connection.
    pub(super) needs_table: bool,
    /// It was told of some node other than itself.
    pub(super) has_bootstraps: bool,
    pub(super) has_peer: bool,
    pub(super) caught_up: bool,
    /// Some listed node is still being dialled for the first time.
    pub(super) connecting: bool,
}

#[derive(Debug)]
pub(super) struct Readiness {
    started: Instant,
    caught_up: Option<Instant>,
    ready: bool,
}

impl Readiness {
    pub(super) fn new(started: Instant) -> Self {
        Self {
            started,
            caught_up: None,
            ready: false,
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready
    }

    /// A node that has been ready stays so: it serves what it still reaches.
    pub(super) fn update(&mut self, progress: Progress, now: Instant) {
        // The head that it copied from may be as new as itself, and know no worker yet.
        let too_young = progress.is_head && now < self.started + WORKERS_RETURN;
        let is_informed = if progress.caught_up {
            let since = *self.caught_up.get_or_insert(now);
            !progress.connecting || now >= since + FIRST_DIALS
        } else if progress.is_head {
            // With no other head to copy from, its table is the workers that dial it.
            progress.has_peer || !progress.has_bootstraps
        } else {
            !progress.has_bootstraps || progress.has_peer && !progress.needs_table
        };
        self.ready |= is_informed && !too_young;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first whole second at which the node is ready.
    fn ready_after(progress: Progress) -> Option<u64> {
        let start = Instant::now();
        let mut readiness = Readiness::new(start);
        (0..60).find(|second| {
            readiness.update(progress, start + Duration::from_secs(*second));
            readiness.is_ready()
        })
    }

    #[test]
    fn a_joining_head_waits_for_the_table_and_then_briefly_for_its_workers() {
        let mut head = Progress {
            is_head: true,
            needs_table: true,
            has_bootstraps: true,
            ..Progress::default()
        };
        assert_eq!(ready_after(head), None);
        head.has_peer = true;
        assert_eq!(ready_after(head), Some(3));
        (head.caught_up, head.connecting) = (true, true);
        assert_eq!(ready_after(head), Some(4));
        head.connecting = false;
        assert_eq!(ready_after(head), Some(3));
        head.is_head = false;
        assert_eq!(ready_after(head), Some(0));
    }

    #[test]
    fn a_worker_is_ready_once_it_has_joined_or_if_it_joins_nothing() {
        let mut worker = Progress::default();
        assert_eq!(ready_after(worker), Some(0));
        worker.has_bootstraps = true;
        assert_eq!(ready_after(worker), None);
        worker.has_peer = true;
        assert_eq!(ready_after(worker), Some(0));
    }
}
