//! The HTTP API. The data plane owns the port, and passes each request on a socket of its own.

mod metrics;
mod table;

use std::os::unix::net::UnixStream;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use otela_common::Origin;
use tower_layer::Layer;

use crate::node::Node;

pub(crate) fn router(node: Node) -> Router {
    Router::new()
        .route("/v1/dnt/table", get(table::table))
        .route("/metrics", get(metrics::metrics))
        .fallback((StatusCode::NOT_FOUND, "404 page not found"))
        .with_state(node)
}

/// Handlers learn who is calling from an `Extension<Origin>`.
pub(crate) async fn serve(router: Router, origin: Origin, socket: UnixStream) {
    let Ok(socket) = tokio::net::UnixStream::from_std(socket) else {
        return;
    };
    let service = TowerToHyperService::new(Extension(origin).layer(router));
    let mut http = hyper::server::conn::http1::Builder::new();
    let served = http
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(socket), service);
    // An error means that the caller has gone.
    let _ = served.await;
}
