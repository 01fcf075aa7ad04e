//! `GET /metrics`.

use std::convert::Infallible;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use libp2p::futures::stream;
use prometheus::TEXT_FORMAT;

use super::operation::Operation;
use super::refusal::Refusal;
use crate::metrics::{self, Gathered};
use crate::node::Node;

/// The engines' series come in many small pieces, which are sent in larger ones.
const CHUNK: usize = 64 << 10;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/metrics", page)
            .summary("Prometheus series")
            .reply_as(200, &["text/plain"], "The text format, version 0.0.4"),
    ]
}

async fn page(
    State(node): State<Node>,
    Extension(gathered): Extension<Gathered>,
) -> Result<impl IntoResponse, Refusal> {
    let own = metrics::own_series(&node, &gathered).map_err(|cause| {
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        Refusal::new(status, "cannot write the metrics", cause.to_string())
    })?;
    let mut pieces = vec![Bytes::from(own)];
    pieces.extend(gathered.engine_series(&node.status()));
    let length: usize = pieces.iter().map(Bytes::len).sum();
    let mut pieces = pieces.into_iter();
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::from(pieces.next()?);
        while chunk.len() < CHUNK
            && let Some(piece) = pieces.next()
        {
            chunk.extend_from_slice(&piece);
        }
        Some(Ok::<_, Infallible>(chunk))
    });
    let headers = [
        (header::CONTENT_TYPE, TEXT_FORMAT.to_owned()),
        (header::CONTENT_LENGTH, length.to_string()),
    ];
    Ok((headers, Body::from_stream(stream::iter(chunks))))
}
