//! The ingest server of `--component ingress` and `all`: `/health` and `/status`, on its own port.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Json, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use otela_common::{FOREIGN_ORIGIN, Origins};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::api::{Refusal, authorise};
use crate::machine::Meter;

const MAX_CONNECTIONS: usize = 128;
/// A connection carries one request.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: usize = 16 << 10;

#[derive(Serialize)]
struct Health {
    status: &'static str,
    timestamp: String,
}

/// Tells how loaded this machine is. It needs no mesh, and stops when dropped.
pub struct Ingest {
    addr: SocketAddr,
    _server: JoinSet<()>,
}

impl Ingest {
    /// Returns once the port is bound. Port zero picks a free one.
    ///
    /// `/status` needs `admin_token`, except while `is_open`. With `origins`, other web pages are refused.
    pub async fn start(
        addr: SocketAddr,
        admin_token: String,
        is_open: impl Fn() -> bool + Clone + Send + Sync + 'static,
        origins: Option<Origins>,
    ) -> io::Result<Self> {
        let (listener, mut server) = (TcpListener::bind(addr).await?, JoinSet::new());
        let addr = listener.local_addr()?;
        server.spawn(serve(listener, router(admin_token, is_open, origins)));
        Ok(Self {
            addr,
            _server: server,
        })
    }

    /// The address that it listens on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}

fn router(
    admin_token: String,
    is_open: impl Fn() -> bool + Clone + Send + Sync + 'static,
    origins: Option<Origins>,
) -> Router {
    let health = async || {
        let (status, now) = ("ok", SystemTime::now());
        let timestamp = humantime::format_rfc3339_seconds(now).to_string();
        Json(Health { status, timestamp })
    };
    let meter = Meter::default();
    let status = async move |headers: HeaderMap| {
        if !is_open() {
            authorise(&headers, Some(&admin_token))?;
        }
        Ok::<_, Refusal>(Json(meter.read().await))
    };
    let refuse_foreign = move |request: Request| {
        let field = |name| request.headers().get(name).map(HeaderValue::as_bytes);
        let admits = |it: &Origins| it.admit(field(header::HOST), field(header::ORIGIN));
        std::future::ready(match origins.as_ref().is_none_or(admits) {
            true => Ok(request),
            false => Err(Refusal::forbidden(FOREIGN_ORIGIN.0, FOREIGN_ORIGIN.1)),
        })
    };
    Router::new()
        .route("/health", get(health))
        .route("/status", get(status))
        .layer(map_request(refuse_foreign))
}

async fn serve(listener: TcpListener, router: Router) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let served = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .keep_alive(false)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(
                TokioIo::new(socket),
                TowerToHyperService::new(router.clone()),
            );
        connections.spawn(timeout(PATIENCE, served));
    }
}
