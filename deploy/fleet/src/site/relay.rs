//! The relay on a cluster's login node.

use super::Site;
use crate::config::{Cluster, ManagedRelay};
use crate::error::{Error, Result};
use crate::fingerprint;
use crate::output::{progress, warn};
use crate::shell::quote;
use crate::slurm::Job;

/// Begins the relay's `started` file, before its fingerprint and its peer ID.
const RECORD_VERSION: &str = "otela-fleet/1";

#[derive(Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum RelayState {
    Skipped,
    /// Its login node is, for this cause. Only a second relay can be.
    Unreachable(String),
    Stopped,
    /// The process exists and does not answer.
    Degraded,
    Running {
        /// Of the settings that it was started with.
        fingerprint: String,
        peer_id: String,
    },
}

impl RelayState {
    /// Reads what `relay_status` prints.
    pub(super) fn parse(status: &str) -> Result<Self> {
        match status.split(' ').collect::<Vec<_>>()[..] {
            ["stopped"] => Ok(Self::Stopped),
            [_, version, ..] if version.contains('/') && version != RECORD_VERSION => {
                Err(Error::Failed(
                    "the relay was started by a later release of otela-fleet; upgrade this one"
                        .into(),
                ))
            }
            ["running", RECORD_VERSION, fingerprint, peer_id] => Ok(Self::Running {
                fingerprint: fingerprint.into(),
                peer_id: peer_id.into(),
            }),
            _ => Ok(Self::Degraded),
        }
    }

    /// The relay's peer ID, if it is running with today's settings.
    pub(super) fn current_id(self, cluster: &Cluster, relay: &ManagedRelay) -> Option<String> {
        match self {
            Self::Running {
                fingerprint: running,
                peer_id,
            } if running == fingerprint::of_relay(cluster, relay) => Some(peer_id),
            _ => None,
        }
    }
}

impl Site {
    pub(crate) fn relay_state(&mut self, cluster: &Cluster) -> Result<RelayState> {
        match &cluster.relay {
            Some(relay) => self.state_of(relay),
            None => Ok(RelayState::Skipped),
        }
    }

    pub(super) fn state_of(&mut self, relay: &ManagedRelay) -> Result<RelayState> {
        let status = self.run(&format!("relay_status {}", whereabouts(relay)))?;
        RelayState::parse(&status)
    }

    /// Why the relay has not joined the mesh, if it runs and has not. Call it on `ssh.host`.
    pub(crate) fn relay_trouble(&mut self, cluster: &Cluster) -> Result<Option<String>> {
        let Some(relay) = &cluster.relay else {
            return Ok(None);
        };
        let said = self.run(&format!("relay_trouble {}", relay.port))?;
        let cause = said.trim_end_matches(". Trying again");
        let remedy = match cause.contains("UnknownIssuer") {
            true => "; name your authority's certificate as `security.ca_file`",
            false => "",
        };
        Ok((!cause.is_empty()).then(|| format!("it has not joined the mesh. {cause}{remedy}")))
    }

    /// A job's script holds the peer ID that the relay had when the job was submitted.
    pub(crate) fn mark_stranded(&mut self, cluster: &Cluster, jobs: &mut [Job]) -> Result<()> {
        let Some(relay) = &cluster.relay else {
            return Ok(());
        };
        let mut script = format!("stranded {} {}", folder(relay), quote(relay.multiaddr("")));
        for job in jobs.iter().filter(|job| job.is_live()) {
            if let Some(tag) = job.tag() {
                script += &format!(
                    " {} {} {}",
                    job.id,
                    quote(&tag.cluster),
                    quote(&tag.content)
                );
            }
        }
        let stranded = self.run(&script)?;
        for job in jobs {
            job.is_stranded = stranded.lines().any(|id| id.parse() == Ok(job.id));
        }
        Ok(())
    }

    /// Starts the relay, while any earlier one drains, and returns its peer ID.
    pub(super) fn start_relay(
        &mut self,
        cluster: &Cluster,
        relay: &ManagedRelay,
    ) -> Result<String> {
        let which = relay.elsewhere.as_ref().map_or("", |_| "second ");
        progress(&self.name, format!("starting the {which}relay"));
        let mut config = relay.settings.clone();
        // The node keeps what makes its key secret in its folder: `identity-secret`, or `keys/id`.
        config.extend(relay.seed.clone().map(|seed| ("seed".into(), seed.into())));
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
            quote(format!(
                "{RECORD_VERSION} {}",
                fingerprint::of_relay(cluster, relay)
            )),
            format!("{} {}", relay.tcp_port, relay.udp_port),
            match cluster.require_signed_binary {
                true => "--set security.require_signed_binary=true".into(),
                false => String::new(),
            },
        ];
        let authority = quote(cluster.authority.as_deref().unwrap_or_default());
        let deliver = format!("write_private {}/ca.pem {authority}", folder(relay));
        let peer_id = self.run(&format!("{deliver}\nstart_relay {}", words.join(" ")))?;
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

/// As a word of bash. A second relay's has a name that the first one's login node can work out.
pub(super) fn folder(relay: &ManagedRelay) -> String {
    let (host, port) = (quote(&relay.host), relay.tcp_port);
    match relay.elsewhere {
        None => format!("\"$(relay_folder {port})\""),
        Some(_) => format!("\"$state\"/relay-second-{host}-{port}"),
    }
}

fn whereabouts(relay: &ManagedRelay) -> String {
    format!("{} {} {}", folder(relay), quote(&relay.host), relay.port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_is_read_whole_and_a_later_one_is_refused() {
        let parse =
            |state| RelayState::parse(&format!("{state} otela-fleet/1 169fd62ddf25 12D3KooW"));
        let running = RelayState::Running {
            fingerprint: "169fd62ddf25".into(),
            peer_id: "12D3KooW".into(),
        };
        assert_eq!(parse("running").unwrap(), running);
        assert_eq!(parse("degraded").unwrap(), RelayState::Degraded);
        for status in ["running otela-fleet/2 a", "degraded otela-fleet/2 a b"] {
            let refusal = RelayState::parse(status).unwrap_err().to_string();
            assert!(refusal.contains("a later release"), "{refusal}");
        }
    }
}
