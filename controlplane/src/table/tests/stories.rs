//! Particular histories, each with the outcome that the design promises.

use std::time::Duration;

use super::network::{Network, Pid};
use crate::Role;
use crate::table::LEASE;

/// Time for a few hops, and less than any timer of the protocol but the tick.
const MOMENT: Duration = Duration::from_secs(2);

/// Two heads that know each other, and a worker with key 2 that reaches only the first.
fn small_mesh() -> (Network, [Pid; 3]) {
    let mut net = Network::new(1);
    let [near, far] = [0, 1].map(|key| net.start(key, Role::Head, ""));
    let worker = net.start(2, Role::Worker, "a");
    net.connect(far, near);
    net.connect(worker, near);
    net.run(MOMENT);
    (net, [near, far, worker])
}

#[test]
fn changes_and_leaves_travel_at_once_and_renewals_keep_a_record() {
    let (mut net, [near, far, worker]) = small_mesh();
    net.run(5 * LEASE);
    assert_eq!(net.listed(far), net.rows(&[near, worker]));
    net.offer(worker, "b");
    net.run(MOMENT);
    assert_eq!(net.listed(far), net.rows(&[near, worker]));

    net.leave(worker);
    assert!(!net.process(worker).replica.has_said_goodbye());
    net.run(MOMENT);
    assert!(net.process(worker).replica.has_said_goodbye());
    assert_eq!(net.listed(far), net.rows(&[near]));
}

#[test]
fn a_worker_whose_leave_is_lost_expires_however_often_its_record_is_handed_on() {
    let (mut net, [near, far, worker]) = small_mesh();
    let id = net.own(worker).id;
    net.leave(worker);
    net.kill(worker);
    let mut newest = far;
    for key in 10..18 {
        let next = net.start(key, Role::Head, "");
        net.connect(next, newest);
        net.connect(next, near);
        net.run(LEASE / 6);
        if key == 10 {
            assert!(net.listed(next).contains_key(&id));
        }
        newest = next;
    }
    for pid in net.processes.keys() {
        assert!(!net.listed(*pid).contains_key(&id));
    }
}

#[test]
fn a_restarted_worker_outranks_its_predecessor_without_a_clock() {
    let (mut net, [near, far, old]) = small_mesh();
    net.run(10 * LEASE);
    net.kill(old);
    let new = net.start(2, Role::Worker, "b");
    net.connect(new, near);
    net.run(MOMENT);
    assert_eq!(net.listed(far), net.rows(&[near, new]));
    assert!(!net.process(new).replica.take_rival_seen());
}

#[test]
fn the_leave_of_a_predecessor_does_not_end_its_replacement() {
    let (mut net, [near, far, old]) = small_mesh();
    let new = net.start(2, Role::Worker, "b");
    net.connect(new, far);
    net.run(MOMENT);
    net.leave(old);
    net.offer(old, "published while draining");
    net.run(MOMENT);
    for _ in 0..200 {
        assert_eq!(net.listed(near), net.rows(&[far, new]));
        net.run(Duration::from_secs(1));
    }
}

#[test]
fn two_processes_that_keep_serving_on_one_key_both_notice_and_do_not_flood() {
    let (mut net, [_, far, first]) = small_mesh();
    let second = net.start(2, Role::Worker, "b");
    net.connect(second, far);
    net.run(2 * LEASE);
    for pid in [first, second] {
        let replica = &mut net.process(pid).replica;
        assert!(replica.take_rival_seen());
        assert!(replica.own.lease.version < 30);
    }
}

#[test]
fn a_worker_pays_for_the_table_only_while_it_follows_it() {
    let traffic = |workers: u64| {
        let (mut net, [near, far, worker]) = small_mesh();
        net.connect(worker, far);
        for key in 10..10 + workers {
            let other = net.start(key, Role::Worker, "m");
            net.connect(other, near);
        }
        net.process(worker).replica.follow(true);
        net.run(MOMENT);
        assert_eq!(net.listed(worker).len() as u64, workers + 2);

        net.process(worker).replica.follow(false);
        net.run(MOMENT);
        net.traffic.clear();
        net.run(2 * LEASE);
        assert_eq!(net.listed(worker), net.rows(&[near, far]));
        net.traffic[&worker] / (2 * LEASE).as_secs() as usize
    };
    let (few, many) = (traffic(2), traffic(40));
    assert!(few.max(many) < 80, "{few} and {many} bytes a second");
}

#[test]
fn a_node_that_joins_through_a_worker_is_caught_up_only_with_the_whole_table() {
    let (mut net, [near, far, worker]) = small_mesh();
    let unseen = net.start(3, Role::Worker, "b");
    net.connect(unseen, far);
    net.run(MOMENT);
    let newcomer = net.start(4, Role::Worker, "");
    net.process(newcomer).replica.follow(true);
    net.connect(newcomer, worker);
    let deadline = net.elapsed + MOMENT;
    while !net.process(newcomer).replica.is_caught_up() {
        assert!(net.elapsed < deadline);
        net.step();
    }
    assert_eq!(net.listed(newcomer), net.rows(&[near, far, worker, unseen]));
}
