//! `GET /v1/dnt/challenge` and `POST /v1/dnt/register`: a relay proves its key to a head, which
//! lists it as a bootstrap. The table is not touched: only a node itself writes its record.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::extract::Query;
use axum::http::StatusCode;
use axum::{Extension, Json};
use data_encoding::{BASE64, HEXLOWER, HEXLOWER_PERMISSIVE};
use libp2p::PeerId;
use libp2p::identity::{PublicKey, ed25519};
use otela_common::Origin;
use serde_json::{Value, json};

use super::authority::Admin;
use super::operation::Operation;
use super::refusal::{self, Object, Refusal};
use super::registry::{Denial, Nonce, Registry};
use super::schema::{self, list, object, words};
use crate::net::is_ordinary;
use crate::sync::lock;

const HOW_TO_SIGN: &str = "have POST /v1/sign on the relay sign the nonce, and copy its reply";

#[derive(Clone)]
pub(super) struct Desk(Arc<Mutex<Registry>>);

impl Default for Desk {
    fn default() -> Self {
        let secret = ed25519::SecretKey::generate();
        let registry = Registry::new(secret.as_ref(), Instant::now());
        Self(Arc::new(Mutex::new(registry)))
    }
}

impl Desk {
    pub(super) fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.0)
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let hint = "get a new one for this peer from GET /v1/dnt/challenge on this head";
        match denial {
            Denial::BadNonce => Self::forbidden("invalid or expired nonce", hint),
            Denial::AnotherPeersNonce => Self::forbidden("nonce peer id mismatch", hint),
            Denial::Full => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many registrations",
                "try later, or let the relay join with --bootstrap.addr, which lists it too",
            ),
        }
    }
}

pub(super) fn operations() -> Vec<Operation> {
    let response = ["peer_id", "nonce", "signature", "public_key"].map(|it| (it, schema::text()));
    let claim = object([
        ("id", schema::text()),
        ("role", list(words(["relay"]))),
        ("public_address", schema::text()),
        ("public_port", schema::text()),
        ("challenge_response", object(response)),
    ]);
    let registered = object([
        ("status", words(["registered"])),
        ("multiaddr", schema::text()),
    ]);
    vec![
        Operation::get("/v1/dnt/challenge", challenge)
            .summary("A nonce with which a relay proves its key")
            .for_heads()
            .query("peer_id", schema::peer_id())
            .reply(
                200,
                "Good for a minute",
                object([("nonce", schema::text())]),
            ),
        Operation::post("/v1/dnt/register", register)
            .summary("List a relay as a bootstrap for ten minutes")
            .for_heads()
            .admin()
            .body(claim)
            .reply(200, "Listed", registered)
            .refusal(403, "The proof does not hold")
            .refusal(503, "The list is full"),
    ]
}

async fn challenge(
    Extension(desk): Extension<Desk>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Json<Value>, Refusal> {
    let peer = query.get("peer_id").filter(|peer| !peer.is_empty());
    let missing = || Refusal::invalid("peer_id is required", "add ?peer_id= and the relay's ID");
    let peer = refusal::peer_id(peer.ok_or_else(missing)?)?;
    let nonce = desk.registry().challenge(peer, Instant::now());
    Ok(Json(json!({"nonce": HEXLOWER.encode(&nonce)})))
}

async fn register(
    _: Admin,
    Extension(origin): Extension<Origin>,
    Extension(desk): Extension<Desk>,
    Object(record): Object,
) -> Result<Json<Value>, Refusal> {
    let record = Value::Object(record);
    let is_local = matches!(origin, Origin::Http(at) if at.ip().to_canonical().is_loopback());
    let (peer, addr) = read_claim(&record, is_local)?;
    let response = &record["challenge_response"];
    let nonce = hex(&response["nonce"]).and_then(|bytes| Nonce::try_from(bytes).ok());
    let nonce = nonce.ok_or(Denial::BadNonce)?;
    desk.registry().check(&nonce, peer, Instant::now())?;
    verify(response, peer, &nonce)?;
    let addr = (desk.registry()).register(nonce, peer, addr, Instant::now())?;
    tracing::debug!("A relay registered as a bootstrap: {addr}");
    let reply = json!({"status": "registered", "multiaddr": addr.to_string()});
    Ok(Json(reply))
}

fn read_claim(record: &Value, caller_is_local: bool) -> Result<(PeerId, SocketAddr), Refusal> {
    let (id, response) = (text(&record["id"]), &record["challenge_response"]);
    if id.is_empty() || id != text(&response["peer_id"]) {
        let hint = "give the relay's peer ID as both id and challenge_response.peer_id";
        return Err(Refusal::invalid("peer id mismatch or missing", hint));
    }
    if text(&response["public_key"]).is_empty() {
        return Err(Refusal::invalid("public_key is required", HOW_TO_SIGN));
    }
    let ip = text(&record["public_address"]).parse::<IpAddr>().ok();
    let ip = ip.filter(|ip| is_ordinary(*ip) || ip.is_loopback() && caller_is_local);
    let hint = "write an IP address at which other machines reach the relay";
    let ip = ip.ok_or_else(|| Refusal::invalid("invalid public_address", hint))?;
    let port: NonZeroU16 = refusal::field("", &record["public_port"], "").map_err(|_| {
        let error = "public_port must be a valid TCP port (1-65535)";
        Refusal::invalid(error, "write the relay's tcpport")
    })?;
    let roles = record["role"].as_array();
    if !roles.is_some_and(|roles| roles.iter().any(|role| role == "relay")) {
        let hint = r#"write "role":["relay"]"#;
        return Err(Refusal::invalid("role must include relay", hint));
    }
    Ok((refusal::peer_id(id)?, SocketAddr::new(ip, port.get())))
}

fn verify(response: &Value, peer: PeerId, nonce: &Nonce) -> Result<(), Refusal> {
    let refused = |error| Refusal::forbidden(error, HOW_TO_SIGN);
    let key = BASE64.decode(text(&response["public_key"]).as_bytes());
    let key = key.map_err(|_| refused("invalid public key encoding"))?;
    let key = PublicKey::try_decode_protobuf(&key).map_err(|_| refused("invalid public key"))?;
    if key.to_peer_id() != peer {
        return Err(refused("public key does not match peer id"));
    }
    match hex(&response["signature"]) {
        Some(signature) if key.verify(nonce, &signature) => Ok(()),
        Some(_) => Err(refused("signature verification failed")),
        None => Err(refused("invalid signature encoding")),
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn hex(value: &Value) -> Option<Vec<u8>> {
    HEXLOWER_PERMISSIVE.decode(value.as_str()?.as_bytes()).ok()
}
