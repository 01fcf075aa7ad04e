//! The relay on a cluster's login node.

use std::fmt;

use super::Site;
use crate::config::{Cluster, ManagedRelay};
use crate::digest;
use crate::error::{Error, Result};
use crate::output::{progress, warn};
use crate::shell::quote;

#[derive(Debug, PartialEq)]
pub(crate) enum RelayState {
    Skipped,
    Stopped,
    /// The process exists and does not answer.
    Degraded,
    Running {
        /// Of the settings that it was started with.
        fingerprint: String,
        peer_id: String,
    },
}

impl Site {
    pub(crate) fn relay_state(&mut self, cluster: &Cluster) -> Result<RelayState> {
        let Some(relay) = &cluster.relay else {
            return Ok(RelayState::Skipped);
        };
        let status = self.run(&format!("relay_status {}", whereabouts(relay)))?;
        Ok(match status.split(' ').collect::<Vec<_>>()[..] {
            ["stopped"] => RelayState::Stopped,
            ["running", fingerprint, peer_id] => RelayState::Running {
                fingerprint: fingerprint.into(),
                peer_id: peer_id.into(),
            },
            _ => RelayState::Degraded,
        })
    }

    /// The relay's peer ID, if it is running with today's settings.
    pub(super) fn current_relay(
        &mut self,
        cluster: &Cluster,
        relay: &ManagedRelay,
    ) -> Result<Option<String>> {
        Ok(match self.relay_state(cluster)? {
            RelayState::Running {
                fingerprint: running,
                peer_id,
            } if running == fingerprint(cluster, relay) => Some(peer_id),
            _ => None,
        })
    }

    /// Starts the relay, in place of any earlier one, and returns its peer ID.
    pub(super) fn start_relay(
        &mut self,
        cluster: &Cluster,
        relay: &ManagedRelay,
    ) -> Result<String> {
        progress(&self.name, "starting the relay");
        let mut config = relay.settings.clone();
        config.insert("seed".into(), relay.seed.clone().into());
        config.insert(
            "bootstrap.sources".into(),
            cluster.bootstraps.clone().into(),
        );
        let home = relay.home.as_ref();
        let words = [
            whereabouts(relay),
            cluster.remote_binary.word(),
            home.map_or("\"$HOME\"".into(), |home| home.word()),
            quote(serde_json::Value::from(config)),
            fingerprint(cluster, relay),
            format!("--role relay --public-addr {}", quote(&relay.host)),
            format!("--port {} --tcpport {}", relay.port, relay.tcp_port),
            format!("--udpport {}", relay.udp_port),
            match cluster.require_signed_binary {
                true => "--set security.require_signed_binary=true".into(),
                false => String::new(),
            },
        ];
        let peer_id = self.run(&format!("start_relay {}", words.join(" ")))?;
        if peer_id.parse::<otela_common::PeerId>().is_err() {
            return Err(Error::Failed(format!(
                "the relay gave {peer_id:?} as its peer ID"
            )));
        }
        Ok(peer_id)
    }
}

/// Workers always get the real ID, but the operator may have handed the other one out.
pub(super) fn check_peer_id(cluster: &Cluster, relay: &ManagedRelay, real: &str) {
    if let Some(written) = relay.peer_id.as_ref().filter(|written| *written != real) {
        warn(format!(
            "{}: `relay.peer_id` is {written}, but the relay is {real}, which workers will use; \
             correct or remove it",
            cluster.name
        ));
    }
}

fn whereabouts(relay: &ManagedRelay) -> String {
    let (host, port, tcp_port) = (quote(&relay.host), relay.port, relay.tcp_port);
    format!("\"$(relay_folder {tcp_port})\" {host} {port}")
}

/// The binary is left out: restarting for each upgrade would cut every stream that it carries.
fn fingerprint(cluster: &Cluster, relay: &ManagedRelay) -> String {
    let mut settings =
        serde_json::json!([relay, cluster.bootstraps, cluster.require_signed_binary]);
    settings.sort_all_objects();
    digest::short(settings.to_string().as_bytes(), 12)
}

impl fmt::Display for RelayState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Skipped => "skipped",
            Self::Stopped => "stopped",
            Self::Degraded => "degraded",
            Self::Running { .. } => "running",
        })
    }
}
