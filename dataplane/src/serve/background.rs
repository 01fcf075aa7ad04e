//! Counts a background response's tokens when it ends, which may be long after its reply.

use std::time::Instant;

use super::access_log::Line;
use super::context::Server;
use super::meter::Meter;
use crate::auth::BackgroundLease;
use crate::dispatch::{Background, RequestMetrics};
use crate::rt;
use crate::state::Work;

/// What a background response holds until it ends.
pub(super) struct Remains {
    /// It keeps the response among its group's open requests.
    pub(super) metrics: RequestMetrics,
    /// Its request's line in the access log.
    pub(super) line: Option<Box<Line>>,
    pub(super) meter: Option<Box<Meter>>,
    pub(super) lease: Option<BackgroundLease>,
    /// A drain waits for its last line in the access log, and not for its end.
    pub(super) work: Option<Work>,
}

pub(super) fn count_at_end(server: &Server, response: Background, remains: Remains) {
    let (log, replied) = (server.access_log.clone(), Instant::now());
    rt::spawn(async move {
        let (status, usage) = response.end().await;
        drop(remains.lease);
        if let Some(mut meter) = remains.meter {
            let has_no_answer = matches!(status, Some("cancelled" | "failed"));
            meter.charge(
                usage,
                true,
                meter.longest_answer() * u64::from(!has_no_answer),
            );
        }
        usage.inspect(|usage| remains.metrics.record_usage(*usage));
        if let Some((log, mut line)) = log.zip(remains.line) {
            (line.background, line.usage) = (Some(status.unwrap_or("unknown")), usage);
            (line.request_bytes, line.reply_bytes) = (0, 0);
            (line.attempts, line.queued, line.first_token) = (None, None, None);
            line.duration += replied.elapsed();
            log.push(line);
        }
        drop(remains.work);
    });
}
