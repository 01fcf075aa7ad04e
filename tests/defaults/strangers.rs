//! A machine that can reach a node's ports, and has no credential.

use std::net::SocketAddr;

use super::{endpoint, head, member};
use crate::support::network::{Host, Switch};
use crate::support::{Connection, Engine, Node, Request, Setup, create_key_in, wait_until};

const HEAD: &str = "203.0.113.10";
const STRANGER: &str = "203.0.113.66";

/// As the manual starts it: on the usual ports, and with no `bind`.
fn deployed(setup: Setup) -> Setup {
    let flags = ["bind", "port", "tcpport", "udpport"];
    flags.into_iter().fold(setup, Setup::without_flag)
}

fn at(ip: &str, port: u16) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), port)
}

fn assert_only_open_routes_answer(ip: &str, worker: &Node) {
    let status = |request: Request| Connection::open(at(ip, 8092)).send(&request).status;
    for path in ["/v1/health", "/v1/ready", "/v1/dnt/bootstraps", "/ui/"] {
        wait_until(path, || status(Request::get(path)) == 200);
    }
    let own = ["", "/v1/_service/llm"].map(str::to_owned);
    for prefix in worker.prefixes().into_iter().chain(own) {
        let chat = Request::chat_at(&format!("{prefix}/v1/chat/completions"), "m");
        assert_eq!(status(chat), 401, "{ip} {prefix}");
    }
    for path in [
        "/v1/models",
        "/v1/dnt/table",
        "/v1/self",
        "/v1/overview",
        "/metrics",
    ] {
        assert_eq!(status(Request::get(path)), 401, "{ip} {path}");
    }
    for path in ["/v1/dnt/_node", "/v1/dnt/register", "/v1/sign"] {
        assert_eq!(status(Request::post(path, "{}")), 401, "{ip} {path}");
    }
}

/// Tries to offer the model `m` to the node at `ip`, and returns the engine that would get prompts.
fn try_to_join(stranger: &Host, ip: &str, node: &Node) -> (Engine, Node) {
    stranger.run(|| {
        let engine = Engine::new("m");
        let setup = endpoint(&engine).set("mesh.open", true);
        let address = format!("/ip4/{ip}/tcp/43905/p2p/{}", node.id);
        let mut worker = setup.flag("bootstrap.addr", address).start();
        worker
            .process
            .wait_for_log("it refuses this node, which has no mesh secret");
        (engine, worker)
    })
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_stranger_gets_nothing_from_a_head_a_relay_or_a_worker() {
    let switch = Switch::new("eth0");
    let ips = [HEAD, "203.0.113.20", "203.0.113.30"];
    let [head_host, relay_host, worker_host] = ips.map(|ip| switch.host(ip));
    let stranger = switch.host(STRANGER);
    let setup = deployed(head())
        .without_flag("role")
        .flag("public-addr", HEAD);
    let head = head_host.run(|| setup.flag("component", "all").start());
    let setup = deployed(Setup::new("relay")).flag("role", "relay");
    let relay = relay_host.run(|| member(setup.flag("public-addr", ips[1]), &head).start());
    let (engine, worker) = worker_host.run(|| {
        let engine = Engine::new("m");
        let setup = member(deployed(Setup::worker(engine.port)), &head);
        (engine, setup.joining(&relay).start())
    });
    head_host.run(|| head.wait_for_worker(&worker));

    let attempts = ips.into_iter().zip([&head, &relay, &worker]);
    let attempts = Vec::from_iter(attempts.map(|(ip, node)| try_to_join(&stranger, ip, node)));
    stranger.run(|| {
        ips.iter()
            .for_each(|ip| assert_only_open_routes_answer(ip, &worker));
        Connection::open(at(HEAD, 8081))
            .send(&Request::get("/status"))
            .expect(401);
        assert_eq!(engine.call_count(), 0);
        let (mut client, key) = (
            Connection::open(at(HEAD, 8092)),
            create_key_in(head.dir.path(), "app"),
        );
        for _ in 0..40 {
            assert_eq!(
                client.send(&Request::chat("m").bearer(&key)).worker(),
                worker.id
            );
        }
    });
    assert!(attempts.iter().all(|(engine, _)| engine.call_count() == 0));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_single_node_is_out_of_reach_and_with_another_bind_it_is_closed() {
    let switch = Switch::new("eth0");
    let (host, stranger) = (switch.host(HEAD), switch.host(STRANGER));
    let engine = host.run(|| Engine::new("m"));
    let setup = deployed(endpoint(&engine));

    let alone = host.run(|| setup.start());
    for port in [8092, 43905] {
        assert!(stranger.run(|| Connection::try_open(at(HEAD, port)).is_err()));
    }
    drop(alone);

    let node = host.run(|| setup.flag("bind", "0.0.0.0").start());
    host.run(|| node.wait_for_worker(&node));
    let _attempt = try_to_join(&stranger, HEAD, &node);
    stranger.run(|| assert_only_open_routes_answer(HEAD, &node));
    assert_eq!(engine.call_count(), 0);
}
