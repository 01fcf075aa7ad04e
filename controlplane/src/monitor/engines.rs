//! Watches each engine: checks it, listens between checks, and puts the result in force.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use otela_common::EngineSigns;
use otela_common::dialect::CacheControl;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::health::{Content, Health};
use super::probe::{self, Probe, Trouble};
use super::{continuing, port};
use crate::ServiceConfig;
use crate::engine::authority;
use crate::node::Node;

/// Keeps a stream of failing requests from becoming a stream of health checks.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// The same for 404s, which any client can cause, and model lists.
const LISTING_PAUSE: Duration = Duration::from_secs(1);
/// How often an engine that can sleep is asked whether it does.
const SLEEP_POLL: Duration = Duration::from_secs(1);
const GROUPS_LOGGED: usize = 16;

/// How the data plane has engines looked at before their time.
#[derive(Clone)]
pub(crate) struct Doubts {
    /// Names a service whose engine refused a connection.
    pub(crate) health: broadcast::Sender<String>,
    /// Some engine's [`EngineSigns::lacks_model`] is set.
    pub(crate) models: watch::Sender<()>,
}

impl Default for Doubts {
    fn default() -> Self {
        Self {
            health: broadcast::Sender::new(16),
            models: watch::Sender::new(()),
        }
    }
}

struct Monitor {
    node: Node,
    /// The engine's place in [`Local::engines`](crate::local::Local::engines).
    index: usize,
    signs: EngineSigns,
    health: Health,
    /// Content since the last check, whose flag has been cleared already.
    saw_content: bool,
    model_doubts: watch::Receiver<()>,
    earliest_listing: Instant,
    last_said: String,
}

/// Monitors every engine, including those added later.
pub(crate) async fn engines(node: Node, doubts: Doubts) {
    let (mut local, mut monitors) = (node.local.subscribe(), JoinSet::new());
    let mut for_resuming = JoinSet::new();
    loop {
        let count = local.borrow_and_update().engines.len();
        for index in monitors.len()..count {
            let monitor = Monitor {
                node: node.clone(),
                index,
                signs: local.borrow().engines[index].signs.clone(),
                health: Health::default(),
                saw_content: false,
                model_doubts: doubts.models.subscribe(),
                earliest_listing: Instant::now(),
                last_said: String::new(),
            };
            monitors.spawn(monitor.run(doubts.health.subscribe()));
            for_resuming.spawn(continuing::watch(node.clone(), index));
            for_resuming.spawn(port::watch(node.clone(), index, doubts.health.clone()));
        }
        if local.changed().await.is_err() {
            return;
        }
    }
}

impl Monitor {
    async fn run(mut self, mut doubts: broadcast::Receiver<String>) {
        let mut known_trouble = None;
        loop {
            let config = self.node.local.borrow().engines[self.index].config.clone();
            let before = self.signs.has_given_content.swap(false, Relaxed)
                | std::mem::take(&mut self.saw_content);
            let outcome = match known_trouble.take() {
                Some(trouble) => Err(trouble),
                None => probe::check(&config, &self.health).await,
            };
            // It takes no request until it is published, so the answer cannot be outdated.
            if let (Ok(up), None) = (&outcome, self.health.serving())
                && (up.listing.dialect).is_some_and(|it| it.cache == CacheControl::Switch)
                && Probe::new(&config, up.addrs.clone()).is_unused().await
            {
                self.signs.cache_owner.clear();
            }
            let during = self.signs.has_given_content.swap(false, Relaxed);
            let trouble = outcome.as_ref().err().map(ToString::to_string);
            let is_foreign = matches!(outcome, Err(Trouble::Foreign(_)));
            let pause = (self.health).handle_probe(outcome, Content { before, during }, &config);
            self.publish(&config, trouble, is_foreign);

            let doubted = async {
                sleep(SHORTEST_PAUSE).await;
                while doubts.recv().await.is_ok_and(|name| name != config.name) {}
            };
            tokio::select! {
                _ = timeout(pause.max(SHORTEST_PAUSE), doubted) => {}
                trouble = self.between_checks(&config) => known_trouble = Some(trouble),
            }
            doubts = doubts.resubscribe();
        }
    }

    /// Lists the models again after a 404, and asks whether the engine sleeps. It returns only
    /// with a reason to withdraw the engine.
    async fn between_checks(&mut self, config: &ServiceConfig) -> Trouble {
        let Some(serving) = self.health.serving().cloned() else {
            return std::future::pending().await;
        };
        let mut probe = Probe::new(config, serving.addrs);
        let sleeper = (serving.listing.dialect).filter(|_| self.health.may_fall_asleep());
        let mut next_poll = Instant::now() + SLEEP_POLL;
        loop {
            let is_doubted = self.signs.lacks_model.load(Relaxed);
            tokio::select! {
                Ok(()) = self.model_doubts.changed() => {}
                () = sleep_until(self.earliest_listing), if is_doubted => {
                    self.signs.lacks_model.store(false, Relaxed);
                    self.earliest_listing = Instant::now() + LISTING_PAUSE;
                    match probe.list().await {
                        Ok(listing) => {
                            self.health.handle_listing(listing);
                            self.publish(config, None, false);
                        }
                        Err(Trouble::NoModels) => return Trouble::NoModels,
                        Err(_) => {}
                    }
                }
                () = sleep_until(next_poll), if sleeper.is_some() => {
                    let is_at_work = self.signs.has_given_content.swap(false, Relaxed);
                    self.saw_content |= is_at_work;
                    if let Some(dialect) = sleeper
                        && (dialect.sleep.as_ref()).is_some_and(|it| !(it.is_silent && is_at_work))
                        && let Ok(Some(true)) = probe.is_asleep(dialect).await
                    {
                        return Trouble::Asleep(dialect);
                    }
                    next_poll = Instant::now() + SLEEP_POLL;
                }
                else => std::future::pending().await,
            }
        }
    }

    /// Puts the engine's state in force, and logs what is new.
    fn publish(&mut self, config: &ServiceConfig, trouble: Option<String>, is_foreign: bool) {
        let (serving, is_lost) = (self.health.serving(), self.health.is_lost());
        let mut was_serving = false;
        let changed = self.node.local.send_if_modified(|local| {
            let engine = &mut local.engines[self.index];
            was_serving = engine.serving.is_some();
            let changed = (engine.serving.as_ref(), engine.is_lost) != (serving, is_lost);
            let both = engine.serving.as_ref().zip(serving);
            (engine.continues).retain(|name, _| {
                both.is_some_and(|(old, new)| old.revision(name) == new.revision(name))
            });
            (engine.serving, engine.is_lost) = (serving.cloned(), is_lost);
            changed
        });

        let place = match &config.socket {
            Some(path) => path.display().to_string(),
            None => authority(config),
        };
        let name = format!("Service {} at {place}", config.name);
        match (serving, &trouble) {
            (Some(serving), _) if changed => {
                self.say_up(&name);
                if serving.listing.is_cut {
                    let count = serving.listing.models.len();
                    warn!(
                        "{name} lists more models than can be read; the first {count} are offered"
                    );
                }
            }
            (None, Some(trouble)) if was_serving => warn!("{name} is withdrawn: {trouble}"),
            (None, Some(trouble)) if *trouble != self.last_said && !is_foreign => {
                info!("{name} is not up yet: {trouble}")
            }
            (_, Some(trouble)) if *trouble != self.last_said => warn!("{name}: {trouble}"),
            _ => {}
        }
        self.last_said = trouble.unwrap_or_default();
    }

    fn say_up(&self, name: &str) {
        let record = self.node.local.borrow().engines[self.index].record();
        if record.groups.is_empty() {
            return warn!("{name} is up, but no request can match it: set service.identity_group");
        }
        let hidden = record.groups.len().saturating_sub(GROUPS_LOGGED);
        let mut said = record.groups[hidden..].join(", ");
        if hidden > 0 {
            said += &format!(" and {hidden} more");
        }
        if let Some(engine) = record.engine {
            said += &format!(" (engine: {engine})");
        }
        if let Some(tokens) = record.contexts.iter().max() {
            said += &format!(", with a context of up to {tokens} tokens");
        }
        info!("{name} is up: {}", said.escape_debug());
    }
}
