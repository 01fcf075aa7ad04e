use super::*;
use crate::testing::{snapshot, worker};

fn candidates(count: u8) -> Vec<Candidate> {
    let snapshot = snapshot((1..=count).map(|number| worker(number, &["all"])));
    let pool = snapshot.services["llm"].catch_all.as_ref().unwrap();
    pool.connected.clone()
}

/// Makes `count` picks, each of which becomes a request that stays open.
fn picks(policy: Policy, candidates: &[Candidate], count: u64) -> Vec<usize> {
    let (turn, mut random) = (AtomicUsize::new(0), fastrand::Rng::with_seed(1));
    let mut open = Vec::new();
    let pick = |now| {
        let index = policy(Choice {
            candidates,
            turn: &turn,
            random: &mut random,
        });
        open.push(candidates[index].peer.load.begin(now));
        index
    };
    (100..100 + count).map(pick).collect()
}

fn shares<const N: usize>(picks: &[usize]) -> [usize; N] {
    std::array::from_fn(|index| picks.iter().filter(|pick| **pick == index).count())
}

#[test]
fn every_policy_reaches_every_candidate() {
    for (name, policy) in POLICIES {
        for share in shares::<4>(&picks(*policy, &candidates(4), 4000)) {
            assert!(
                (900..1100).contains(&share),
                "{name} gave a share of {share}"
            );
        }
    }
}

#[test]
fn round_robin_takes_turns() {
    assert_eq!(
        picks(round_robin::pick, &candidates(3), 7),
        [0, 1, 2, 0, 1, 2, 0]
    );
}

#[test]
fn shortest_queue_evens_out_what_is_open() {
    let candidates = candidates(3);
    let _open = [0, 0, 0, 1].map(|index| candidates[index].peer.load.begin(1));
    assert_eq!(
        shares(&picks(shortest_queue::pick, &candidates, 5)),
        [0, 2, 3]
    );
}

#[test]
fn least_recent_goes_by_the_time_of_the_last_request() {
    let candidates = candidates(3);
    for (candidate, time) in candidates.iter().zip([30, 10, 20]) {
        drop(candidate.peer.load.begin(time));
    }
    assert_eq!(picks(least_recent::pick, &candidates, 4), [1, 2, 0, 1]);
}

#[test]
fn weights_set_the_shares() {
    let mut candidates = candidates(3);
    for (candidate, weight) in candidates.iter_mut().zip([1, 0, 3]) {
        candidate.weight = weight;
    }
    let routing = Routing {
        weighted: true,
        ..Routing::default()
    };
    let [light, none, _] = shares(&picks(for_routing(&routing), &candidates, 4000));
    assert!((900..1100).contains(&light) && none == 0, "{light}, {none}");
    assert_eq!(picks(weighted::pick, &candidates[1..2], 1), [0]);
}
