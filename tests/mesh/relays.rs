//! Workers that reach nothing but a relay, which itself accepts no connection from outside.

use crate::support::sites::{
    Cluster, HEAD, LOGIN_NODE, WORKER, deployed, head_at, on_the_head_host, worker_on,
};
use crate::support::{Node, Request, Setup, Stream, Worker, checks, next_call, wait_until};

fn with_a_relayed_worker(test: impl FnOnce(&Node, Worker) + Send) {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).set("dataplane.threads", 1).start();
        let cluster = Cluster::new(public);
        let relay = cluster.relay(&head);
        test(&head, cluster.relayed_worker(&relay, &head));
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_client_that_leaves_cancels_the_engines_work() {
    with_a_relayed_worker(|head, worker| checks::leaving_cancels_the_call(head, &worker.engine));
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn one_circuit_carries_thousands_of_streams_at_once() {
    with_a_relayed_worker(|head, worker| {
        checks::thousands_of_streams_run_at_once(head, &worker.engine);
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_stopping_worker_leaves_and_finishes_its_stream() {
    with_a_relayed_worker(|head, mut worker| {
        worker.engine.hold_calls();
        let stream = Stream::open(head.connect(), &worker.engine);
        worker.node.process.terminate();
        wait_until("it has left", || head.models().is_empty());
        stream.finish();
        assert!(worker.node.process.wait().success());
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_worker_is_reached_after_its_relay_starts_late_and_after_it_restarts() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let cluster = Cluster::new(public);
        let relay_addr = cluster.relay(&head).join_addr;
        let host = cluster.compute_node(1);
        let worker = worker_on(&host, "m", |setup| setup.flag("bootstrap.addr", relay_addr));
        worker.engine.hold_calls();
        for _ in 0..2 {
            let relay = cluster.relay(&head);
            head.wait_for_worker(&worker);
            Stream::open(head.connect(), &worker.engine).finish();

            let mut cut = Stream::open(head.connect(), &worker.engine);
            drop(relay);
            cut.client.broken_response();
            cut.call.expect_close();
            wait_until("the worker is unlisted", || !head.lists(&worker));
        }
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_request_waiting_on_a_relayed_worker_that_dies_is_retried() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let cluster = Cluster::new(public);
        let relay = cluster.relay(&head);
        let mut workers = [1, 2].map(|number| {
            let host = cluster.compute_node(number);
            worker_on(&host, "m", |setup| setup.joining(&relay))
        });
        for worker in &workers {
            worker.engine.hold_calls();
            head.wait_for_worker(worker);
        }
        let mut client = head.begin(&Request::chat("m"));
        let (dead, _call) = next_call(&workers);
        workers[dead].node.process.kill();
        workers[1 - dead].engine.next_call().ok();
        assert_eq!(client.response().worker(), workers[1 - dead].id);
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_cluster_that_was_cut_off_comes_back_by_itself() {
    on_the_head_host(|public, here| {
        let head = head_at(HEAD).start();
        let cluster = Cluster::new(public);
        let relay = cluster.relay(&head);
        let worker = cluster.relayed_worker(&relay, &head);
        // First the relay loses the head alone, then the worker as well.
        for host in [here, cluster.login_node()] {
            head.chat("m").expect(200);
            host.partition();
            wait_until("the worker is unlisted", || head.models().is_empty());
            host.heal();
            head.wait_for_worker(&worker);
        }
        head.chat("m").expect(200);
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn two_nodes_behind_nat_punch_a_hole_and_then_need_no_relay() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let [near, far] = ["203.0.113.1", "203.0.113.2"]
            .map(|gateway| Cluster::with_predictable_ports(public, gateway));
        let worker = worker_on(far.login_node(), "m", |setup| setup.joining(&head));
        near.login_node().run(|| {
            let dispatcher = deployed(Setup::new("dispatcher")).joining(&head).start();
            let is_direct = || dispatcher.status_of(&worker.id)["connectedness"] == "Connected";
            wait_until("the path is direct", is_direct);
            drop(head);
            // Longer than either end takes to close a connection that it has no use for.
            for _ in 0..30 {
                assert!(is_direct());
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            assert_eq!(dispatcher.chat("m").worker(), worker.id);
        });
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn only_a_node_that_cannot_be_dialled_takes_a_relay() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let start = |address, reachability| {
            worker_on(&public.host(address), "m", |setup| {
                setup.set("reachability", reachability).joining(&head)
            })
        };
        let (open, hidden) = (start(WORKER, "public"), start("203.0.113.21", "private"));
        wait_until("the private one has a relay", || {
            head.record(&hidden)["relay_peer"] == head.id
        });
        head.wait_for_worker(&open);
        assert!(head.record(&open)["relay_peer"].is_null());
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn max_flow_keeps_the_workers_behind_a_relay_within_its_capacity() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).flag("lb-policy", "max-flow").start();
        let cluster = Cluster::new(public);
        let relay = deployed(Setup::new("relay"))
            .flag("role", "relay")
            .flag("public-addr", LOGIN_NODE)
            .set("link.capacity", 8)
            .joining(&head);
        let relay = cluster.login_node().run(|| relay.start());
        let hosts = [
            cluster.compute_node(1),
            cluster.compute_node(2),
            public.host(WORKER),
        ];
        let workers = [(0, 10, &relay), (1, 30, &relay), (2, 12, &head)].map(
            |(host, capacity, bootstrap)| {
                let edit =
                    |setup: Setup| setup.set("service.capacity", capacity).joining(bootstrap);
                let worker = worker_on(&hosts[host], "m", edit);
                head.wait_for_worker(&worker);
                worker
            },
        );
        let plan = head.get("/v1/admin/flow").expect(200).json();
        assert_eq!(plan["links"][&relay.id]["flow"], 8.0, "{plan}");

        (0..200).for_each(|_| drop(head.chat("m").expect(200)));
        for (worker, share) in workers.iter().zip([20, 60, 120]) {
            let calls = worker.engine.call_count();
            assert!(calls.abs_diff(share) <= 1, "{calls} for {share}");
        }
    });
}
