//! Whom a node dials, and what it says when that fails.

use crate::support::network::Switch;
use crate::support::sites::{
    HEAD, HTTP_PORT, NAME_SERVER, TCP_PORT, TlsProxy, WORKER, head_at, on_the_head_host,
    serving_on, worker_on,
};
use crate::support::{Engine, Setup, wait_until};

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
        let _worker = serving_on(&public.host("2001:db8::20"), &head);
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
        alone.node.process.stop();
        let private = serving_on(&host, &head);
        head.chat("m").expect(200);
        assert!(!stray_packets(), "{}", host.nft("list ruleset"));

        // The same rules do see a node that was told to go elsewhere.
        drop(private);
        let elsewhere = format!("/ip4/192.0.2.1/tcp/{TCP_PORT}/p2p/{}", head.id);
        let _told = worker_on(&host, "m", |setup| setup.flag("bootstrap.addr", elsewhere));
        wait_until("the dial is counted", stray_packets);
    });
}

#[test]
#[ignore = "needs root, iproute2, dnsmasq and nginx"]
fn an_https_bootstrap_list_is_used_only_if_its_certificate_is_trusted() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let proxy = TlsProxy::start(public, HTTP_PORT);
        let list = format!("https://{}/v1/dnt/bootstraps", TlsProxy::DOMAIN);
        let host = public.host(WORKER);
        host.use_name_server(NAME_SERVER);

        let mut wary = worker_on(&host, "m", |setup| setup.flag("bootstrap.source", &list));
        wary.node.process.wait_for_log("certificate");
        assert!(!head.lists(&wary));
        drop(wary);

        let worker = worker_on(&host, "m", |setup| {
            proxy.trusted_by(setup).flag("bootstrap.source", &list)
        });
        head.wait_for_worker(&worker);
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn local_mode_dials_the_usual_port_on_loopback_and_standalone_mode_nobody() {
    on_the_head_host(|_, _| {
        let head = head_at(HEAD).start();
        let engine = Engine::new("m");
        let in_mode = |mode| Setup::worker(engine.port).flag("mode", mode);
        let standalone = in_mode("standalone").joining(&head).start();
        let local = in_mode("local").start();
        head.wait_for_worker(&local);
        assert_eq!(head.chat("m").worker(), local.id);
        let known = head.get("/v1/dnt/peers_status").expect(200).text();
        assert!(!known.contains(&standalone.id));
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_failed_join_is_explained_in_plain_words() {
    on_the_head_host(|public, here| {
        let head = head_at(HEAD).start();
        let stranger = Setup::new("stranger").start().id;
        here.disturb("tcp dport 2 drop");
        let host = public.host(WORKER);
        for (address, id, cause) in [
            (format!("{HEAD}/tcp/1"), &head.id, "nothing listens there"),
            (format!("{HEAD}/tcp/2"), &head.id, "a firewall drops"),
            ("192.0.2.1/tcp/1".to_owned(), &head.id, "no route"),
            (
                format!("{HEAD}/tcp/{TCP_PORT}"),
                &stranger,
                "its key or seed has changed",
            ),
        ] {
            let mut worker = worker_on(&host, "m", |setup| {
                setup.flag("bootstrap.addr", format!("/ip4/{address}/p2p/{id}"))
            });
            let line = worker.node.process.wait_for_log("Cannot join through ");
            assert!(line.contains(&address) && line.contains(cause), "{line}");
        }
    });
}
