//! Puts in place what a job needs, and submits it.

use super::{Binary, RelayState, Site, relay};
use crate::config::{Cluster, Runtime};
use crate::error::{Error, Result};
use crate::job::{Deployment, render_edf, render_node_settings, render_script, render_secrets};
use crate::shell::quote;
use crate::slurm::parse_submitted;

/// Proof that a cluster is ready for jobs. Use it while holding the lock.
pub(crate) struct Launcher<'a> {
    cluster: &'a Cluster,
    binary: &'a Binary,
    /// Whom workers dial.
    bootstraps: Vec<String>,
}

impl Site {
    /// Syncs the binary, and sees to the relays and enroot's environment file.
    pub(crate) fn prepare<'a>(
        &mut self,
        cluster: &'a Cluster,
        binary: &'a Binary,
    ) -> Result<Launcher<'a>> {
        // First, since a later release's relay means that nothing may change.
        let running = match &cluster.relay {
            Some(relay) => self.state_of(relay)?.current_id(cluster, relay),
            None => None,
        };
        self.run("hide_logs")?;
        self.sync_binary(cluster, binary)?;
        if let Runtime::Enroot {
            image, edf_path, ..
        } = &cluster.container.runtime
        {
            let text = quote(render_edf(cluster, image));
            self.run(&format!("write_edf {} {text}", edf_path.word()))?;
        }
        let bootstraps = match &cluster.relay {
            None => cluster.bootstraps.clone(),
            Some(relay) => {
                let peer_id = match running {
                    Some(peer_id) => peer_id,
                    None => self.start_relay(cluster, relay)?,
                };
                relay::check_peer_id(cluster, relay, &peer_id);
                let mut addrs = vec![relay.multiaddr(&peer_id)];
                if let Some(second) = relay.second() {
                    addrs.push(second.multiaddr(&self.keep_second_relay(cluster, &second)?));
                }
                addrs
            }
        };
        Ok(Launcher {
            cluster,
            binary,
            bootstraps,
        })
    }

    pub(crate) fn needs_relay_started(&mut self, cluster: &Cluster) -> Result<bool> {
        let Some(relay) = &cluster.relay else {
            return Ok(false);
        };
        if self.state_of(relay)?.current_id(cluster, relay).is_none() {
            return Ok(true);
        }
        let Some(second) = relay.second() else {
            return Ok(false);
        };
        Ok(match self.second_relay_state(&second)? {
            RelayState::Unreachable(_) => false,
            state => state.current_id(cluster, &second).is_none(),
        })
    }
}

impl Launcher<'_> {
    /// Asks `sbatch` whether it would take a replica, and submits none.
    pub(crate) fn try_submit(&self, site: &mut Site, deployment: &Deployment) -> Result<()> {
        let tag = deployment.tag(None, self.cluster, self.binary.id());
        let script = render_script(self.cluster, deployment, &tag, &self.bootstraps);
        site.run(&format!("try_submit {}", quote(script))).map(drop)
    }

    /// Submits one replica and returns its job ID. `fleet` is `None` for `start`.
    pub(crate) fn submit(
        &self,
        site: &mut Site,
        deployment: &Deployment,
        fleet: Option<&str>,
    ) -> Result<u64> {
        let cluster = self.cluster;
        let tag = deployment.tag(fleet, cluster, self.binary.id());
        let script = render_script(cluster, deployment, &tag, &self.bootstraps);
        let mut files = render_secrets(cluster);
        files.push(("node.yaml".into(), render_node_settings(cluster)));
        files.extend(
            cluster
                .authority
                .clone()
                .map(|text| ("ca.pem".into(), text)),
        );
        files.push(("job.sh".into(), script));
        let folder = format!(
            "\"$state\"/clusters/{}/content-{}",
            quote(&cluster.name),
            tag.content
        );
        let writes: String = (files.iter())
            .map(|(name, text)| format!("write_private {folder}/{name} {}\n", quote(text)))
            .collect();
        let output = site.run(&format!("{writes}submit {folder}/job.sh"))?;
        let unreadable = || Error::Failed(format!("sbatch named no job: {output:?}"));
        parse_submitted(&output).ok_or_else(unreadable)
    }
}
