//! A node's own series, after real traffic.

use std::collections::BTreeSet;

use crate::support::{Call, Node, Request, Setup, Worker, wait_until};

const USAGE: &str = r#"{"choices":[],"usage":{"prompt_tokens":11,"completion_tokens":7}}"#;

fn stream_to_the_end(call: Call) {
    let token = r#"{"choices":[{"delta":{"content":"Hi"}}]}"#;
    call.stream(&[token, USAGE, "[DONE]"]);
}

/// Two streams for one slot, so that the second queues, then a failure and a refusal.
pub(crate) fn exercise(head: &Node) -> Worker {
    let worker = head.add_worker_with("busy", |it| it.flag("service.max_concurrency", 1));
    let (sender, calls) = std::sync::mpsc::channel();
    worker.engine.script(move |call| match call.second_word() {
        "/metrics" => call.reply(200, "up 1"),
        _ => drop(sender.send(call)),
    });
    let next_call = || calls.recv_timeout(crate::support::PATIENCE).unwrap();
    let (mut first, call) = (head.begin(&Request::streamed("busy")), next_call());
    let mut second = head.begin(&Request::streamed("busy"));
    let group = [("identity_group", "model=busy")];
    head.wait_for_metric("otela_group_queued", &group, 1);
    assert_eq!(head.metric("otela_group_running", &group), 1.0);
    assert_eq!(
        head.metric("otela_peer_slots", &[("peer_id", &worker.id)]),
        1.0
    );
    stream_to_the_end(call);
    first.response().expect(200);
    stream_to_the_end(next_call());
    second.response().expect(200);
    head.wait_for_counted(200, 2);

    worker.engine.script(Call::reset);
    head.chat("busy").expect(502);
    head.chat("no such model").expect(503);
    head.wait_for_counted(502, 1);
    worker
}

#[test]
fn traffic_shows_as_first_tokens_waits_tokens_tiers_and_refusals() {
    let head = Setup::head().start();
    let _worker = exercise(&head);
    let of_llm = |name: &str, label: (&str, &str)| {
        head.metric(
            &format!("otela_routing_{name}"),
            &[("service", "llm"), label],
        )
    };
    assert_eq!(of_llm("first_token_seconds_bucket", ("le", "1800")), 2.0);
    assert_eq!(of_llm("queue_wait_seconds_bucket", ("le", "1800")), 1.0);
    assert_eq!(of_llm("tokens_total", ("kind", "prompt")), 22.0);
    assert_eq!(of_llm("tokens_total", ("kind", "completion")), 14.0);
    assert_eq!(of_llm("tier_total", ("tier", "exact")), 2.0);
    assert_eq!(head.metric("otela_routing_refusals_total", &[]), 2.0);
}

#[test]
fn nothing_that_a_client_writes_becomes_a_series() {
    let head = Setup::head().start();
    let _worker = head.add_worker_with("m", |it| it.flag("service.identity_group", "model=*"));
    let series_after = |word: &str| {
        for request in [
            Request::chat(word),
            Request::chat(word).header("X-Otela-Fallback", "1"),
            Request::chat("m").header("X-Otela-Identity-Group", &format!("{word}={word}")),
            Request::chat("m").header("X-Otela-Trust", word),
            Request::get(&format!("/v1/service/{word}/{word}")),
            Request::get(&format!("/v1/p2p/{word}/{word}")),
            Request::get(&format!("/{word}")),
        ] {
            head.send(&request);
        }
        head.wait_for_in_flight(0);
        let page = head.get("/metrics").text();
        assert!(!page.contains(word), "{page}");
        let counted = page
            .lines()
            .filter(|it| it.starts_with("otela_routing_") || it.starts_with("otela_group_"));
        BTreeSet::from_iter(counted.map(|it| it.rsplit_once(' ').unwrap().0.to_owned()))
    };
    assert_eq!(series_after("madeup"), series_after("invented"));
}

#[test]
fn the_mesh_shows_as_a_node_sees_it_and_a_lost_peer_leaves_no_series() {
    let head = Setup::head().start();
    let mut worker = head.add_worker_with("m", |setup| {
        (setup.env("SLURM_JOB_ID", "1")).env("SLURM_CLUSTER_NAME", "al\"pha\nx 1")
    });
    head.chat("m").expect(200);
    let own = [("peer_id", &*worker.id)];
    let described = [own[0], ("path", "tcp"), ("cluster", "al\\\"pha x 1")];
    assert_eq!(head.metric("otela_peer_info", &described), 1.0);
    assert_eq!(head.metric("otela_mesh_peers", &[("role", "worker")]), 1.0);
    assert_eq!(head.metric("otela_network_peers_connected", &[]), 1.0);
    assert_eq!(head.metric("otela_peer_links", &own), 1.0);
    assert_eq!(worker.metric("otela_engine_up", &[("service", "llm")]), 1.0);
    wait_until("its traffic is measured", || {
        head.metric("otela_peer_tcp_bytes_total", &own) > 0.0
    });
    assert!(head.metric("otela_peer_rtt_seconds", &own) > 0.0);
    assert_eq!(
        worker.engine.call_count(),
        1,
        "nobody asked for aggregation"
    );

    worker.node.process.terminate();
    wait_until("nothing names the worker", || {
        !head.get("/metrics").text().contains(&worker.id)
    });
    assert_eq!(head.metric("otela_mesh_peers", &[]), 0.0);
}
