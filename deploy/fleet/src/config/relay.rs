//! A cluster file's `relay` section.

use std::net::IpAddr;

use super::node_settings::{Settings, settings};
use super::security::Security;
use crate::error::Result;
use crate::shell::RemoteText;
use crate::yaml::Field;
use crate::yaml::kinds::{self, Kind, PORT, REMOTE_PATH, SEED, SSH_HOST, SWITCH, TEXT};

#[derive(Clone, Debug)]
pub(crate) struct ManagedRelay {
    /// Without one, the relay makes a key and keeps it.
    pub(crate) seed: Option<String>,
    /// What the operator believes the seed gives.
    pub(crate) peer_id: Option<String>,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tcp_port: u16,
    pub(crate) udp_port: u16,
    pub(crate) home: Option<RemoteText>,
    pub(crate) settings: Settings,
    /// The login node of a second relay. The first runs on `ssh.host`.
    pub(crate) elsewhere: Option<String>,
    second: Option<Second>,
}

/// Where the second relay runs.
#[derive(Clone, Debug)]
struct Second {
    ssh_host: String,
    host: String,
    /// For HTTP, TCP and UDP.
    ports: [u16; 3],
}

const ADDRESS: Kind<String> = Kind {
    expected: "the login node's IP address or DNS name, as compute nodes reach it",
    parse: |text| kinds::word(text, ".-:"),
};

impl ManagedRelay {
    pub(super) fn read(relay: Field, security: &Security) -> Result<Option<Self>> {
        let relay = relay.with_keys(&[
            "seed",
            "peer_id",
            "host_ip",
            "port",
            "tcp_port",
            "udp_port",
            "home_override",
            "bootstrap",
            "skip",
            "settings",
            "second",
        ])?;
        if !relay.is_written() {
            let remedy = "is missing; describe the relay, or give it `skip: true` and `bootstrap`";
            return Err(relay.error(remedy));
        }
        if relay.get("skip").optional(&SWITCH)? == Some(true) {
            return Ok(None);
        }
        let (port, tcp_port) = (relay.get("port").required(&PORT)?, relay.get("tcp_port"));
        if tcp_port.required(&PORT)? == port {
            return Err(tcp_port.error("is the same as `relay.port`; choose another"));
        }
        let host = relay.get("host_ip").required(&ADDRESS)?;
        let (tcp_port, udp_port) = (
            tcp_port.required(&PORT)?,
            relay.get("udp_port").required(&PORT)?,
        );
        Ok(Some(Self {
            elsewhere: None,
            second: Second::read(relay.get("second"), &host, [port, tcp_port, udp_port])?,
            seed: relay.get("seed").optional(&SEED)?,
            peer_id: relay.get("peer_id").optional(&TEXT)?,
            host,
            port,
            tcp_port,
            udp_port,
            home: relay.get("home_override").optional(&REMOTE_PATH)?,
            settings: settings(&relay.get("settings"), security, &[])?,
        }))
    }

    /// The second relay, which has the first one's settings and a key of its own.
    pub(crate) fn second(&self) -> Option<Self> {
        let Second {
            ssh_host,
            host,
            ports: [port, tcp_port, udp_port],
        } = self.second.clone()?;
        Some(Self {
            seed: None,
            peer_id: None,
            host,
            port,
            tcp_port,
            udp_port,
            elsewhere: Some(ssh_host),
            second: None,
            ..self.clone()
        })
    }

    /// Where workers dial it.
    pub(crate) fn multiaddr(&self, peer_id: &str) -> String {
        let family = match self.host.parse() {
            Ok(IpAddr::V4(_)) => "ip4",
            Ok(IpAddr::V6(_)) => "ip6",
            Err(_) => "dns",
        };
        let Self { host, tcp_port, .. } = self;
        format!("/{family}/{host}/tcp/{tcp_port}/p2p/{peer_id}")
    }
}

impl Second {
    fn read(second: Field, first_host: &str, first_ports: [u16; 3]) -> Result<Option<Self>> {
        const PORTS: [&str; 3] = ["port", "tcp_port", "udp_port"];
        let second = second.with_keys(&["ssh_host", "host_ip", "port", "tcp_port", "udp_port"])?;
        if !second.has_value() {
            return Ok(None);
        }
        let host = second.get("host_ip").required(&ADDRESS)?;
        let mut ports = first_ports;
        for (key, port) in PORTS.into_iter().zip(&mut ports) {
            *port = second.get(key).optional(&PORT)?.unwrap_or(*port);
        }
        if ports[0] == ports[1] {
            return Err(second.error("has one port as `port` and `tcp_port`; choose another"));
        }
        if host == first_host && ports.iter().any(|port| first_ports.contains(port)) {
            let remedy = "has the first relay's `host_ip`, so it needs three ports of its own";
            return Err(second.error(remedy));
        }
        Ok(Some(Self {
            ssh_host: second.get("ssh_host").required(&SSH_HOST)?,
            host,
            ports,
        }))
    }
}
