//! `POST /v1/sign`: a signature by the node's key that is of no use in the mesh.
//!
//! Leases, handshakes and link certificates sign a label of their own and then at least 32 bytes.
//! So data that is only as long as a nonce is none of those, and other data gets a label here.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use data_encoding::{BASE64, HEXLOWER};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::operation::Operation;
use super::refusal::Refusal;
use super::register::hex;
use super::registry::Nonce;
use super::request::Body;
use crate::node::Node;

const LABEL: &str = "otela-sign/1:";

#[derive(Deserialize, ToSchema)]
struct Unsigned {
    #[schema(value_type = String, pattern = "^([0-9a-fA-F]{2})*$")]
    data: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Signed {
    signature: String,
    public_key: String,
    prefix: &'static str,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::post("/v1/sign", sign)
            .summary("Sign with the node's key")
            .admin()
            .body::<Unsigned>()
            .reply::<Signed>(200, "It covers the prefix and then the data"),
    ]
}

async fn sign(
    State(node): State<Node>,
    Body(body): Body<Unsigned>,
) -> Result<Json<Signed>, Refusal> {
    let invalid = || Refusal::invalid("invalid hex data", r#"send {"data":"<hex>"}"#);
    let data = body.data.as_deref().and_then(hex).ok_or_else(invalid)?;
    let is_nonce = data.len() == size_of::<Nonce>();
    let prefix = if is_nonce { "" } else { LABEL };
    let keypair = &node.config.keypair;
    let signature = keypair.sign(&[prefix.as_bytes(), &data].concat());
    let signature = signature.map_err(|cause| {
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        Refusal::new(status, "the node's key cannot sign", cause.to_string())
    })?;
    Ok(Json(Signed {
        signature: HEXLOWER.encode(&signature),
        public_key: BASE64.encode(&keypair.public().encode_protobuf()),
        prefix,
    }))
}
