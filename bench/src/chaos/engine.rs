//! The engine process of a run. It answers each request with that request's own content.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use otela_common::dialect::resume::TOKENIZE_PATH;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::cast::Model;
use super::chat;
use super::content::{ORIGIN_HEADER, Order, digest, reply};
use crate::error::{Context, Result};
use crate::system::{block_on, listen};

pub(super) const COMPLETE_PATH: &str = "/v1/completions";
pub(super) const CHAT_PATH: &str = "/v1/chat/completions";
/// Answers once `--slots` requests are there together, which shows that the worker has lost no slot.
pub(super) const MEET_PATH: &str = "/v1/score";
/// Never answers.
pub(super) const HOLD_PATH: &str = "/v1/rerank";
/// The number of open requests.
pub(super) const OPEN_PATH: &str = "/open";

#[derive(Debug, clap::Args)]
pub(crate) struct ChaosEngineArgs {
    #[arg(long)]
    port: u16,
    #[arg(long)]
    worker: usize,
    #[arg(long)]
    slots: usize,
    /// Spoil some replies, in each way that the run must notice
    #[arg(long)]
    spoil: bool,
}

struct Engine {
    args: ChaosEngineArgs,
    requests: AtomicUsize,
    open: AtomicUsize,
    met: Notify,
}

/// Counts a request as open.
struct Open(Arc<Engine>);

impl Open {
    fn new(engine: &Arc<Engine>) -> Self {
        engine.open.fetch_add(1, Relaxed);
        Self(Arc::clone(engine))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

/// On SIGTERM it closes its port and finishes its replies.
pub(crate) fn chaos_engine(args: ChaosEngineArgs) -> Result<ExitCode> {
    let addr = (Ipv4Addr::LOCALHOST, args.port).into();
    let models = Model::of(args.worker).map(|model| json!({"id": model.to_string()}));
    let engine = Engine {
        args,
        requests: 0.into(),
        open: 0.into(),
        met: Notify::new(),
    };
    let router = Router::new()
        .route("/health", get(()))
        .route("/v1/models", get(Json(json!({"data": models}))))
        .route(
            OPEN_PATH,
            get(async |State(it): Shared| Json(it.open.load(Relaxed))),
        )
        .route(COMPLETE_PATH, post(complete))
        .route(CHAT_PATH, post(converse))
        .route(
            TOKENIZE_PATH,
            post(async |body: Bytes| chat::tokenize(&body)),
        )
        .route(MEET_PATH, post(meet))
        .route(HOLD_PATH, post(hold))
        .layer(DefaultBodyLimit::max(16 << 20))
        .with_state(Arc::new(engine));
    let serving = async {
        let mut terminate = signal(SignalKind::terminate())?;
        let listener = listen(addr)?.tap_io(|socket| drop(socket.set_nodelay(true)));
        let stop = async move { terminate.recv().await.unwrap_or(()) };
        axum::serve(listener, router)
            .with_graceful_shutdown(stop)
            .await
    };
    block_on(async { serving.await.context("cannot serve") })?;
    Ok(ExitCode::SUCCESS)
}

type Shared = State<Arc<Engine>>;

async fn meet(State(engine): Shared, _body: Bytes) {
    let (met, _open) = (engine.met.notified(), Open::new(&engine));
    if engine.open.load(Relaxed) >= engine.args.slots {
        engine.met.notify_waiters();
    }
    met.await;
}

async fn hold(State(engine): Shared, _body: Bytes) {
    let _open = Open::new(&engine);
    std::future::pending().await
}

fn new_origin(engine: &Engine) -> String {
    let (worker, count) = (engine.args.worker, engine.requests.fetch_add(1, Relaxed));
    format!("{worker}.{}.{count}", std::process::id())
}

async fn converse(State(engine): Shared, body: Bytes) -> Response {
    let (open, origin) = (Open::new(&engine), new_origin(&engine));
    match chat::reply(&body, &origin) {
        Some((order, pieces)) => send(order, pieces, &origin, open).await,
        None => StatusCode::BAD_REQUEST.into_response(),
    }
}

async fn complete(State(engine): Shared, body: Bytes) -> Response {
    let (open, origin, worker) = (Open::new(&engine), new_origin(&engine), engine.args.worker);
    // A body that cannot be read gets a reply that fits no request.
    let order = Order::in_body(&body).unwrap_or_default();
    let mut pieces = reply(order, digest(&body), &origin);
    match order.id % 10 {
        _ if !engine.args.spoil => {}
        0 => {
            pieces = reply(
                Order {
                    id: order.id + 1,
                    ..order
                },
                digest(&body),
                &origin,
            )
        }
        1 => pieces.insert(0, pieces[0].clone()),
        2 => drop(pieces.pop()),
        3 => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        4 if !super::cast::is_limited(worker) => std::future::pending().await,
        _ => {}
    }
    send(order, pieces, &origin, open).await
}

async fn send(order: Order, pieces: Vec<String>, origin: &str, open: Open) -> Response {
    let pause = Duration::from_millis(order.pause_ms.into());
    let (kind, body) = if order.stream {
        let paced = stream::iter(pieces).then(move |piece| {
            let _until_the_body_is_dropped = &open;
            async move {
                sleep(pause).await;
                Ok::<_, Infallible>(piece)
            }
        });
        ("text/event-stream", Body::from_stream(paced))
    } else {
        sleep(pause).await;
        ("application/json", Body::from(pieces.concat()))
    };
    let headers = [
        (header::CONTENT_TYPE.as_str(), kind),
        (ORIGIN_HEADER, origin),
    ];
    (headers, body).into_response()
}
