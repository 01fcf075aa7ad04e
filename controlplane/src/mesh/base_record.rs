//! The parts of this node's record that are fixed at start-up.

use super::clock::Clock;
use crate::Config;
use crate::net::Listening;
use crate::table::Record;

pub(super) fn base_record(config: &Config, listening: &Listening) -> Record {
    let id = config.keypair.public().to_peer_id();
    let now = Clock::read().unix_seconds;
    Record {
        role: config.effective_role(),
        addrs: Vec::from_iter(listening.advertised.iter().map(ToString::to_string)),
        relaying: config.relays_circuits(),
        closes_circuits: true,
        public_addr: config.public_addr.clone(),
        tcp_port: listening.tcp_port,
        http_port: config.http_port,
        link_capacity: config.link_capacity,
        link_name: config.link_name.clone(),
        build_attestation: config.security.build.clone(),
        identity_attestation: config.security.attestation(id, now.cast_signed()),
        ..Record::default()
    }
}
