//! Every kind of site that a worker can sit in carries large and long requests.

use std::time::{Duration, Instant};

use crate::support::network::{Host, Switch};
use crate::support::sites::{
    Cluster, HEAD, NAME_SERVER, TlsProxy, UDP_PORT, WORKER, head_at, on_the_head_host, worker_on,
};
use crate::support::{Node, Stream, Worker, checks};

/// By default libp2p ends a circuit after two minutes or 128 KiB.
const STREAM_TIME: Duration = Duration::from_secs(130);
const UPLOAD_BYTES: usize = 50_000_000;

fn carries_large_and_long_requests(head: &Node, worker: &Worker) {
    head.wait_for_worker(worker);
    worker.engine.hold_calls();
    let mut stream = Stream::open(head.connect(), &worker.engine);
    let opened = Instant::now();
    checks::an_upload_arrives_intact(head, &worker.engine, UPLOAD_BYTES);
    while opened.elapsed() < STREAM_TIME {
        stream.pass_event();
        assert!(head.lists(worker), "the worker dropped out of the table");
        std::thread::sleep(Duration::from_secs(2));
    }
    stream.finish();
    head.chat("m").expect(200);
}

fn outbound_only(public: &Switch, _: &Host) {
    let head = head_at(HEAD).start();
    let cluster = Cluster::new(public);
    let worker = worker_on(cluster.login_node(), "m", |setup| setup.joining(&head));
    carries_large_and_long_requests(&head, &worker);
}

fn only_a_relay_behind_nat(public: &Switch, _: &Host) {
    let mut head = head_at(HEAD).start();
    let cluster = Cluster::new(public);
    let relay = cluster.relay(&head);
    let worker = cluster.relayed_worker(&relay, &head);
    assert_eq!(head.status_of(&worker.id)["connectedness"], "Limited");
    assert_eq!(head.record(&worker)["relay_peer"], relay.id);
    let nodes = head.get("/v1/overview").json()["nodes"].take();
    let mut nodes = nodes.as_array().unwrap().iter();
    let shown = nodes.find(|node| node["id"] == worker.id).unwrap();
    assert_eq!([&shown["path"], &shown["relay"]], ["relay", &relay.id]);
    assert_eq!(path_to(&mut head, &worker), format!("relay {}", relay.id));
    carries_large_and_long_requests(&head, &worker);

    // The first reservations have run out by now, so a new circuit shows that they were renewed.
    public.host("203.0.113.11").run(|| {
        let later = head_at("203.0.113.11").joining(&head).start();
        later.wait_for_worker(&worker);
        assert_eq!(later.chat("m").worker(), worker.id);
    });
}

fn quic_only(public: &Switch, _: &Host) {
    let head = head_at(HEAD).start();
    let host = public.host(WORKER);
    host.firewall("", &format!("udp dport {UDP_PORT} accept"));
    let address = format!("/ip4/{HEAD}/udp/{UDP_PORT}/quic-v1/p2p/{}", head.id);
    let mut worker = worker_on(&host, "m", |setup| setup.flag("bootstrap.addr", address));
    assert_eq!(path_to(&mut worker.node, &head), "QUIC");
    carries_large_and_long_requests(&head, &worker);
}

fn wss_only(public: &Switch, _: &Host) {
    const WS_PORT: u16 = 8443;
    let head = head_at(HEAD)
        .set("wsport", WS_PORT)
        .set("ws_domain", TlsProxy::DOMAIN)
        .start();
    let proxy = TlsProxy::start(public, WS_PORT);
    let address = format!("/dns4/{}/tcp/443/wss/p2p/{}", TlsProxy::DOMAIN, head.id);
    assert!(head.get("/v1/dnt/bootstraps").text().contains(&address));
    let host = public.host(WORKER);
    host.use_name_server(NAME_SERVER);
    host.firewall("", "udp dport 53 accept; tcp dport 443 accept");
    let mut worker = worker_on(&host, "m", |setup| {
        proxy.trusted_by(setup).flag("bootstrap.addr", address)
    });
    assert_eq!(path_to(&mut worker.node, &head), "WebSocket");
    carries_large_and_long_requests(&head, &worker);
}

/// How `node` says that it first reached `peer`.
fn path_to(node: &mut Node, peer: &Node) -> String {
    node.process.wait_for_log(&format!("{} over ", peer.id))
}

/// One test, so that the sites wait out their long streams side by side.
#[test]
#[ignore = "needs root, iproute2, nftables, dnsmasq and nginx"]
fn every_kind_of_site_carries_a_large_upload_and_a_long_stream() {
    let sites = [
        ("outbound only", outbound_only as fn(&Switch, &Host)),
        ("only a relay, behind NAT", only_a_relay_behind_nat),
        ("QUIC only", quic_only),
        ("WSS only", wss_only),
    ];
    let running =
        sites.map(|(name, site)| (name, std::thread::spawn(move || on_the_head_host(site))));
    let failed: Vec<_> = (running.into_iter())
        .filter_map(|(name, thread)| thread.join().is_err().then_some(name))
        .collect();
    assert!(failed.is_empty(), "these sites failed: {failed:?}");
}
