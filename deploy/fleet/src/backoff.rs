//! Pauses that grow while something keeps failing.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(600);
/// A failure this long after the previous one is a new incident.
const FORGOTTEN: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff {
    last: Option<(Instant, Duration)>,
}

impl Backoff {
    /// Records a failure, and returns the pause that follows it.
    pub(crate) fn handle_failure(&mut self, now: Instant) -> Duration {
        let pause = match self.last {
            Some((at, pause)) if now - at < FORGOTTEN => LONGEST.min(pause * 2),
            _ => FIRST,
        };
        self.last = Some((now, pause));
        pause
    }

    pub(crate) fn is_pausing(&self, now: Instant) -> bool {
        Some(now) < self.ends()
    }

    /// The end of the latest pause.
    pub(crate) fn ends(&self) -> Option<Instant> {
        self.last.map(|(at, pause)| at + pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap_and_start_over_after_a_quiet_spell() {
        let (mut backoff, mut now) = (Backoff::default(), Instant::now());
        let mut pauses = Vec::new();
        for _ in 0..9 {
            assert!(!backoff.is_pausing(now));
            let pause = backoff.handle_failure(now);
            assert!(backoff.is_pausing(now + pause / 2));
            pauses.push(pause.as_secs());
            now += pause;
        }
        assert_eq!(pauses, [5, 10, 20, 40, 80, 160, 320, 600, 600]);
        assert_eq!(backoff.handle_failure(now + FORGOTTEN), FIRST);
    }
}
