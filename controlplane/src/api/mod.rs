//! The HTTP API. The data plane owns the port, and passes each request on a socket of its own.
//!
//! A route is an [`Operation`], listed in [`OPERATIONS`]. A handler that changes anything takes
//! an [`authority::Admin`].

mod authority;
mod bootstraps;
mod dashboard;
mod drain;
mod explain;
mod forwarding;
mod metrics;
mod openapi;
mod operation;
mod overview;
mod own;
mod peers;
mod probes;
mod ready;
mod refusal;
mod register;
mod registry;
mod routing;
mod scheduling;
mod schema;
mod sign;
mod system;
mod table;
mod telemetry;
mod watch;

use std::os::unix::net::UnixStream;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use otela_common::Origin;
use tower_layer::Layer;

pub(crate) use self::authority::authorise;
use self::operation::Operation;
pub(crate) use self::refusal::Refusal;
use crate::Role;
use crate::machine::Meter;
use crate::metrics::Gathered;
use crate::node::Node;

const MAX_BODY_BYTES: usize = 1 << 20;

/// Every route of a node.
const OPERATIONS: &[fn() -> Vec<Operation>] = &[
    bootstraps::operations,
    dashboard::operations,
    drain::operations,
    explain::operations,
    forwarding::operations,
    metrics::operations,
    openapi::operations,
    overview::operations,
    own::operations,
    peers::operations,
    probes::operations,
    ready::operations,
    register::operations,
    routing::operations,
    scheduling::operations,
    sign::operations,
    system::operations,
    table::operations,
    telemetry::operations,
    watch::operations,
];

fn operations() -> impl Iterator<Item = Operation> {
    OPERATIONS.iter().flat_map(|list| list())
}

pub(crate) fn router(node: Node, gathered: Gathered) -> Router {
    let is_head = node.config.effective_role() == Role::Head;
    let mut router = Router::new();
    for operation in operations().filter(|it| is_head || !it.is_for_heads) {
        if let Some(handler) = operation.handler {
            router = router.route(&operation.path, handler);
        }
    }
    router
        .method_not_allowed_fallback(async || {
            let hint = "the Allow header lists the methods of this route";
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method not allowed", hint)
        })
        .fallback((StatusCode::NOT_FOUND, "404 page not found"))
        .layer(map_response(name_the_charset))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(Extension(overview::Recorder::start(&node)))
        .layer(Extension(gathered))
        .layer(Extension(Meter::default()))
        .layer(Extension(probes::Slots::default()))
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
