//! `deploy/two-heads`, run as it is, on hosts that have its addresses.

use std::net::SocketAddr;

use tempfile::TempDir;

use crate::files::{self, Checked, SECRET, read};
use crate::network::Switch;
use crate::sites::{WORKER, deployed};
use crate::support::{
    Connection, Engine, Load, Node, Request, Setup, Stream, haproxy, otela, wait_until,
};

#[test]
fn the_examples_settings_are_valid() {
    for (name, key) in [("head", "role"), ("worker", "service.name")] {
        let home = TempDir::new().unwrap();
        let mut start = otela(home.path());
        start.args(["start", "--config"]);
        start.arg(files::path(&format!("two-heads/{name}.yaml")));
        assert!(!Checked::run(&mut start).get(key).is_empty());
    }
}

fn node(name: &str) -> Setup {
    deployed(Setup::new(name))
        .config(&read(&format!("two-heads/{name}.yaml")))
        .env("OF_MESH_SECRET", SECRET)
}

fn wait_until_it_serves(head: &Node) {
    wait_until("the head is ready, and has the worker", || {
        head.get("/v1/ready").status == 200 && head.models() == ["m"]
    });
}

#[test]
#[ignore = "needs root, iproute2 and HAProxy"]
fn the_example_streams_and_loses_no_request_while_each_head_restarts() {
    let network = Switch::new("public");
    let addresses = ["203.0.113.10", "203.0.113.11"];
    let hosts = addresses.map(|address| network.host(address));
    let start = |index: usize| {
        let setup = node("head").env("OF_PUBLIC_ADDR", addresses[index]);
        hosts[index].run(|| setup.start())
    };
    let mut heads = [start(0), start(1)];
    let gpu_host = network.host(WORKER);
    let (engine, _worker) = gpu_host.run(|| {
        let engine = Engine::at(([127, 0, 0, 1], 8000).into(), "m");
        (engine, node("worker").start())
    });
    for (host, head) in hosts.iter().zip(&heads) {
        host.run(|| wait_until_it_serves(head));
    }

    let front: SocketAddr = "203.0.113.80:80".parse().unwrap();
    let (balancer, clients) = (network.host("203.0.113.80"), network.host("203.0.113.99"));
    let _haproxy = balancer.run(|| haproxy(front, &read("two-heads/haproxy.cfg")));
    let load = clients.run(|| Load::start(front, 4, &Request::chat("m")));
    load.wait_for_answers(100);
    for turn in [0, 1] {
        heads[turn].process.terminate();
        assert!(heads[turn].process.wait().success());
        // With a new key, which the others learn from its list.
        heads[turn] = start(turn);
        hosts[turn].run(|| {
            wait_until("the new head takes its share", || {
                load.has_failed() || heads[turn].metric("otela_routing_requests_total", &[]) > 50.0
            });
        });
    }
    load.expect_no_failure();

    engine.hold_calls();
    let mut stream = clients.run(|| Stream::open(Connection::open(front), &engine));
    stream.pass_event();
    stream.finish();
}
