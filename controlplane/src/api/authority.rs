//! Who may change a node.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use otela_common::Origin;
use sha2::{Digest, Sha256};

use super::refusal::Refusal;
use crate::node::Node;

/// Proof that the caller may write. It is checked before the body is read.
pub(crate) struct Admin;

impl FromRequestParts<Node> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Node) -> Result<Self, Refusal> {
        let origin = parts.extensions.get::<Origin>();
        let origin = origin.expect("every call is served with its origin");
        if let Origin::Mesh(_) = origin {
            let hint = "call the node's own HTTP port";
            return Err(Refusal::forbidden("not allowed over the mesh", hint));
        }
        authorise(&parts.headers, node.config.admin_token.as_deref())
    }
}

pub(crate) fn authorise(headers: &HeaderMap, token: Option<&str>) -> Result<Admin, Refusal> {
    // Digests are compared, so the time taken says nothing about the token.
    match (bearer(headers), token) {
        (Some(shown), Some(token)) if Sha256::digest(shown) == Sha256::digest(token) => Ok(Admin),
        _ => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "invalid or missing admin token",
            "send Authorization: Bearer with security.admin_token, or with the content of \
             admin-token in the node's config folder",
        )),
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
