//! Asks an engine whether it is healthy and awake, what it is, and which models it has.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Response, StatusCode};
use otela_common::Endpoint;
use otela_common::dialect::{Dialect, ModelList, has_unused_slots};
use tokio::time::timeout;

use super::health::Health;
use crate::ServiceConfig;
use crate::engine::{self, Connection, Listing, Serving, authority};
use crate::net::Host;

const TIMEOUT: Duration = Duration::from_secs(5);
/// SGLang holds a health check until its scheduler next gives any output, which a long prompt
/// delays. It answers 503 by itself after 20 s.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(25);
/// A request for a few tokens may wait for others, or for its model to load.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_ANSWER_BYTES: usize = 1 << 20;
const MODELS_PATH: &str = "/v1/models";
/// About ten thousand of vLLM's entries.
const MAX_LIST_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Trouble {
    #[error("nothing listens there")]
    Refused,
    #[error("{0}; if that is your engine, name its account as service.user")]
    Foreign(io::Error),
    #[error("it did not answer within {0:?}")]
    Slow(Duration),
    #[error("{0}")]
    Broken(io::Error),
    #[error("{path} answered {status}{}", remedy(*status, path))]
    Status { path: String, status: StatusCode },
    #[error("cannot read its models: {0}")]
    ModelsUnknown(String),
    #[error("{MODELS_PATH} lists no model")]
    NoModels,
    #[error("it is asleep or paused")]
    Asleep(&'static Dialect),
}

fn remedy(status: StatusCode, path: &str) -> &'static str {
    match status.as_u16() {
        401 | 403 => "; set service.api_key",
        404 if path == MODELS_PATH => "; name them in service.identity_group",
        404 => "; set service.health_path",
        _ => "",
    }
}

/// One whole check. `health` has what the earlier ones found.
pub(super) async fn check(config: &ServiceConfig, health: &Health) -> Result<Serving, Trouble> {
    let known = health.last().map_or(&[][..], |last| &last.addrs);
    let mut probe = Probe::new(config, addresses(config, known).await?);
    let health_path = probe.check_health(health.last()).await?;
    // An engine that is waking may be too busy to say so.
    if let Some(dialect) = health.asleep()
        && let Ok(Some(true)) | Err(_) = probe.is_asleep(dialect).await
    {
        return Err(Trouble::Asleep(dialect));
    }
    let listing = probe.list().await?;
    let can_sleep = match listing.dialect {
        Some(dialect) => match probe.is_asleep(dialect).await {
            Ok(Some(true)) => return Err(Trouble::Asleep(dialect)),
            Ok(told) => told.is_some(),
            Err(_) => true,
        },
        None => false,
    };
    Ok(Serving {
        addrs: probe.addrs,
        health_path,
        listing,
        can_sleep,
    })
}

async fn addresses(config: &ServiceConfig, known: &[Endpoint]) -> Result<Vec<Endpoint>, Trouble> {
    if let Some(path) = &config.socket {
        return Ok(vec![Endpoint::Unix(path.clone())]);
    }
    let mut ips = match Host::parse(&config.host).lookup().await {
        Ok(ips) => ips,
        Err(_) if !known.is_empty() => return Ok(known.to_vec()),
        Err(cause) => return Err(Trouble::Broken(cause)),
    };
    let addr = |ip| Endpoint::Tcp(SocketAddr::new(ip, config.port));
    // Most engines listen on IPv4 only, and another program may have the same port on IPv6.
    ips.sort_by_key(|ip| (Some(&addr(*ip)) != known.first(), ip.is_ipv6(), *ip));
    ips.dedup();
    Ok(ips.into_iter().map(addr).collect())
}

/// Asks one engine. The address that accepts moves to the front.
pub(super) struct Probe<'a> {
    config: &'a ServiceConfig,
    addrs: Vec<Endpoint>,
}

impl<'a> Probe<'a> {
    pub(super) fn new(config: &'a ServiceConfig, addrs: Vec<Endpoint>) -> Self {
        Self { config, addrs }
    }

    /// Returns the path to try first next time.
    async fn check_health(&mut self, last: Option<&Serving>) -> Result<&'static str, Trouble> {
        let (config, usual) = (self.config, Dialect::generic().health_path);
        if let Some(given) = &config.health_path {
            if given.is_empty() {
                self.connect().await?;
            } else {
                let path = format!("/{}", given.strip_prefix('/').unwrap_or(given));
                self.get_ok(&path, HEALTH_TIMEOUT).await?;
            }
            return Ok(usual);
        }
        let named = config.engine.map(|engine| engine.health_path);
        let path = named.or(last.map(|it| it.health_path)).unwrap_or(usual);
        let Err(trouble) = self.get_ok(path, HEALTH_TIMEOUT).await else {
            return Ok(path);
        };
        // The path may be another engine's than the one that has the port now.
        let is_wrong = |status| status == StatusCode::NOT_FOUND || path != usual;
        if named.is_some() || !matches!(trouble, Trouble::Status { status, .. } if is_wrong(status))
        {
            return Err(trouble);
        }
        match self.list().await.map(|listing| listing.dialect) {
            Ok(Some(engine)) if engine.health_path != path => {
                self.get_ok(engine.health_path, HEALTH_TIMEOUT).await?;
                Ok(engine.health_path)
            }
            Err(Trouble::NoModels) => Err(Trouble::NoModels),
            _ => Err(trouble),
        }
    }

    pub(super) async fn list(&mut self) -> Result<Listing, Trouble> {
        let mut listing = Listing {
            dialect: self.config.engine,
            ..Listing::default()
        };
        if self.config.name != "llm" {
            return Ok(listing);
        }
        let has_groups = !self.config.identity_groups.is_empty();
        let list = match self.get_ok(MODELS_PATH, TIMEOUT).await {
            Ok(body) if body.len() >= MAX_LIST_BYTES => {
                listing.is_cut = true;
                Ok(ModelList::parse_start(&body))
            }
            Ok(body) => ModelList::parse(&body).map_err(|cause| cause.to_string()),
            Err(Trouble::Status { status, .. }) if has_groups && status == 404 => {
                Ok(ModelList::default())
            }
            Err(trouble) => Err(trouble.to_string()),
        };
        let list = list.map_err(Trouble::ModelsUnknown)?;
        let dialect = *listing.dialect.get_or_insert_with(|| Dialect::of(&list));
        let details = match dialect.details_path {
            Some(path) => self.get_ok(path, TIMEOUT).await.unwrap_or_default(),
            None => Bytes::new(),
        };
        listing.models = dialect.models(&list, &details).into();
        match listing.models.is_empty() && !has_groups {
            true => Err(Trouble::NoModels),
            false => Ok(listing),
        }
    }

    /// `None` if the engine does not tell.
    pub(super) async fn is_asleep(&mut self, dialect: &Dialect) -> Result<Option<bool>, Trouble> {
        let Some(sleep) = &dialect.sleep else {
            return Ok(None);
        };
        let reply = self.get(sleep.path, TIMEOUT).await?;
        Ok((sleep.is_asleep)(reply.status().as_u16(), reply.body()))
    }

    /// Whether an engine with one cache for all has had no prompt since it started.
    pub(super) async fn is_unused(&mut self) -> bool {
        (self.get_ok("/slots", TIMEOUT).await).is_ok_and(|body| has_unused_slots(&body))
    }

    async fn get_ok(&mut self, path: &str, patience: Duration) -> Result<Bytes, Trouble> {
        let reply = self.get(path, patience).await?;
        match reply.status() {
            status if status.is_success() => Ok(reply.into_body()),
            status => Err(Trouble::Status {
                path: path.to_owned(),
                status,
            }),
        }
    }

    async fn get(&mut self, path: &str, patience: Duration) -> Result<Response<Bytes>, Trouble> {
        self.ask(path, None, MAX_LIST_BYTES, patience).await
    }

    pub(super) async fn post(
        &mut self,
        path: &str,
        json: Vec<u8>,
    ) -> Result<Response<Bytes>, Trouble> {
        (self.ask(path, Some(json), MAX_ANSWER_BYTES, ANSWER_TIMEOUT)).await
    }

    async fn ask(
        &mut self,
        path: &str,
        json: Option<Vec<u8>>,
        limit: usize,
        patience: Duration,
    ) -> Result<Response<Bytes>, Trouble> {
        let socket = self.connect().await?;
        let (authority, key) = (authority(self.config), self.config.api_key.as_deref());
        let exchange = engine::ask(socket, &authority, (path, json), key, limit);
        let reply = timeout(patience, exchange).await;
        (reply.map_err(|_| Trouble::Slow(patience))?).map_err(Trouble::Broken)
    }

    pub(super) async fn connect(&mut self) -> Result<Box<dyn Connection>, Trouble> {
        let connecting = engine::connect(&mut self.addrs, self.config.accounts);
        let connected = timeout(TIMEOUT, connecting).await;
        let connected = connected.map_err(|_| Trouble::Slow(TIMEOUT))?;
        connected.map_err(|cause| match cause.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::NotFound => Trouble::Refused,
            ErrorKind::PermissionDenied if cause.raw_os_error().is_none() => {
                Trouble::Foreign(cause)
            }
            _ => Trouble::Broken(cause),
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// The outcome of a health check that the engine answers after `delay`.
    async fn check_held_for(delay: Duration) -> Result<Serving, Trouble> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = ServiceConfig::new("other", listener.local_addr().unwrap().port());
        config.host = "127.0.0.1".into();
        let checked = tokio::spawn(async move { check(&config, &Health::default()).await });
        let (mut socket, _) = listener.accept().await.unwrap();
        assert_ne!(socket.read(&mut [0; 1024]).await.unwrap(), 0);
        // The clock is stopped only here: it would otherwise jump whenever a socket is waited for.
        tokio::time::pause();
        tokio::time::sleep(delay).await;
        tokio::time::resume();
        let _ = (socket.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")).await;
        checked.await.unwrap()
    }

    #[tokio::test]
    async fn a_health_check_may_take_as_long_as_sglang_allows_itself_and_no_longer() {
        assert!(check_held_for(Duration::from_secs(21)).await.is_ok());
        let hung = check_held_for(Duration::from_secs(26)).await.unwrap_err();
        assert_eq!(hung.to_string(), "it did not answer within 25s");
    }
}
