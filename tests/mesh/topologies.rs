//! Every kind of site that a worker can sit in carries large and long requests.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::network::{Host, Switch};
use crate::sites::{
    Cluster, HEAD, NAME_SERVER, TCP_PORT, UDP_PORT, WORKER, connectedness, head_at, name_server,
    on_the_head_host, worker_on,
};
use crate::support::{Node, Process, Setup, Stream, Worker, checks, nginx, wait_until};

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
    let head = head_at(HEAD).start();
    let cluster = Cluster::new(public);
    let relay = cluster.relay(&head);
    let worker = cluster.relayed_worker(&relay, &head);
    assert_eq!(connectedness(&head, &worker).as_deref(), Some("Limited"));
    assert_eq!(head.record(&worker)["relay_peer"], relay.id);
    carries_large_and_long_requests(&head, &worker);
}

fn quic_only(public: &Switch, _: &Host) {
    let head = head_at(HEAD).start();
    let host = public.host(WORKER);
    host.firewall("", &format!("udp dport {UDP_PORT} accept"));
    let address = format!("/ip4/{HEAD}/udp/{UDP_PORT}/quic-v1/p2p/{}", head.id);
    let worker = worker_on(&host, "m", |setup| setup.flag("bootstrap.addr", address));
    carries_large_and_long_requests(&head, &worker);
}

fn wss_only(public: &Switch, _: &Host) {
    const DOMAIN: &str = "mesh.example.org";
    const PROXY: &str = "203.0.113.43";
    let head = head_at(HEAD)
        .set("wsport", 8443)
        .set("ws_domain", DOMAIN)
        .start();
    let _dns = name_server(
        &public.host(NAME_SERVER),
        &[format!("--host-record={DOMAIN},{PROXY}")],
    );
    let certificates = tempfile::tempdir().unwrap();
    issue_certificate(certificates.path(), DOMAIN);
    let dir = certificates.path().display();
    let server = format!(
        "listen 443 ssl; ssl_certificate {dir}/proxy.pem; ssl_certificate_key {dir}/proxy.key;
         location / {{
             proxy_pass http://{HEAD}:8443; proxy_http_version 1.1; proxy_set_header Host $host;
             proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
         }}"
    );
    let _proxy = public
        .host(PROXY)
        .run(|| nginx(([127, 0, 0, 1], 443).into(), &server));

    let address = format!("/dns4/{DOMAIN}/tcp/443/wss/p2p/{}", head.id);
    assert!(head.get("/v1/dnt/bootstraps").text().contains(&address));
    let host = public.host(WORKER);
    host.use_name_server(NAME_SERVER);
    host.firewall(
        "",
        &format!("udp dport 53 accept; ip daddr {PROXY} tcp dport 443 accept"),
    );
    let worker = worker_on(&host, "m", |setup| {
        setup
            .flag("bootstrap.addr", address)
            .env("SSL_CERT_FILE", &format!("{dir}/ca.pem"))
    });
    carries_large_and_long_requests(&head, &worker);
}

/// Makes `ca.pem`, and `proxy.pem` and `proxy.key` for `domain`.
fn issue_certificate(dir: &Path, domain: &str) {
    let new = "req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for rest in [
        "-subj /CN=test-ca -keyout ca.key -out ca.pem".to_owned(),
        format!(
            "-subj /CN={domain} -keyout proxy.key -out proxy.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=DNS:{domain} -addext basicConstraints=CA:FALSE"
        ),
    ] {
        let args = new.split(' ').chain(rest.split(' '));
        Process::run(Command::new("openssl").current_dir(dir).args(args));
    }
}

/// One test, so that the sites wait out their long streams side by side.
#[test]
#[ignore = "needs root, iproute2, nftables, dnsmasq, nginx and openssl"]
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
fn a_mesh_works_on_ipv6_alone() {
    const HEAD_V6: &str = "2001:db8::10";
    let public = Switch::new("public");
    public.host(HEAD_V6).run(|| {
        let head = head_at(HEAD_V6).start();
        assert_eq!(
            head.join_addr,
            format!("/ip6/{HEAD_V6}/tcp/{TCP_PORT}/p2p/{}", head.id)
        );
        let worker = worker_on(&public.host("2001:db8::20"), "m", |setup| {
            setup.joining(&head)
        });
        head.wait_for_worker(&worker);
        head.chat("m").expect(200);
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_node_contacts_only_what_it_was_told_to() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let host = public.host(WORKER);
        host.use_name_server(NAME_SERVER);
        host.ip(&format!("route add default via {HEAD}"));
        let allowed = format!("ip daddr {HEAD} accept; meta l4proto icmpv6 accept");
        host.firewall("accept", &format!("{allowed}; counter drop"));
        let stray_packets = || !host.nft("list ruleset").contains("counter packets 0 ");

        let mut alone = worker_on(&host, "alone", |setup| setup);
        host.run(|| wait_until("it serves", || alone.models() == ["alone"]));
        alone.node.process.terminate();
        alone.node.process.wait();
        let private = worker_on(&host, "m", |setup| setup.joining(&head));
        head.wait_for_worker(&private);
        head.chat("m").expect(200);
        assert!(!stray_packets(), "{}", host.nft("list ruleset"));

        // The same rules do see a node that was told to go elsewhere.
        drop(private);
        let elsewhere = format!("/ip4/192.0.2.1/tcp/{TCP_PORT}/p2p/{}", head.id);
        let _told = worker_on(&host, "m", |setup| setup.flag("bootstrap.addr", elsewhere));
        wait_until("the dial is counted", stray_packets);
    });
}
