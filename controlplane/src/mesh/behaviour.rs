//! The libp2p protocols that a node speaks.

use std::time::Duration;

use libp2p::core::upgrade::Version;
use libp2p::swarm::NetworkBehaviour;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::{Swarm, dcutr, noise, relay, swarm};
use otela_common::Observer;

use super::gate::Gate;
use super::limits::{Limits, MAX_INBOUND};
use super::nested::Nested;
use super::streams::Streams;
use super::transport;
use crate::Config;
use crate::net::Permits;

/// There is no value for "unlimited". This outlasts a clock that was reset to 1970.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(NetworkBehaviour)]
pub(super) struct Behaviour {
    // First, so that the others never hear of a connection that it refuses.
    limits: Limits,
    pub(super) streams: Streams,
    pub(super) relay_client: Nested<relay::client::Behaviour>,
    pub(super) relay_server: Toggle<Nested<relay::Behaviour>>,
    hole_punching: dcutr::Behaviour,
}

pub(super) fn swarm(
    config: &Config,
    permits: &Permits,
    observer: Observer,
) -> Result<Swarm<Behaviour>, noise::Error> {
    let id = config.keypair.public().to_peer_id();
    let (circuits, relay_client) = relay::client::new(id);
    let relay_server = || Nested::new(relay::Behaviour::new(id, relay_limits()));
    let behaviour = Behaviour {
        limits: Limits::default(),
        streams: Streams::default(),
        relay_client: Nested::new(relay_client),
        relay_server: config.relays_circuits().then(relay_server).into(),
        hole_punching: dcutr::Behaviour::new(id),
    };
    let gate = Gate::new(config);
    let transport = transport::build(&config.keypair, circuits, permits, gate, observer)?;
    // A stream's first bytes leave with its protocol's name, which saves each link a round trip.
    let settings = swarm::Config::with_tokio_executor()
        .with_substream_upgrade_protocol_override(Version::V1Lazy);
    Ok(Swarm::new(transport, behaviour, id, settings))
}

/// libp2p's defaults suit a brief introduction before hole punching. Ours carry the traffic.
fn relay_limits() -> relay::Config {
    relay::Config {
        max_reservations: MAX_INBOUND,
        // One ends with its connection. libp2p would renew it by comparing two wall clocks.
        reservation_duration: FOR_EVER,
        max_circuits: 4 * MAX_INBOUND,
        max_circuits_per_peer: MAX_INBOUND,
        max_circuit_duration: FOR_EVER,
        max_circuit_bytes: 0,
        // These count by IP address, and a whole cluster can share one.
        reservation_rate_limiters: Vec::new(),
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    }
}
