//! Who may change a node.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use otela_common::Origin;
use sha2::{Digest, Sha256};

use super::refusal::Refusal;
use crate::node::Node;

/// Runs before the handler of every route for the admin, and so before its body is read.
pub(super) async fn admit_admin(
    State(node): State<Node>,
    Extension(origin): Extension<Origin>,
    request: Request,
) -> Result<Request, Refusal> {
    if let Origin::Mesh(_) = origin {
        let hint = "call the node's own HTTP port";
        return Err(Refusal::forbidden("not allowed over the mesh", hint));
    }
    authorise(request.headers(), node.config.admin_token.as_deref())?;
    Ok(request)
}

pub(crate) fn authorise(headers: &HeaderMap, token: Option<&str>) -> Result<(), Refusal> {
    // Digests are compared, so the time taken says nothing about the token.
    match (bearer(headers), token) {
        (Some(shown), Some(token)) if Sha256::digest(shown) == Sha256::digest(token) => Ok(()),
        _ => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "invalid or missing admin token",
            "send Authorization: Bearer with security.admin_token, or with the content of \
             admin-token in the node's config folder",
        )),
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
