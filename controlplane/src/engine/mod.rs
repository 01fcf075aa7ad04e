//! The engines beside this node: each is offered while it is healthy, with the models it has now.

mod connection;
mod health;
mod probe;

use std::time::Duration;

use otela_common::LocalService;
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tracing::{info, warn};

pub(crate) use self::connection::connect;
use self::health::{Health, Serving};
use crate::ServiceConfig;
use crate::node::Node;
use crate::table::ServiceRecord;

/// Keeps a stream of failing requests from becoming a stream of health checks.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) config: ServiceConfig,
    serving: Option<Serving>,
}

impl Engine {
    pub(crate) fn new(config: ServiceConfig) -> Self {
        let serving = None;
        Self { config, serving }
    }

    /// What the mesh is told.
    pub(crate) fn offer(&self) -> Option<ServiceRecord> {
        self.serving.is_some().then(|| self.record())
    }

    /// Its offer, without the models while it is down.
    pub(crate) fn record(&self) -> ServiceRecord {
        ServiceRecord {
            name: self.config.name.clone(),
            host: self.config.host.clone(),
            port: self.config.port,
            groups: self.groups(),
            weight: self.config.weight,
            capacity: self.config.capacity,
        }
    }

    /// What the data plane is told.
    pub(crate) fn serving(&self) -> Option<LocalService> {
        let serving = self.serving.as_ref()?;
        Some(LocalService {
            name: self.config.name.clone(),
            groups: self.groups(),
            addrs: serving.addrs.clone(),
            accounts: self.config.accounts,
            authority: probe::authority(&self.config),
            api_key: self.config.api_key.clone(),
            max_concurrency: self.config.max_concurrency,
        })
    }

    fn groups(&self) -> Vec<String> {
        let models = self.serving.iter().flat_map(|serving| &serving.models);
        let mut groups: Vec<_> = models.map(|model| format!("model={model}")).collect();
        for group in &self.config.identity_groups {
            if !groups.contains(group) {
                groups.push(group.clone());
            }
        }
        groups
    }
}

/// Monitors every engine, including those added later. `doubts` names services to check at once.
pub(crate) async fn monitor_all(node: Node, doubts: broadcast::Sender<String>) {
    let (mut local, mut monitors) = (node.local.subscribe(), JoinSet::new());
    loop {
        let count = local.borrow_and_update().engines.len();
        for index in monitors.len()..count {
            monitors.spawn(monitor(node.clone(), index, doubts.subscribe()));
        }
        if local.changed().await.is_err() {
            return;
        }
    }
}

async fn monitor(node: Node, index: usize, mut doubts: broadcast::Receiver<String>) {
    let (mut health, mut last_said) = (Health::default(), String::new());
    loop {
        let config = node.local.borrow().engines[index].config.clone();
        let outcome = probe::probe(&config, health.addrs()).await;
        let trouble = outcome.as_ref().err().map(ToString::to_string);
        let is_foreign = matches!(outcome, Err(probe::Trouble::Foreign(_)));
        let was_serving = health.serving().is_some();
        let pause = health.handle_probe(outcome, &config);
        let changed = node.local.send_if_modified(|local| {
            let serving = &mut local.engines[index].serving;
            std::mem::replace(serving, health.serving().cloned()) != *serving
        });

        let place = match &config.socket {
            Some(path) => path.display().to_string(),
            None => probe::authority(&config),
        };
        let name = format!("Service {} at {place}", config.name);
        match (health.serving(), &trouble) {
            (Some(_), None) if changed => {
                let groups = node.local.borrow().engines[index].groups();
                if groups.is_empty() {
                    warn!("{name} is up, but no request can match it: set service.identity_group");
                } else {
                    info!("{name} is up: {}", groups.join(", ").escape_debug());
                }
            }
            (None, Some(trouble)) if was_serving => warn!("{name} is withdrawn: {trouble}"),
            (None, Some(trouble)) if *trouble != last_said && !is_foreign => {
                info!("{name} is not up yet: {trouble}")
            }
            (_, Some(trouble)) if *trouble != last_said => warn!("{name}: {trouble}"),
            _ => {}
        }
        last_said = trouble.unwrap_or_default();

        let doubted = async {
            tokio::time::sleep(SHORTEST_PAUSE).await;
            while doubts.recv().await.is_ok_and(|name| name != config.name) {}
        };
        let _ = tokio::time::timeout(pause.max(SHORTEST_PAUSE), doubted).await;
        doubts = doubts.resubscribe();
    }
}
