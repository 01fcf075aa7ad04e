//! `otela connect`.

use std::collections::BTreeSet;

use crate::support::{Connection, MESH_SECRET, Process, Request, Setup, otela, wait_until};

#[test]
fn a_users_own_endpoint_outlives_the_heads() {
    let (mut head, workers) = Setup::head().with_workers::<2>();
    let home = tempfile::tempdir().unwrap();
    let other_node = "bind: 127.0.0.1\nrole: head\nsubprocess: 'false'\nservice: {name: llm, port: 1}\nservices: [{name: x, port: 1}]";
    std::fs::write(home.path().join("cfg.yaml"), other_node).unwrap();
    let mut command = otela(home.path());
    command.args([
        "connect",
        &head.join_addr,
        "--port=0",
        "--lb-policy=round-robin",
        "--config-dir",
    ]);
    let mut process = Process::spawn(
        "connect",
        command.arg(home.path()).env("OF_MESH_SECRET", MESH_SECRET),
    );
    let url = process.wait_for_log("Point clients at http://");
    let mut client = Connection::open(url.strip_suffix("/v1").unwrap().parse().unwrap());
    let mut reaches_both = || {
        let answers = [(); 2].map(|()| client.send(&Request::chat("m")).worker());
        BTreeSet::from_iter(&answers)
            == BTreeSet::from_iter(workers.iter().map(|worker| &worker.id))
    };
    wait_until("it has reached both workers", &mut reaches_both);
    assert_eq!(head.metric("otela_routing_requests_total", &[]), 0.0);

    head.process.kill();
    process.wait_for_log(&format!("Lost head {}", head.id));
    assert!((0..10).all(|_| reaches_both()));
    assert!(!home.path().join("keys").exists());
}
