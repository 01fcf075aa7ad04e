//! The bytes of `/otela/mesh/1`. Nodes of other releases depend on every one of them.

use std::time::{Duration, Instant};

use prost::Message as _;

use super::key;
use crate::Role;
use crate::table::lease::Lease;
use crate::table::record::Content;
use crate::table::{Frame, Message, Record, Replica, ServiceRecord, SessionId};

const RECORD: &str = r#"{"role":"relay","services":[{"name":"llm","host":"localhost","port":8000,"groups":["model=m"],"weight":2}],"addrs":["/ip4/203.0.113.1/tcp/43905"],"relays":["r"],"relaying":true,"public_addr":"example.org","tcp_port":43905,"http_port":8092"#;

/// Version 7 of the record `{}`, by the key whose secret is all zeros.
const LEASE: &str = concat!(
    "0a260024080112203b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29",
    "1007190807060504030201",
    "2a2044136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
    "324025c0c96ebbb4abdd0b455a50687d8e9b76d250d16bca2239fb176f8839cc0bd0",
    "cd7cd479a48aedd8cf3bc8fec04454e45d728544eba9e953b24408c454346c0f",
);
const PUBLIC_KEY: &str = "080112203b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29";

fn bytes(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

fn signed(json: &str) -> (Lease, std::sync::Arc<Content>) {
    let (keypair, author) = (key(0), key(0).public().to_peer_id());
    let content = Content::decode(&author, &bytes(PUBLIC_KEY), json.into()).unwrap();
    let mut lease = Lease {
        author,
        version: 7,
        incarnation: 0x0102_0304_0506_0708,
        left: false,
        digest: content.digest,
        signature: Vec::new(),
    };
    lease.sign(&keypair);
    (lease, content)
}

#[test]
fn every_message_keeps_its_bytes() {
    let ((lease, content), lifetime) = (signed("{}"), Duration::from_secs(1));
    let messages = [
        (
            Message::update(&lease, lifetime, Some(&content)),
            format!("0aca010ac7010a9701{LEASE}10e8071a24{PUBLIC_KEY}22027b7d"),
        ),
        (
            Message::update(&lease, lifetime, None),
            format!("0aa0010a9d010a9701{LEASE}10e807"),
        ),
        (Message::held(&lease), format!("0a9a01129701{LEASE}")),
        (Message::Want(vec![9]), "0a031a0109".into()),
        (Message::Follow(false), "0a022000".into()),
        (Message::CaughtUp(true), "0a022801".into()),
        (Message::Farewell(true), "0a023001".into()),
        (Message::SeenAt(vec![9]), "0a033a0109".into()),
        (Message::DialBack(300), "0a0340ac02".into()),
    ];
    for (message, hex) in messages {
        let frame = Frame::from_iter([message]);
        assert_eq!(frame.encode_to_vec(), bytes(&hex), "{hex}");
        assert!(Frame::decode(&*bytes(&hex)).unwrap() == frame, "{hex}");
    }
}

#[test]
fn a_record_keeps_its_field_names() {
    let record = Record {
        role: Role::Relay,
        services: vec![ServiceRecord {
            name: "llm".into(),
            host: "localhost".into(),
            port: 8000,
            groups: vec!["model=m".into()],
            weight: 2,
            capacity: None,
        }],
        addrs: vec!["/ip4/203.0.113.1/tcp/43905".into()],
        relays: vec!["r".into()],
        relaying: true,
        public_addr: Some("example.org".into()),
        tcp_port: 43905,
        http_port: 8092,
        ..Record::default()
    };
    assert!(record.encode().unwrap().starts_with(RECORD.as_bytes()));
    assert_eq!(*signed(&format!("{RECORD}}}")).1.record, record);
}

#[test]
fn what_a_later_release_adds_is_skipped_and_passed_on_intact() {
    let unknown_then_follow = Frame::decode(&*bytes("0a0278010a022001")).unwrap();
    assert!(
        unknown_then_follow
            .into_messages()
            .eq([Message::Follow(true)])
    );

    let (lease, content) = signed(r#"{"role":"oracle","novelty":[1]}"#);
    assert_eq!(content.record.role, Role::Worker);
    let (now, [source, follower]) = (Instant::now(), [1, 2].map(SessionId));
    let mut replica = Replica::new(key(3), 1, Record::default(), now).unwrap();
    let update = Message::update(&lease, Duration::from_secs(1), Some(&content));
    for (id, message) in [(source, update.clone()), (follower, Message::Follow(true))] {
        replica.handle_open(id, key(id.0).public().to_peer_id(), false, now);
        replica.handle_message(id, message, now).unwrap();
    }
    let frame = replica.poll_frame(follower, now).unwrap();
    assert!(frame.into_messages().any(|message| message == update));
}
