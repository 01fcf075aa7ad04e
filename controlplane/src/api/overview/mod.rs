//! `GET /v1/overview`: all that the console's first views and `otela status` show, in one reply.

mod advice;
mod departures;
mod members;
mod models;
mod traffic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, extract};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use utoipa::{IntoParams, ToSchema};

use self::advice::Findings;
pub use self::advice::Notice;
use self::departures::Departures;
use self::members::Draft;
pub use self::members::{Member, State};
pub use self::models::Model;
pub use self::traffic::Traffic;
use self::traffic::{Log, Reading, Resuming};
use super::operation::Operation;
use super::request::Parameters;
use super::words;
use crate::Role;
use crate::node::{Node, Status};

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/overview", overview)
            .summary("The mesh and its recent traffic, as the console shows them")
            .parameters::<Asked>()
            .reply::<Overview>(200, "This node's view"),
    ]
}

#[derive(Deserialize, IntoParams)]
struct Asked {
    /// With `none`, the list of nodes is left empty. It is most of a large mesh's reply.
    #[param(inline)]
    nodes: Option<Nodes>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Nodes {
    None,
}

/// Keeps the last minutes of traffic and of departures, so that a caller sees them at its first call.
#[derive(Clone)]
pub(super) struct Recorder(Arc<Mutex<(Log, Departures)>>);

impl Recorder {
    /// It records until its last clone is dropped.
    pub(super) fn start(node: &Node) -> Self {
        let (side, status) = (node.side.clone(), node.status.clone());
        let log = Log::new(Reading::take(&side, &side.demand()));
        let kept = Arc::new(Mutex::new((log, Departures::new(node.status()))));
        let weak = Arc::downgrade(&kept);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(traffic::STEP).await;
                let Some(kept) = weak.upgrade() else { return };
                let (log, departures) = &mut *kept.lock().await;
                let (status, demand) = (Arc::clone(&status.borrow()), side.demand());
                log.record(Reading::take(&side, &demand));
                departures.observe(status, &demand, Instant::now());
            }
        });
        Self(kept)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Overview {
    pub node: Identity,
    pub recent: Recent,
    pub history: History,
    /// What needs attention, the most urgent first.
    pub attention: Vec<Notice>,
    /// The same as lines of text.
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
    /// The values that `lb-policy` takes.
    pub policies: Vec<String>,
    /// Whether it has keys, teams and usage, and can change the routing of all heads.
    pub has_store: bool,
    /// The command for a worker on another machine.
    pub join: String,
    /// The address that one on this machine dials, and the file in which it finds the mesh's secret.
    pub local_addr: Option<String>,
    pub secret_file: Option<String>,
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

/// A large mesh's reply takes a while. So it is made on a thread that the mesh does not use, one at
/// a time, and callers that wait for their turn hold no thread.
async fn overview(
    extract::State(node): extract::State<Node>,
    Extension(recorder): Extension<Recorder>,
    Parameters(asked): Parameters<Asked>,
) -> Result<Response, StatusCode> {
    node.table().await;
    let mut kept = recorder.0.lock_owned().await;
    let reply = move || Json(describe(&node, &mut kept, asked.nodes)).into_response();
    let reply = tokio::task::spawn_blocking(reply).await;
    reply.or(Err(StatusCode::INTERNAL_SERVER_ERROR))
}

fn describe(
    node: &Node,
    (log, departures): &mut (Log, Departures),
    listed: Option<Nodes>,
) -> Overview {
    let (status, now) = (node.status(), Instant::now());
    let (snapshot, demand) = (node.side.snapshot(), node.side.demand());
    departures.observe(Arc::clone(&status), &demand, now);
    let window = log.recent(&Reading::take(&node.side, &demand));
    let nodes = members::drafts(node, &status, &snapshot, departures, now);
    let models = models::rows(&demand, &snapshot, &window, departures, now);
    let findings = Findings {
        nodes: &nodes,
        models: &models,
        unserved: &demand.unserved,
        refusals: &window.refusals(),
        store_is_down: node.store_head().is_some_and(|head| !head.is_well()),
    };
    let (attention, traffic) = (findings.notices(), window.traffic());
    let times = traffic.first_token.as_ref();
    Overview {
        node: Identity::of(node, &status),
        notices: Vec::from_iter(
            attention
                .iter()
                .map(|it| format!("{}. {}", it.text, it.advice)),
        ),
        attention,
        recent: Recent {
            running: demand.groups.iter().map(|group| group.running).sum(),
            queued: demand.groups.iter().map(|group| group.queued).sum(),
            verdict: advice::verdict(times, window.starts(), &models, &nodes),
            resuming: snapshot.routing.resume.then(|| window.resuming()),
            traffic,
        },
        history: History {
            seconds: traffic::HISTORY.as_secs(),
            steps: log.history(),
        },
        models,
        nodes: match listed {
            Some(Nodes::None) => Vec::new(),
            None => nodes.into_iter().map(Draft::finish).collect(),
        },
    }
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
            policies: node.config.policies.clone(),
            has_store: node.config.store.is_some(),
            join: format!(
                "otela start --bootstrap.addr {addr} --service.name llm --service.port 8000{open}"
            ),
            local_addr: (node.listening.local.first()).map(|it| format!("{it}/p2p/{}", node.id)),
            secret_file: (security.mesh_secret_file.as_ref()).map(|it| it.display().to_string()),
            closed: security.is_closed(),
            alone: node.config.is_alone,
            needs_secret,
            needs_signature: security.require_signed_binary,
        }
    }
}

/// To the microsecond.
pub(super) fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
