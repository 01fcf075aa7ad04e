//! How each policy spreads requests, and the load counts that policies read.

use crate::support::{Connection, Request, Setup, Stream, next_call, wait_until};

fn with_policy(name: &str) -> Setup {
    Setup::head().flag("lb-policy", name)
}

fn pick(client: &mut Connection, model: &str) -> String {
    client.send(&Request::chat(model)).worker()
}

#[test]
fn the_default_policy_is_random() {
    let (mut head, workers) = Setup::head().with_workers::<2>();
    assert_eq!(
        head.process.wait_for_log("Load balancing policy: "),
        "random"
    );
    let mut client = head.connect();
    let picks: Vec<_> = (0..200).map(|_| pick(&mut client, "m")).collect();
    assert!(picks.windows(2).any(|pair| pair[0] == pair[1]));
    assert!(workers.iter().all(|worker| worker.engine.call_count() > 50));
}

#[test]
fn round_robin_rotates_within_each_model() {
    let (head, _workers) = with_policy("round-robin").with_workers::<2>();
    let _others = [head.add_worker("other"), head.add_worker("other")];
    let mut client = head.connect();
    // One counter for both models would send each model to one worker for ever.
    let rounds: Vec<_> = (0..10)
        .map(|_| (pick(&mut client, "m"), pick(&mut client, "other")))
        .collect();
    for pair in rounds.windows(2) {
        assert!(
            pair[0].0 != pair[1].0 && pair[0].1 != pair[1].1,
            "{rounds:?}"
        );
    }
}

#[test]
fn round_robin_rotates_across_connections_and_threads() {
    let setup = with_policy("round-robin").set("dataplane.threads", 4);
    let (head, workers) = setup.with_workers::<3>();
    for _ in 0..30 {
        head.chat("m").expect(200);
    }
    assert_eq!(workers.map(|worker| worker.engine.call_count()), [10; 3]);
}

#[test]
fn shortest_queue_fills_the_emptiest_worker() {
    let setup = with_policy("shortest-queue").set("dataplane.threads", 4);
    let (head, workers) = setup.with_holding_workers::<3>();
    let open = || {
        let client = head.begin(&Request::chat("m"));
        let (index, call) = next_call(&workers);
        (index, Stream::begin(client, call))
    };
    let mut streams: Vec<_> = (0..9).map(|_| open()).collect();
    for worker in &workers {
        assert_eq!(
            head.metric("otela_routing_in_flight", &[("peer_id", &worker.id)]),
            3.0
        );
    }
    for (_, stream) in streams.extract_if(.., |(index, _)| *index == 1) {
        stream.finish();
    }
    head.wait_for_in_flight(6);
    assert_eq!([open(), open(), open()].map(|(index, _)| index), [1; 3]);
}

#[test]
fn least_recent_picks_the_worker_that_has_waited_longest() {
    let (head, [first, second]) = with_policy("least-recent").with_workers();
    let use_only = |id| head.send(&Request::chat("m").only(id));
    for id in [&first.id, &second.id, &first.id] {
        use_only(id).expect(200);
    }
    let newcomer = head.add_worker("m");
    for worker in [&newcomer, &second, &first, &newcomer] {
        assert_eq!(head.chat("m").worker(), worker.id);
    }
}

#[test]
fn weighted_routing_follows_the_workers_weights() {
    let (head, [light]) = with_policy("round-robin")
        .set("scalability.weighted_routing", true)
        .with_workers();
    let _heavy = head.add_worker_with("m", |setup| setup.set("service.weight", 4));
    let mut client = head.connect();
    let share = (0..500)
        .filter(|_| pick(&mut client, "m") == light.id)
        .count();
    // A fifth is expected; the bounds are more than five standard deviations away.
    assert!((50..150).contains(&share), "the light worker got {share}");
}

#[test]
fn load_counts_survive_changes_to_the_table() {
    let head = with_policy("shortest-queue").start();
    let busy = head.add_worker_with("m", |setup| setup.flag("service.health_interval", "100ms"));
    busy.engine.hold_calls();
    let streams: Vec<_> = (0..10)
        .map(|_| Stream::open(head.connect(), &busy.engine))
        .collect();

    busy.engine.set_healthy(false);
    wait_until("the service is withdrawn", || !head.lists(&busy));
    busy.engine.set_healthy(true);
    head.wait_for_worker(&busy);
    let idle = head.add_worker("m");

    assert_eq!(
        head.metric("otela_routing_in_flight", &[("peer_id", &busy.id)]),
        10.0
    );
    assert_eq!(head.chat("m").worker(), idle.id);
    for stream in streams {
        stream.finish();
    }
    head.wait_for_in_flight(0);
}
