//! The engines beside this node: each is offered while it is healthy, with the models it has now.

mod connection;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use otela_common::dialect::resume::Abilities;
use otela_common::dialect::{CacheControl, Dialect, Model};
use otela_common::{Endpoint, EngineSigns, LocalService};

pub(crate) use self::connection::{Connection, ask, connect};
use crate::ServiceConfig;
use crate::net::Host;
use crate::table::ServiceRecord;

#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) config: ServiceConfig,
    pub(crate) serving: Option<Serving>,
    /// It was offered, and has failed, stopped or gone to sleep since.
    pub(crate) is_lost: bool,
    pub(crate) signs: EngineSigns,
    /// What trials have shown of its base models, since it came up.
    pub(crate) continues: BTreeMap<String, Abilities>,
}

/// What a check has found out about an engine that is healthy.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Serving {
    /// The one that answered comes first.
    pub(crate) addrs: Vec<Endpoint>,
    /// The health path that answered, unless `service.health_path` names one.
    pub(crate) health_path: &'static str,
    pub(crate) listing: Listing,
    /// It tells whether it sleeps.
    pub(crate) can_sleep: bool,
}

/// What an engine is, and what it has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Listing {
    /// Only the engine of `llm` is detected.
    pub(crate) dialect: Option<&'static Dialect>,
    pub(crate) models: Arc<[Model]>,
    /// The list was too long to be read to its end.
    pub(crate) is_cut: bool,
}

impl Serving {
    /// The revision of a model, if it is listed.
    pub(crate) fn revision(&self, name: &str) -> Option<u64> {
        let mut models = self.listing.models.iter();
        Some(models.find(|it| it.name == name)?.revision)
    }
}

/// As a `Host` header writes it.
pub(crate) fn authority(config: &ServiceConfig) -> String {
    match Host::parse(&config.host) {
        _ if config.socket.is_some() => "localhost".to_owned(),
        Host::Ip(IpAddr::V6(ip)) => format!("[{ip}]:{}", config.port),
        _ => format!("{}:{}", config.host, config.port),
    }
}

impl Engine {
    pub(crate) fn new(config: ServiceConfig) -> Self {
        Self {
            config,
            serving: None,
            is_lost: false,
            signs: EngineSigns::default(),
            continues: BTreeMap::new(),
        }
    }

    /// What the mesh is told.
    pub(crate) fn offer(&self) -> Option<ServiceRecord> {
        self.serving.is_some().then(|| self.record())
    }

    /// Its offer, without the models while it is down.
    pub(crate) fn record(&self) -> ServiceRecord {
        let (groups, contexts) = self.groups();
        let detected = self.serving.as_ref().and_then(|it| it.listing.dialect);
        ServiceRecord {
            name: self.config.name.clone(),
            host: self.config.host.clone(),
            port: self.config.port,
            groups,
            weight: self.config.weight,
            capacity: self.config.capacity,
            engine: (self.config.engine.or(detected)).map(|it| it.name.to_owned()),
            keeps_teams_apart: detected.is_some_and(|it| it.cache != CacheControl::None),
            contexts,
            continues: self.abilities(),
        }
    }

    /// For each of its models, unless it can continue none.
    fn abilities(&self) -> Vec<Abilities> {
        let tried = || self.continues.values().copied();
        if tried().all(|it| it == Abilities::NONE) {
            return Vec::new();
        }
        // An adapter may name its base otherwise than the engine does.
        let of_every_base = tried().reduce(|all, it| all & it);
        let models = self.serving.iter().flat_map(|it| &*it.listing.models);
        let abilities = models.map(|model| match &model.base {
            Some(base) => self.continues.get(base).copied().or(of_every_base),
            None => (self
                .continues
                .get(model.alias_of.as_ref().unwrap_or(&model.name)))
            .copied(),
        });
        abilities.map(Option::unwrap_or_default).collect()
    }

    /// What the data plane is told.
    pub(crate) fn serving(&self) -> Option<LocalService> {
        let serving = self.serving.as_ref()?;
        let (groups, contexts) = self.groups();
        let models = serving.listing.models.iter();
        let sent_as = models.filter_map(|it| Some((it.name.clone(), it.sent_as.clone()?)));
        Some(LocalService {
            name: self.config.name.clone(),
            groups,
            contexts,
            sent_as: Arc::new(BTreeMap::from_iter(sent_as)),
            addrs: serving.addrs.clone(),
            accounts: self.config.accounts,
            authority: authority(&self.config),
            hides_origin: serving.listing.dialect.is_some_and(|it| it.checks_origin),
            unversioned: serving.listing.dialect.map_or(&[], |it| it.unversioned),
            cache: (serving.listing.dialect)
                .map(|it| it.cache)
                .unwrap_or_default(),
            figure_paths: serving.listing.dialect.map_or(&[], |it| it.figure_paths),
            api_key: self.config.api_key.clone(),
            max_concurrency: self.config.max_concurrency,
            signs: self.signs.clone(),
        })
    }

    /// Its identity groups, and their contexts as far as any is known. Those that matter most come
    /// last: adapters, then base models, then the operator's own.
    fn groups(&self) -> (Vec<String>, Vec<u32>) {
        let models = self.serving.iter().flat_map(|it| &*it.listing.models);
        let (mut groups, mut contexts): (Vec<_>, Vec<_>) = models
            .map(|model| (format!("model={}", model.name), model.context))
            .unzip();
        for group in &self.config.identity_groups {
            if !groups.contains(group) {
                groups.push(group.clone());
            }
        }
        if contexts.iter().all(|context| *context == 0) {
            contexts.clear();
        }
        (groups, contexts)
    }
}
