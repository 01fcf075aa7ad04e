//! Asks an engine whether it is healthy and which models it has.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{Response, StatusCode};
use otela_common::MAX_GROUP_BYTES;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::health::Serving;
use crate::mesh::Host;
use crate::{ServiceConfig, fetch};

const TIMEOUT: Duration = Duration::from_secs(5);
const MODELS_PATH: &str = "/v1/models";

#[derive(Debug, thiserror::Error)]
pub(super) enum Trouble {
    #[error("nothing listens on that port")]
    Refused,
    #[error("it did not answer within {TIMEOUT:?}")]
    Slow,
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
        Host::Ip(IpAddr::V6(ip)) => format!("[{ip}]:{}", config.port),
        _ => format!("{}:{}", config.host, config.port),
    }
}

/// `known` are the addresses from the last good probe, the best first.
pub(super) async fn probe(
    config: &ServiceConfig,
    known: &[SocketAddr],
) -> Result<Serving, Trouble> {
    let ips = Host::parse(&config.host).lookup().await;
    let mut addrs: Vec<_> = match ips {
        Ok(ips) => ips.into_iter().map(|ip| (ip, config.port).into()).collect(),
        Err(_) if !known.is_empty() => known.to_vec(),
        Err(cause) => return Err(Trouble::Broken(cause)),
    };
    // Most engines listen on IPv4 only, and another program may have the same port on IPv6.
    addrs.sort_by_key(|addr| (Some(addr) != known.first(), addr.is_ipv6(), *addr));
    addrs.dedup();

    if config.health_path.is_empty() {
        let connected = timeout(TIMEOUT, connect(&mut addrs)).await;
        connected.map_err(|_| Trouble::Slow)??;
    } else {
        let path = config.health_path.strip_prefix('/');
        let path = format!("/{}", path.unwrap_or(&config.health_path));
        get(config, &mut addrs, &path).await?;
    }
    let models = match config.name.as_str() {
        "llm" => models(config, &mut addrs).await?,
        _ => Vec::new(),
    };
    Ok(Serving { addrs, models })
}

async fn models(config: &ServiceConfig, addrs: &mut [SocketAddr]) -> Result<Vec<String>, Trouble> {
    let has_groups = !config.identity_groups.is_empty();
    let models = match get(config, addrs, MODELS_PATH).await {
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
        data: Option<Vec<serde_json::Value>>,
    }

    let list: List = serde_json::from_slice(body)?;
    let ids = list
        .data
        .iter()
        .flatten()
        .filter_map(|it| it["id"].as_str());
    // `model=*` would be a wildcard, and claim requests for every other model.
    let ids = ids.filter(|id| *id != "*" && "model=".len() + id.len() <= MAX_GROUP_BYTES);
    let mut ids: Vec<_> = ids.map(str::to_owned).collect();
    ids.sort();
    ids.dedup();
    Ok(ids)
}

/// Moves the address that accepts to the front.
async fn get(
    config: &ServiceConfig,
    addrs: &mut [SocketAddr],
    path: &str,
) -> Result<Response<Bytes>, Trouble> {
    let exchange = async {
        let socket = connect(addrs).await?;
        let reply = fetch::get(socket, &authority(config), path, config.api_key.as_deref()).await;
        reply.map_err(Trouble::Broken)
    };
    let reply = timeout(TIMEOUT, exchange)
        .await
        .map_err(|_| Trouble::Slow)??;
    match reply.status() {
        status if status.is_success() => Ok(reply),
        status => Err(Trouble::Status {
            path: path.to_owned(),
            status,
        }),
    }
}

async fn connect(addrs: &mut [SocketAddr]) -> Result<TcpStream, Trouble> {
    let mut trouble = None;
    for at in 0..addrs.len() {
        match TcpStream::connect(addrs[at]).await {
            Ok(socket) => {
                addrs[..=at].rotate_right(1);
                return Ok(socket);
            }
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                trouble.get_or_insert(Trouble::Refused);
            }
            Err(cause) => {
                trouble.get_or_insert(Trouble::Broken(cause));
            }
        }
    }
    Err(trouble.unwrap_or(Trouble::Refused))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_entries_in_a_model_list_cost_only_themselves() {
        let body =
            br#"{"data":[{"id":"b"},{"id":7},"text",{"id":"*"},{"id":"a/\u00e9"},{"id":"b"}]}"#;
        assert_eq!(parse_models(body).unwrap(), ["a/é", "b"]);
        assert!(parse_models(br#"{"data":null}"#).unwrap().is_empty());
        assert!(parse_models(b"<html>").is_err());
    }
}
