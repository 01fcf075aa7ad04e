//! Hosts in addresses, and which of them may be dialled.
//!
//! Any peer can put any address in its record. Those that mean "this machine" or "this network
//! segment" reach things that trust their neighbours, so they are dialled only on the operator's word.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;

use crate::sync::lock;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Ip(IpAddr),
    Name(String),
}

impl Host {
    pub(crate) fn parse(text: &str) -> Self {
        let bare = text.trim_start_matches('[').trim_end_matches(']');
        match bare.parse::<IpAddr>() {
            Ok(ip) => Self::Ip(ip.to_canonical()),
            Err(_) => Self::Name(text.to_owned()),
        }
    }

    pub(crate) fn of(addr: &Multiaddr) -> Option<Self> {
        match addr.iter().next()? {
            Protocol::Ip4(ip) => Some(Self::Ip(ip.into())),
            Protocol::Ip6(ip) => Some(Self::Ip(ip.to_canonical())),
            Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => {
                Some(Self::Name(name.into_owned()))
            }
            _ => None,
        }
    }

    pub(crate) fn to_multiaddr(&self) -> Multiaddr {
        match self {
            Self::Ip(ip) => (*ip).into(),
            Self::Name(name) => Protocol::Dns(name.into()).into(),
        }
    }

    /// Asks the system's resolver afresh, so that a repointed name is followed.
    pub(crate) async fn lookup(&self) -> std::io::Result<Vec<IpAddr>> {
        let name = match self {
            Self::Ip(ip) => return Ok(vec![*ip]),
            Self::Name(name) => name.as_str(),
        };
        let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name, 0))).await;
        match found.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(addrs) => Ok(addrs.map(|addr| addr.ip().to_canonical()).collect()),
            Err(cause) => Err(std::io::Error::other(format!(
                "cannot resolve {name:?}: {cause}"
            ))),
        }
    }
}

/// Whether a stranger may send us to this address.
pub(crate) fn is_ordinary(ip: IpAddr) -> bool {
    let special = match ip.to_canonical() {
        IpAddr::V4(ip) => {
            ip.is_loopback() || ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unicast_link_local() || ip.is_unspecified(),
    };
    !special && !ip.to_canonical().is_multicast()
}

/// The special addresses that the operator has named. One loopback address stands for all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Permits(Arc<Mutex<HashSet<IpAddr>>>);

impl Permits {
    pub(crate) fn grant(&self, ip: IpAddr) {
        if !is_ordinary(ip) {
            lock(&self.0).insert(ip);
        }
    }

    pub(crate) fn allow(&self, ip: IpAddr) -> bool {
        let covers = |named: &IpAddr| *named == ip || named.is_loopback() && ip.is_loopback();
        is_ordinary(ip) || lock(&self.0).iter().any(covers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_addresses_need_the_operators_word() {
        let permits = Permits::default();
        let allow = |ip: &str| permits.allow(ip.parse().unwrap());
        for ip in ["127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::"] {
            assert!(!allow(ip), "{ip}");
        }
        assert!(allow("203.0.113.1") && allow("10.0.0.1") && allow("2001:db8::1"));

        permits.grant("127.0.0.1".parse().unwrap());
        assert!(allow("127.0.0.2") && allow("::1"));
        assert!(!allow("169.254.0.1") && !allow("fe80::1") && !allow("224.0.0.1"));
    }
}
