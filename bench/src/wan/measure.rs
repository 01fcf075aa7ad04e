//! One measurement of one trial over one way.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::WanArgs;
use super::plan::Trial;
use super::rig::Deployment;
use crate::error::{Error, Result};
use crate::net::Packets;
use crate::traffic::{Driver, Load, Timings, probe};

/// After the first request. TCP's window doubles with each round trip, and these give it enough of them.
const WARM_UP_REQUESTS: u64 = 5;
const TIMED_REQUESTS: u64 = 8;

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Sample {
    /// The trial's figure: the median time of a request, or the 99th percentile of an event's age.
    pub(super) ms: f64,
    pub(super) p50_ms: f64,
    pub(super) max_ms: f64,
    /// Requests or events.
    pub(super) count: u64,
    pub(super) packets: Packets,
}

pub(super) async fn measure(
    running: &mut Deployment,
    trial: Trial,
    args: &WanArgs,
) -> Result<Sample> {
    if trial != Trial::FirstRequest {
        running.open_link().await?;
    }
    if trial == Trial::EventsLoss || args.loss_everywhere {
        running.path.begin_loss();
    }
    let (timings, quantile) = match trial {
        Trial::FirstRequest => (first_request(running, args.idle).await?, 0.5),
        Trial::EventsLoss | Trial::EventsUpload => {
            (events(running, trial, args.duration).await?, 0.99)
        }
        _ => (requests(running, trial, args.duration).await?, 0.5),
    };
    let packets = running.path.take_packets();
    // The figure counts only if the way is still the intended one.
    running.open_link().await?;
    if timings.delay.is_empty() {
        return Err(Error::new("no event came; raise --duration"));
    }
    let ms = |quantile| timings.delay.value_at_quantile(quantile) as f64 / 1e6;
    Ok(Sample {
        ms: ms(quantile),
        p50_ms: ms(0.5),
        max_ms: ms(1.0),
        count: timings.delay.len(),
        packets,
    })
}

async fn first_request(running: &Deployment, idle: Duration) -> Result<Timings> {
    tokio::time::sleep(idle).await;
    running.path.take_packets();
    let (start, mut timings) = (Instant::now(), Timings::default());
    probe(Driver::Epoll, &running.front, None).await?;
    (timings.delay).saturating_record(start.elapsed().as_nanos() as u64);
    Ok(timings)
}

/// Back to back, because after a pause TCP starts slowly again.
async fn requests(running: &Deployment, trial: Trial, duration: Duration) -> Result<Timings> {
    let mut load = start(running, trial).await?;
    for (count, longest) in [(WARM_UP_REQUESTS, duration / 2), (TIMED_REQUESTS, duration)] {
        load.take_timings();
        running.path.take_packets();
        let start = Instant::now();
        while load.completed() < count && start.elapsed() < longest {
            load.run_for(Duration::from_millis(10)).await?;
        }
    }
    // The request that is open counts too, so there is always one.
    load.finish().await
}

async fn events(running: &Deployment, trial: Trial, duration: Duration) -> Result<Timings> {
    // The mesh carries a distant worker's first requests, and a stream stays on its link.
    for _ in 0..WARM_UP_REQUESTS {
        probe(Driver::Epoll, &running.front, None).await?;
    }
    let mut streams = start(running, trial).await?;
    let uploads = match trial {
        Trial::EventsUpload => Some(start(running, Trial::Upload).await?),
        _ => None,
    };
    streams.run_for(duration / 4).await?;
    streams.take_timings();
    running.path.take_packets();
    streams.run_for(duration).await?;
    // The events that are still under way are the oldest, so they are waited for and counted.
    running.engine.end_streams();
    let timings = streams.finish().await?;
    if let Some(uploads) = uploads {
        uploads.finish().await?;
    }
    Ok(timings)
}

async fn start(running: &Deployment, trial: Trial) -> Result<Load> {
    Load::start(Driver::Epoll, running.front.clone(), trial.work()).await
}
