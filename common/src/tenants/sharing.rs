//! The exchange by which heads hold a limit together. Only the control plane runs it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::account::{Account, Heads};
use super::terms::Quota;

/// For so many exchanges after its last request, a head counts as serving an account.
const QUIET_ROUNDS: u32 = 5;

/// One head's figures for one key or team, since that head started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// `key:ID` or `team:ID`.
    pub account: String,
    /// The requests that are open.
    pub open: u32,
    /// The requests that have been let in, ever.
    pub requests: u64,
    /// The start of the window that `spent` is of, in Unix seconds; zero without a budget.
    pub window: u64,
    /// The tokens of the requests that ended in that window.
    pub spent: u64,
    /// The tokens set aside for the open ones.
    pub reserved: u64,
}

/// The live heads of one service, as one of them sees them.
#[derive(Clone, Copy, Debug)]
pub struct HeadCount {
    /// Without itself.
    pub others: u32,
    /// It comes first in an order that they all agree on.
    pub is_first: bool,
}

/// An account, and what the exchanges remember of it.
#[derive(Debug)]
struct Entry {
    account: Arc<Account>,
    quota: Quota,
    own_requests: u64,
    /// `None` until the others have been heard.
    others_requests: Option<u64>,
    /// The round in which it last became active.
    active_since: u64,
    /// The last round in which this head, and in which another, served it.
    busy_here: u64,
    busy_elsewhere: Option<u64>,
}

/// Every account of a head, by name.
#[derive(Debug, Default)]
pub(super) struct Accounts {
    heads: Arc<Heads>,
    entries: HashMap<String, Entry>,
    active: Vec<Arc<Account>>,
    round: u64,
    exchanged_at: u64,
}

impl Accounts {
    /// The account of this name, which is new if there is none.
    pub(super) fn open(&mut self, name: String, quota: Quota) -> Arc<Account> {
        let entry = self.entries.entry(name).or_insert_with_key(|name| Entry {
            account: Arc::new(Account {
                name: name.clone(),
                heads: Arc::clone(&self.heads),
                ..Account::default()
            }),
            quota,
            own_requests: 0,
            // A new key has had no request anywhere, but one that is read at the start may have.
            others_requests: (self.round > 0).then_some(0),
            active_since: 0,
            busy_here: 0,
            busy_elsewhere: None,
        });
        if std::mem::replace(&mut entry.quota, quota).rate != quota.rate {
            entry.account.full_at.store(0, Relaxed);
        }
        Arc::clone(&entry.account)
    }

    pub(super) fn close(&mut self, account: &Account) {
        account.is_closed.store(true, Relaxed);
        self.entries.remove(&account.name);
    }

    pub(super) fn tallies(&mut self, unix_second: u64) -> Vec<Tally> {
        while let Some(account) = self.heads.activated.pop() {
            let entry = account
                .upgrade()
                .and_then(|it| self.entries.get_mut(&it.name));
            if let Some(entry) = entry {
                (entry.active_since, entry.busy_here) = (self.round, self.round);
                self.active.push(Arc::clone(&entry.account));
            }
        }
        self.active.retain(|account| !account.is_closed());
        let active = self.active.iter();
        let entries = active.filter_map(|account| self.entries.get(&account.name));
        entries.map(|entry| entry.tally(unix_second)).collect()
    }

    pub(super) fn share(&mut self, heads: HeadCount, others: &[Tally], now: (u64, u64)) {
        self.round += 1;
        let (round, since) = (self.round, std::mem::replace(&mut self.exchanged_at, now.0));
        let mut news: HashMap<&str, Option<Vec<&Tally>>> = HashMap::new();
        for account in &self.active {
            news.insert(&account.name, None);
        }
        for tally in others {
            let tallies = news.entry(&tally.account).or_default();
            tallies.get_or_insert_default().push(tally);
        }
        self.heads.others.store(heads.others, Relaxed);
        self.heads.is_first.store(heads.is_first, Relaxed);
        self.heads.are_out_of_reach.store(false, Relaxed);
        let mut quiet = Vec::new();
        for (name, tallies) in news {
            if let Some(entry) = self.entries.get_mut(name)
                && !entry.exchange(tallies.as_deref(), round, since, now)
            {
                quiet.push(Arc::as_ptr(&entry.account));
            }
        }
        quiet.sort_unstable();
        self.active.retain(|account| {
            let is_quiet = quiet.binary_search(&Arc::as_ptr(account)).is_ok();
            // A request that comes just now finds it inactive, or is seen by the last look.
            !is_quiet || {
                account.is_active.store(false, Relaxed);
                account.open.load(Relaxed) > 0 && !account.is_active.swap(true, Relaxed)
            }
        });
    }

    pub(super) fn lose_touch(&mut self, unix_second: u64) {
        if self.heads.are_out_of_reach.swap(true, Relaxed) {
            return;
        }
        self.heads.is_first.store(false, Relaxed);
        for Entry { account, quota, .. } in self.entries.values() {
            account.is_alone.store(false, Relaxed);
            account.others_open.store(0, Relaxed);
            account.open_before.store(0, Relaxed);
            account.growth.store(0, Relaxed);
            if let Some(budget) = quota.token_budget {
                account.budget.lose_touch(budget.per.window(unix_second));
            }
        }
    }
}

impl Entry {
    fn tally(&self, unix_second: u64) -> Tally {
        let Self { account, quota, .. } = self;
        let window = quota.token_budget.map(|it| it.per.window(unix_second));
        let (spent, reserved) = window.map_or((0, 0), |it| account.budget.own(it));
        Tally {
            account: account.name.clone(),
            open: account.open.load(Relaxed),
            requests: account.requests.load(Relaxed),
            window: window.map_or(0, |it| it.start),
            spent,
            reserved,
        }
    }

    /// Returns whether this head still serves the account. `since` is the last exchange, in ticks.
    fn exchange(
        &mut self,
        others: Option<&[&Tally]>,
        round: u64,
        since: u64,
        (now, unix_second): (u64, u64),
    ) -> bool {
        let account = Arc::clone(&self.account);
        let (open, requests) = (account.open.load(Relaxed), account.requests.load(Relaxed));
        if std::mem::replace(&mut self.own_requests, requests) != requests || open > 0 {
            self.busy_here = round;
        }
        let sum = |of: &dyn Fn(&Tally) -> u64| {
            others.map(|all| all.iter().map(|it| of(it)).fold(0, u64::saturating_add))
        };
        if let Some((open, requests)) = sum(&|it| it.open.into()).zip(sum(&|it| it.requests)) {
            let open = open.try_into().unwrap_or(u32::MAX);
            account.others_open.store(open, Relaxed);
            let before = self.others_requests.replace(requests);
            let new = requests.saturating_sub(before.unwrap_or(requests * u64::from(round == 1)));
            if new > 0 {
                self.busy_elsewhere = Some(round);
                self.debit(new, since, now);
            }
        }
        if account.others_open.load(Relaxed) > 0 {
            self.busy_elsewhere = Some(round);
        }
        let is_recent = |at: u64| round <= at + u64::from(QUIET_ROUNDS);
        let is_active = account.is_active.load(Relaxed) && is_recent(self.busy_here);
        // A head that began at the same moment is heard of in the second round.
        let is_alone = is_active
            && round > self.active_since + 1
            && !self.busy_elsewhere.is_some_and(is_recent);
        account.is_alone.store(is_alone, Relaxed);
        let before = account.open_before.swap(open, Relaxed);
        account.growth.store(open.saturating_sub(before), Relaxed);
        if let Some(budget) = self.quota.token_budget {
            let allowance = account.allowance(budget, unix_second);
            let spent = sum(&|it| it.spent * u64::from(it.window == allowance.window.start));
            let others = spent.zip(sum(&|it| it.reserved));
            account.budget.exchange(allowance, others, is_active);
        }
        is_active
    }

    /// Takes the other heads' requests out of this one's bucket. They came after `since`. After a
    /// long silence there may be any number, so the debt ends at what all heads' bursts come to.
    fn debit(&self, requests: u64, since: u64, now: u64) {
        let (Some(rate), account) = (self.quota.rate, &self.account) else {
            return;
        };
        let interval = account.interval(rate);
        let bursts = u64::from(rate.burst) * u64::from(account.head_count());
        let latest = now.saturating_add(interval.saturating_mul(bursts));
        let _ = account.full_at.fetch_update(Relaxed, Relaxed, |at| {
            let owed = at
                .max(since)
                .saturating_add(interval.saturating_mul(requests));
            Some(owed.min(latest))
        });
    }
}
