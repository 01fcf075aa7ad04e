//! `GET /v1/admin/requests`: where the latest requests went, and why.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::State;
use axum::{Extension, Json};
use otela_common::{ControlSide, Trace};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::operation::Operation;
use super::overview::millis;
use super::refusal::Refusal;
use super::request::{self, Parameters};
use crate::node::Node;
use crate::sync::lock;

const COLLECT_EVERY: Duration = Duration::from_secs(1);
const MOST_PLAIN: usize = 10_000;
const MOST_TROUBLED: usize = 2_000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Asked {
    /// Only those with this in their ID, their key's name, their model, their worker's ID or their status.
    search: Option<String>,
    /// With `failed`, only those that ended in an error or had an attempt that came to nothing.
    #[param(inline)]
    only: Option<Only>,
    /// The most that are listed; 100 unless it is given.
    #[serde(default, deserialize_with = "request::whole")]
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Only {
    Failed,
}

#[derive(Serialize, ToSchema)]
struct PastRequests {
    requests: Vec<PastRequest>,
}

#[derive(Serialize, ToSchema)]
struct PastRequest {
    /// As in `X-Otela-Request-Id`.
    id: String,
    /// When it arrived.
    time: String,
    /// 502 also for a reply that was cut, and 499 if its client left.
    status: u16,
    /// The name of its client's key.
    key: Option<String>,
    team: Option<String>,
    /// The alias that it asked for.
    alias: Option<String>,
    /// The identity group that it matched, such as `model=Qwen/Qwen3-8B`.
    group: Option<String>,
    /// The peer ID of the worker that answered.
    worker: Option<String>,
    /// How the worker of its last attempt was chosen.
    decision: Option<Decision>,
    /// The attempts that came to nothing, in order.
    setbacks: Vec<Setback>,
    /// How often its stream moved to another worker.
    resumed: u32,
    /// Why this node refused it.
    refusal: Option<Cause>,
    queue_ms: Option<f64>,
    first_token_ms: Option<f64>,
    duration_ms: Option<f64>,
    prompt_tokens: Option<u32>,
    cached_tokens: Option<u32>,
    completion_tokens: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Decision {
    policy: &'static str,
    /// The connected workers of the group.
    workers: u32,
    /// The requests that the chosen one had already.
    running: u32,
    /// The bytes of the prompt that it was thought not to have cached, if the policy reads prompts.
    uncached_bytes: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Setback {
    worker: String,
    reason: String,
}

#[derive(Serialize, ToSchema)]
struct Cause {
    code: &'static str,
    error: String,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/admin/requests", list)
            .summary("The latest requests that this node routed or refused, and where each went")
            .admin()
            .parameters::<Asked>()
            .reply::<PastRequests>(200, "The newest first"),
    ]
}

/// The traces that the data plane has handed over.
#[derive(Clone, Default)]
pub(super) struct Archive(Arc<Mutex<Kept>>);

/// Those that met trouble in the mesh are kept apart, so that others do not push them out.
#[derive(Default)]
struct Kept {
    plain: VecDeque<Trace>,
    troubled: VecDeque<Trace>,
}

impl Archive {
    /// It collects until its last clone is dropped.
    pub(super) fn start(side: ControlSide) -> Self {
        let archive = Self::default();
        let weak = Arc::downgrade(&archive.0);
        tokio::spawn(async move {
            while let Some(kept) = weak.upgrade() {
                lock(&kept).add(side.take_traces());
                drop(kept);
                tokio::time::sleep(COLLECT_EVERY).await;
            }
        });
        archive
    }
}

impl Kept {
    fn add(&mut self, traces: impl Iterator<Item = Trace>) {
        for trace in traces {
            // A model that nobody serves can be a 503 too, but that is its client's mistake.
            let has_failed = trace.status >= 500 && trace.group.is_some();
            let (list, most) = match has_failed || has_setback(&trace) {
                true => (&mut self.troubled, MOST_TROUBLED),
                false => (&mut self.plain, MOST_PLAIN),
            };
            if list.len() == most {
                list.pop_front();
            }
            list.reserve_exact(most - list.len());
            list.push_back(trace);
        }
    }
}

async fn list(
    State(node): State<Node>,
    Extension(archive): Extension<Archive>,
    Parameters(asked): Parameters<Asked>,
) -> Result<Json<PastRequests>, Refusal> {
    let limit = request::limit(asked.limit)?;
    let search = asked.search.as_deref().unwrap_or_default().trim();
    let mut kept = lock(&archive.0);
    kept.add(node.side.take_traces());
    let all = kept.plain.iter().chain(&kept.troubled);
    let found = all.filter(|it| asked.only.is_none() || it.status >= 400 || has_setback(it));
    let mut found = Vec::from_iter(found.filter(|it| mentions(it, search)));
    found.sort_unstable_by_key(|it| Reverse(it.id));
    let requests = found.into_iter().take(limit).map(describe);
    Ok(Json(PastRequests {
        requests: requests.collect(),
    }))
}

fn has_setback(trace: &Trace) -> bool {
    (trace.detours.as_ref()).is_some_and(|it| !it.setbacks.is_empty() || it.moves > 0)
}

fn id_of(trace: &Trace) -> &str {
    str::from_utf8(&trace.id).unwrap_or_default()
}

/// A few characters would turn up in most IDs by chance, so those need eight.
fn mentions(trace: &Trace, search: &str) -> bool {
    let detours = trace.detours.as_deref();
    let tried = detours.into_iter().flat_map(|it| &it.setbacks);
    let workers = tried.map(|(worker, _)| worker).chain(&trace.worker);
    let mut ids = workers.map(|it| it.name.as_str()).chain([id_of(trace)]);
    let names = [
        trace.key.as_ref().map(|key| key.terms.name.as_str()),
        (trace.group.as_ref()).map(|group| group.name.trim_start_matches("model=")),
        detours.and_then(|it| it.alias.as_deref()),
    ];
    search.is_empty()
        || search.parse() == Ok(trace.status)
        || names.iter().flatten().any(|name| name.contains(search))
        || (search.len() >= 8 && ids.any(|id| id.contains(search)))
}

fn describe(trace: &Trace) -> PastRequest {
    let (id, key) = (id_of(trace), trace.key.as_deref());
    let nanos = id.split('-').next().and_then(|it| it.parse().ok());
    let arrived = UNIX_EPOCH + Duration::from_nanos(nanos.unwrap_or(0));
    let detours = trace.detours.as_deref().cloned().unwrap_or_default();
    let setbacks = (detours.setbacks.into_iter()).map(|(worker, reason)| Setback {
        worker: worker.name.clone(),
        reason,
    });
    PastRequest {
        id: id.to_owned(),
        time: humantime::format_rfc3339_millis(arrived).to_string(),
        status: trace.status,
        key: key.map(|key| key.terms.name.clone()),
        team: key.and_then(|key| Some(key.team.as_ref()?.terms.name.clone())),
        alias: detours.alias,
        group: trace.group.as_ref().map(|group| group.name.clone()),
        worker: trace.worker.as_ref().map(|worker| worker.name.clone()),
        decision: trace.decision.map(|it| Decision {
            policy: it.policy,
            workers: it.workers,
            running: it.running,
            uncached_bytes: it.uncached_bytes,
        }),
        setbacks: setbacks.collect(),
        resumed: detours.moves,
        refusal: detours.refusal.map(|(code, error)| Cause { code, error }),
        queue_ms: trace.queued.map(millis),
        first_token_ms: trace.first_token.map(millis),
        duration_ms: trace.took.map(millis),
        prompt_tokens: trace.usage.map(|it| it.prompt),
        cached_tokens: trace.usage.map(|it| it.cached),
        completion_tokens: trace.usage.map(|it| it.completion),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended_with(status: u16) -> Trace {
        Trace {
            id: [b'0'; 28],
            status,
            key: None,
            group: Some(Arc::default()),
            worker: None,
            decision: None,
            took: None,
            queued: None,
            first_token: None,
            usage: None,
            detours: None,
        }
    }

    #[test]
    fn a_failure_outlasts_any_number_of_answers_and_of_strangers() {
        let mut kept = Kept::default();
        let others = [200, 401].into_iter().cycle().take(3 * MOST_PLAIN);
        kept.add([502].into_iter().chain(others).map(ended_with));
        assert_eq!((kept.troubled.len(), kept.plain.len()), (1, MOST_PLAIN));
        kept.add((0..2 * MOST_TROUBLED).map(|_| ended_with(503)));
        assert_eq!(kept.troubled.len(), MOST_TROUBLED);
    }
}
