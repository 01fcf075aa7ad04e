//! The links that carry requests: who dials them, what they show, and what they survive.

use crate::support::sites::{
    Cluster, HEAD, HTTP_PORT, TCP_PORT, UDP_PORT, WORKER, head_at, on_the_head_host, serving_on,
    worker_on,
};
use crate::support::{Connection, Node, Request, Setup, Stream, wait_until};

/// Waits until the head has this many direct links to its one peer, and this many over the mesh.
fn wait_for_links(head: &Node, direct: u32, mesh: u32) {
    wait_until(&format!("{direct} direct and {mesh} mesh links"), || {
        let status = head.get("/v1/dnt/peers_status").expect(200).json();
        status["peers"][0]["links"] == serde_json::json!({"direct": direct, "mesh": mesh})
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_worker_behind_nat_dials_the_direct_link_itself() {
    on_the_head_host(|public, _| {
        let direct = |setup: Setup| setup.set("link.transport", "direct");
        let head = direct(head_at(HEAD)).set("dataplane.threads", 4).start();
        let cluster = Cluster::new(public);
        let worker = worker_on(cluster.login_node(), "m", |setup| {
            direct(setup).joining(&head)
        });
        head.wait_for_worker(&worker);
        // New connections land on every thread, and each thread needs a link of its own.
        for _ in 0..40 {
            head.chat("m").expect(200);
        }
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_worker_whose_direct_link_is_cut_is_reached_over_the_mesh() {
    on_the_head_host(|public, here| {
        let head = head_at(HEAD).set("dataplane.threads", 1).start();
        let host = public.host(WORKER);
        let worker = serving_on(&host, &head);
        wait_until("a direct link is in use", || {
            head.chat("m").expect(200);
            host.has_tcp_socket("established", HTTP_PORT)
        });
        for end in [here, &host] {
            end.disturb(&format!("tcp dport {HTTP_PORT} reject with tcp reset"));
        }
        // The first request finds the link broken, and has no other worker to go to.
        assert!([200, 502].contains(&head.chat("m").status));
        for _ in 0..20 {
            assert!(head.lists(&worker));
            head.chat("m").expect(200);
        }
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_stream_survives_the_loss_of_another_connection_to_its_worker() {
    on_the_head_host(|public, here| {
        let head = head_at(HEAD).set("link.transport", "direct").start();
        let worker = serving_on(&public.host(WORKER), &head);
        worker.engine.hold_calls();
        let mut stream = Stream::open(head.connect(), &worker.engine);

        here.disturb(&format!(
            "udp dport {UDP_PORT} drop; tcp dport {TCP_PORT} reject with tcp reset"
        ));
        wait_until("the mesh connection is reset", || {
            !here.has_tcp_socket("established", TCP_PORT)
        });
        stream.pass_event();
        here.heal();
        wait_until("the mesh connection is back", || {
            stream.pass_event();
            head.status_of(&worker.id)["connectedness"] == "Connected" && head.lists(&worker)
        });
        stream.finish();
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_stream_does_not_wait_for_a_slow_direct_dial_and_outlives_its_success() {
    on_the_head_host(|public, here| {
        let head = head_at(HEAD).set("dataplane.threads", 1).start();
        let host = public.host(WORKER);
        for end in [here, &host] {
            end.disturb(&format!("tcp dport {HTTP_PORT} drop"));
        }
        let worker = serving_on(&host, &head);
        worker.engine.hold_calls();
        let mut stream = Stream::open(head.connect(), &worker.engine);
        assert!(
            here.has_tcp_socket("syn-sent", HTTP_PORT),
            "the dial ended first"
        );
        here.heal();
        host.heal();
        wait_for_links(&head, 1, 1);
        stream.pass_event();
        stream.finish();
        wait_for_links(&head, 1, 0);
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_network_sees_neither_prompt_nor_answer() {
    const SECRET: &str = "words for the model alone";
    for transport in ["direct", "mesh"] {
        on_the_head_host(|public, _| {
            let head = head_at(HEAD).set("link.transport", transport).start();
            let worker = serving_on(&public.host(WORKER), &head);
            worker.engine.script(|call| call.reply(200, SECRET));
            let tap = public.tap();
            let request = Request::post("/v1/service/llm/run?model=m", SECRET);
            assert_eq!(head.send(&request).expect(200).text(), SECRET);
            assert!(!tap.has_seen(SECRET), "over {transport}");

            // The same tap does see plain HTTP.
            let workers_port = format!("{WORKER}:{HTTP_PORT}").parse().unwrap();
            Connection::open(workers_port).send(&request);
            assert!(tap.has_seen(SECRET));
        });
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn another_node_at_a_workers_address_gets_none_of_its_requests() {
    on_the_head_host(|public, _| {
        let mut head = head_at(HEAD).flag("loglevel", "debug").start();
        let stranger = worker_on(&public.host(WORKER), "m", |setup| setup);
        let cluster = Cluster::new(public);
        let worker = worker_on(cluster.login_node(), "m", |setup| {
            setup.flag("public-addr", WORKER).joining(&head)
        });
        head.wait_for_worker(&worker);
        for _ in 0..10 {
            assert_eq!(head.chat("m").worker(), worker.id);
        }
        let dialled = format!("No link to {} by Address({WORKER}:{HTTP_PORT})", worker.id);
        let cause = head.process.wait_for_log(&dialled);
        assert_eq!(cause, ": another node answered");
        assert_eq!(worker.engine.call_count(), 10);
        assert_eq!(stranger.engine.call_count(), 0);
    });
}

#[test]
fn a_head_shows_what_its_links_run_over() {
    for (transport, direct, mesh) in [("direct", 1, 0), ("mesh", 0, 1)] {
        let setup = Setup::head().set("link.transport", transport);
        let (head, [_worker]) = setup.set("dataplane.threads", 1).with_workers();
        head.chat("m").expect(200);
        wait_for_links(&head, direct, mesh);
    }
}

#[test]
fn a_link_whose_worker_dies_before_it_answers_ends_quietly() {
    let (head, [mut worker]) = Setup::head().set("link.transport", "mesh").with_workers();
    worker.node.process.signal(libc::SIGSTOP);
    let mut client = head.begin(&Request::chat("m"));
    head.wait_for_in_flight(1);
    worker.node.process.kill();
    assert!([502, 503].contains(&client.response().status));
    assert!(!head.process.log().contains("panicked"));
}
