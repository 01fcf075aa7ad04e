//! What each key must have been charged for each model, by what its client saw. Pure.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::Deserialize;

use super::cast::Part;
use super::judge::Outage;
use super::schedule::Action;

/// A head that is killed loses less than a second of usage. The other second is for a busy machine.
const UNWRITTEN: Duration = Duration::from_secs(2);

/// A key's name and a model's.
pub(super) type Account = (String, String);

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
pub(super) struct Usage {
    pub(super) requests: u64,
    pub(super) estimated_requests: u64,
    pub(super) prompt_tokens: u64,
    pub(super) completion_tokens: u64,
}

/// A request that was not refused.
pub(super) struct Charge {
    pub(super) account: Account,
    pub(super) head: usize,
    pub(super) sent: Duration,
    pub(super) ended: Duration,
    /// What it costs, or if that is an estimate, may cost at most.
    pub(super) usage: Usage,
}

#[derive(Default)]
pub(super) struct Books {
    /// Those that their heads may not have written yet.
    recent: VecDeque<Charge>,
    /// The least and the most.
    bounds: BTreeMap<Account, [Usage; 2]>,
}

impl Usage {
    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.estimated_requests += other.estimated_requests;
        self.prompt_tokens += other.prompt_tokens;
        self.completion_tokens += other.completion_tokens;
    }

    fn figures(self) -> [(&'static str, u64); 4] {
        [
            ("requests", self.requests),
            ("estimated requests", self.estimated_requests),
            ("prompt tokens", self.prompt_tokens),
            ("completion tokens", self.completion_tokens),
        ]
    }
}

impl Charge {
    /// A freeze counts too, since a kill may follow it at once.
    fn may_be_lost_in(&self, outage: &Outage) -> bool {
        (outage.part == Part::Head(self.head) && outage.action != Action::Drain)
            && outage.from < self.ended + UNWRITTEN
            && outage.until.is_none_or(|until| self.sent < until)
    }
}

impl Books {
    pub(super) fn enter(&mut self, charge: Charge, outages: &[Outage]) {
        self.settle(charge.ended.saturating_sub(UNWRITTEN), outages);
        self.recent.push_back(charge);
    }

    /// Adds up the requests that ended before `time`.
    pub(super) fn settle(&mut self, time: Duration, outages: &[Outage]) {
        let due = self.recent.partition_point(|it| it.ended < time);
        for charge in self.recent.drain(..due) {
            let may_be_lost = outages.iter().any(|it| charge.may_be_lost_in(it));
            let [least, most] = self.bounds.entry(charge.account).or_default();
            most.add(charge.usage);
            if charge.usage.estimated_requests == 0 && !may_be_lost {
                least.add(charge.usage);
            }
        }
    }

    /// Describes each account that the store has wrong.
    pub(super) fn errors(&self, stored: &BTreeMap<Account, Usage>) -> Vec<String> {
        let accounts = BTreeSet::from_iter(self.bounds.keys().chain(stored.keys()));
        let error = |account: &Account| {
            let bounds = self.bounds.get(account).copied().unwrap_or_default();
            let [least, most] = bounds.map(Usage::figures);
            let found = stored.get(account).copied().unwrap_or_default().figures();
            let n = (0..found.len()).find(|&n| !(least[n]..=most[n]).contains(&found[n]))?;
            let ((key, model), (what, found)) = (account, found[n]);
            Some(format!(
                "{key} has {found} {what} for {model}, and must have {} to {}",
                least[n].1, most[n].1
            ))
        };
        accounts.into_iter().filter_map(error).collect()
    }

    pub(super) fn summary(&self, stored: &BTreeMap<Account, Usage>) -> String {
        let [mut least, mut most, mut exact, mut found] = [Usage::default(); 4];
        for [low, high] in self.bounds.values() {
            least.add(*low);
            most.add(*high);
            exact.add(if low == high { *low } else { Usage::default() });
        }
        stored.values().for_each(|it| found.add(*it));
        format!(
            "\nUsage\nThe store has {} requests, {} of them estimated, and must have {} to {}.\n\
             Of {} pairs of a key and a model, {} with {} requests must be right to the token.\n",
            found.requests,
            found.estimated_requests,
            least.requests,
            most.requests,
            self.bounds.len(),
            self.bounds.values().filter(|it| it[0] == it[1]).count(),
            exact.requests,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(requests: u64, estimated_requests: u64, prompt_tokens: u64) -> Usage {
        Usage {
            requests,
            estimated_requests,
            prompt_tokens,
            completion_tokens: 0,
        }
    }

    /// Whether `stored` is right for one request to head 1, from second 100 to 105.
    fn is_right(charged: Usage, fault: Option<(usize, Action, u64)>, stored: Usage) -> bool {
        let (account, seconds) = (("k".to_owned(), "m".to_owned()), Duration::from_secs);
        let outage = fault.map(|(head, action, from)| Outage {
            part: Part::Head(head),
            action,
            from: seconds(from),
            until: Some(seconds(from + 1)),
        });
        let charge = Charge {
            account: account.clone(),
            head: 1,
            sent: seconds(100),
            ended: seconds(105),
            usage: charged,
        };
        let mut books = Books::default();
        books.enter(charge, &[]);
        books.settle(Duration::MAX, outage.as_slice());
        books.errors(&[(account, stored)].into()).is_empty()
    }

    #[test]
    fn a_whole_answer_is_charged_exactly_and_any_other_once_at_most() {
        let (whole, cut) = (usage(1, 0, 50), usage(1, 1, 50));
        for (stored, fits_whole, fits_cut) in [
            (whole, true, true),
            (cut, false, true),
            (usage(0, 0, 0), false, true),
            (usage(1, 0, 49), false, true),
            (usage(1, 0, 51), false, false),
            (usage(2, 0, 50), false, false),
        ] {
            assert_eq!(is_right(whole, None, stored), fits_whole, "{stored:?}");
            assert_eq!(is_right(cut, None, stored), fits_cut, "{stored:?}");
        }
        let stray = [(("k".to_owned(), "m".to_owned()), whole)].into();
        assert_eq!(
            Books::default().errors(&stray),
            ["k has 1 requests for m, and must have 0 to 0"]
        );
    }

    #[test]
    fn only_the_last_moments_of_its_own_head_may_be_lost() {
        for (fault, is_excuse) in [
            ((1, Action::Kill, 106), true),
            ((1, Action::Restart, 104), true),
            ((1, Action::Kill, 107), false),
            ((1, Action::Kill, 99), false),
            ((1, Action::Drain, 106), false),
            ((0, Action::Kill, 106), false),
        ] {
            let is_right = is_right(usage(1, 0, 50), Some(fault), Usage::default());
            assert_eq!(is_right, is_excuse, "{fault:?}");
        }
    }
}
