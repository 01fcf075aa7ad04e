//! Where a node's first peers are found.

use std::fmt;

use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId};

/// A multiaddr, the URL of a list of them, or a `dnsaddr://` name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootstrapSource(pub(crate) Source);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Addr(Multiaddr),
    List(String),
    DnsAddr(String),
}

/// Text that is no bootstrap source.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a bootstrap source: {reason}")]
pub struct BootstrapError {
    text: String,
    reason: String,
}

const FORMS: &str = "write /ip4/ADDRESS/tcp/PORT/p2p/PEER_ID, an http(s):// URL or dnsaddr://HOST";

impl BootstrapSource {
    /// Whether it is an address of the node with this ID.
    pub fn names(&self, id: PeerId) -> bool {
        matches!(&self.0, Source::Addr(addr) if addr.iter().last() == Some(Protocol::P2p(id)))
    }

    /// Reads sources separated by commas, semicolons or white space, or a JSON array of them.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, BootstrapError> {
        let error = |text: &str, reason| BootstrapError {
            text: text.to_owned(),
            reason,
        };
        let items: Vec<String> = if text.trim_start().starts_with('[') {
            serde_json::from_str(text)
                .map_err(|cause| error(text, format!("not a JSON array of strings ({cause})")))?
        } else {
            vec![text.to_owned()]
        };
        items
            .iter()
            .flat_map(|item| item.split(|c: char| c == ',' || c == ';' || c.is_whitespace()))
            .filter(|item| !item.is_empty())
            .map(|item| parse(item).map(Self).map_err(|reason| error(item, reason)))
            .collect()
    }
}

fn parse(text: &str) -> Result<Source, String> {
    if text.starts_with('/') {
        return parse_multiaddr(text);
    }
    let (scheme, rest) = text.split_once("://").ok_or(FORMS)?;
    let uri: axum::http::Uri = text.parse().map_err(|cause| format!("{cause}; {FORMS}"))?;
    match (scheme.to_ascii_lowercase().as_str(), uri.host()) {
        ("http" | "https", Some(_)) => Ok(Source::List(text.to_owned())),
        ("dnsaddr", Some(host)) if rest.trim_end_matches('/') == host => {
            Ok(Source::DnsAddr(host.to_owned()))
        }
        _ => Err(FORMS.to_owned()),
    }
}

pub(crate) fn parse_multiaddr(text: &str) -> Result<Source, String> {
    let addr: Multiaddr = text.parse().map_err(|cause| format!("{cause}; {FORMS}"))?;
    match (addr.iter().next(), addr.iter().last()) {
        (Some(Protocol::Dnsaddr(host)), _) => Ok(Source::DnsAddr(host.into_owned())),
        _ if addr.iter().any(|part| part == Protocol::Quic) => {
            Err("/quic is obsolete; write /quic-v1".to_owned())
        }
        (Some(Protocol::P2p(_)), _) => Err(format!("it has no address; {FORMS}")),
        (_, Some(Protocol::P2p(_))) => Ok(Source::Addr(addr)),
        _ => Err("it must end in /p2p/PEER_ID, which that node logs at start-up".to_owned()),
    }
}

impl fmt::Display for BootstrapSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Addr(addr) => addr.fmt(f),
            Source::List(url) => url.fmt(f),
            Source::DnsAddr(host) => write!(f, "dnsaddr://{host}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use libp2p::PeerId;

    use super::*;

    fn parsed(text: &str) -> Result<Vec<String>, String> {
        let sources = BootstrapSource::parse_list(text).map_err(|error| error.to_string())?;
        Ok(sources.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn every_separator_and_a_json_array_give_the_same_list() {
        let addr = format!("/ip4/203.0.113.1/tcp/1/p2p/{}", PeerId::random());
        let list = [&addr, "https://example.org/b", "dnsaddr://example.org"];
        let json = serde_json::to_string(&list).unwrap();
        for text in [list.join(","), list.join(" ; "), list.join("\r\n"), json] {
            assert_eq!(parsed(&text).unwrap(), list);
        }
        assert!(parsed(" ").unwrap().is_empty());
    }

    #[test]
    fn a_bad_source_is_named_with_its_remedy() {
        for (text, remedy) in [
            ("/ip4/203.0.113.1/tcp/1", "/p2p/PEER_ID"),
            ("203.0.113.1:43905", "/ip4/ADDRESS"),
            ("/ip4/203.0.113.1/udp/1/quic", "/quic-v1"),
            ("ftp://example.org", "http(s)://"),
            ("[1]", "JSON array"),
        ] {
            let error = parsed(text).unwrap_err();
            assert!(error.contains(text) && error.contains(remedy), "{error}");
        }
    }
}
