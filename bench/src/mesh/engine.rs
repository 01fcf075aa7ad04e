//! An engine that a trial can make healthy or mute, and that notes when requests arrive.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::error::{Context, Result};
use crate::system::listen;

/// Long enough that a leaving worker always has requests open.
const ANSWER_TIME: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub(super) struct Condition {
    pub(super) unhealthy: bool,
    /// Requests are never answered.
    pub(super) mute: bool,
    pub(super) requests: usize,
    pub(super) last_request: Option<Instant>,
}

pub(super) struct Engine {
    pub(super) addr: SocketAddr,
    pub(super) condition: Arc<watch::Sender<Condition>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Engine {
    pub(super) fn start(host: Ipv4Addr, models: &[&str]) -> Result<Self> {
        let listener = listen((host, 0).into()).context("cannot start an engine")?;
        let addr = listener.local_addr().context("cannot start an engine")?;
        let models: Vec<_> = models.iter().map(|id| json!({"id": id})).collect();
        let condition = Arc::new(watch::Sender::new(Condition::default()));
        let router = Router::new()
            .route("/health", get(health))
            .route("/v1/models", get(Json(json!({"data": models}))))
            .route("/v1/completions", post(complete))
            .with_state(Arc::clone(&condition));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, router).into_future());
        Ok(Self {
            addr,
            condition,
            _server: server,
        })
    }

    pub(super) fn requests(&self) -> usize {
        self.condition.borrow().requests
    }
}

type Shared = State<Arc<watch::Sender<Condition>>>;

async fn health(State(condition): Shared) -> StatusCode {
    if condition.borrow().unhealthy {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::OK
    }
}

async fn complete(State(condition): Shared, _request: String) -> &'static str {
    condition.send_modify(|it| {
        it.requests += 1;
        it.last_request = Some(Instant::now());
    });
    if condition.borrow().mute {
        std::future::pending::<()>().await;
    }
    tokio::time::sleep(ANSWER_TIME).await;
    "{}"
}
