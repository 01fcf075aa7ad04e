//! Signing, and registering a relay with a head. No node dials the addresses that are registered.

use data_encoding::{BASE64, HEXLOWER};
use libp2p::identity::PublicKey;
use otela_common::{Origin, PeerId};
use otela_controlplane::Role;
use serde_json::{Value, json};

use crate::harness::{Node, config};

const REGISTER: &str = "POST /v1/dnt/register";

async fn sign(node: &Node, data: &Value) -> Value {
    let body = json!({"data": data});
    node.api().send("POST /v1/sign", body).await.ok()
}

async fn nonce(head: &Node, peer: PeerId) -> Value {
    let path = format!("/v1/dnt/challenge?peer_id={peer}");
    head.api_from("203.0.113.7").get(&path).await["nonce"].take()
}

async fn registration(head: &Node, relay: &Node) -> Value {
    let nonce = nonce(head, relay.id).await;
    let mut response = sign(relay, &nonce).await;
    response["nonce"] = nonce;
    response["peer_id"] = json!(relay.id.to_base58());
    json!({
        "id": relay.id.to_base58(),
        "role": ["relay"],
        "public_address": "203.0.113.7",
        "public_port": "43905",
        "service": [{"name": "llm", "port": "1", "identity_group": ["all"]}],
        "challenge_response": response,
    })
}

#[tokio::test]
async fn a_registered_relay_is_a_bootstrap_and_never_a_record() {
    let head = Node::head(&[]).await;
    let relay = Node::start(config(Role::Relay, &[])).await;
    let record = registration(&head, &relay).await;
    let remote = head
        .api_from("203.0.113.7")
        .header("Authorization", "Bearer sesame");
    let addr = format!("/ip4/203.0.113.7/tcp/43905/p2p/{}", relay.id);
    let registered = json!({"status": "registered", "multiaddr": addr});
    assert_eq!(remote.send(REGISTER, &record).await.ok(), registered);
    let list = remote.get("/v1/dnt/bootstraps").await;
    assert_eq!(list["bootstraps"], json!([addr]));
    assert_eq!(remote.get("/v1/dnt/table").await, json!({}));

    let repeated = remote.send(REGISTER, &record).await;
    assert_eq!(repeated.refusal(403), "invalid or expired nonce");
    for route in [REGISTER, "GET /v1/dnt/challenge"] {
        assert_eq!(relay.api().send(route, "").await.status, 404);
    }
}

#[tokio::test]
async fn each_fault_in_a_registration_is_named() {
    let (head, other) = (Node::head(&[]).await, Node::head(&[]).await);
    let relay = Node::start(config(Role::Relay, &[])).await;
    let good = registration(&head, &relay).await;
    let others = sign(&other, &good["challenge_response"]["nonce"]).await;
    let (foreign, borrowed) = (nonce(&other, relay.id).await, nonce(&head, other.id).await);
    let bad_port = "public_port must be a valid TCP port (1-65535)";
    let (key, signature) = (others["public_key"].clone(), others["signature"].clone());
    let remote = head
        .api_from("203.0.113.7")
        .header("Authorization", "Bearer sesame");
    for (field, value, status, error) in [
        ("id", json!(""), 400, "peer id mismatch or missing"),
        ("public_key", json!(""), 400, "public_key is required"),
        (
            "public_address",
            json!("example.org"),
            400,
            "invalid public_address",
        ),
        (
            "public_address",
            json!("127.0.0.1"),
            400,
            "invalid public_address",
        ),
        ("public_port", json!("65536"), 400, bad_port),
        ("role", json!(["worker"]), 400, "role must include relay"),
        ("nonce", json!("00"), 403, "invalid or expired nonce"),
        ("nonce", foreign, 403, "invalid or expired nonce"),
        ("nonce", borrowed, 403, "nonce peer id mismatch"),
        ("public_key", json!("?"), 403, "invalid public key encoding"),
        ("public_key", json!("AAAA"), 403, "invalid public key"),
        ("public_key", key, 403, "public key does not match peer id"),
        ("signature", json!("?"), 403, "invalid signature encoding"),
        ("signature", signature, 403, "signature verification failed"),
    ] {
        let mut record = good.clone();
        match record.get_mut(field) {
            Some(old) => *old = value,
            None => record["challenge_response"][field] = value,
        }
        assert_eq!(remote.send(REGISTER, record).await.refusal(status), error);
    }
    let mesh = head.api_as(Origin::Mesh(relay.id));
    mesh.send(REGISTER, &good).await.refusal(403);
    let stranger = head.api_from("203.0.113.7");
    stranger.send(REGISTER, &good).await.refusal(401);
    let unnamed = remote.send("GET /v1/dnt/challenge", "").await;
    assert_eq!(unnamed.refusal(400), "peer_id is required");
    let list = remote.get("/v1/dnt/bootstraps").await;
    assert_eq!(list["bootstraps"], json!([]));
    remote.send(REGISTER, good).await.ok();
}

#[tokio::test]
async fn only_data_as_short_as_a_nonce_is_signed_as_it_is() {
    let node = Node::head(&[]).await;
    for (label, rest, prefix) in [
        ("", 32, ""),
        ("", 0, "otela-sign/1:"),
        ("otela-record/1\0", 87, "otela-sign/1:"),
        ("noise-libp2p-static-key:", 32, "otela-sign/1:"),
        ("libp2p-tls-handshake:", 91, "otela-sign/1:"),
    ] {
        let data = [label.as_bytes(), &vec![0xAB; rest]].concat();
        let reply = sign(&node, &json!(HEXLOWER.encode(&data))).await;
        let bytes = |field: &str| reply[field].as_str().unwrap().as_bytes();
        let key = BASE64.decode(bytes("public_key")).unwrap();
        let key = PublicKey::try_decode_protobuf(&key).unwrap();
        let signature = HEXLOWER.decode(bytes("signature")).unwrap();
        assert_eq!(
            (key.to_peer_id(), &reply["prefix"]),
            (node.id, &json!(prefix))
        );
        assert!(key.verify(&[prefix.as_bytes(), &data].concat(), &signature));
        assert_eq!(key.verify(&data, &signature), prefix.is_empty());
    }
    let odd = node.api().send("POST /v1/sign", r#"{"data":"abc"}"#).await;
    assert_eq!(odd.refusal(400), "invalid hex data");
}
