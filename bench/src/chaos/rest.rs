//! What the processes hold while no request is open, before the load and after it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::cast::{HEADS, Model, Part, WORKERS, is_relayed};
use super::engine::{MEET_PATH, OPEN_PATH};
use super::stage::Stage;
use crate::error::{Context, Error, Result};
use crate::local::{Client, Process};
use crate::table::{Table, figure, row};

/// A dial that is under way, or a socket that QUIC opens for its first.
const SPARE_FILES: usize = 4;
/// A head opens its connections to a database as it needs them.
const DATABASE_CONNECTIONS: usize = 7;
/// The allocator keeps some of what was freed, and histories and caches fill.
const SPARE_MIB: f64 = 16.0;
const GAUGES: [&str; 3] = [
    "otela_routing_in_flight{",
    "otela_group_running{",
    "otela_group_queued{",
];
const POLL: Duration = Duration::from_millis(500);
const MEETING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Holding {
    /// The sum of a node's gauges of open requests, or an engine's own count.
    in_flight: f64,
    /// Without the two of each mesh connection over TCP, as a peer may return over QUIC instead.
    files: usize,
    /// How many more it may come to need.
    pooled: usize,
    mib: f64,
}

pub(super) type Holdings = BTreeMap<Part, Holding>;

pub(super) async fn measure(stage: &Stage<'_>) -> Result<Holdings> {
    let mut holdings = Holdings::new();
    for part in Part::all() {
        holdings.insert(part, holding(stage, part).await.context(part)?);
    }
    Ok(holdings)
}

async fn holding(stage: &Stage<'_>, part: Part) -> Result<Holding> {
    if let Part::Engine(_) = part {
        let in_flight = serde_json::from_slice(&stage.get(part, OPEN_PATH).await?)
            .context("cannot read its count")?;
        return Ok(Holding {
            in_flight,
            ..Holding::default()
        });
    }
    let files = stage.inspect(part, Process::open_files)?;
    let kib = stage.inspect(part, Process::anonymous_kib)?;
    let over_tcp = paths(stage, part)
        .await?
        .values()
        .filter(|path| *path == "tcp")
        .count();
    Ok(Holding {
        in_flight: in_flight(&String::from_utf8_lossy(
            &stage.get(part, "/metrics").await?,
        )),
        files: files.saturating_sub(2 * over_tcp),
        pooled: match part {
            Part::Head(_) if stage.has_store() => DATABASE_CONNECTIONS,
            _ => 0,
        },
        mib: kib / 1024.0,
    })
}

fn in_flight(metrics: &str) -> f64 {
    let gauges = metrics
        .lines()
        .filter(|line| GAUGES.iter().any(|name| line.starts_with(name)));
    let values = gauges.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.fold(0.0, |sum, value| sum + value.abs())
}

async fn peers(stage: &Stage<'_>, node: Part) -> Result<Vec<Value>> {
    let status = stage.get(node, "/v1/dnt/peers_status").await?;
    let status: Value = serde_json::from_slice(&status).context("cannot read its connections")?;
    Ok(status["peers"].as_array().cloned().unwrap_or_default())
}

/// What each of a node's mesh connections runs over, by peer ID.
async fn paths(stage: &Stage<'_>, node: Part) -> Result<BTreeMap<String, String>> {
    let path = |peer: &Value| Some((peer["id"].as_str()?.into(), peer["path"].as_str()?.into()));
    Ok(peers(stage, node).await?.iter().filter_map(path).collect())
}

/// An error unless each worker takes as many requests at once as it has slots, through every head.
async fn check_serving(stage: &Stage<'_>) -> Result<()> {
    let slots = stage.size().slots;
    let meetings = (0..WORKERS).map(async |n| {
        let (worker, body) = (Part::Worker(n), json!({"model": Model::Own(n).to_string()}));
        let heads = (0..HEADS).cycle().take(slots).map(Part::Head);
        let calls = heads
            .clone()
            .map(|head| Client(stage.addr(head)).post(MEET_PATH, body.to_string()));
        let doing = format!("{worker} does not take {slots} requests at once");
        timeout(MEETING_TIME, try_join_all(calls))
            .await
            .context(&doing)?
            .context(&doing)?;
        for head in heads.filter(|_| is_relayed(n)) {
            if paths(stage, head)
                .await?
                .get(stage.peer_id(worker))
                .is_none_or(|it| it != "relay")
            {
                return Err(Error::new(format!(
                    "{head} reaches {worker} without the relay"
                )));
            }
        }
        Ok(())
    });
    try_join_all(meetings).await.map(drop)
}

pub(super) async fn until_serving(stage: &Stage<'_>, patience: Duration) -> Result<()> {
    let start = Instant::now();
    loop {
        match check_serving(stage).await {
            Err(_) if start.elapsed() < patience => sleep(POLL).await,
            outcome => return outcome,
        }
    }
}

/// Waits until no node has a link, and measures.
pub(super) async fn baseline(stage: &Stage<'_>) -> Result<Holdings> {
    for head in (0..HEADS).map(Part::Head) {
        crate::local::until("idle links have closed", POLL, async || {
            let peers = peers(stage, head).await?;
            let mut links = peers
                .iter()
                .filter_map(|peer| peer["links"].as_object())
                .flatten();
            Ok(links.all(|(_, count)| count == 0))
        })
        .await?;
    }
    sleep(POLL).await;
    measure(stage).await
}

/// The first measurement that shows no excess, or the last within `patience`.
pub(super) async fn until_at_rest(
    stage: &Stage<'_>,
    before: &Holdings,
    patience: Duration,
) -> Result<Holdings> {
    let start = Instant::now();
    loop {
        let after = measure(stage).await?;
        if excess(before, &after).is_empty() || start.elapsed() > patience {
            return Ok(after);
        }
        sleep(POLL).await;
    }
}

pub(super) fn excess(before: &Holdings, after: &Holdings) -> Vec<String> {
    let mut found = Vec::new();
    for ((part, before), after) in before.iter().zip(after.values()) {
        let mut held = Vec::new();
        if after.in_flight != 0.0 {
            held.push("counts requests in flight".to_owned());
        }
        if after.files > before.files + before.pooled + SPARE_FILES {
            held.push(format!(
                "holds {} more file descriptors",
                after.files - before.files
            ));
        }
        if after.mib > before.mib + SPARE_MIB {
            held.push(format!(
                "holds {} MiB more memory",
                figure(after.mib - before.mib)
            ));
        }
        if !held.is_empty() {
            found.push(format!("{part} {}", held.join(" and ")));
        }
    }
    found
}

pub(super) fn summary(before: &Holdings, after: &Holdings) -> String {
    let heading = [
        "",
        "in flight",
        "files before",
        "after",
        "MiB before",
        "after",
    ];
    let mut rows = Vec::new();
    for ((part, before), after) in before.iter().zip(after.values()) {
        if !matches!(part, Part::Engine(_)) {
            let figures = [
                after.in_flight.to_string(),
                before.files.to_string(),
                after.files.to_string(),
                figure(before.mib),
                figure(after.mib),
            ];
            rows.push(row(part, figures));
        }
    }
    format!("\nAt rest\n{}", Table::new(1, &heading, rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_leak_is_an_excess() {
        let of = |in_flight, files, mib| {
            Holdings::from([(
                Part::Relay,
                Holding {
                    in_flight,
                    files,
                    pooled: 0,
                    mib,
                },
            )])
        };
        let found = |after| excess(&of(0.0, 20, 5.0), &after).concat();
        assert_eq!(found(of(0.0, 24, 21.0)), "");
        assert_eq!(found(of(1.0, 20, 5.0)), "relay counts requests in flight");
        assert_eq!(
            found(of(0.0, 25, 5.0)),
            "relay holds 5 more file descriptors"
        );
        assert_eq!(found(of(0.0, 9, 22.0)), "relay holds 17.0 MiB more memory");
    }

    #[test]
    fn gauges_of_open_requests_cannot_cancel_out() {
        let metrics = "otela_group_workers{a=\"b\"} 6\notela_group_queued{a=\"b c\"} 1\n\
                       otela_routing_in_flight{peer_id=\"x\"} -1\n";
        assert_eq!(in_flight(metrics), 2.0);
    }
}
