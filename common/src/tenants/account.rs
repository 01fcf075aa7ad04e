//! What one key or team has open and has used, here and on the other heads. Time is an argument.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_queue::SegQueue;

use super::budget::{Allowance, Budget, Cost, Shortage};
use super::terms::{Quota, RateLimit, TokenBudget};

/// How long a client should wait if other requests are in its way.
const SHORT_WAIT: Duration = Duration::from_millis(500);

/// The limit that a request would exceed, and how long its client should wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Excess {
    Concurrency(Duration),
    Rate(Duration),
    Tokens(Duration),
}

/// What is left of an account's limits on all heads, as far as this one knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Left {
    /// The requests that are open.
    pub open: u32,
    /// How many more may come at once, and when the whole burst may again. `None` without a rate.
    pub requests: Option<(u32, Duration)>,
    /// The tokens that are neither spent nor reserved, and when the window ends. `None` without a
    /// budget.
    pub tokens: Option<(u64, Duration)>,
}

/// What all accounts of a head know of the other heads.
#[derive(Debug, Default)]
pub(super) struct Heads {
    pub(super) others: AtomicU32,
    /// This is the one head that may use the end of a budget while others serve it too.
    pub(super) is_first: AtomicBool,
    pub(super) are_out_of_reach: AtomicBool,
    /// The accounts that have become active since the last exchange. Each is here at most once.
    pub(super) activated: SegQueue<Weak<Account>>,
}

/// The counters of a key or a team. They outlive changes of its terms.
#[derive(Debug, Default)]
pub struct Account {
    /// `key:ID` or `team:ID`.
    pub(super) name: String,
    pub(super) heads: Arc<Heads>,
    pub(super) is_closed: AtomicBool,
    /// It takes part in the exchanges.
    pub(super) is_active: AtomicBool,
    /// No other head has served it lately.
    pub(super) is_alone: AtomicBool,
    pub(super) open: AtomicU32,
    /// What `open` was at the last exchange.
    pub(super) open_before: AtomicU32,
    /// By how much it had grown since the one before. So may the others' have, unheard.
    pub(super) growth: AtomicU32,
    pub(super) others_open: AtomicU32,
    /// Its responses that run in the background.
    pub background: AtomicU32,
    /// The requests that have been let in, ever.
    pub(super) requests: AtomicU64,
    /// When its bucket of requests will be full again, in ticks.
    pub(super) full_at: AtomicU64,
    pub(super) budget: Budget,
}

impl Account {
    /// Whether its key has been revoked, so that its open requests must end.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(super) fn head_count(&self) -> u32 {
        self.heads.others.load(Relaxed) + 1
    }

    /// The heads that may be letting its requests in just now.
    fn sharers(&self) -> u32 {
        match self.is_alone.load(Relaxed) {
            true => 1,
            false => self.head_count(),
        }
    }

    /// The ticks that one request takes of the bucket. Heads that cannot hear of each other's
    /// requests divide the rate.
    pub(super) fn interval(&self, rate: RateLimit) -> u64 {
        let parts = match self.heads.are_out_of_reach.load(Relaxed) {
            true => self.head_count(),
            false => 1,
        };
        ((1e9 * f64::from(parts) / rate.per_second) as u64).max(1)
    }

    pub(super) fn allowance(&self, budget: TokenBudget, unix_second: u64) -> Allowance {
        Allowance {
            tokens: budget.tokens.min(TokenBudget::MOST),
            window: budget.per.window(unix_second),
            heads: self.head_count().into(),
        }
    }

    /// Counts a request as open, if there is room for it. [`leave`](Self::leave) or
    /// [`take_back`](Self::take_back) must follow.
    pub fn enter(self: &Arc<Self>, quota: Quota, ticks: impl Fn() -> u64) -> Result<(), Excess> {
        if !quota.is_limited() {
            self.open.fetch_add(1, Relaxed);
            return Ok(());
        }
        if !self.is_active.load(Relaxed) && !self.is_active.swap(true, Relaxed) {
            self.heads.activated.push(Arc::downgrade(self));
        }
        let most = (quota.concurrency).map_or(u32::MAX, |limit| self.most_open(limit));
        let one_more = |open| (open < most).then(|| open + 1);
        (self.open.fetch_update(Relaxed, Relaxed, one_more))
            .map_err(|_| Excess::Concurrency(SHORT_WAIT))?;
        if let Some(rate) = quota.rate {
            (self.take_request(rate, ticks())).inspect_err(|_| self.leave())?;
        }
        self.requests.fetch_add(1, Relaxed);
        Ok(())
    }

    /// What it had open here at the last exchange, and this head's part of the room that was left.
    fn most_open(&self, limit: u32) -> u32 {
        let room = limit.saturating_sub(self.others_open.load(Relaxed));
        let before = self.open_before.load(Relaxed).min(room);
        let unseen = (self.growth.load(Relaxed)).saturating_mul(self.sharers() - 1);
        before + ((room - before).saturating_sub(unseen)).div_ceil(self.sharers())
    }

    fn take_request(&self, rate: RateLimit, now: u64) -> Result<(), Excess> {
        let interval = self.interval(rate);
        let burst = rate.burst.max(1).div_ceil(self.sharers());
        let latest = now.saturating_add(interval.saturating_mul(u64::from(burst) - 1));
        let take = |at: u64| (at <= latest).then(|| at.max(now).saturating_add(interval));
        let taken = self.full_at.fetch_update(Relaxed, Relaxed, take);
        (taken.map(drop)).map_err(|at| Excess::Rate(Duration::from_nanos(at - latest)))
    }

    /// A request that it has let in has ended.
    pub fn leave(&self) {
        self.open.fetch_sub(1, Relaxed);
    }

    /// The same for one that another account has refused, which costs this one nothing.
    pub fn take_back(&self, quota: Quota) {
        self.leave();
        if let Some(rate) = quota.rate {
            let earlier = |at: u64| Some(at.saturating_sub(self.interval(rate)));
            let _ = self.full_at.fetch_update(Relaxed, Relaxed, earlier);
            self.requests.fetch_sub(1, Relaxed);
        }
    }

    /// Whether its background responses leave no room for its open requests. They are counted
    /// apart, so that it can still read and cancel them.
    pub fn is_full_with_background(&self, quota: Quota) -> Option<Excess> {
        let background = self.background.load(Relaxed);
        let is_full = background > 0 && background + self.open.load(Relaxed) > quota.concurrency?;
        is_full.then_some(Excess::Concurrency(SHORT_WAIT))
    }

    /// Sets tokens aside for a request, and returns how many. [`settle`](Self::settle) must follow.
    pub fn reserve(
        &self,
        budget: TokenBudget,
        cost: Cost,
        unix_second: u64,
    ) -> Result<u64, Excess> {
        let allowance = self.allowance(budget, unix_second);
        let has_the_rest = self.sharers() == 1 || self.heads.is_first.load(Relaxed);
        let reserved = self.budget.reserve(allowance, cost, has_the_rest);
        reserved.map_err(|shortage| match shortage {
            Shortage::Spent => Excess::Tokens(until(allowance, unix_second)),
            Shortage::Reserved => Excess::Tokens(SHORT_WAIT),
        })
    }

    /// For a running request that has outgrown its reservation. It is never refused.
    pub fn reserve_more(&self, tokens: u64) {
        self.budget.reserve_more(tokens);
    }

    /// Ends a reservation. `used` is the prompt and the completion of a request that ran.
    pub fn settle(
        &self,
        budget: TokenBudget,
        (cost, reserved): (Cost, u64),
        used: Option<(u64, u64)>,
        unix_second: u64,
    ) {
        used.inspect(|(prompt, completion)| self.budget.learn(cost, *prompt, *completion));
        let total = used.map_or(0, |(prompt, completion)| prompt + completion);
        (self.budget).settle(budget.per.window(unix_second), reserved, total);
    }

    /// Notes what a request of this cost has used in all, for [`expected`](Self::expected).
    pub fn learn(&self, cost: Cost, used: u64) {
        self.budget.learn_mean(cost, used);
    }

    /// The tokens that a request will probably use.
    pub fn expected(&self, cost: Cost) -> u64 {
        self.budget.expected(cost)
    }

    /// What is left of `quota` now.
    pub fn left(&self, quota: Quota, ticks: u64, unix_second: u64) -> Left {
        let requests = quota.rate.map(|rate| {
            let debt = self.full_at.load(Relaxed).saturating_sub(ticks);
            let owed = debt.div_ceil(self.interval(rate)).try_into();
            let left = rate.burst.saturating_sub(owed.unwrap_or(u32::MAX));
            (left, Duration::from_nanos(debt))
        });
        let tokens = quota.token_budget.map(|budget| {
            let allowance = self.allowance(budget, unix_second);
            let spent = self.budget.spent_everywhere(allowance.window);
            let taken = spent.saturating_add(self.budget.reserved_everywhere());
            let left = budget.tokens.saturating_sub(taken);
            (left, until(allowance, unix_second))
        });
        Left {
            open: (self.open.load(Relaxed)).saturating_add(self.others_open.load(Relaxed)),
            requests,
            tokens,
        }
    }
}

fn until(allowance: Allowance, unix_second: u64) -> Duration {
    Duration::from_secs(allowance.window.end - unix_second)
}
