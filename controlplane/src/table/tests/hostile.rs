//! What a peer that lies can and cannot do to a head's table.

use std::time::{Duration, Instant};

use sha2::{Digest as _, Sha256};

use super::{key, record};
use crate::Role;
use crate::table::lease::Lease;
use crate::table::record::MAX_RECORD_BYTES;
use crate::table::replica::Fault;
use crate::table::wire::Update;
use crate::table::{Frame, LEASE, Message, Replica, SessionId};

const LIAR: SessionId = SessionId(1);
const LIARS_KEY: u64 = 1;
const FOLLOWER: SessionId = SessionId(2);
const VICTIM: u64 = 3;

fn json(model: &str) -> Vec<u8> {
    record(Role::Worker, model).encode().unwrap()
}

fn signed(author: u64, version: u64, left: bool, json: Vec<u8>) -> Update {
    let keypair = key(author);
    let mut lease = Lease {
        author: keypair.public().to_peer_id(),
        version,
        incarnation: 1,
        left,
        digest: Sha256::digest(&json).into(),
        signature: Vec::new(),
    };
    lease.sign(&keypair);
    Update {
        lease: (&lease).into(),
        lifetime_ms: u32::MAX,
        key: keypair.public().encode_protobuf(),
        json,
    }
}

/// Holds version 5 of the victim's record, and has a follower to pass news to.
struct Head {
    replica: Replica,
    now: Instant,
}

impl Head {
    fn new() -> Self {
        let now = Instant::now();
        let mut replica = Replica::new(key(0), 1, record(Role::Head, ""), now).unwrap();
        for id in [LIAR, FOLLOWER] {
            replica.handle_open(id, key(id.0).public().to_peer_id(), false, now);
        }
        (replica.handle_message(FOLLOWER, Message::Follow(true), now)).unwrap();
        let mut head = Self { replica, now };
        head.hear(signed(VICTIM, 5, false, json("true"))).unwrap();
        assert_eq!(head.passed_on(), 1);
        head
    }

    fn hear(&mut self, update: Update) -> Result<(), Fault> {
        let message = Message::Update(Box::new(update));
        self.replica.handle_message(LIAR, message, self.now)
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.replica.handle_tick(self.now);
    }

    fn groups(&self) -> Vec<String> {
        let listings = self.replica.listings(self.now);
        let groups = listings.map(|it| it.node.record.services[0].groups.concat());
        groups.collect()
    }

    /// How many versions of others' records the follower is sent now.
    fn passed_on(&mut self) -> usize {
        let own = self.replica.own().id.to_bytes();
        let frames = std::iter::from_fn(|| self.replica.poll_frame(FOLLOWER, self.now));
        let is_others = |it: &Message| matches!(it, Message::Update(it) if it.lease.author != own);
        frames
            .flat_map(Frame::into_messages)
            .filter(is_others)
            .count()
    }

    fn assert_unchanged(&mut self, case: &str) {
        assert_eq!(self.groups(), ["model=true"], "{case}");
        assert_eq!(self.passed_on(), 0, "{case}");
        assert_eq!(self.replica.own.lease.version, 1, "{case}");
    }
}

#[test]
fn forged_and_oversized_records_change_nothing_and_end_the_connection() {
    let genuine = |edit: &dyn Fn(&mut Update)| {
        let mut update = signed(VICTIM, 6, false, json("new"));
        edit(&mut update);
        update
    };
    let liars = signed(LIARS_KEY, 6, false, json("new"));
    let oversized = [json("new"), vec![b' '; MAX_RECORD_BYTES]].concat();
    let under_the_victims_id = |it: &mut Update| {
        it.key = liars.key.clone();
        it.lease.signature = liars.lease.signature.clone();
    };
    let cases = [
        ("content", genuine(&|it| it.json = json("false"))),
        ("version", genuine(&|it| it.lease.version = u64::MAX)),
        ("incarnation", genuine(&|it| it.lease.incarnation = 2)),
        ("leave", genuine(&|it| it.lease.left = true)),
        ("no signature", genuine(&|it| it.lease.signature.clear())),
        ("another's key", genuine(&under_the_victims_id)),
        ("no author", genuine(&|it| it.lease.author.clear())),
        ("short digest", genuine(&|it| it.lease.digest.truncate(3))),
        ("oversized", signed(VICTIM, 6, false, oversized)),
        ("not a record", signed(VICTIM, 6, false, b"[[[".to_vec())),
    ];
    for (case, update) in cases {
        let mut head = Head::new();
        assert!(head.hear(update).is_err(), "{case}");
        head.assert_unchanged(case);
    }

    let mut head = Head::new();
    head.hear(genuine(&|_| ())).unwrap();
    assert_eq!(head.groups(), ["model=new"]);
}

#[test]
fn a_forged_refusal_does_not_move_a_nodes_own_version() {
    let mut head = Head::new();
    let mut lease = signed(0, 5, false, json("")).lease;
    (lease.version, lease.incarnation) = (u64::MAX, 2);
    let held = Message::Held(Box::new(lease));
    head.replica.handle_message(LIAR, held, head.now).unwrap();
    head.assert_unchanged("refusal");
}

#[test]
fn a_replay_replaces_nothing_and_extends_nothing() {
    let mut head = Head::new();
    head.hear(signed(VICTIM, 4, false, json("old"))).unwrap();
    head.assert_unchanged("older");
    for second in 1..2 * LEASE.as_secs() {
        head.wait(Duration::from_secs(1));
        head.hear(signed(VICTIM, 5, false, json("true"))).unwrap();
        assert_eq!(head.groups().is_empty(), second >= LEASE.as_secs());
    }
    assert_eq!(head.passed_on(), 0);
}

#[test]
fn a_replay_never_makes_a_departed_node_routable() {
    let mut head = Head::new();
    head.hear(signed(VICTIM, 6, true, json("true"))).unwrap();
    head.hear(signed(VICTIM, 5, false, json("true"))).unwrap();
    assert!(head.groups().is_empty());

    // Once the leave is forgotten a replay is hearsay again, but only a node's own word routes.
    head.wait(2 * LEASE);
    head.hear(signed(VICTIM, 5, false, json("true"))).unwrap();
    for session in [LIAR, FOLLOWER] {
        assert!(head.replica.firsthand(session).is_none());
    }
}

#[test]
fn a_flood_from_one_author_is_cut_short_and_costs_nobody_else() {
    for author in [LIARS_KEY, 9] {
        let mut head = Head::new();
        let mut passed_on = 0;
        for version in 1..500 {
            let update = signed(author, version, false, json(&version.to_string()));
            head.hear(update).unwrap();
            passed_on += head.passed_on();
        }
        assert_eq!(passed_on, 64);
        head.hear(signed(VICTIM, 6, false, json("new"))).unwrap();
        assert!(head.groups().contains(&"model=new".into()));

        // Its leave is never too much.
        head.hear(signed(author, 500, true, json(""))).unwrap();
        assert_eq!(head.groups(), ["model=new"]);
    }
}

#[test]
fn made_up_authors_fill_a_bounded_space_and_displace_nobody() {
    let mut head = Head::new();
    let mut large = json("made up");
    large.resize(MAX_RECORD_BYTES, b' ');
    for author in 100..1200 {
        head.hear(signed(author, 1, false, large.clone())).unwrap();
    }
    assert!(head.groups().len() <= 1024);
    head.hear(signed(VICTIM, 6, false, json("anew"))).unwrap();
    assert!(head.groups().contains(&"model=anew".into()));
    // A node on a connection of its own needs no room in the table to be routed to.
    head.hear(signed(LIARS_KEY, 1, false, large.clone()))
        .unwrap();
    assert!(head.replica.firsthand(LIAR).is_some());

    head.wait(2 * LEASE);
    head.hear(signed(1200, 1, false, large)).unwrap();
    assert_eq!(head.groups(), ["model=made up"]);
}
