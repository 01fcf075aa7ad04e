//! Sends one request and follows its reply to the end.

use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::http::response::Parts;
use serde_json::Value;

use super::body::Prepared;
use super::endpoint::Endpoint;
use super::outcome::{Cause, Failure, Outcome};
use super::reply::Reader;
use crate::table::printable;

const MAX_REFUSAL_BYTES: usize = 64 << 10;

/// Times count from `due`, so a request that was sent late carries its wait.
pub(super) async fn exchange(
    endpoint: &Endpoint,
    request: Prepared,
    due: Instant,
    timeout: Duration,
) -> Outcome {
    let mut outcome = Outcome {
        lateness: due.elapsed(),
        asked: request.asked.clone(),
        ..Outcome::default()
    };
    let ended = tokio::time::timeout(timeout, follow(endpoint, &request, due, &mut outcome)).await;
    let timed_out = |_| {
        Err(Failure::new(
            Cause::Timeout,
            format!("no whole reply within {timeout:?} (--timeout)"),
        ))
    };
    outcome.failure = ended.unwrap_or_else(timed_out).err();
    outcome.total = due.elapsed();
    outcome.session = request.session;
    outcome
}

async fn follow(
    endpoint: &Endpoint,
    request: &Prepared,
    due: Instant,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let (response, connection) = endpoint.post(request, &mut outcome.resent).await?;
    let (head, mut body) = response.into_parts();
    let status = head.status.as_u16();
    outcome.status = Some(status);
    outcome.worker = head
        .headers
        .get("x-computing-node")
        .map(|name| printable(name.as_bytes()));
    if !head.status.is_success() {
        let reason = Limited::new(body, MAX_REFUSAL_BYTES)
            .collect()
            .await
            .map(|whole| whole.to_bytes());
        if reason.is_ok() {
            endpoint.keep(connection);
        }
        let reason = reason.unwrap_or_default();
        outcome.is_misdirected = is_misdirected(&head, &reason);
        let retry = head.headers.get("x-should-retry");
        outcome.is_over_budget = status == 429 && retry.is_some_and(|it| it == "false");
        let error: Value = serde_json::from_slice(&reason).unwrap_or_default();
        let message = error["error"]["message"].as_str().map(str::as_bytes);
        return Err(Failure::new(
            Cause::Status(status),
            message.unwrap_or(&reason),
        ));
    }
    outcome.streamed = head
        .headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| is_event_stream(kind.as_bytes()));
    let mut reader = Reader::new(outcome.streamed);
    while let Some(frame) = body.frame().await {
        if let Some(bytes) = frame
            .map_err(|error| Failure::caused_by(Cause::Cut, &error))?
            .data_ref()
        {
            reader.handle_bytes(bytes, due.elapsed(), outcome)?;
        }
    }
    endpoint.keep(connection);
    reader.handle_end(outcome)
}

/// On a service's routes, a head refuses an unknown model with 503 and an unknown service with 400.
/// It adds `Retry-After` if it expects a worker.
fn is_misdirected(head: &Parts, body: &[u8]) -> bool {
    let has = |words: &str| memchr::memmem::find(body, words.as_bytes()).is_some();
    let is_unknown = ["model_not_found", "No provider found", "no providers found"]
        .into_iter()
        .any(has);
    matches!(
        head.status.as_u16(),
        301 | 302 | 307 | 308 | 401 | 403..=405
    ) || is_unknown && !head.headers.contains_key(RETRY_AFTER)
}

fn is_event_stream(content_type: &[u8]) -> bool {
    let kind = content_type.split(|byte| *byte == b';').next();
    kind.is_some_and(|kind| kind.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_media_type_has_any_case_and_parameters() {
        assert!(is_event_stream(b"Text/Event-Stream ; charset=utf-8"));
        assert!(!is_event_stream(b"application/json"));
    }
}
