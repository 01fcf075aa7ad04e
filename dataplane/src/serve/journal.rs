//! What is noted about a request for those who watch: its line in the access log, and its timing.

use std::fmt::Write;
use std::time::{Duration, Instant};

use otela_common::{Origin, span, ticks};

use super::access_log::Line;
use super::context::{Assignment, Incoming, Server};
use crate::dispatch::{InFlight, RequestMetrics};
use crate::message::http::{Known, ReplyHeader, put_field};
use crate::message::watch::ReplyWatch;
use crate::message::{Completed, Request};

const WORKER_TIMING: &str = "X-Otela-Worker-Timing";
/// OpenTela's names for the time in the worker, and in its engine.
const WORKER_STAGES: [&str; 2] = ["local_proxy", "sglang_ttft"];
const MAX_LOGGED_BYTES: usize = 256;

pub(super) struct Journal {
    /// When the request had been read whole, and how long that took.
    read: Instant,
    reading: Duration,
    /// When it was handed to a local engine.
    pub(super) called_engine: Option<Instant>,
    is_timed: bool,
    /// Follows a reply that this node did not dispatch.
    pub(super) watch: ReplyWatch,
    pub(super) line: Option<Box<Line>>,
}

impl Journal {
    /// `None` if nobody watches, which is usual.
    pub(super) fn open(server: &Server, incoming: Option<&Incoming>) -> Option<Box<Self>> {
        let request = incoming.map(|incoming| &incoming.request);
        let is_asked = request.is_some_and(|request| {
            request.entry.is_none() && request.header.field(Known::Timing).is_some()
        });
        let is_timed = server.timing_headers || is_asked;
        let is_logged = server.access_log.is_some();
        (is_timed || is_logged).then(|| {
            Box::new(Self {
                reading: request.map(Request::age).unwrap_or_default(),
                is_timed,
                line: is_logged.then(|| Box::new(incoming.map(line_of).unwrap_or_default())),
                ..Self::only_watching()
            })
        })
    }

    /// For a reply that is followed only to be metered.
    pub(super) fn only_watching() -> Self {
        Self {
            read: Instant::now(),
            reading: Duration::ZERO,
            called_engine: None,
            is_timed: false,
            watch: ReplyWatch::default(),
            line: None,
        }
    }

    /// Adds a worker's timing field.
    pub(super) fn time_engine(&self, header: &mut ReplyHeader, now: Instant) {
        if let Some(called) = self.called_engine.filter(|_| self.is_timed) {
            let times = [
                span(self.reading + (called - self.read)),
                span(now - called),
            ];
            let stages = WORKER_STAGES.into_iter().zip(times);
            put_field(
                &mut header.text,
                WORKER_TIMING,
                stage_list("", stages).as_bytes(),
            );
        }
    }

    /// Adds a dispatcher's timing field to a reply that is about to begin.
    pub(super) fn time(
        &self,
        header: &mut ReplyHeader,
        dispatched: Option<(&RequestMetrics, &InFlight)>,
    ) {
        if !self.is_timed {
            return;
        }
        let now = Instant::now();
        let Some((metrics, in_flight)) = dispatched else {
            return;
        };
        let (found, queued) = (metrics.started, metrics.queued.map_or(0, span));
        let away = ticks(now).saturating_sub(in_flight.sent_at);
        let stages = [
            ("recv", span(self.reading)),
            ("dnt", found.saturating_sub(ticks(self.read))),
            ("queue", queued),
            (
                "peer_select",
                in_flight.sent_at.saturating_sub(found + queued),
            ),
            ("p2p_to_worker_first_byte", away),
        ];
        let mut list = stage_list("head_", stages);
        if let Some(times) = header.value_of(WORKER_TIMING).and_then(worker_times) {
            list += ", ";
            list += &stage_list("worker_", WORKER_STAGES.into_iter().zip(times));
        }
        list += ", ";
        list += &stage_list("", [("network", in_flight.network)]);
        put_field(&mut header.text, "Server-Timing", list.as_bytes());
    }

    /// Its line in the access log, if there is one.
    pub(super) fn close(self, completed: &Completed<'_>) -> Option<Box<Line>> {
        let mut line = self.line?;
        line.status = completed.status;
        line.duration = self.reading + (completed.ended - self.read);
        line.worker = completed.worker.map(str::to_owned);
        line.usage = completed.usage;
        if let Some(dispatch) = completed.dispatch {
            line.attempts = Some(dispatch.attempts);
            line.group = dispatch.group.map(str::to_owned);
            (line.queued, line.first_token) = (dispatch.queued, dispatch.first_token);
            line.resumed = dispatch.resumed.filter(|resumed| resumed.moves > 0);
            line.not_resumed = completed.not_resumed();
        }
        Some(line)
    }
}

fn line_of(incoming: &Incoming) -> Line {
    let request = &incoming.request;
    let text = |bytes: &[u8]| {
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_LOGGED_BYTES)]).into_owned()
    };
    let path = request
        .header
        .target()
        .split('?')
        .next()
        .unwrap_or_default();
    let mut line = Line {
        request_id: request.id().map(text),
        key: incoming.principal.key().map(|key| key.terms.name.clone()),
        method: Some(text(request.header.method())),
        path: Some(text(path.as_bytes())),
        client: request.entry.as_ref().map(|entry| entry.client),
        request_bytes: request.body.len(),
        ..Line::default()
    };
    if let (Some(Assignment { group, .. }), Origin::Mesh(peer)) =
        (&incoming.assignment, request.origin)
    {
        line.group = (!group.is_empty()).then(|| text(group));
        line.dispatcher = Some(peer.to_base58());
    }
    line
}

/// Times are in ticks.
fn stage_list(prefix: &str, stages: impl IntoIterator<Item = (&'static str, u64)>) -> String {
    let mut list = String::new();
    for (name, time) in stages {
        let comma = if list.is_empty() { "" } else { ", " };
        let _ = write!(list, "{comma}{prefix}{name};dur={:.3}", time as f64 / 1e6);
    }
    list
}

/// Only the numbers are taken from a worker.
fn worker_times(field: &[u8]) -> Option<[u64; 2]> {
    let field = str::from_utf8(field).ok()?;
    let time = |name| {
        let stage = field.split(", ").find_map(|stage| stage.strip_prefix(name));
        let ms: f64 = stage?.strip_prefix(";dur=")?.parse().ok()?;
        Some((ms * 1e6) as u64)
    };
    Some([time(WORKER_STAGES[0])?, time(WORKER_STAGES[1])?])
}
