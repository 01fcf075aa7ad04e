//! `GET /v1/overview`: all that the dashboard and `otela status` show, in one reply.

mod advice;
mod members;
mod models;
mod traffic;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::Value;

use self::members::Member;
use self::models::Model;
use self::traffic::{Log, Reading, Traffic};
use super::operation::Operation;
use super::schema::*;
use crate::Role;
use crate::node::{Node, Status};
use crate::sync::lock;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/overview", overview)
            .summary("The mesh and its recent traffic, as the dashboard shows them")
            .reply(200, "This node's view", Overview::schema()),
    ]
}

/// Keeps the last minutes of traffic, so that a caller sees them at its first call.
#[derive(Clone)]
pub(super) struct Recorder(Arc<Mutex<Log>>);

impl Recorder {
    /// It records until its last clone is dropped.
    pub(super) fn start(node: &Node) -> Self {
        let side = node.side.clone();
        let log = Arc::new(Mutex::new(Log::new(Reading::take(&side))));
        let weak = Arc::downgrade(&log);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(traffic::STEP).await;
                let Some(log) = weak.upgrade() else { return };
                lock(&log).record(Reading::take(&side));
            }
        });
        Self(log)
    }
}

#[derive(Serialize)]
struct Overview {
    node: Identity,
    recent: Recent,
    history: History,
    notices: Vec<String>,
    models: Vec<Model>,
    nodes: Vec<Member>,
}

#[derive(Serialize)]
struct Identity {
    id: String,
    role: Role,
    version: String,
    state: &'static str,
    policy: String,
    join: String,
    closed: bool,
    alone: bool,
    needs_secret: bool,
    needs_signature: bool,
}

#[derive(Serialize)]
struct Recent {
    #[serde(flatten)]
    traffic: Traffic,
    running: u32,
    queued: u32,
    verdict: Option<String>,
}

#[derive(Serialize)]
struct History {
    seconds: u64,
    steps: Vec<Traffic>,
}

async fn overview(
    State(node): State<Node>,
    Extension(recorder): Extension<Recorder>,
) -> Json<Overview> {
    let status = node.table().await;
    let (snapshot, demand) = (node.side.snapshot(), node.side.demand());
    let (window, steps) = {
        let log = lock(&recorder.0);
        (log.recent(&Reading::take(&node.side)), log.history())
    };
    let nodes = members::rows(&node, &status, &snapshot, Instant::now());
    let models = models::rows(&demand, &snapshot, &window);
    let traffic = window.traffic();
    Json(Overview {
        node: Identity::of(&node, &status),
        notices: advice::notices(
            &nodes,
            members::lost(&status),
            &demand.unserved,
            &window.refusals,
        ),
        recent: Recent {
            running: demand.groups.iter().map(|group| group.running).sum(),
            queued: demand.groups.iter().map(|group| group.queued).sum(),
            verdict: (traffic.first_token.as_ref()).map(|times| advice::verdict(times, &nodes)),
            traffic,
        },
        history: History {
            seconds: traffic::HISTORY.as_secs(),
            steps,
        },
        models,
        nodes,
    })
}

impl Identity {
    fn of(node: &Node, status: &Status) -> Self {
        let addr = format!("{}/p2p/{}", node.listening.advertised[0], node.id);
        let security = &node.config.security;
        let needs_secret = !security.demanded_secrets().is_empty();
        // A worker without a secret does not start unless it is told that the mesh is open.
        let open = if needs_secret {
            ""
        } else {
            " --set mesh.open=true"
        };
        Self {
            id: node.id.to_base58(),
            role: node.config.effective_role(),
            version: node.config.version.clone(),
            state: status.phase(),
            policy: node.local.borrow().routing.policy.clone(),
            join: format!(
                "otela start --bootstrap.addr {addr} --service.name llm --service.port 8000{open}"
            ),
            closed: security.is_closed(),
            alone: node.config.is_alone,
            needs_secret,
            needs_signature: security.require_signed_binary,
        }
    }
}

impl Overview {
    fn schema() -> Value {
        let identity = object([
            ("id", text()),
            ("role", role()),
            ("version", text()),
            ("state", words(["ready", "joining", "draining"])),
            ("policy", text()),
            ("join", text()),
            ("closed", flag()),
            ("alone", flag()),
            ("needs_secret", flag()),
            ("needs_signature", flag()),
        ]);
        let now = [
            ("running", count()),
            ("queued", count()),
            ("verdict", nullable(text())),
        ];
        let steps = list(object(Traffic::fields()));
        let overview = object([
            ("node", identity),
            ("recent", object(Traffic::fields().into_iter().chain(now))),
            ("history", object([("seconds", count()), ("steps", steps)])),
            ("notices", list(text())),
            ("models", list(Model::schema())),
            ("nodes", list(Member::schema())),
        ]);
        named("Overview", overview)
    }
}

/// To the microsecond.
fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
