//! The bytes of `/otela/mesh/1`. Nodes of other releases depend on every one of them.

use std::time::{Duration, Instant};

use prost::Message as _;

use super::key;
use crate::security::IdentityAttestation;
use crate::table::lease::Lease;
use crate::table::record::Content;
use crate::table::{Frame, Known, Message, Record, Replica, SessionId, Standings};
use crate::{BuildAttestation, Role, Security};

/// Every optional field, with real signatures.
const FULL_RECORD: &str = concat!(
    r#"{"role":"worker","services":[{"name":"llm","host":"h","port":1,"groups":[],"weight":2,"#,
    r#""capacity":0.5}],"addrs":[],"relays":[],"relaying":false,"public_addr":null,"#,
    r#""tcp_port":3,"http_port":4,"ends_at":5,"link_capacity":6.5,"link_name":"rack","#,
    r#""profile":{"version":"1.0","commit":"abc","labels":{"a":"b"},"#,
    r#""hardware":{"gpus":[{"name":"g","total_memory":7,"used_memory":8}],"host_memory":9,"#,
    r#""host_memory_used":10},"slurm":{"job_id":"11","cluster":"c","partition":"p","#,
    r#""node":"n"}},"build_attestation":{"version":"1.0","commit":"abc","#,
    r#""sha256":"0202020202020202020202020202020202020202020202020202020202020202","#,
    r#""public_key":"ed4928c628d1c2c6eae90338905995612959273a5c63f93636c14614ac8737d1","#,
    r#""build_sig":"0c70ed5372730a562b47442677a69e1a611a894d3dd22724d3d0d708b3595c93cba32fdf0321afd9c04b624ad9b55d1562a5c0b1f64dd9cff41395375ede8c06"},"#,
    r#""identity_attestation":{"peer_id":"12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN","#,
    r#""wallet_pubkey":"EdmxWPmx2WH6WgFfTdu9xfkYf3k1g5wD1zccTVySEEh1","timestamp":1767225600,"#,
    r#""signature":"hT2sVTRmTZZ7guUq/pjYFpIGWhCqjc3alcaIgdlDskP2QbGLec6irLMXfIYtClG2qHEFwPkLPFzdQvfH9b+JBg=="}}"#,
    r#""#,
);

/// Version 7 of the record `{}`, by the key whose secret is all zeros.
const LEASE: &str = concat!(
    "0a260024080112203b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29",
    "1007190807060504030201",
    "2a2044136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
    "324025c0c96ebbb4abdd0b455a50687d8e9b76d250d16bca2239fb176f8839cc0bd0",
    "cd7cd479a48aedd8cf3bc8fec04454e45d728544eba9e953b24408c454346c0f",
);
/// The same as a leave.
const LEAVE: &str = concat!(
    "0a260024080112203b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29",
    "10071908070605040302012001",
    "2a2044136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
    "32404053814fb968b2b7762ce5819b41f3e505575c3445df5fe3d78ef283664e9517",
    "423554b1c8f184777d3fa9efa88de8a962ebfb118fdca9aa5dfe31f9c747440a",
);
const PUBLIC_KEY: &str = "080112203b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29";

fn bytes(hex: &str) -> Vec<u8> {
    data_encoding::HEXLOWER.decode(hex.as_bytes()).unwrap()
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
    let mut leave = Lease {
        left: true,
        ..lease.clone()
    };
    leave.sign(&key(0));
    let messages = [
        (Message::held(&leave), format!("0a9c01129901{LEAVE}")),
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
        (Message::Clock(300), "0a0358ac02".into()),
        (Message::WantAnnex(vec![9]), "0a034a0109".into()),
        (
            Message::AnnexPart(Box::new(crate::table::wire::AnnexPart {
                digest: vec![9],
                offset: 2,
                json: vec![7],
            })),
            "0a0a52080a010910021a0107".into(),
        ),
    ];
    for (message, hex) in messages {
        let frame = Frame::from_iter([message]);
        assert_eq!(frame.encode_to_vec(), bytes(&hex), "{hex}");
        assert!(Frame::decode(&*bytes(&hex)).unwrap() == frame, "{hex}");
    }
}

#[test]
fn a_record_says_that_its_author_closes_circuits() {
    let closes = |json| signed(json).1.record.closes_circuits;
    assert!(closes(r#"{"closes_circuits":true}"#) && !closes("{}"));
}

#[test]
fn a_record_with_every_field_keeps_its_bytes_and_its_attestations_hold() {
    let (lease, content) = signed(FULL_RECORD);
    let (record, profile) = (&content.record, &content.record.profile);
    assert_eq!(record.encode().unwrap(), FULL_RECORD.as_bytes());
    assert_eq!((record.role, record.ends_at), (Role::Worker, Some(5)));
    assert_eq!(
        (record.services[0].capacity, record.link_capacity),
        (Some(0.5), Some(6.5))
    );
    assert_eq!(record.link_name.as_deref(), Some("rack"));
    assert_eq!((&*profile.version, &*profile.commit), ("1.0", "abc"));
    assert_eq!((profile.name(), profile.cluster()), (Some("n"), Some("c")));
    assert_eq!(profile.hardware.gpu_summary().unwrap(), "g");

    let build = BuildAttestation::sign(&[3; 32], &[2; 32], "1.0", "abc");
    assert_eq!(record.build_attestation.as_ref(), Some(&build));
    assert_eq!(build.verify().unwrap().1, [2; 32]);
    let identity = IdentityAttestation::sign(&[4; 32], lease.author, 1_767_225_600);
    assert_eq!(record.identity_attestation, Some(identity));
    let node = Known {
        id: lease.author,
        incarnation: 1,
        left: false,
        record: record.clone(),
    };
    assert_eq!(Standings::new(&Security::default()).of(&node).trust, 1);
}

#[test]
fn what_a_record_says_of_its_engines_keeps_its_field_names() {
    let start = concat!(
        r#"{"role":"worker","services":[{"name":"llm","host":"","port":1,"groups":["model=m"],"#,
        r#""weight":1,"engine":"vllm","contexts":[64]}],"annex":{"sha256":"00","bytes":2},"#,
        r#""has_lost_engine":true"#,
    );
    let (_, content) = signed(&format!("{start}}}"));
    assert!((content.record.encode().unwrap()).starts_with(start.as_bytes()));
}

#[test]
fn roles_keep_their_names() {
    for (role, name) in Role::ALL.into_iter().zip(["head", "relay", "worker"]) {
        assert_eq!(serde_json::json!(role), name);
        assert_eq!(
            signed(&format!(r#"{{"role":"{name}"}}"#)).1.record.role,
            role
        );
    }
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
