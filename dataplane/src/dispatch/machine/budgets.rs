//! Bounds on the work that a dispatcher adds to what clients ask for.

use crate::dispatch::allowance::Allowance;
use crate::message::Fault;

/// Retries may add this share, on top of a reserve that lets a quiet node retry at all.
const RETRY_SHARE: f64 = 0.2;
const RETRY_CEILING: f64 = 4096.0;
const RETRY_RESERVE: f64 = 256.0;
const RETRY_RESERVE_PER_SECOND: f64 = 10.0;
const HEDGE_CEILING: f64 = 20.0;
/// Asking workers who made a response.
const LOOKUP_CEILING: f64 = 4096.0;
const LOOKUPS_PER_SECOND: f64 = 1024.0;

/// One thread's token buckets.
pub(crate) struct Budgets {
    pub(crate) retries: Allowance,
    pub(crate) hedges: Allowance,
    pub(crate) lookups: Allowance,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            retries: Allowance::new(RETRY_RESERVE),
            hedges: Allowance::new(1.0),
            lookups: Allowance::new(LOOKUP_CEILING),
        }
    }
}

impl Budgets {
    pub(super) fn count_request(&self, hedge_share: f64) {
        self.retries.earn(RETRY_SHARE, RETRY_CEILING);
        self.hedges.earn(hedge_share, HEDGE_CEILING);
    }

    /// Any client can make engines answer with an error, so such retries leave half of the reserve
    /// to the others.
    pub(crate) fn allow_retry(&self, fault: Fault) -> bool {
        let is_cheap_to_cause = matches!(fault, Fault::Failed | Fault::Dropped);
        (self.retries).has_more_than(f64::from(is_cheap_to_cause) * RETRY_RESERVE / 2.0)
    }

    pub(crate) fn count_second(&self) {
        self.retries.earn(RETRY_RESERVE_PER_SECOND, RETRY_RESERVE);
        self.lookups.earn(LOOKUPS_PER_SECOND, LOOKUP_CEILING);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_everything_fails_retries_add_a_fifth_and_hedges_their_share() {
        let (budgets, mut retries, mut hedges) = (Budgets::default(), 0, 0);
        for _ in 0..10_000 {
            budgets.count_request(0.05);
            retries += (0..3).filter(|_| budgets.retries.spend(1.0)).count();
            hedges += usize::from(budgets.hedges.spend(1.0));
        }
        assert!((2255..=2256).contains(&retries), "{retries}");
        assert!((500..=501).contains(&hedges), "{hedges}");
    }
}
