//! `GET /v1/overview`: all that the dashboard and `otela status` show, in one reply.

mod advice;
mod members;
mod models;
mod traffic;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::{Extension, Json, extract};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::members::{Member, State};
pub use self::models::Model;
pub use self::traffic::Traffic;
use self::traffic::{Log, Reading, Resuming};
use super::operation::Operation;
use super::words;
use crate::Role;
use crate::node::{Node, Status};
use crate::sync::lock;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/overview", overview)
            .summary("The mesh and its recent traffic, as the dashboard shows them")
            .reply::<Overview>(200, "This node's view"),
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Overview {
    pub node: Identity,
    pub recent: Recent,
    pub history: History,
    pub notices: Vec<String>,
    pub models: Vec<Model>,
    pub nodes: Vec<Member>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Identity {
    pub id: String,
    #[schema(value_type = Role)]
    pub role: String,
    pub version: String,
    #[schema(required, schema_with = words::phase)]
    pub state: String,
    pub policy: String,
    pub join: String,
    pub closed: bool,
    pub alone: bool,
    pub needs_secret: bool,
    pub needs_signature: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Recent {
    #[serde(flatten)]
    #[schema(inline)]
    pub traffic: Traffic,
    pub running: u32,
    pub queued: u32,
    pub verdict: Option<String>,
    /// Null unless `routing.resume` is on.
    pub resuming: Option<Resuming>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct History {
    pub seconds: u64,
    pub steps: Vec<Traffic>,
}

async fn overview(
    extract::State(node): extract::State<Node>,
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
            &window.refusals(),
        ),
        recent: Recent {
            running: demand.groups.iter().map(|group| group.running).sum(),
            queued: demand.groups.iter().map(|group| group.queued).sum(),
            verdict: (traffic.first_token.as_ref()).map(|times| advice::verdict(times, &nodes)),
            resuming: snapshot.routing.resume.then(|| window.resuming()),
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
            role: node.config.effective_role().to_string(),
            version: node.config.version.clone(),
            state: status.phase().to_owned(),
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

/// To the microsecond.
fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
