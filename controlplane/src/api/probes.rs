//! `GET /v1/probe/echo`, and `POST /v1/probe/run` and `holepunch`.

use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{self, Bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use libp2p::PeerId;
use libp2p::futures::stream;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::naming;
use super::operation::Operation;
use super::peers::{Connectedness, connectedness};
use super::refusal::Refusal;
use super::request::{self, Body, Parameters};
use super::words;
use crate::net::Path;
use crate::node::Node;
use crate::probe::{self, Kind};
use crate::query::MAX_ZEROS;

const MAX_AT_ONCE: usize = 4;
/// Of an echo, and of all samples of a run together.
const MAX_BYTES: u32 = 1 << 30;
const KINDS: [&str; 3] = ["latency", "throughput", "libp2p_ping"];
const OCTETS: &str = "application/octet-stream";

static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// A number in a request. Zero stands for the default, as it does for OpenTela's own command.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Limit<const DEFAULT: u32, const MOST: u32>(pub u32);

type Count = Limit<20, 1000>;
type Size = Limit<{ 10 << 20 }, MAX_ZEROS>;
type RunTime = Limit<60_000, 600_000>;
type Attempts = Limit<5, 20>;
type Wait = Limit<2000, 60_000>;
type PunchTime = Limit<30_000, 600_000>;

impl<const DEFAULT: u32, const MOST: u32> Limit<DEFAULT, MOST> {
    fn get(self) -> u32 {
        if self.0 == 0 { DEFAULT } else { self.0 }
    }

    fn time(self) -> Duration {
        Duration::from_millis(self.get().into())
    }
}

impl<const DEFAULT: u32, const MOST: u32> TryFrom<Value> for Limit<DEFAULT, MOST> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let number = request::unquoted(&value).filter(|number| *number <= MOST);
        number
            .map(Self)
            .ok_or_else(|| format!("write a whole number from 1 to {MOST}"))
    }
}

impl<const DEFAULT: u32, const MOST: u32> PartialSchema for Limit<DEFAULT, MOST> {
    fn schema() -> RefOr<Schema> {
        let number = ObjectBuilder::new().schema_type(Type::Integer);
        let number = number.minimum(Some(0)).maximum(Some(MOST));
        number.default(Some(DEFAULT.into())).into()
    }
}

#[derive(Deserialize, IntoParams)]
struct Echo {
    #[param(required, value_type = u32, maximum = 1073741824)]
    bytes: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ProbeRequest {
    #[schema(required, schema_with = words::peer)]
    pub target: String,
    #[schema(schema_with = kinds)]
    pub kind: String,
    #[schema(schema_with = Count::schema)]
    pub count: Count,
    #[schema(schema_with = Size::schema)]
    pub bytes: Size,
    #[schema(schema_with = RunTime::schema)]
    pub timeout_ms: RunTime,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PunchRequest {
    #[schema(required, schema_with = words::peer)]
    pub target: String,
    #[schema(schema_with = Attempts::schema)]
    pub attempts: Attempts,
    #[schema(schema_with = Wait::schema)]
    pub wait_ms: Wait,
    #[schema(schema_with = PunchTime::schema)]
    pub timeout_ms: PunchTime,
}

#[derive(Serialize, ToSchema)]
struct Probed {
    /// Some sample succeeded.
    ok: bool,
    #[schema(schema_with = kinds)]
    kind: String,
    target: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<&'static str>,
    config: ProbeConfig,
    metrics: Metrics,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ProbeConfig {
    count: u32,
    bytes: u32,
    timeout_ms: u32,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Metrics {
    RoundTrips {
        failed_samples: usize,
        samples_ns: Vec<u64>,
        #[serde(flatten)]
        #[schema(inline, value_type = Statistics)]
        statistics: Option<Statistics>,
    },
    Transfers {
        failed_samples: usize,
        iterations: Vec<Transfer>,
        #[serde(flatten)]
        #[schema(inline)]
        total: Transfer,
    },
}

/// They are missing if no sample succeeded.
#[derive(Serialize, ToSchema)]
struct Statistics {
    min_ns: Option<u64>,
    avg_ns: Option<u64>,
    p50_ns: Option<u64>,
    p95_ns: Option<u64>,
    max_ns: Option<u64>,
    min_ms: Option<f64>,
    avg_ms: Option<f64>,
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
    max_ms: Option<f64>,
}

#[derive(Serialize, ToSchema)]
struct Transfer {
    bytes_received: u64,
    elapsed_ns: u64,
    /// Megabits a second.
    mbps: f64,
}

#[derive(Serialize, ToSchema)]
struct Punched {
    ok: bool,
    target: String,
    connectedness: Connectedness,
    attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<String>,
}

fn kinds() -> ObjectBuilder {
    words::one_of(KINDS)
}

pub(super) fn operations() -> Vec<Operation> {
    let operations = [
        Operation::get("/v1/probe/echo", echo)
            .summary("Download zeros from this node")
            .parameters::<Echo>()
            .reply_as(200, &[OCTETS], "So many zero bytes"),
        Operation::post("/v1/probe/run", run)
            .summary("Measure the mesh connection to a peer")
            .body::<ProbeRequest>()
            .reply::<Probed>(200, "The figures, also of a probe that failed"),
        Operation::post("/v1/probe/holepunch", holepunch)
            .summary("Try to replace a relayed connection with a direct one")
            .body::<PunchRequest>()
            .reply::<Punched>(200, "The connection now, also if that failed"),
    ];
    Vec::from(operations.map(|it| it.admin().refusal(429, "Too many probes are running")))
}

#[derive(Clone)]
pub(super) struct Slots(Arc<Semaphore>);

impl Default for Slots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_AT_ONCE)))
    }
}

impl Slots {
    fn take(self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.0.try_acquire_owned().map_err(|_| {
            let hint = format!("a node runs {MAX_AT_ONCE} at once; wait for one to end");
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too many probes", hint)
        })
    }
}

async fn echo(
    Extension(slots): Extension<Slots>,
    Parameters(Echo { bytes }): Parameters<Echo>,
) -> Result<impl IntoResponse, Refusal> {
    const ALLOWED: RangeInclusive<usize> = 0..=MAX_BYTES as usize;
    let refused = |error: &str| Refusal::invalid(error, "add ?bytes=1048576, for example");
    let bytes = bytes.filter(|it| !it.is_empty());
    let bytes = bytes.ok_or_else(|| refused("missing required query parameter: bytes"))?;
    let bytes = bytes.parse().ok().filter(|it| ALLOWED.contains(it));
    let bytes =
        bytes.ok_or_else(|| refused(&format!("bytes must be an integer in [0, {MAX_BYTES}]")))?;
    let slot = slots.take()?;
    let pieces = (0..bytes).step_by(ZEROS.len()).map(move |start| {
        let _held = &slot;
        Ok::<_, Infallible>(Bytes::from_static(&ZEROS[..ZEROS.len().min(bytes - start)]))
    });
    let headers = [
        (header::CONTENT_TYPE, OCTETS.to_owned()),
        (header::CONTENT_LENGTH, bytes.to_string()),
    ];
    Ok((headers, body::Body::from_stream(stream::iter(pieces))))
}

async fn run(
    State(node): State<Node>,
    Extension(slots): Extension<Slots>,
    Body(asked): Body<ProbeRequest>,
) -> Result<Json<Probed>, Refusal> {
    let target = target(&node, &asked.target).await?;
    let (count, bytes) = (asked.count.get(), asked.bytes.get());
    let name = Some(asked.kind).filter(|it| !it.is_empty());
    let name = name.unwrap_or(KINDS[0].to_owned());
    let kind = match name.as_str() {
        "latency" => Kind::Latency,
        "libp2p_ping" => Kind::Ping,
        "throughput" if u64::from(count) * u64::from(bytes) > MAX_BYTES.into() => {
            let hint = format!("count times bytes may be at most {MAX_BYTES}");
            return Err(Refusal::invalid("too many bytes", hint));
        }
        "throughput" => Kind::Throughput(bytes),
        _ => {
            let hint = format!("write one of {}", KINDS.join(", "));
            return Err(Refusal::invalid(format!("unknown kind: {name:.80}"), hint));
        }
    };
    let _slot = slots.take()?;
    let end = Instant::now() + asked.timeout_ms.time();
    let outcome = probe::run(&node, target, kind, count, end).await;
    let failed = count as usize - outcome.samples.len();
    Ok(Json(Probed {
        ok: !outcome.samples.is_empty(),
        kind: name,
        target: target.to_base58(),
        path: outcome.path.map(Path::into),
        config: ProbeConfig {
            count,
            bytes,
            timeout_ms: asked.timeout_ms.get(),
        },
        metrics: match kind {
            Kind::Throughput(bytes) => transfers(&outcome.samples, failed, bytes),
            _ => round_trips(&outcome.samples, failed),
        },
        error: outcome.failure,
    }))
}

async fn holepunch(
    State(node): State<Node>,
    Extension(slots): Extension<Slots>,
    Body(asked): Body<PunchRequest>,
) -> Result<Json<Punched>, Refusal> {
    let (target, attempts) = (target(&node, &asked.target).await?, asked.attempts.get());
    let (_slot, end) = (slots.take()?, Instant::now() + asked.timeout_ms.time());
    let punched = probe::punch(&node, target, attempts, asked.wait_ms.time(), end).await;
    Ok(Json(Punched {
        ok: punched.failure.is_none(),
        target: target.to_base58(),
        connectedness: connectedness(punched.path),
        attempts: punched.attempts,
        last_error: punched.failure,
    }))
}

async fn target(node: &Node, text: &str) -> Result<PeerId, Refusal> {
    match text.trim() {
        "" => Err(Refusal::invalid(
            "target is required",
            "give a node's name or ID",
        )),
        text => naming::peer(node, text).await,
    }
}

fn round_trips(samples: &[Duration], failed_samples: usize) -> Metrics {
    let samples_ns = Vec::from_iter(samples.iter().map(|it| it.as_nanos() as u64));
    let mut sorted = samples_ns.clone();
    sorted.sort_unstable();
    let statistics = sorted.first().map(|&least| {
        let rank = |percent: usize| sorted[(sorted.len() * percent).div_ceil(100) - 1];
        let mean = sorted.iter().sum::<u64>() / sorted.len() as u64;
        let nanos = [least, mean, rank(50), rank(95), rank(100)];
        let [min_ns, avg_ns, p50_ns, p95_ns, max_ns] = nanos.map(Some);
        let [min_ms, avg_ms, p50_ms, p95_ms, max_ms] = nanos.map(|it| Some(it as f64 / 1e6));
        Statistics {
            min_ns,
            avg_ns,
            p50_ns,
            p95_ns,
            max_ns,
            min_ms,
            avg_ms,
            p50_ms,
            p95_ms,
            max_ms,
        }
    });
    Metrics::RoundTrips {
        failed_samples,
        samples_ns,
        statistics,
    }
}

fn transfers(samples: &[Duration], failed_samples: usize, bytes: u32) -> Metrics {
    let figures = |samples: &[Duration]| {
        let bytes_received = u64::from(bytes) * samples.len() as u64;
        let elapsed_ns = samples.iter().sum::<Duration>().as_nanos() as u64;
        let mbps = bytes_received as f64 * 8e3 / elapsed_ns.max(1) as f64;
        Transfer {
            bytes_received,
            elapsed_ns,
            mbps,
        }
    };
    Metrics::Transfers {
        failed_samples,
        iterations: samples.chunks(1).map(figures).collect(),
        total: figures(samples),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn percentiles_are_samples_and_rates_are_in_megabits() {
        let samples = Vec::from_iter((1..=20).rev().map(Duration::from_millis));
        let metrics = json!(round_trips(&samples, 0));
        let found = ["min_ms", "avg_ms", "p50_ms", "p95_ms", "max_ms"].map(|name| &metrics[name]);
        assert_eq!(json!(found), json!([1.0, 10.5, 10.0, 19.0, 20.0]));
        assert_eq!(metrics["samples_ns"][0], 20_000_000);
        let none = json!({"samples_ns": [], "failed_samples": 2});
        assert_eq!(json!(round_trips(&[], 2)), none);

        let metrics = json!(transfers(&[1, 3].map(Duration::from_secs), 0, 1_000_000));
        assert_eq!(metrics["mbps"], 4.0);
        assert_eq!(metrics["iterations"][0]["mbps"], 8.0);
        assert_eq!(json!(transfers(&[], 1, 1))["mbps"], 0.0);
    }
}
