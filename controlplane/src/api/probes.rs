//! `GET /v1/probe/echo`, and `POST /v1/probe/run` and `holepunch`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use libp2p::PeerId;
use libp2p::futures::stream;
use serde_json::{Map, Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::authority::Admin;
use super::operation::Operation;
use super::peers::{CONNECTEDNESS, connectedness};
use super::refusal::{self, Object, Refusal};
use super::schema::*;
use crate::node::Node;
use crate::probe::{self, Kind};
use crate::query::MAX_ZEROS;

const MAX_AT_ONCE: usize = 4;
/// Of an echo, and of all samples of a run together.
const MAX_BYTES: u32 = 1 << 30;
const KINDS: [&str; 3] = ["latency", "throughput", "libp2p_ping"];
const STATISTICS: [&str; 5] = ["min", "avg", "p50", "p95", "max"];
const OCTETS: &str = "application/octet-stream";

static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// A number in a request: its name, its default and its largest value.
struct Limit(&'static str, u32, u32);

const COUNT: Limit = Limit("count", 20, 1000);
const BYTES: Limit = Limit("bytes", 10 << 20, MAX_ZEROS);
const RUN_TIME: Limit = Limit("timeout_ms", 60_000, 600_000);
const ATTEMPTS: Limit = Limit("attempts", 5, 20);
const WAIT: Limit = Limit("wait_ms", 2000, 60_000);
const PUNCH_TIME: Limit = Limit("timeout_ms", 30_000, 600_000);

impl Limit {
    /// Zero stands for the default, as it does for OpenTela's own command.
    fn read(&self, body: &Map<String, Value>) -> Result<u32, Refusal> {
        let Self(name, default, most) = *self;
        let expected = format!("a whole number from 1 to {most}");
        match refusal::field(name, body.get(name).unwrap_or(&Value::Null), &expected)? {
            None | Some(0) => Ok(default),
            Some(number) if number <= most => Ok(number),
            Some(_) => Err(Refusal::invalid(
                format!("invalid {name}"),
                format!("write {expected}"),
            )),
        }
    }

    fn time(&self, body: &Map<String, Value>) -> Result<Duration, Refusal> {
        Ok(Duration::from_millis(self.read(body)?.into()))
    }
}

/// The body of a request: a target, and these numbers.
fn request(limits: &[Limit]) -> Value {
    let mut schema = object([("target", peer_id())]);
    for Limit(name, default, most) in limits {
        schema["properties"][name] = with(count(), json!({"default": default, "maximum": most}));
    }
    schema
}

pub(super) fn operations() -> Vec<Operation> {
    let mut asked = request(&[COUNT, BYTES, RUN_TIME]);
    asked["properties"]["kind"] = words(KINDS);
    let transfer = [
        ("bytes_received", count()),
        ("elapsed_ns", count()),
        ("mbps", number()),
    ];
    let mut metrics = object([
        ("failed_samples", count()),
        ("samples_ns?", list(count())),
        ("iterations?", list(object(transfer.clone()))),
    ]);
    for (name, schema) in transfer {
        metrics["properties"][name] = schema;
    }
    for name in STATISTICS {
        metrics["properties"][format!("{name}_ns")] = count();
        metrics["properties"][format!("{name}_ms")] = number();
    }
    let measured = object([
        ("ok", flag()),
        ("kind", words(KINDS)),
        ("target", text()),
        ("path?", text()),
        (
            "config",
            object([COUNT, BYTES, RUN_TIME].map(|it| (it.0, count()))),
        ),
        ("metrics", metrics),
        ("error?", text()),
    ]);
    let punched = object([
        ("ok", flag()),
        ("target", text()),
        ("connectedness", words(CONNECTEDNESS)),
        ("attempts", count()),
        ("last_error?", text()),
    ]);
    let operations = [
        Operation::get("/v1/probe/echo", echo)
            .summary("Download zeros from this node")
            .query("bytes", with(count(), json!({"maximum": MAX_BYTES})))
            .reply_as(200, OCTETS, "So many zero bytes"),
        Operation::post("/v1/probe/run", run)
            .summary("Measure the mesh connection to a peer")
            .body(asked)
            .reply(200, "The figures, also of a probe that failed", measured),
        Operation::post("/v1/probe/holepunch", holepunch)
            .summary("Try to replace a relayed connection with a direct one")
            .body(request(&[ATTEMPTS, WAIT, PUNCH_TIME]))
            .reply(200, "The connection now, also if that failed", punched),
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
    _: Admin,
    Extension(slots): Extension<Slots>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<impl IntoResponse, Refusal> {
    const ALLOWED: RangeInclusive<usize> = 0..=MAX_BYTES as usize;
    let refused = |error: &str| Refusal::invalid(error, "add ?bytes=1048576, for example");
    let bytes = query.get("bytes").filter(|it| !it.is_empty());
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
    Ok((headers, Body::from_stream(stream::iter(pieces))))
}

async fn run(
    State(node): State<Node>,
    _: Admin,
    Extension(slots): Extension<Slots>,
    Object(body): Object,
) -> Result<Json<Value>, Refusal> {
    let target = target(&body)?;
    let (count, bytes, time) = (
        COUNT.read(&body)?,
        BYTES.read(&body)?,
        RUN_TIME.time(&body)?,
    );
    let name: Option<String> =
        refusal::field("kind", body.get("kind").unwrap_or(&Value::Null), "a text")?;
    let name = name
        .filter(|it| !it.is_empty())
        .unwrap_or(KINDS[0].to_owned());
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
    let outcome = probe::run(&node, target, kind, count, Instant::now() + time).await;
    let mut metrics = match kind {
        Kind::Throughput(bytes) => transfers(&outcome.samples, bytes),
        _ => round_trips(&outcome.samples),
    };
    metrics["failed_samples"] = json!(count as usize - outcome.samples.len());
    let mut reply = json!({
        "ok": !outcome.samples.is_empty(),
        "kind": name,
        "target": target.to_base58(),
        "config": {"count": count, "bytes": bytes, "timeout_ms": time.as_millis() as u64},
        "metrics": metrics,
    });
    if let Some(path) = outcome.path {
        reply["path"] = json!(path.name());
    }
    if let Some(failure) = outcome.failure {
        reply["error"] = json!(failure);
    }
    Ok(Json(reply))
}

async fn holepunch(
    State(node): State<Node>,
    _: Admin,
    Extension(slots): Extension<Slots>,
    Object(body): Object,
) -> Result<Json<Value>, Refusal> {
    let (target, attempts) = (target(&body)?, ATTEMPTS.read(&body)?);
    let (wait, end) = (WAIT.time(&body)?, Instant::now() + PUNCH_TIME.time(&body)?);
    let _slot = slots.take()?;
    let punched = probe::punch(&node, target, attempts, wait, end).await;
    let mut reply = json!({
        "ok": punched.failure.is_none(),
        "target": target.to_base58(),
        "connectedness": connectedness(punched.path),
        "attempts": punched.attempts,
    });
    if let Some(failure) = punched.failure {
        reply["last_error"] = json!(failure);
    }
    Ok(Json(reply))
}

fn target(body: &Map<String, Value>) -> Result<PeerId, Refusal> {
    let hint = "use the id of a record in /v1/dnt/table";
    let text = body.get("target").and_then(Value::as_str).map(str::trim);
    let text = text.filter(|it| !it.is_empty());
    let text = text.ok_or_else(|| Refusal::invalid("target is required", hint))?;
    refusal::peer_id(text)
        .map_err(|_| Refusal::invalid(format!("invalid target peer id: {text:.128}"), hint))
}

fn round_trips(samples: &[Duration]) -> Value {
    let nanos = Vec::from_iter(samples.iter().map(|it| it.as_nanos() as u64));
    let (mut metrics, mut sorted) = (json!({"samples_ns": nanos}), nanos);
    sorted.sort_unstable();
    if let Some(&least) = sorted.first() {
        let rank = |percent: usize| sorted[(sorted.len() * percent).div_ceil(100) - 1];
        let mean = sorted.iter().sum::<u64>() / sorted.len() as u64;
        for (name, nanos) in STATISTICS
            .iter()
            .zip([least, mean, rank(50), rank(95), rank(100)])
        {
            metrics[format!("{name}_ns")] = json!(nanos);
            metrics[format!("{name}_ms")] = json!(nanos as f64 / 1e6);
        }
    }
    metrics
}

/// `mbps` is in megabits a second.
fn transfers(samples: &[Duration], bytes: u32) -> Value {
    let figures = |samples: &[Duration]| {
        let received = u64::from(bytes) * samples.len() as u64;
        let nanos = samples.iter().sum::<Duration>().as_nanos() as u64;
        let mbps = received as f64 * 8e3 / nanos.max(1) as f64;
        json!({"bytes_received": received, "elapsed_ns": nanos, "mbps": mbps})
    };
    let mut metrics = figures(samples);
    metrics["iterations"] = samples.chunks(1).map(figures).collect();
    metrics
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_and_rates_are_in_megabits() {
        let samples = Vec::from_iter((1..=20).rev().map(Duration::from_millis));
        let metrics = round_trips(&samples);
        let found = STATISTICS.map(|name| metrics[format!("{name}_ms")].as_f64().unwrap());
        assert_eq!(found, [1.0, 10.5, 10.0, 19.0, 20.0]);
        assert_eq!(metrics["samples_ns"][0], 20_000_000);
        assert_eq!(round_trips(&[]), json!({"samples_ns": []}));

        let metrics = transfers(&[1, 3].map(Duration::from_secs), 1_000_000);
        assert_eq!(metrics["mbps"], 4.0);
        assert_eq!(metrics["iterations"][0]["mbps"], 8.0);
        assert_eq!(transfers(&[], 1)["mbps"], 0.0);
    }
}
