//! An engine that answers health checks and lists models, as the test says.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

#[derive(Default)]
pub(crate) struct Script {
    pub(crate) models: Vec<&'static str>,
    pub(crate) unhealthy: bool,
}

pub(crate) struct Engine {
    pub(crate) port: u16,
    script: Arc<Mutex<Script>>,
    server: JoinSet<std::io::Result<()>>,
}

impl Engine {
    pub(crate) async fn start(model: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut engine = Self {
            port: listener.local_addr().unwrap().port(),
            script: Arc::default(),
            server: JoinSet::new(),
        };
        engine.with(|script| script.models = vec![model]);
        let router = Router::new()
            .fallback(answer)
            .with_state(Arc::clone(&engine.script));
        engine
            .server
            .spawn(axum::serve(listener, router).into_future());
        engine
    }

    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut Script) -> T) -> T {
        act(&mut self.script.lock().unwrap())
    }

    pub(crate) async fn stop(mut self) {
        self.server.shutdown().await;
    }
}

async fn answer(
    State(script): State<Arc<Mutex<Script>>>,
    uri: Uri,
) -> Result<Json<Value>, StatusCode> {
    let script = script.lock().unwrap();
    let models: Vec<_> = script.models.iter().map(|id| json!({"id": id})).collect();
    match uri.path() {
        "/health" if script.unhealthy => Err(StatusCode::SERVICE_UNAVAILABLE),
        "/health" | "/v1/models" => Ok(Json(json!({"data": models}))),
        _ => Err(StatusCode::NOT_FOUND),
    }
}
