//! Turns a bootstrap source into multiaddrs.

use std::io::{self, Error};
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::proto::rr::RData;
use libp2p::Multiaddr;
use libp2p::futures::future;
use reqwest::redirect::{Action, Attempt, Policy};
use serde::Deserialize;
use serde_json::Value;

use crate::config::{Source, parse_multiaddr};
use crate::fetch::{self, MAX_REPLY_BYTES};
use crate::net::{Host, Permits};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ADDRS: usize = 256;
const MAX_REDIRECTS: usize = 3;
const MAX_TXT_LOOKUPS: usize = 16;

pub(super) async fn resolve(source: &Source, permits: &Permits) -> io::Result<Vec<Multiaddr>> {
    let read = async {
        match source {
            Source::Addr(addr) => Ok((vec![addr.clone()], true)),
            Source::DnsAddr(host) => Ok((read_dnsaddr(host).await?, true)),
            Source::List(url) => read_list(url).await,
        }
    };
    let read = tokio::time::timeout(TIMEOUT, read).await;
    let (mut addrs, operators_own) = read.map_err(|_| Error::other("no answer in 5s"))??;
    addrs.truncate(MAX_ADDRS);
    if addrs.is_empty() {
        return Err(Error::other(
            "it lists no node; a head lists itself only if it has a public-addr",
        ));
    }
    if operators_own {
        let hosts: Vec<_> = addrs.iter().filter_map(Host::of).collect();
        // A name that does not resolve is reported when it is dialled.
        let ips = future::join_all(hosts.iter().map(Host::lookup)).await;
        ips.into_iter()
            .flatten()
            .flatten()
            .for_each(|ip| permits.grant(ip));
    }
    Ok(addrs)
}

/// Also says whether the list came from this machine. Any other repeats what strangers claim.
async fn read_list(url: &str) -> io::Result<(Vec<Multiaddr>, bool)> {
    #[derive(Deserialize)]
    struct List {
        bootstraps: Option<Vec<String>>,
    }

    let client = fetch::with_https().redirect(Policy::custom(redirect));
    let mut reply = fetch::send(client, None, |it| it.get(url)).await?;
    let (status, body) = (
        reply.status(),
        fetch::read(&mut reply, MAX_REPLY_BYTES).await?,
    );
    if !status.is_success() {
        let refusal: Value = serde_json::from_slice(&body).unwrap_or_default();
        let why = refusal["error"].as_str();
        let why = why.map(|why| format!(": {:.200}", why.escape_debug().to_string()));
        let why = why.unwrap_or_default();
        return Err(Error::other(format!("it answered {status}{why}")));
    }
    let text = otela_common::decode_text(&body).map_err(Error::other)?;
    let list: List = serde_json::from_str(&text).map_err(|cause| {
        Error::other(format!(
            "its reply is not {{\"bootstraps\":[...]}}: {cause}"
        ))
    })?;
    let entries = list.bootstraps.into_iter().flatten();
    let addrs = entries.filter_map(|entry| match parse_multiaddr(entry.trim()) {
        Ok(Source::Addr(addr)) => Some(addr),
        _ => None,
    });
    let is_local = reply.remote_addr().is_some_and(|it| it.ip().is_loopback());
    Ok((addrs.collect(), is_local))
}

/// Follows a redirect only on the host that the operator named, and never from HTTPS to HTTP.
fn redirect(attempt: Attempt) -> Action {
    let (earlier, to) = (attempt.previous(), attempt.url());
    let is_safe = earlier.iter().all(|from| {
        from.host() == to.host() && (to.scheme() == "https" || from.scheme() != "https")
    });
    match is_safe {
        false => attempt.stop(),
        true if earlier.len() > MAX_REDIRECTS => attempt.error("it redirects too often"),
        true => attempt.follow(),
    }
}

async fn read_dnsaddr(host: &str) -> io::Result<Vec<Multiaddr>> {
    // A new resolver has no cache, so a repointed name is seen at once.
    let resolver = TokioResolver::builder_tokio().and_then(|builder| builder.build());
    dnsaddr_with(&resolver.map_err(Error::other)?, host).await
}

async fn dnsaddr_with(resolver: &TokioResolver, host: &str) -> io::Result<Vec<Multiaddr>> {
    let (mut hosts, mut addrs, mut failure) = (vec![host.to_owned()], Vec::new(), None);
    for _ in 0..MAX_TXT_LOOKUPS {
        let Some(host) = hosts.pop() else { break };
        let found = match resolver.txt_lookup(format!("_dnsaddr.{host}")).await {
            Ok(found) => found,
            Err(cause) => {
                failure = Some(format!("no TXT record of _dnsaddr.{host}: {cause}"));
                continue;
            }
        };
        for record in found.answers() {
            let RData::TXT(txt) = &record.data else {
                continue;
            };
            // A value of more than 255 bytes comes in pieces.
            let text = txt.txt_data.concat();
            let text = String::from_utf8_lossy(&text);
            match text.strip_prefix("dnsaddr=").map(parse_multiaddr) {
                Some(Ok(Source::Addr(addr))) => addrs.push(addr),
                Some(Ok(Source::DnsAddr(host))) => hosts.push(host),
                _ => {}
            }
        }
    }
    match failure {
        Some(failure) if addrs.is_empty() => Err(Error::other(failure)),
        _ => Ok(addrs),
    }
}

#[cfg(test)]
mod tests {
    use axum::response::Redirect;
    use axum::routing::get;

    use super::*;

    #[tokio::test]
    async fn a_redirect_is_followed_only_on_the_same_host_and_not_for_ever() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let renamed = format!("http://localhost:{}/list", addr.port());
        let server = axum::Router::new()
            .route("/list", get(r#"{"bootstraps":[]}"#))
            .route("/near", get(Redirect::temporary("/list")))
            .route("/away", get(Redirect::temporary(&renamed)))
            .route("/loop", get(Redirect::temporary("/loop")));
        tokio::spawn(axum::serve(listener, server).into_future());
        let read = async |path| read_list(&format!("http://{addr}/{path}")).await;
        assert_eq!(read("near").await.unwrap(), (vec![], true));
        for (path, error) in [
            ("away", "it answered 307 Temporary Redirect"),
            ("loop", "it redirects too often"),
        ] {
            assert_eq!(read(path).await.unwrap_err().to_string(), error);
        }
    }
}
