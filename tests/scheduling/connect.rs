//! `otela connect`.

use std::collections::BTreeSet;

use crate::support::{Connection, Home, MESH_SECRET, Process, Request, Setup, wait_until};

#[test]
fn a_users_own_endpoint_outlives_the_heads() {
    let (mut head, workers) = Setup::head().with_workers::<2>();
    let home = tempfile::tempdir().unwrap();
    let other_node = "bind: 127.0.0.1\nrole: head\nsubprocess: 'false'\nservice: {name: llm, port: 1}\nservices: [{name: x, port: 1}]";
    std::fs::write(home.path().join("cfg.yaml"), other_node).unwrap();
    let line = format!(
        "connect {} --port=0 --lb-policy=round-robin",
        head.join_addr
    );
    let mut command = home.otela(&line);
    let mut process = Process::spawn("connect", command.env("OF_MESH_SECRET", MESH_SECRET));
    let mut client = Connection::open(process.wait_for_addr("Point clients at http://"));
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
