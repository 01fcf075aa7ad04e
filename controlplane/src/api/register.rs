//! `GET /v1/dnt/challenge` and `POST /v1/dnt/register`: a relay proves its key to a head, which
//! lists it as a bootstrap. The table is not touched: only a node itself writes its record.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::http::StatusCode;
use axum::{Extension, Json};
use data_encoding::{BASE64, HEXLOWER, HEXLOWER_PERMISSIVE};
use libp2p::PeerId;
use libp2p::identity::{PublicKey, ed25519};
use otela_common::Origin;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::operation::Operation;
use super::refusal::Refusal;
use super::registry::{Denial, Nonce, Registry};
use super::request::{self, Body, Parameters, Port};
use super::words;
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

#[derive(Deserialize, IntoParams)]
struct Challenged {
    #[param(required, value_type = words::PeerId)]
    peer_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Challenge {
    nonce: String,
}

/// Every field is needed.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct Registration {
    id: String,
    /// It must include `relay`.
    role: Vec<String>,
    public_address: String,
    public_port: Option<Port>,
    challenge_response: Proof,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
struct Proof {
    peer_id: String,
    nonce: String,
    signature: String,
    public_key: String,
}

#[derive(Serialize, ToSchema)]
struct Registered {
    status: &'static str,
    multiaddr: String,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/dnt/challenge", challenge)
            .summary("A nonce with which a relay proves its key")
            .for_heads()
            .parameters::<Challenged>()
            .reply::<Challenge>(200, "Good for a minute"),
        Operation::post("/v1/dnt/register", register)
            .summary("List a relay as a bootstrap for ten minutes")
            .for_heads()
            .admin()
            .body::<Registration>()
            .reply::<Registered>(200, "Listed")
            .refusal(403, "The proof does not hold")
            .refusal(503, "The list is full"),
    ]
}

async fn challenge(
    Extension(desk): Extension<Desk>,
    Parameters(Challenged { peer_id }): Parameters<Challenged>,
) -> Result<Json<Challenge>, Refusal> {
    let peer = peer_id.as_deref().filter(|peer| !peer.is_empty());
    let missing = || Refusal::invalid("peer_id is required", "add ?peer_id= and the relay's ID");
    let peer = request::peer_id(peer.ok_or_else(missing)?)?;
    let nonce = desk.registry().challenge(peer, Instant::now());
    let nonce = HEXLOWER.encode(&nonce);
    Ok(Json(Challenge { nonce }))
}

async fn register(
    Extension(origin): Extension<Origin>,
    Extension(desk): Extension<Desk>,
    Body(record): Body<Registration>,
) -> Result<Json<Registered>, Refusal> {
    let is_local = matches!(origin, Origin::Http(at) if at.ip().to_canonical().is_loopback());
    let (peer, addr) = read_claim(&record, is_local)?;
    let response = &record.challenge_response;
    let nonce = hex(&response.nonce).and_then(|bytes| Nonce::try_from(bytes).ok());
    let nonce = nonce.ok_or(Denial::BadNonce)?;
    desk.registry().check(&nonce, peer, Instant::now())?;
    verify(response, peer, &nonce)?;
    let addr = (desk.registry()).register(nonce, peer, addr, Instant::now())?;
    tracing::debug!("A relay registered as a bootstrap: {addr}");
    let (status, multiaddr) = ("registered", addr.to_string());
    Ok(Json(Registered { status, multiaddr }))
}

fn read_claim(
    record: &Registration,
    caller_is_local: bool,
) -> Result<(PeerId, SocketAddr), Refusal> {
    let (id, response) = (&record.id, &record.challenge_response);
    if id.is_empty() || *id != response.peer_id {
        let hint = "give the relay's peer ID as both id and challenge_response.peer_id";
        return Err(Refusal::invalid("peer id mismatch or missing", hint));
    }
    if response.public_key.is_empty() {
        return Err(Refusal::invalid("public_key is required", HOW_TO_SIGN));
    }
    let ip = record.public_address.parse::<IpAddr>().ok();
    let ip = ip.filter(|ip| is_ordinary(*ip) || ip.is_loopback() && caller_is_local);
    let hint = "write an IP address at which other machines reach the relay";
    let ip = ip.ok_or_else(|| Refusal::invalid("invalid public_address", hint))?;
    let port = record
        .public_port
        .as_ref()
        .and_then(Port::get)
        .ok_or_else(|| {
            let error = "public_port must be a valid TCP port (1-65535)";
            Refusal::invalid(error, "write the relay's tcpport")
        })?;
    if !record.role.iter().any(|role| role == "relay") {
        let hint = r#"write "role":["relay"]"#;
        return Err(Refusal::invalid("role must include relay", hint));
    }
    Ok((request::peer_id(id)?, SocketAddr::new(ip, port.get())))
}

fn verify(response: &Proof, peer: PeerId, nonce: &Nonce) -> Result<(), Refusal> {
    let refused = |error| Refusal::forbidden(error, HOW_TO_SIGN);
    let key = BASE64.decode(response.public_key.as_bytes());
    let key = key.map_err(|_| refused("invalid public key encoding"))?;
    let key = PublicKey::try_decode_protobuf(&key).map_err(|_| refused("invalid public key"))?;
    if key.to_peer_id() != peer {
        return Err(refused("public key does not match peer id"));
    }
    match hex(&response.signature) {
        Some(signature) if key.verify(nonce, &signature) => Ok(()),
        Some(_) => Err(refused("signature verification failed")),
        None => Err(refused("invalid signature encoding")),
    }
}

pub(super) fn hex(text: &str) -> Option<Vec<u8>> {
    HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok()
}
