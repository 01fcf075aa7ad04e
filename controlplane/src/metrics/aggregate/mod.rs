//! `metrics.aggregation_enabled`: asks each connected worker for its engines' metrics, and keeps
//! the latest answers. A scrape of this node never waits for a worker.

mod excerpt;
#[cfg(test)]
pub(crate) mod fuzz;
mod line;
mod merge;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use libp2p::PeerId;
use libp2p::futures::{StreamExt, stream};
use prometheus::core::Metric;
use prometheus::{Histogram, HistogramOpts};
use tokio::time::{MissedTickBehavior, timeout};

use self::excerpt::Excerpt;
use super::page::Page;
use crate::node::{Command, Node, Status};
use crate::query::{self, MetricsOf};
use crate::sync::lock;
use crate::table::{Known, ServiceRecord};

/// Of series as they are served: from one worker, and from all.
const MAX_WORKER_BYTES: usize = 8 << 20;
const MAX_BYTES: usize = 256 << 20;
const BUCKETS: [f64; 7] = [0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 120.0];

#[derive(Clone)]
pub(crate) struct Gathered(Arc<Mutex<State>>);

struct State {
    workers: BTreeMap<PeerId, Worker>,
    cycles: Histogram,
}

struct Worker {
    excerpts: Arc<Vec<Excerpt>>,
    bytes: usize,
    errors: u64,
    durations: Histogram,
    /// What went wrong last time.
    trouble: Option<String>,
}

/// What could be read, and what went wrong with the rest.
#[derive(Default)]
struct Harvest {
    excerpts: Vec<Excerpt>,
    trouble: Option<String>,
}

impl Default for Gathered {
    fn default() -> Self {
        let (workers, cycles) = (BTreeMap::new(), histogram());
        Self(Arc::new(Mutex::new(State { workers, cycles })))
    }
}

impl Gathered {
    pub(super) fn add_own_series(&self, page: &mut Page, status: &Status) {
        let state = self.current(status);
        page.gauge(
            "otela_scraper_targets",
            "Workers whose engines are scraped.",
        )
        .count(&[], targets(status).count() as u64);
        page.histogram(
            "otela_scraper_cycle_duration_seconds",
            "Time to scrape them all.",
        )
        .insert(&[], state.cycles.metric());
        for (id, worker) in &state.workers {
            let labels = &[("peer_id", &*id.to_base58())];
            page.counter(
                "otela_scraper_errors_total",
                "Scrapes that failed, or in part.",
            )
            .count(labels, worker.errors);
            page.histogram("otela_scraper_duration_seconds", "Time to scrape one.")
                .insert(labels, worker.durations.metric());
        }
    }

    /// The engines' series in the text format, in pieces.
    pub(crate) fn engine_series(&self, status: &Status) -> Vec<Bytes> {
        let state = self.current(status);
        let excerpts = Vec::from_iter(state.workers.values().map(|it| Arc::clone(&it.excerpts)));
        drop(state);
        let excerpts = excerpts.iter().flat_map(|it| it.iter());
        merge::merge(excerpts.flat_map(|it| &it.families))
    }

    /// Without the workers that have gone.
    fn current(&self, status: &Status) -> MutexGuard<'_, State> {
        let present = BTreeSet::from_iter(targets(status).map(|(worker, _)| worker.id));
        let mut state = self.state();
        state.workers.retain(|id, _| present.contains(id));
        state
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    fn record(&mut self, id: PeerId, harvest: Harvest, took: Duration, limit: usize) {
        let worker = self.workers.entry(id).or_insert_with(|| Worker {
            excerpts: Arc::default(),
            bytes: 0,
            errors: 0,
            durations: histogram(),
            trouble: None,
        });
        worker.durations.observe(took.as_secs_f64());
        worker.keep(id, harvest);
        // The largest give way, so that a few cannot crowd out the many.
        while self.workers.values().map(|it| it.bytes).sum::<usize>() > limit
            && let Some((id, largest)) = self.workers.iter_mut().max_by_key(|(_, it)| it.bytes)
        {
            let trouble = Some(format!("all workers' series exceed {} MiB", limit >> 20));
            let excerpts = Vec::new();
            largest.keep(*id, Harvest { excerpts, trouble });
        }
    }
}

impl Worker {
    /// Old figures are not served in place of missing ones.
    fn keep(&mut self, id: PeerId, Harvest { excerpts, trouble }: Harvest) {
        if let Some(trouble) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            tracing::warn!("Metrics of worker {id} are missing: {trouble}");
        }
        self.errors += u64::from(trouble.is_some());
        self.bytes = excerpts.iter().map(Excerpt::bytes).sum();
        (self.excerpts, self.trouble) = (Arc::new(excerpts), trouble);
    }
}

fn histogram() -> Histogram {
    let options = HistogramOpts::new("seconds", "Time.").buckets(BUCKETS.into());
    Histogram::with_opts(options).expect("the name is valid and the buckets rise")
}

/// The nodes that offer a service and answer, this one included, each with its trust level.
fn targets(status: &Status) -> impl Iterator<Item = (&Known, u8)> {
    let connected = status.rows.iter().filter(|row| row.connection.is_some());
    let nodes = connected.map(|row| (&row.node, row.trust));
    let nodes = nodes.chain([(&status.own, 2)]);
    nodes.filter(|(node, _)| !node.left && !node.record.services.is_empty())
}

pub(crate) async fn gather(node: Node, gathered: Gathered) {
    let settings = &node.config.metrics;
    let mut tick = tokio::time::interval(settings.interval);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tick.tick().await;
        // A node that is no head connects to the workers only while it has a use for them.
        node.command(Command::Dispatching);
        let (began, status) = (Instant::now(), node.status());
        let mut workers = Vec::from_iter(targets(&status).map(|(it, trust)| (it.clone(), trust)));
        {
            // Those that may hang go last.
            let state = gathered.current(&status);
            let was_troubled = |id| {
                state
                    .workers
                    .get(&id)
                    .is_some_and(|it| it.trouble.is_some())
            };
            workers.sort_by_cached_key(|(worker, _)| was_troubled(worker.id));
        }
        let (node, gathered) = (&node, &gathered);
        let scrape = move |(worker, trust): (Known, u8)| async move {
            let (began, mut harvest) = (Instant::now(), Harvest::default());
            let scraped = scrape(node, &worker, trust, &mut harvest);
            if timeout(settings.timeout, scraped).await.is_err() {
                harvest.trouble = Some("no answer within metrics.scrape_timeout_seconds".into());
            }
            (gathered.state()).record(worker.id, harvest, began.elapsed(), MAX_BYTES);
        };
        (stream::iter(workers).for_each_concurrent(settings.concurrency, scrape)).await;
        (gathered.state().cycles).observe(began.elapsed().as_secs_f64());
    }
}

async fn scrape(node: &Node, worker: &Known, trust: u8, harvest: &mut Harvest) {
    let (mut room, mut done) = (MAX_WORKER_BYTES, BTreeSet::new());
    for engine in &worker.record.services {
        let owner = owner(worker, trust, engine);
        if !done.insert(owner.clone()) {
            continue;
        }
        let read = async {
            let page = fetch(node, worker.id, engine)
                .await
                .map_err(|it| it.to_string())?;
            let excerpt = tokio::task::spawn_blocking(move || Excerpt::of(&page, &owner, room));
            let excerpt = excerpt.await.ok().flatten();
            excerpt.ok_or_else(|| "it has too many series, or bad lines".to_owned())
        };
        match read.await {
            Ok(excerpt) => {
                if excerpt.skipped > 0 {
                    let lines = excerpt.skipped;
                    harvest.trouble = Some(format!("{lines} lines are malformed or repeated"));
                }
                room = room.saturating_sub(excerpt.bytes());
                harvest.excerpts.push(excerpt);
            }
            Err(trouble) => harvest.trouble = Some(trouble),
        }
    }
}

async fn fetch(node: &Node, worker: PeerId, engine: &ServiceRecord) -> std::io::Result<Bytes> {
    let of = MetricsOf {
        service: engine.name.clone(),
        host: engine.host.clone(),
        port: engine.port,
        path: node.config.metrics.path.clone(),
    };
    if worker == node.id {
        return query::engine_metrics(&node.config, &node.local.subscribe(), &of).await;
    }
    Ok(node.ask(worker).await?.metrics(&of).await?.into())
}

/// The labels that say whose a series is. The peer ID is the one that the connection has proved.
fn owner(worker: &Known, trust: u8, engine: &ServiceRecord) -> Vec<(&'static str, String)> {
    let vouched = worker.record.vouched(trust);
    let mut models = engine
        .groups
        .iter()
        .filter_map(|it| it.strip_prefix("model="));
    let is_one_of_several = worker.record.services.len() > 1;
    let labels = [
        ("peer_id", Some(worker.id.to_base58())),
        ("provider_id", vouched.map(|it| it.provider_id())),
        ("service", Some(engine.name.clone())),
        ("model", models.next_back().map(str::to_owned)),
        (
            "address",
            is_one_of_several.then(|| format!("{}:{}", engine.host, engine.port)),
        ),
    ];
    let labels = labels.into_iter();
    labels
        .filter_map(|(name, value)| Some((name, super::page::tame(&value?))))
        .collect()
}
