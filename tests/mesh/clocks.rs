//! Nodes whose wall clocks are hours apart.

use std::env::consts::ARCH;
use std::time::{Duration, Instant};

use super::hidden;
use crate::support::{Setup, free_port};

/// Shifts the node's wall clock, and leaves its monotonic one alone.
fn with_clock(setup: Setup, shift: &str) -> Setup {
    let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
    assert!(std::fs::exists(&library).unwrap(), "install faketime");
    setup
        .env("LD_PRELOAD", &library)
        .env("FAKETIME", shift)
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
}

#[test]
#[ignore = "needs faketime, and takes over two minutes"]
fn relayed_workers_are_served_with_clocks_hours_apart_and_the_log_names_the_clock() {
    /// A relay that went by the clock would have dropped a reservation by then.
    const LONG_ENOUGH: Duration = Duration::from_secs(125);
    let head_setup = (Setup::head().flag("tcpport", free_port())).flag("seed", "the head");
    let head = hidden::start(head_setup.clone());
    let mut relay = hidden::start(hidden::relay_of(&head));
    let workers = [("+5h", "ahead of"), ("-5h", "behind")].map(|(shift, side)| {
        let mut worker = hidden::worker(shift, &[&relay], |setup| with_clock(setup, shift));
        let node = &mut worker.node;
        head.wait_for_worker(node);
        assert_eq!(head.chat(shift).expect(200).worker(), node.id);

        let said = (relay.process).wait_for_log(&format!("The clock of {} is ", node.id));
        assert!(said.contains('h') && said.contains(side), "{said}");
        (node.process).wait_for_log(&format!("The clock of {} is ", relay.id));
        (shift, worker)
    });
    assert!(
        !relay
            .process
            .log()
            .contains(&format!("clock of {}", head.id))
    );

    let since = Instant::now();
    while since.elapsed() < LONG_ENOUGH {
        for (model, _) in &workers {
            head.chat(model).expect(200);
        }
        std::thread::sleep(Duration::from_secs(5));
    }
    // A new head needs new circuits, and so the reservations.
    drop(head);
    let head = hidden::start(head_setup);
    for (model, node) in &workers {
        head.wait_for_worker(node);
        assert_eq!(head.chat(model).expect(200).worker(), node.id);
    }
}
