//! Asks an engine whether it is healthy and which models it has.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Response, StatusCode};
use otela_common::{Endpoint, MAX_GROUP_BYTES};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::connection::{self, Connection};
use super::health::Serving;
use crate::mesh::Host;
use crate::{ServiceConfig, fetch};

const TIMEOUT: Duration = Duration::from_secs(5);
/// SGLang holds a health check until its scheduler next gives any output, which a long prompt
/// delays. It answers 503 by itself after 20 s.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(25);
const MODELS_PATH: &str = "/v1/models";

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
}

fn remedy(status: StatusCode, path: &str) -> &'static str {
    match status.as_u16() {
        401 | 403 => "; set service.api_key",
        404 if path == MODELS_PATH => "; name them in service.identity_group",
        404 => "; set service.health_path",
        _ => "",
    }
}

pub(super) fn authority(config: &ServiceConfig) -> String {
    match Host::parse(&config.host) {
        _ if config.socket.is_some() => "localhost".to_owned(),
        Host::Ip(IpAddr::V6(ip)) => format!("[{ip}]:{}", config.port),
        _ => format!("{}:{}", config.host, config.port),
    }
}

/// `known` are the addresses from the last good probe, the best first.
pub(super) async fn probe(config: &ServiceConfig, known: &[Endpoint]) -> Result<Serving, Trouble> {
    let mut addrs = addresses(config, known).await?;
    if config.health_path.is_empty() {
        connect(config, &mut addrs).await?;
    } else {
        let path = config.health_path.strip_prefix('/');
        let path = format!("/{}", path.unwrap_or(&config.health_path));
        get(config, &mut addrs, &path, HEALTH_TIMEOUT).await?;
    }
    let models = match config.name.as_str() {
        "llm" => models(config, &mut addrs).await?,
        _ => Vec::new(),
    };
    Ok(Serving { addrs, models })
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

async fn models(config: &ServiceConfig, addrs: &mut [Endpoint]) -> Result<Vec<String>, Trouble> {
    let has_groups = !config.identity_groups.is_empty();
    let models = match get(config, addrs, MODELS_PATH, TIMEOUT).await {
        Ok(reply) => parse_models(reply.body()).map_err(|cause| cause.to_string()),
        Err(Trouble::Status { status, .. }) if has_groups && status == 404 => Ok(Vec::new()),
        Err(trouble) => Err(trouble.to_string()),
    };
    match models.map_err(Trouble::ModelsUnknown)? {
        models if models.is_empty() && !has_groups => Err(Trouble::NoModels),
        models => Ok(models),
    }
}

fn parse_models(body: &[u8]) -> serde_json::Result<Vec<String>> {
    #[derive(Deserialize)]
    struct List {
        data: Option<Vec<Value>>,
    }

    let list: List = serde_json::from_slice(body)?;
    let ids = list.data.iter().flatten().flat_map(names).flatten();
    // `model=*` would be a wildcard, and claim requests for every other model.
    let ids = ids.filter(|id| id != "*" && "model=".len() + id.len() <= MAX_GROUP_BYTES);
    let mut ids: Vec<_> = ids.collect();
    ids.sort();
    ids.dedup();
    Ok(ids)
}

/// SGLang lists a LoRA adapter by its own name, but applies it to requests for `BASE:ADAPTER`.
fn names(entry: &Value) -> [Option<String>; 2] {
    let (id, base) = (entry["id"].as_str(), entry["parent"].as_str());
    let adapter = base.zip(id).filter(|_| entry["owned_by"] == "sglang");
    let adapter = adapter.map(|(base, id)| format!("{base}:{id}"));
    [id.map(str::to_owned), adapter]
}

/// Moves the address that accepts to the front.
async fn get(
    config: &ServiceConfig,
    addrs: &mut [Endpoint],
    path: &str,
    patience: Duration,
) -> Result<Response<Bytes>, Trouble> {
    let socket = connect(config, addrs).await?;
    let authority = authority(config);
    let exchange = fetch::get(socket, &authority, path, config.api_key.as_deref());
    let reply = timeout(patience, exchange)
        .await
        .map_err(|_| Trouble::Slow(patience))?;
    let reply = reply.map_err(Trouble::Broken)?;
    match reply.status() {
        status if status.is_success() => Ok(reply),
        status => Err(Trouble::Status {
            path: path.to_owned(),
            status,
        }),
    }
}

async fn connect(
    config: &ServiceConfig,
    addrs: &mut [Endpoint],
) -> Result<Box<dyn Connection>, Trouble> {
    let connected = timeout(TIMEOUT, connection::connect(addrs, config.accounts)).await;
    let connected = connected.map_err(|_| Trouble::Slow(TIMEOUT))?;
    connected.map_err(|cause| match cause.kind() {
        ErrorKind::ConnectionRefused | ErrorKind::NotFound => Trouble::Refused,
        ErrorKind::PermissionDenied if cause.raw_os_error().is_none() => Trouble::Foreign(cause),
        _ => Trouble::Broken(cause),
    })
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn odd_entries_in_a_model_list_cost_only_themselves() {
        let body =
            br#"{"data":[{"id":"b"},{"id":7},"text",{"id":"*"},{"id":"a/\u00e9"},{"id":"b"}]}"#;
        assert_eq!(parse_models(body).unwrap(), ["a/é", "b"]);
        assert!(parse_models(br#"{"data":null}"#).unwrap().is_empty());
        assert!(parse_models(b"<html>").is_err());
    }

    #[test]
    fn an_adapter_is_offered_under_the_name_that_selects_it() {
        let list = |engine: &str| {
            let base = serde_json::json!({"id": "m", "parent": null, "owned_by": engine});
            let adapter = serde_json::json!({"id": "sql", "parent": "m", "owned_by": engine});
            parse_models(format!(r#"{{"data":[{base},{adapter}]}}"#).as_bytes()).unwrap()
        };
        assert_eq!(list("vllm"), ["m", "sql"]);
        assert_eq!(list("sglang"), ["m", "m:sql", "sql"]);
    }

    /// The outcome of a health check that the engine answers after `delay`.
    async fn check_held_for(delay: Duration) -> Result<Serving, Trouble> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = ServiceConfig::new("other", listener.local_addr().unwrap().port());
        config.host = "127.0.0.1".into();
        let checked = tokio::spawn(async move { probe(&config, &[]).await });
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
