//! Where the programs are attached, and that nothing of them outlasts the node.

use tempfile::TempDir;

use super::cgroup::{Cgroup, Rights, attached_to, capabilities_of, cgroup_of};
use super::figures::source;
use crate::support::{Setup, wait_until};

const CAP_NET_ADMIN: u64 = 1 << 12;
const CAP_BPF: u64 = 1 << 39;

fn node(cgroup: &Cgroup, ebpf: &str, rights: Rights) -> Setup {
    cgroup.confine(Setup::head().set("telemetry.ebpf", ebpf), rights)
}

#[test]
#[ignore = "needs root and cgroup2"]
fn two_capabilities_load_the_programs_and_a_crash_detaches_them() {
    let cgroup = Cgroup::new();
    let mut head = node(&cgroup, "auto", Rights::Minimal).start();
    assert_eq!(capabilities_of(head.process.pid()), CAP_BPF | CAP_NET_ADMIN);
    assert_eq!(source(&head), "ebpf");
    assert_eq!(attached_to(&cgroup.path), 3);
    head.process.kill();
    wait_until("nothing is attached", || attached_to(&cgroup.path) == 0);

    let off = node(&cgroup, "off", Rights::Root).start();
    assert_eq!(source(&off), "tcp_info");
    assert_eq!(attached_to(&cgroup.path), 0);
}

#[test]
#[ignore = "needs root and cgroup2"]
fn auto_leaves_a_cgroup_alone_that_others_are_in_or_below() {
    let cgroup = Cgroup::new();
    let expect_fallback = |setup: Setup, company: &str| {
        let mut head = setup.start();
        let reason = head.process.wait_for_log("Telemetry: TCP_INFO, because ");
        assert!(reason.contains(company), "{reason}");
        assert_eq!(source(&head), "tcp_info");
        assert_eq!(attached_to(&cgroup.path), 0);
    };
    let auto = node(&cgroup, "auto", Rights::Root);
    let stranger = cgroup.add_stranger();
    expect_fallback(auto.clone(), "other processes");

    let below = cgroup.path.join("below");
    std::fs::create_dir(&below).unwrap();
    std::fs::write(below.join("cgroup.procs"), stranger.pid().to_string()).unwrap();
    expect_fallback(auto.clone(), "other processes");

    drop(stranger);
    expect_fallback(auto.flag("subprocess", "sleep 300"), "its subprocess");
}

#[test]
#[ignore = "needs root and cgroup2"]
fn on_makes_a_cgroup_that_goes_with_the_node_or_at_the_next_start() {
    let cgroup = Cgroup::new();
    let _stranger = cgroup.add_stranger();
    let on = node(&cgroup, "on", Rights::Root).set("shutdown.grace", "0s");
    let (mut crashing, neighbour) = (on.start(), on.start());
    let [left_behind, in_use] = [&crashing, &neighbour].map(|it| cgroup_of(it.process.pid()));
    assert_eq!(source(&crashing), "ebpf");
    assert_eq!(cgroup.children().len(), 2);
    let attached = [&cgroup.path, &left_behind, &in_use].map(|path| attached_to(path));
    assert_eq!(attached, [0, 3, 3]);

    crashing.process.kill();
    wait_until("nothing is attached", || attached_to(&left_behind) == 0);
    let mut next = on.start();
    assert!(!left_behind.exists());
    next.process.stop();
    assert_eq!(cgroup.children(), [in_use]);
}

#[test]
#[ignore = "needs root and cgroup2"]
fn on_keeps_the_engine_away_from_the_programs() {
    let cgroup = Cgroup::new();
    let setup = node(&cgroup, "on", Rights::Root).flag("subprocess", "sleep 300");
    let mut head = setup.start();
    let engine = head.process.wait_for_log("Started subprocess sleep (pid ");
    let engine = engine.trim_end_matches(')').parse().unwrap();
    assert_eq!(cgroup_of(engine), cgroup.path);
    let own = cgroup_of(head.process.pid());
    assert_eq!([attached_to(&cgroup.path), attached_to(&own)], [0, 3]);
}

#[test]
#[ignore = "needs root and cgroup2"]
fn on_fails_with_the_reason() {
    let cgroup = Cgroup::new();
    let _stranger = cgroup.add_stranger();
    for (rights, reason) in [
        (Rights::None, "CAP_BPF and CAP_NET_ADMIN"),
        (Rights::Minimal, "cannot make a cgroup of its own"),
    ] {
        let home = TempDir::new().unwrap();
        let mut process = node(&cgroup, "on", rights).spawn(home.path());
        assert!(!process.wait().success());
        let said = process.wait_for_log("telemetry.ebpf is on, but ");
        assert!(said.contains(reason), "{said}");
        assert!(cgroup.children().is_empty() && attached_to(&cgroup.path) == 0);
    }
}
