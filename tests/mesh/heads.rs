//! Any head can stand in for any other, and workers follow without being told.

use crate::support::sites::{
    HEAD, NAME_SERVER, TCP_PORT, WORKER, head_at, name_server, on_the_head_host, worker_on,
};
use crate::support::{Engine, Request, Setup, Stream, free_port, wait_until};

const SEED: &str = "the head of this test's mesh";

#[test]
fn a_head_that_starts_late_or_restarts_is_joined() {
    let setup = Setup::head().flag("seed", SEED).flag("port", free_port());
    let setup = setup.flag("tcpport", free_port());
    let address = setup.start().join_addr;
    let engine = Engine::new("m");
    let mut worker = Setup::worker(engine.port)
        .flag("bootstrap.addr", &address)
        .start();
    assert_eq!(worker.process.wait_for_log("bootstrap_connected="), "false");
    assert_eq!(worker.get("/v1/ready").status, 503);
    for _ in 0..2 {
        let head = setup.start();
        head.wait_for_worker(&worker);
        assert_eq!(head.chat("m").worker(), worker.id);
    }
}

#[test]
fn a_new_head_serves_as_soon_as_it_is_ready_and_outlives_the_first() {
    let (first, workers) = Setup::head().with_workers::<3>();
    let second = Setup::head().joining(&first).start();
    second.wait_until_ready();
    let reach_all = || {
        for worker in &workers {
            second
                .send(&Request::chat("m").only(&worker.id))
                .expect(200);
        }
    };
    reach_all();
    drop(first);
    reach_all();
    let third = second.add_head(Setup::head(), &workers);
    third.chat("m").expect(200);
}

#[test]
fn any_node_dispatches_and_shows_the_whole_table() {
    let (head, [worker]) = Setup::head().with_workers();
    let (dispatching, polled) = (head.add_worker("dispatching"), head.add_worker("polled"));
    assert_eq!(dispatching.chat("m").worker(), worker.id);
    for peer in [&head, &worker.node, &dispatching.node, &polled.node] {
        assert_eq!(polled.record(peer)["id"], peer.id);
    }

    let without_a_role = Setup::new("dispatcher").joining(&head).start();
    without_a_role.wait_until_ready();
    assert_eq!(without_a_role.chat("m").worker(), worker.id);
}

#[test]
fn a_replacement_with_the_same_seed_serves_while_the_old_head_drains() {
    for transport in ["auto", "mesh"] {
        replace_a_head(Setup::head().set("link.transport", transport));
    }
}

fn replace_a_head(head: Setup) {
    let setup = head.flag("seed", SEED).set("shutdown.grace", "0s");
    let (mut old, [worker]) = setup.with_holding_workers();
    let other = old.add_head(Setup::head(), [&worker]);
    let mut draining = Stream::open(old.connect(), &worker.engine);
    old.process.terminate();
    wait_until("it drains", || old.get("/v1/ready").status == 503);

    let new = setup.joining(&other).start();
    assert_eq!(new.id, old.id);
    assert_ne!(new.join_addr, old.join_addr);
    new.wait_until_ready();
    let mut fresh = Stream::open(new.connect(), &worker.engine);
    draining.pass_event();
    draining.finish();
    assert!(old.process.wait().success());

    // The end of the old process must take nothing from the new one.
    fresh.pass_event();
    let latecomer = other.add_worker("late");
    new.wait_for_worker(&latecomer);
    new.chat("late").expect(200);
    assert_eq!(other.record(&new)["status"], "");
    fresh.finish();
}

#[test]
fn two_heads_that_both_serve_on_one_key_say_so() {
    let other = Setup::head().start();
    let twin = Setup::head().flag("seed", SEED).joining(&other);
    let twins = [twin.start(), twin.start()];
    wait_until("one of them complains", || {
        (twins.iter()).any(|twin| twin.process.log().contains("Another process is serving as"))
    });
}

#[test]
#[ignore = "needs root, iproute2, nftables and dnsmasq"]
fn a_head_that_moved_is_found_again_through_dns() {
    const NAME: &str = "head.example.org";
    on_the_head_host(|public, _| {
        let id = head_at(HEAD).flag("seed", SEED).start().id;
        let sources = [
            (WORKER, format!("/dns4/{NAME}/tcp/{TCP_PORT}/p2p/{id}")),
            ("203.0.113.21", format!("dnsaddr://{NAME}")),
        ];
        let workers = sources.map(|(address, source)| {
            let host = public.host(address);
            host.use_name_server(NAME_SERVER);
            worker_on(&host, "m", |setup| setup.flag("bootstrap.addr", source))
        });
        let dns_host = public.host(NAME_SERVER);
        for address in ["203.0.113.11", "203.0.113.12"] {
            let records = [
                format!("--host-record={NAME},{address}"),
                format!(
                    "--txt-record=_dnsaddr.{NAME},dnsaddr=/ip4/{address}/tcp/{TCP_PORT}/p2p/{id}"
                ),
            ];
            let _dns = name_server(&dns_host, &records);
            let host = public.host(address);
            host.run(|| {
                let head = head_at(address).flag("seed", SEED).start();
                workers
                    .iter()
                    .for_each(|worker| head.wait_for_worker(worker));
                head.chat("m").expect(200);
                // The machine is lost, so the workers see silence and no reset.
                host.partition();
            });
        }
    });
}
