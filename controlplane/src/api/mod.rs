//! The HTTP API. The data plane owns the port, and passes each request on a socket of its own.
//!
//! A route is an `Operation`, listed in `OPERATIONS`. It names the types of its request and reply,
//! and who may call it. Programs that call a node read its replies with the types that are public
//! here. Those give a missing field its default and skip an unknown one, so releases may differ.

#![allow(missing_docs, reason = "docs/api.md describes the fields")]

mod authority;
mod bootstraps;
mod dashboard;
mod declare;
mod drain;
mod explain;
mod forwarding;
mod metrics;
mod naming;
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
mod request;
mod requests;
mod routing;
mod scheduling;
mod scope;
mod sign;
mod stored;
mod stored_routing;
mod system;
mod table;
mod telemetry;
mod watch;
mod words;

use std::os::unix::net::UnixStream;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{map_request_with_state, map_response};
use axum::response::Response;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use otela_common::Origin;
use otela_common::api::Access;
use tower::Layer;

pub(crate) use self::authority::authorise;
pub use self::declare::Declaration;
pub use self::drain::Drained;
use self::operation::Operation;
pub use self::overview::{Identity, Member, Model, Notice, Overview, State, Traffic};
pub use self::probes::{Limit, ProbeRequest, PunchRequest};
pub use self::ready::Readiness;
pub(crate) use self::refusal::Refusal;
pub use self::scheduling::{Demand, JobLoad};
pub use self::stored::{ACTOR_HEADER, UsageReport, call_store};
pub(crate) use self::stored_routing::follow_routing;
pub use self::table::{Record, Table};
use crate::Role;
use crate::machine::Meter;
use crate::metrics::Gathered;
use crate::node::Node;

/// Every route of a node.
const OPERATIONS: &[fn() -> Vec<Operation>] = &[
    bootstraps::operations,
    dashboard::operations,
    declare::operations,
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
    requests::operations,
    routing::operations,
    scheduling::operations,
    sign::operations,
    stored::operations,
    system::operations,
    table::operations,
    telemetry::operations,
    watch::operations,
];

fn operations() -> impl Iterator<Item = Operation> {
    OPERATIONS.iter().flat_map(|list| list())
}

/// The paths that need no credential. The data plane, which checks readers, is told of them.
pub fn open_paths() -> Vec<(String, Access)> {
    let ours = operations().filter(|it| it.handler.is_some() || it.of_store.is_some());
    let open = ours.filter_map(|it| match it.access {
        Access::Health | Access::Open | Access::Console => Some((it.path, it.access)),
        // Its handler looks for the key.
        Access::Key => Some((it.path, Access::Open)),
        Access::Operator | Access::Admin | Access::Client => None,
    });
    open.collect()
}

pub(crate) fn router(node: Node, gathered: Gathered) -> Router {
    let is_head = node.config.effective_role() == Role::Head;
    let mut router = Router::new();
    for operation in operations().filter(|it| is_head || !it.is_for_heads) {
        let filter = operation.filter();
        let of_store = operation.of_store.map(|handler| match &node.config.store {
            Some(store) => handler.with_state(store.clone()),
            None => axum::routing::on(filter, async || stored::no_store()),
        });
        if let Some(mut handler) = operation.handler.or(of_store) {
            if operation.access == Access::Admin {
                let guard = map_request_with_state(node.clone(), authority::admit_admin);
                handler = handler.route_layer(guard);
            }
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
        .layer(DefaultBodyLimit::max(request::MAX_BODY_BYTES))
        .layer(Extension(overview::Recorder::start(&node)))
        .layer(Extension(requests::Archive::start(node.side.clone())))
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
