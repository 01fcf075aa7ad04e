//! `metrics.aggregation_enabled`: the engines' metrics on a head's page.

use std::sync::{Arc, Mutex};

use crate::support::sites::{Cluster, HEAD, head_at, on_the_head_host};
use crate::support::{Call, Engine, Node, Setup, Worker, wait_until};

pub(crate) const RUNNING: &str = "otela_node_vllm:num_requests_running";
const ERRORS: &str = "otela_scraper_errors_total";

pub(crate) fn gathering(setup: Setup) -> Setup {
    setup
        .set("metrics.aggregation_enabled", true)
        .set("metrics.scrape_interval_seconds", 1)
}

pub(crate) fn page_with(running: u32) -> String {
    format!(
        "# HELP vllm:num_requests_running Requests in the batch.\n\
         # TYPE vllm:num_requests_running gauge\n\
         vllm:num_requests_running{{model_name=\"m\",service=\"own\"}} {running}.0\n\
         # HELP vllm:wait_seconds Time spent waiting.\n\
         # TYPE vllm:wait_seconds histogram\n\
         vllm:wait_seconds_bucket{{le=\"+Inf\"}} 4\n\
         vllm:wait_seconds_sum 0.5\nvllm:wait_seconds_count 4\n"
    )
}

pub(crate) fn shows(engine: &Engine, page: impl Into<String>) {
    let page = page.into();
    engine.script(move |call| call.reply(200, &page));
}

pub(crate) fn wait_for_running(head: &Node, worker: &Node, running: usize) {
    head.wait_for_metric(RUNNING, &[("peer_id", &worker.id)], running);
}

#[test]
fn an_engines_series_come_with_their_owner_follow_it_and_leave_with_it() {
    let head = gathering(Setup::head()).start();
    let mut worker = head.add_worker_with("m", |setup| setup.set("service.api_key", "engine-key"));
    shows(&worker.engine, page_with(3));
    wait_for_running(&head, &worker, 3);
    let line = format!(
        "{RUNNING}{{exported_service=\"own\",model=\"m\",model_name=\"m\",peer_id=\"{}\",service=\"llm\"}} 3.0\n",
        worker.id
    );
    assert!(head.get("/metrics").text().contains(&line));
    let call = worker.engine.last_call();
    assert_eq!(call.second_word(), "/metrics");
    assert_eq!(call.header("authorization"), Some("Bearer engine-key"));
    assert_eq!(head.metric("otela_scraper_targets", &[]), 1.0);

    shows(&worker.engine, page_with(5));
    wait_for_running(&head, &worker, 5);
    worker.node.process.terminate();
    wait_until("nothing names the worker", || {
        !head.get("/metrics").text().contains(&worker.id)
    });
}

#[test]
fn a_node_tells_its_own_engines_apart() {
    let engines = [Engine::new("m"), Engine::new("m")];
    let [first, second] = engines.each_ref().map(|it| it.port);
    shows(&engines[0], page_with(1));
    shows(&engines[1], page_with(2));
    let more = format!("services: [{{name: llm, port: {second}}}]");
    let node = gathering(Setup::worker(first)).config(&more).start();
    wait_for_running(&node, &node, 3);
    let address = format!("localhost:{second}");
    assert_eq!(node.metric(RUNNING, &[("address", &address)]), 2.0);
}

#[test]
fn workers_that_hang_fail_or_flood_cost_only_their_own_series() {
    let setup = gathering(Setup::head()).set("metrics.scrape_timeout_seconds", 3);
    let (mut head, workers) = setup.with_workers::<4>();
    for worker in &workers {
        shows(&worker.engine, page_with(1));
    }
    for worker in &workers {
        wait_for_running(&head, worker, 1);
    }

    let [good, bad @ ..] = &workers;
    let errors = |worker: &Worker| head.metric(ERRORS, &[("peer_id", &worker.id)]);
    let held = Arc::new(Mutex::new(Vec::<Call>::new()));
    bad[0]
        .engine
        .script(move |call| held.lock().unwrap().push(call));
    bad[1].engine.script(|call| call.reply(500, &page_with(9)));
    shows(
        &bad[2].engine,
        page_with(9) + &"# padding\n".repeat(500_000),
    );
    for worker in bad {
        wait_for_running(&head, worker, 0);
        assert!(errors(worker) >= 1.0);
    }
    shows(&good.engine, page_with(2));
    wait_for_running(&head, good, 2);
    for cause in ["scrape_timeout_seconds", "answered 500", "length limit"] {
        head.process.wait_for_log(cause);
    }
}

#[test]
fn a_head_cannot_have_any_other_path_of_an_engine_read() {
    let mut head = gathering(Setup::head())
        .set("metrics.worker_metrics_path", "/flush_cache")
        .start();
    let plain = head.add_worker("m");
    head.process
        .wait_for_log("set metrics.worker_metrics_path on the worker");
    assert_eq!(plain.engine.call_count(), 0);

    let own = head.add_worker_with("m", |it| it.set("metrics.worker_metrics_path", "/stats"));
    shows(&own.engine, page_with(1));
    wait_for_running(&head, &own, 1);
    assert_eq!(own.engine.last_call().second_word(), "/stats");
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_worker_behind_a_relay_is_scraped() {
    on_the_head_host(|public, _| {
        let head = gathering(head_at(HEAD)).start();
        let cluster = Cluster::new(public);
        let relay = cluster.relay(&head);
        let worker = cluster.relayed_worker(&relay, &head);
        shows(&worker.engine, page_with(7));
        wait_for_running(&head, &worker, 7);
        assert_eq!(head.status_of(&worker.id)["connectedness"], "Limited");
        let labels = [("peer_id", &*worker.id), ("relay", &relay.id)];
        assert_eq!(head.metric("otela_peer_info", &labels), 1.0);
    });
}
