//! The table follows what is really there: losses are noticed, and only real ones.

use std::time::{Duration, Instant};

use crate::support::sites::{Cluster, HEAD, WORKER, head_at, on_the_head_host, worker_on};
use crate::support::{
    Home, Request, Setup, next_call, wait_until, wait_until_within, write_script,
};

/// How long a record outlives its last renewal.
const LEASE: Duration = Duration::from_secs(60);

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn workers_that_vanish_unannounced_expire_and_stay_away() {
    on_the_head_host(|public, here| {
        let head = head_at(HEAD).start();
        let [survivor, crashed, mut unheard] = [("survivor", 20), ("crashed", 21), ("unheard", 22)]
            .map(|(model, number)| {
                let host = public.host(&format!("203.0.113.{number}"));
                worker_on(&host, model, |setup| setup.joining(&head))
            });
        let cluster = Cluster::new(public);
        let relay = cluster.relay(&head);
        let relayed = cluster.relayed_worker(&relay, &head);
        wait_until("all are listed", || head.models().len() == 4);
        let departed = [&crashed.id, &unheard.id, &relay.id, &relayed.id].map(String::clone);

        here.partition();
        drop((crashed, relay, relayed));
        unheard.node.process.terminate();
        unheard.node.process.wait();
        wait_until("the partition is noticed", || head.models().is_empty());
        here.heal();

        head.wait_for_worker(&survivor);
        let is_forgotten = || {
            assert_eq!(head.models(), ["survivor"]);
            head.chat("survivor").expect(200);
            let known = head.get("/v1/dnt/peers_status").expect(200).text();
            departed.iter().all(|id| !known.contains(id))
        };
        wait_until_within(LEASE + LEASE / 2, "the departed expire", is_forgotten);

        // Catching up with a node that follows the table must not bring them back.
        let newcomer = Setup::head().joining(&head).start();
        newcomer.wait_until_ready();
        assert!(is_forgotten());
    });
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn requests_waiting_on_a_silently_lost_worker_are_retried() {
    on_the_head_host(|public, _| {
        let head = head_at(HEAD).start();
        let hosts = [WORKER, "203.0.113.21"].map(|address| public.host(address));
        let workers =
            (hosts.each_ref()).map(|host| worker_on(host, "m", |setup| setup.joining(&head)));
        for worker in &workers {
            worker.engine.hold_calls();
            head.wait_for_worker(worker);
        }
        let mut client = head.begin(&Request::chat("m"));
        let (lost, mut abandoned) = next_call(&workers);
        hosts[lost].partition();
        workers[1 - lost].engine.next_call().ok();
        assert_eq!(client.response().worker(), workers[1 - lost].id);
        wait_until("it is unlisted", || !head.lists(&workers[lost]));

        hosts[lost].heal();
        abandoned.expect_close();
        head.wait_for_worker(&workers[lost]);
    });
}

#[test]
fn silent_workers_are_noticed_together_and_return_when_they_wake() {
    let (head, mut frozen) = Setup::head().with_workers::<8>();
    let awake = head.add_worker("awake");
    for worker in &mut frozen {
        worker.node.process.signal(libc::SIGSTOP);
    }
    let listed = || frozen.iter().filter(|worker| head.lists(worker)).count();
    let silent_since = Instant::now();
    wait_until("the first is noticed", || listed() < frozen.len());
    // Noticing them in turn would take eight times as long as noticing the first.
    wait_until_within(3 * silent_since.elapsed(), "all are noticed", || {
        listed() == 0
    });
    assert_eq!(head.chat("awake").worker(), awake.id);

    for worker in &mut frozen {
        worker.node.process.signal(libc::SIGCONT);
    }
    frozen
        .iter()
        .for_each(|worker| head.wait_for_worker(worker));
    head.chat("m").expect(200);
}

#[test]
fn new_connections_do_not_make_a_worker_probe_its_hardware_again() {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"echo run >>"$0.runs"; echo '0, GPU-a, 30, 0, 1024, 40960, Test GPU'"#;
    write_script(&dir.path().join("nvidia-smi"), script);

    let path = format!(
        "{}:{}",
        dir.path().display(),
        std::env::var("PATH").unwrap()
    );

    let head = Setup::head().start();
    let worker = head.add_worker_with("m", |setup| setup.env("PATH", &path));
    wait_until("the GPU is listed", || {
        head.record(&worker)["hardware"]["gpus"][0]["name"] == "Test GPU"
    });
    for _ in 0..6 {
        head.add_head(Setup::head(), [&worker]);
    }
    // One more is a periodic refresh that happened to fall due.
    assert!(dir.read("nvidia-smi.runs").lines().count() <= 2);
}
