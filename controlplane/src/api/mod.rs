//! The HTTP API. The data plane owns the port, and passes each request on a socket of its own.
//!
//! A handler that changes anything takes an [`authority::Admin`].

mod authority;
mod bootstraps;
mod drain;
mod metrics;
mod own;
mod peers;
mod refusal;
mod register;
mod registry;
mod routing;
mod scheduling;
mod sign;
mod table;
mod watch;

use std::os::unix::net::UnixStream;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use otela_common::Origin;
use serde_json::{Value, json};
use tower_layer::Layer;

use self::refusal::Refusal;
use crate::Role;
use crate::node::Node;

const MAX_BODY_BYTES: usize = 1 << 20;

pub(crate) fn router(node: Node) -> Router {
    let mut router = Router::new()
        .route("/metrics", get(metrics::metrics))
        .route("/v1/ready", get(ready))
        .route("/v1/demand", get(scheduling::demand))
        .route("/v1/admin/flow", get(scheduling::flow))
        .route("/v1/self", get(own::show))
        .route("/v1/sign", post(sign::sign))
        .route("/v1/dnt/table", get(table::table))
        .route("/v1/dnt/watch", get(watch::watch))
        .route("/v1/dnt/peers", get(peers::peers))
        .route("/v1/dnt/peers_status", get(peers::peers_status))
        .route("/v1/dnt/stats", get(peers::stats))
        .route("/v1/dnt/bootstraps", get(bootstraps::bootstraps))
        .route("/v1/dnt/_node", post(own::update).delete(own::leave))
        .route(
            "/v1/admin/routing",
            get(routing::show).patch(routing::patch),
        )
        .route("/v1/admin/peers/{id}/drain", post(drain::drain))
        .route("/v1/admin/peers/{id}/undrain", post(drain::undrain));
    if node.config.effective_role() == Role::Head {
        router = router
            .route("/v1/dnt/challenge", get(register::challenge))
            .route("/v1/dnt/register", post(register::register));
    }
    router
        .method_not_allowed_fallback(async || {
            let hint = "the Allow header lists the methods of this route";
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method not allowed", hint)
        })
        .fallback((StatusCode::NOT_FOUND, "404 page not found"))
        .layer(map_response(name_the_charset))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(Extension(register::Desk::default()))
        .layer(Extension(watch::Seats::default()))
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

/// As OpenTela and the data plane do. Some clients read JSON as Latin-1 otherwise.
async fn name_the_charset(mut response: Response) -> Response {
    let kind = response.headers_mut().get_mut(header::CONTENT_TYPE);
    if let Some(kind) = kind.filter(|kind| *kind == "application/json") {
        *kind = HeaderValue::from_static("application/json; charset=utf-8");
    }
    response
}

/// `GET /v1/ready`.
async fn ready(State(node): State<Node>) -> (StatusCode, Json<Value>) {
    let (status, id) = (node.status(), node.id.to_base58());
    let (state, hint) = match (status.ready, status.own.left) {
        (true, _) => return (StatusCode::OK, Json(json!({"status": "ready", "id": id}))),
        (_, true) => ("draining", "it has left the mesh; use another node"),
        (_, false) => ("joining", "it has not caught up with the mesh yet"),
    };
    let body = json!({"status": state, "id": id, "error": "node not ready", "hint": hint});
    (StatusCode::SERVICE_UNAVAILABLE, Json(body))
}
