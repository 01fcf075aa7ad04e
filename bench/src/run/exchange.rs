//! Sends one request and follows its reply to the end.

use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Limited};
use hyper::header::CONTENT_TYPE;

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
        max_tokens: request.max_tokens,
        ..Outcome::default()
    };
    let ended =
        tokio::time::timeout(timeout, follow(endpoint, request.body, due, &mut outcome)).await;
    let timed_out = |_| {
        Err(Failure::new(
            Cause::Timeout,
            format!("no whole reply within {timeout:?} (--timeout)"),
        ))
    };
    outcome.failure = ended.unwrap_or_else(timed_out).err();
    outcome.total = due.elapsed();
    outcome
}

async fn follow(
    endpoint: &Endpoint,
    body: String,
    due: Instant,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let (response, connection) = endpoint.post(body, &mut outcome.resent).await?;
    let (head, mut body) = response.into_parts();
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
        return Err(Failure::new(
            Cause::Status(head.status.as_u16()),
            reason.unwrap_or_default(),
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
