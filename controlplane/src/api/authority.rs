//! Who may change a node.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use otela_common::Origin;
use sha2::{Digest, Sha256};

use super::refusal::Refusal;
use crate::node::Node;

/// With one of these, a caller on loopback speaks for someone else: it is a browser, a proxy, or
/// a node that takes this one for its engine.
const ON_BEHALF: &[&str] = &[
    "cf-connecting-ip",
    "forwarded",
    "origin",
    "true-client-ip",
    "via",
    "x-envoy-",
    "x-forwarded-",
    "x-otela-request-id",
    "x-real-ip",
];

/// Proof that the caller may write. It is checked before the body is read.
pub(super) struct Admin;

impl FromRequestParts<Node> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Node) -> Result<Self, Refusal> {
        let origin = parts.extensions.get::<Origin>();
        let origin = origin.expect("every call is served with its origin");
        authorise(*origin, &parts.headers, node.config.admin_token.as_deref())
    }
}

pub(super) fn authorise(
    origin: Origin,
    headers: &HeaderMap,
    token: Option<&str>,
) -> Result<Admin, Refusal> {
    refuse_the_mesh(origin)?;
    match token {
        // Digests are compared, so the time taken says nothing about the token.
        Some(token) if bearer(headers).map(Sha256::digest) == Some(Sha256::digest(token)) => {
            Ok(Admin)
        }
        Some(_) => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "invalid or missing admin token",
            "send Authorization: Bearer with security.admin_token, or with the content of \
             admin-token in the node's config folder",
        )),
        None if is_local(origin, headers) => Ok(Admin),
        None => Err(localhost_only()),
    }
}

pub(super) fn refuse_the_mesh(origin: Origin) -> Result<(), Refusal> {
    match origin {
        Origin::Http(_) => Ok(()),
        Origin::Mesh(_) => Err(Refusal::forbidden(
            "not allowed over the mesh",
            "call the node's own HTTP port",
        )),
    }
}

pub(super) fn localhost_only() -> Refusal {
    Refusal::forbidden(
        "localhost only",
        "call from the node's machine, without a proxy or a browser, or use security.admin_token",
    )
}

/// Whether the caller is a program on this machine that speaks for itself.
pub(super) fn is_local(origin: Origin, headers: &HeaderMap) -> bool {
    let is_loopback = matches!(origin, Origin::Http(at) if at.ip().to_canonical().is_loopback());
    let is_telltale = |name: &str| ON_BEHALF.iter().any(|start| name.starts_with(start));
    is_loopback && !headers.keys().any(|name| is_telltale(name.as_str()))
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
