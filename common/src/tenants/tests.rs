use std::sync::Arc;

use super::*;
use crate::SECOND;

/// The first second of a day.
const NOON: u64 = 1_800_000_000 - 1_800_000_000 % 86_400;
const MILLISECOND: u64 = SECOND / 1000;

fn terms(id: u8, limits: Limits) -> KeyTerms {
    KeyTerms {
        id: id.to_string(),
        secrets: vec![Secret {
            sha256: [id; 32],
            until: None,
        }],
        cache_salt: id.to_string(),
        limits,
        ..KeyTerms::default()
    }
}

fn key(tenants: &Tenants, id: u8) -> Option<Arc<Key>> {
    tenants.find(&[id; 32]).map(|(key, _)| key)
}

#[test]
fn a_change_keeps_what_a_key_has_used_and_a_revocation_closes_its_account() {
    let (tenants, mut limits) = (Tenants::default(), Limits::default());
    tenants.put_keys([terms(1, limits.clone()), terms(2, limits.clone())]);
    let before = key(&tenants, 1).unwrap();
    before.account.enter(Quota::default(), || 1).unwrap();
    limits.quota.concurrency = Some(1);
    tenants.replace_keys(vec![terms(1, limits)]);
    let after = key(&tenants, 1).unwrap();
    let (account, quota) = after.accounts().next().unwrap();
    assert!(matches!(
        account.enter(quota, || 1),
        Err(Excess::Concurrency(_))
    ));
    assert!(key(&tenants, 2).is_none() && !before.account.is_closed());
    tenants.remove_keys(&["1".to_owned()]);
    assert!(key(&tenants, 1).is_none() && before.account.is_closed());
}

#[test]
fn a_key_has_its_teams_terms_and_is_refused_without_that_team() {
    let (tenants, list) = (Tenants::default(), |names: &[&str]| Limits {
        models: names.iter().map(ToString::to_string).collect(),
        ..Limits::default()
    });
    let member = |id, limits| KeyTerms {
        team: Some("t".to_owned()),
        ..terms(id, limits)
    };
    tenants.put_keys([member(1, list(&["a", "b"])), member(2, list(&["a"]))]);
    assert!(key(&tenants, 1).is_none());
    tenants.put_teams([TeamTerms {
        id: "t".to_owned(),
        limits: list(&["b", "c"]),
        ..TeamTerms::default()
    }]);
    let [first, second] = [1, 2].map(|id| key(&tenants, id).unwrap());
    assert_eq!(
        ["a", "b", "c"].map(|it| first.allows(it)),
        [false, true, false]
    );
    assert!(!second.allows("a") && !second.allows("b"));
    assert!(first.cache_scope == second.cache_scope && tenants.has_one_scope());
    tenants.put_keys([terms(3, Limits::default())]);
    assert!(!tenants.has_one_scope());
}

#[test]
fn months_follow_the_calendar() {
    // From the 29th of February 2028.
    let leap = Period::Month.window(1_835_400_000);
    assert_eq!((leap.start, leap.end), (1_832_976_000, 1_835_481_600));
    assert_eq!(Period::Month.window(leap.end).start, leap.end);
}

/// Heads with one key, which exchange their figures every 200 ms, each at its own moment.
struct Service {
    heads: Vec<Head>,
    rows: Vec<Vec<Tally>>,
    random: fastrand::Rng,
    is_store_down: bool,
    /// What each request says of its size.
    cost: Cost,
    most_open: usize,
    admitted: u64,
    used: u64,
}

struct Head {
    tenants: Tenants,
    key: Arc<Key>,
    phase: u64,
    /// When each open request ends, what it has reserved, and what it will have used.
    open: Vec<(u64, u64, u64)>,
}

/// The last head is the first in their order, so that it is not always a busy one.
fn head_count(heads: usize, index: usize) -> HeadCount {
    HeadCount {
        others: heads as u32 - 1,
        is_first: index + 1 == heads,
    }
}

impl Service {
    fn new(seed: u64, heads: usize, quota: Quota) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut head = |index| {
            let (tenants, mut terms) = (Tenants::default(), terms(1, Limits::default()));
            terms.limits.quota = quota;
            tenants.put_keys([terms]);
            tenants.share(head_count(heads, index), &[], 1, NOON);
            Head {
                key: key(&tenants, 1).unwrap(),
                tenants,
                phase: random.u64(..200),
                open: Vec::new(),
            }
        };
        Self {
            heads: (0..heads).map(&mut head).collect(),
            rows: vec![Vec::new(); heads],
            random,
            is_store_down: false,
            cost: cost(Some(80)),
            most_open: 0,
            admitted: 0,
            used: 0,
        }
    }

    /// The first `busy` heads get a request each millisecond, of 100 tokens and up to `longest` ms.
    fn run(&mut self, millis: std::ops::Range<u64>, busy: usize, longest: u64) {
        let (cost, count) = (self.cost, self.heads.len());
        for (now, index) in millis.flat_map(|now| (0..count).map(move |index| (now, index))) {
            let (head, second) = (&mut self.heads[index], NOON + now / 1000);
            let (account, quota) = head.key.accounts().next().unwrap();
            for (_, reserved, used) in head.open.extract_if(.., |it| it.0 <= now) {
                let (estimate, used) = ((cost, reserved), Some((20, used - 20)));
                (quota.token_budget).inspect(|it| account.settle(*it, estimate, used, second));
                account.leave();
            }
            let ticks = SECOND + now * MILLISECOND;
            // A head that serves nobody looks half as often.
            let has_turn = now % [400, 200][usize::from(index < busy)] == head.phase;
            if has_turn && self.is_store_down {
                head.tenants.lose_touch(second);
            } else if has_turn {
                let tallies = head.tenants.tallies(second);
                if !tallies.is_empty() {
                    self.rows[index] = tallies;
                }
                let mut others = self.rows.clone();
                others.remove(index);
                (head.tenants).share(head_count(count, index), &others.concat(), ticks, second);
            }
            if index < busy && account.enter(quota, || ticks).is_ok() {
                match (quota.token_budget).map_or(Ok(0), |it| account.reserve(it, cost, second)) {
                    Ok(reserved) => {
                        let used = self.random.u64(60..=100);
                        (head.open).push((now + self.random.u64(1..=longest), reserved, used));
                        (self.admitted, self.used) = (self.admitted + 1, self.used + used);
                    }
                    Err(_) => account.leave(),
                }
            }
            let open = self.heads.iter().map(|head| head.open.len()).sum();
            self.most_open = self.most_open.max(open);
        }
    }
}

fn cost(completion: Option<u64>) -> Cost {
    Cost {
        prompt: 20,
        completion,
        answers: 1,
    }
}

fn budget(tokens: u64, per: Period) -> Quota {
    Quota {
        token_budget: Some(TokenBudget { tokens, per }),
        ..Quota::default()
    }
}

#[test]
fn heads_together_use_most_of_a_budget_and_overrun_it_by_at_most_15_per_cent() {
    for seed in 0..240 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (heads, tokens) = (
            random.usize(1..=5),
            [2000, 20_000, 100_000][seed as usize % 3],
        );
        let (busy, longest) = (random.usize(1..=heads), [1, 50, 1500][random.usize(..3)]);
        let mut service = Service::new(seed, heads, budget(tokens, Period::Hour));
        // One head is warm when the others begin.
        let first = random.u64(..3) * 300;
        service.run(0..first, 1, longest);
        service.run(first..6000, busy, longest);
        let percent = service.used * 100 / tokens;
        assert!((70..=115).contains(&percent), "seed {seed}: {percent}%");
    }
}

#[test]
fn a_budget_starts_again_with_its_window_also_while_the_store_is_down() {
    let mut service = Service::new(1, 2, budget(10_000, Period::Minute));
    service.run(0..2000, 2, 20);
    service.is_store_down = true;
    let first = service.used;
    service.run(58_000..60_000, 2, 20);
    assert_eq!(service.used, first);
    service.run(60_000..62_000, 2, 20);
    assert!((9500..=10_500).contains(&(service.used - first)));
}

#[test]
fn a_request_that_may_be_larger_than_the_budget_runs_alone() {
    let limits = budget(1000, Period::Day);
    let service = Service::new(1, 1, limits);
    let (account, budget) = (&service.heads[0].key.account, limits.token_budget.unwrap());
    let cost = cost(Some(32_000));
    for _ in 0..3 {
        let reserved = account.reserve(budget, cost, NOON).unwrap();
        assert!(account.reserve(budget, cost, NOON).is_err());
        account.settle(budget, (cost, reserved), Some((50, 250)), NOON);
    }
    let tomorrow = std::time::Duration::from_secs(86_400);
    assert_eq!(
        account.reserve(budget, cost, NOON),
        Err(Excess::Tokens(tomorrow))
    );
}

#[test]
fn a_short_answer_does_not_let_in_any_number_of_unknown_length() {
    let limits = budget(10_000, Period::Day);
    let service = Service::new(1, 1, limits);
    let (account, budget) = (&service.heads[0].key.account, limits.token_budget.unwrap());
    let reserve = |_: &u32| account.reserve(budget, cost(None), NOON);
    account.settle(
        budget,
        (cost(None), reserve(&0).unwrap()),
        Some((20, 2)),
        NOON,
    );
    assert_eq!((0..100).filter(|it| reserve(it).is_ok()).count(), 10);
}

#[test]
fn a_client_that_asks_every_head_for_far_more_than_it_uses_gets_its_whole_budget() {
    for seed in 0..120 {
        let heads = 2 + seed as usize % 3;
        let mut service = Service::new(seed, heads, budget(1000, Period::Hour));
        service.cost = cost(Some(32_000));
        service.run(0..6000, heads, 50);
        assert!(
            (900..=1150).contains(&service.used),
            "seed {seed}: {}",
            service.used
        );
    }
}

#[test]
fn a_rate_is_the_same_through_one_head_or_several_and_is_divided_without_the_store() {
    let limits = Quota {
        rate: Some(RateLimit {
            per_second: 50.0,
            burst: 20,
        }),
        ..Quota::default()
    };
    for (heads, busy, is_store_down) in [(1, 1, false), (3, 1, false), (3, 3, false), (2, 2, true)]
    {
        let mut service = Service::new(heads as u64, heads, limits);
        service.is_store_down = is_store_down;
        service.run(0..10_000, busy, 1);
        let admitted = service.admitted;
        assert!(
            (480..=560).contains(&admitted),
            "{heads} {busy}: {admitted}"
        );
    }
}

#[test]
fn one_head_may_have_all_open_requests_and_several_share_them() {
    let limits = Quota {
        concurrency: Some(12),
        ..Quota::default()
    };
    for seed in 0..10 {
        let mut alone = Service::new(seed, 3, limits);
        alone.run(0..1000, 1, 100_000);
        assert_eq!(alone.most_open, 12);
        let mut together = Service::new(seed, 3, limits);
        together.run(0..3000, 3, 100_000);
        assert!(
            (12..=14).contains(&together.most_open),
            "{}",
            together.most_open
        );
    }
}
