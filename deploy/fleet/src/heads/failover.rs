//! When to replace one head. Nothing here does I/O or reads a clock.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::file::Timing;
use crate::backoff::Backoff;
use crate::head::HeadUrl;

/// One slow check can outlast `down_after`, and proves nothing.
const MIN_FAILED_CHECKS: u32 = 3;
const MAX_RETIRED: usize = 4;

/// Where a head is. It is stored, so that a restarted watcher carries on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Places {
    /// The file's `url`. When that changes, the rest no longer holds.
    pub(super) configured: HeadUrl,
    /// Where clients are pointed.
    pub(super) current: HeadUrl,
    /// Launched, and not yet pointed at.
    pub(super) successor: Option<HeadUrl>,
    /// Replaced and not yet drained. A head that was only frozen or cut off may come back.
    pub(super) retired: Vec<HeadUrl>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Wait,
    Launch,
    Repoint,
    DrainRetired,
}

pub(super) struct Failover {
    pub(super) places: Places,
    timing: Timing,
    /// Since when every check has failed, and how many that is.
    failing: Option<(Instant, u32)>,
    launches: Backoff,
    repoints: Backoff,
}

impl Failover {
    pub(super) fn new(url: &HeadUrl, stored: Option<Places>, timing: Timing) -> Self {
        let fresh = || Places {
            configured: url.clone(),
            current: url.clone(),
            successor: None,
            retired: Vec::new(),
        };
        Self {
            places: (stored.filter(|places| places.configured == *url)).unwrap_or_else(fresh),
            timing,
            failing: None,
            launches: Backoff::default(),
            repoints: Backoff::default(),
        }
    }

    pub(super) fn url_to_check(&self) -> &HeadUrl {
        self.places
            .successor
            .as_ref()
            .unwrap_or(&self.places.current)
    }

    pub(super) fn handle_check(&mut self, now: Instant, is_ready: bool) -> Step {
        let is_replacing = self.places.successor.is_some();
        if is_ready {
            self.failing = None;
            return match is_replacing {
                true if self.repoints.is_pausing(now) => Step::Wait,
                true => Step::Repoint,
                false => Step::DrainRetired,
            };
        }
        let (since, count) = self.failing.get_or_insert((now, 0));
        *count = count.saturating_add(1);
        let patience = match is_replacing {
            true => self.timing.launch_timeout,
            false => self.timing.down_after,
        };
        let stays_down = *count >= MIN_FAILED_CHECKS && now - *since >= patience;
        match stays_down && !self.launches.is_pausing(now) {
            true => Step::Launch,
            false => Step::Wait,
        }
    }

    /// The old head is ready after all, and any successor never was.
    pub(super) fn handle_recovered(&mut self) {
        self.failing = None;
        self.abandon_successor();
    }

    /// `url` is `None` if the command failed. Every launch lengthens the pause before the next, so
    /// a head that keeps dying is not replaced in a tight loop.
    pub(super) fn handle_launched(&mut self, now: Instant, url: Option<HeadUrl>) {
        self.launches.handle_failure(now);
        if let Some(url) = url {
            self.abandon_successor();
            self.places.retired.retain(|old| *old != url);
            self.places.successor = Some(url);
            self.failing = None;
        }
    }

    pub(super) fn handle_repointed(&mut self, now: Instant, succeeded: bool) {
        if !succeeded {
            self.repoints.handle_failure(now);
        } else if let Some(successor) = self.places.successor.take() {
            let old = std::mem::replace(&mut self.places.current, successor);
            self.retire(old);
        }
    }

    fn abandon_successor(&mut self) {
        if let Some(url) = self.places.successor.take() {
            self.retire(url);
        }
    }

    fn retire(&mut self, url: HeadUrl) {
        let retired = &mut self.places.retired;
        if url != self.places.current && !retired.contains(&url) {
            retired.insert(0, url);
            retired.truncate(MAX_RETIRED);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::head::HEAD_URL;

    const TIMING: Timing = Timing {
        interval: Duration::from_secs(1),
        down_after: Duration::from_secs(4),
        launch_timeout: Duration::from_secs(60),
    };

    fn url(host: &str) -> HeadUrl {
        HEAD_URL
            .argument(&format!("http://{host}.example.org"))
            .unwrap()
    }

    fn start() -> (Failover, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let at = move |second| start + Duration::from_secs(second);
        (Failover::new(&url("old"), None, TIMING), at)
    }

    #[test]
    fn a_head_that_only_stumbles_is_never_replaced() {
        let (mut failover, at) = start();
        for second in 0..600 {
            assert_ne!(
                failover.handle_check(at(second), second % 5 == 0),
                Step::Launch
            );
        }
        failover.handle_check(at(600), true);
        // The watcher's own machine slept between two checks.
        assert_eq!(failover.handle_check(at(601), false), Step::Wait);
        assert_eq!(failover.handle_check(at(9000), false), Step::Wait);
    }

    #[test]
    fn launches_that_do_not_help_come_ever_more_rarely() {
        let (mut failover, at) = start();
        let mut launches = Vec::new();
        for second in 0..200 {
            if failover.handle_check(at(second), false) == Step::Launch {
                failover.handle_launched(at(second), None);
                launches.push(second);
            }
        }
        assert_eq!(launches, [4, 9, 19, 39, 79, 159]);
    }

    #[test]
    fn clients_move_only_to_a_ready_head_and_a_failed_repoint_launches_nothing() {
        let (mut failover, at) = start();
        failover.handle_launched(at(0), Some(url("new")));
        assert_eq!(failover.url_to_check(), &url("new"));
        assert!((1..60).all(|second| failover.handle_check(at(second), false) == Step::Wait));
        assert_eq!(failover.handle_check(at(60), true), Step::Repoint);
        failover.handle_repointed(at(60), false);
        assert_eq!(failover.handle_check(at(61), true), Step::Wait);
        assert_eq!(failover.handle_check(at(65), true), Step::Repoint);
        assert_eq!(failover.places.retired, []);
        failover.handle_repointed(at(65), true);
        assert_eq!(failover.handle_check(at(66), true), Step::DrainRetired);
        assert_eq!(failover.places.retired, [url("old")]);
    }

    #[test]
    fn a_place_that_is_in_use_again_is_not_drained() {
        let (mut failover, at) = start();
        for (host, retired) in [("new", "old"), ("old", "new"), ("old", "new")] {
            failover.handle_launched(at(0), Some(url(host)));
            failover.handle_repointed(at(0), true);
            assert_eq!(failover.places.retired, [url(retired)]);
        }
    }

    #[test]
    fn a_restart_carries_on_unless_the_file_names_another_url() {
        let (mut failover, at) = start();
        failover.handle_launched(at(0), Some(url("new")));
        for (configured, checked) in [("old", "new"), ("other", "other")] {
            let restarted = Failover::new(&url(configured), Some(failover.places.clone()), TIMING);
            assert_eq!(restarted.url_to_check(), &url(checked));
        }
    }
}
