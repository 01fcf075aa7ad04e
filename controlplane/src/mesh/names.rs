//! The addresses of the host names in peers' records.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::net::Host;

const NAME_LIFETIME: Duration = Duration::from_secs(60);
const MAX_NAMES: usize = 4096;
const MAX_LOOKUPS: usize = 16;

/// Answers for peers' host names at once, from lookups that run behind.
#[derive(Debug, Default)]
pub(super) struct Names {
    known: HashMap<String, (Vec<IpAddr>, Instant)>,
    running: HashSet<String>,
    unstarted: Vec<String>,
}

impl Names {
    pub(super) fn ips(&mut self, host: &Host, now: Instant) -> Vec<IpAddr> {
        let name = match host {
            Host::Ip(ip) => return vec![*ip],
            Host::Name(name) => name,
        };
        let known = self.known.get(name);
        let stale = known.is_none_or(|(_, at)| now >= *at + NAME_LIFETIME);
        if stale && self.running.len() < MAX_LOOKUPS && self.running.insert(name.clone()) {
            self.unstarted.push(name.clone());
        }
        known.map_or_else(Vec::new, |(ips, _)| ips.clone())
    }

    pub(super) fn poll_lookup(&mut self) -> Option<String> {
        self.unstarted.pop()
    }

    pub(super) fn handle_lookup(&mut self, name: String, ips: Vec<IpAddr>, now: Instant) {
        if self.known.len() >= MAX_NAMES {
            self.known.retain(|_, (_, at)| now < *at + NAME_LIFETIME);
        }
        self.running.remove(&name);
        self.known.insert(name, (ips, now));
    }
}
