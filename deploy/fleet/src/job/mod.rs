//! What a deployment is called, and the files that make up one of its jobs.

mod edf;
mod guard;
mod script;
#[cfg(test)]
mod tests;

pub(crate) use edf::render_edf;
pub(crate) use script::{load_modules, render_script};

use crate::config::{Cluster, Preset};
use crate::shell::quote;
use crate::slurm::{NAME_PREFIX, Tag, model_tag};
use crate::{digest, fingerprint};

/// One command on one preset. Its jobs are replicas of each other.
#[derive(Clone, Debug)]
pub(crate) struct Deployment {
    pub(crate) backend: String,
    pub(crate) cmd: String,
    pub(crate) preset: Preset,
    /// The model on whose demand it scales. No job has to restart for it.
    pub(crate) model: Option<String>,
}

impl Deployment {
    /// As OpenTela names it.
    pub(crate) fn job_name(&self) -> String {
        let hashed = format!("{}{}", self.cmd, self.preset.name);
        let hash = digest::short(hashed.as_bytes(), 8);
        format!("{NAME_PREFIX}{}-{hash}", self.backend)
    }

    /// What is probably wrong with the command, as the rest of a sentence about it.
    pub(crate) fn doubt(&self, cluster: &Cluster) -> Option<&'static str> {
        let cmd = &self.cmd;
        let lines = || cmd.lines().map(str::trim);
        let is_broken_off =
            |(before, line): (&str, &str)| line.starts_with("--") && !before.ends_with('\\');
        if cmd.contains(" \\ ") {
            Some(
                "has a space after a `\\`, so the line does not continue; in YAML, write \
                 `cmd: |` and end each line at its `\\`",
            )
        } else if lines().zip(lines().skip(1)).any(is_broken_off) {
            Some("has a line that starts with a flag; end the line before it with `\\`")
        } else if [" \u{2013}", " \u{2014}", "\u{a0}"]
            .iter()
            .any(|it| cmd.contains(it))
        {
            Some("has a long dash or a no-break space, as pasted text does; type it again")
        } else if cmd.contains(" -")
            && !cmd.contains("SERVICE_PORT")
            && !cmd.contains(guard::SOCKET)
        {
            // A bare script, without flags, may well read the variable itself.
            Some(
                "does not mention $SERVICE_SOCKET or $SERVICE_PORT, where the engine must listen; \
                 they differ between jobs that share a node",
            )
        } else {
            guard::doubt(cluster, cmd)
        }
    }

    /// A hash of every setting that a running job would have to restart for.
    pub(crate) fn content(&self, cluster: &Cluster) -> String {
        fingerprint::of_job(cluster, &self.preset, &self.backend, &self.cmd)
    }

    pub(crate) fn tag(&self, fleet: Option<&str>, cluster: &Cluster, binary: &str) -> Tag {
        Tag {
            fleet: fleet.map(str::to_owned),
            cluster: cluster.name.clone(),
            content: self.content(cluster),
            binary: binary.to_owned(),
            model: self.model.as_deref().map(model_tag),
            gpus: (self.preset.overridden("--gpus", "-G")).map(|_| self.preset.gpu_count()),
        }
    }
}

/// The values of `env_from_host` on this machine, as scripts for the job to source.
/// Each has its own file, so that a submission without one leaves it to the jobs that wait.
pub(crate) fn render_secrets(cluster: &Cluster) -> Vec<(String, String)> {
    let assignment = |name: &String| {
        let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
        let line = format!("pass {name} {}\n", quote(value));
        Some((format!("secrets-{name}.sh"), line))
    };
    let names = cluster.container.env_from_host.iter();
    names.filter_map(assignment).collect()
}

/// `worker.settings` as YAML with a line for each key, so that the job can append its own.
pub(crate) fn render_node_settings(cluster: &Cluster) -> String {
    let line = |(key, value): (&String, _)| format!("{}: {value}\n", serde_json::json!(key));
    cluster.worker.settings.iter().map(line).collect()
}
