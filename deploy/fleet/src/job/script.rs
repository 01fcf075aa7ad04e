//! The batch script: directives, then this job's values, then the fixed code in `scripts/`.

use super::Deployment;
use super::guard::{KEY_FLAGS, SOCKET, guarded};
use crate::config::{Cluster, Container, Preset, Runtime};
use crate::scripts;
use crate::shell::{RemoteText, quote, variables_in};
use crate::slurm::Tag;

/// What the job and SLURM set for the engine, which `--containall` would drop.
const JOB_VARIABLES: &[&str] = &[
    "SERVICE_PORT HF_HOME MASTER_ADDR MASTER_PORT NNODES SLURM_JOB_ID SLURM_NODEID",
    "SERVICE_API_KEY VLLM_API_KEY LLAMA_API_KEY",
    "CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES",
];
const PROXY_VARIABLES: &str = "ALL_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY";
/// A command that mentions one of these means the container's own.
const CONTAINERS_OWN: &[&str] = &[
    "HOME",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PATH",
    "PWD",
    "PYTHONPATH",
];

/// `bootstraps` are whom the job's node dials.
pub(crate) fn render_script(
    cluster: &Cluster,
    deployment: &Deployment,
    tag: &Tag,
    bootstraps: &[String],
) -> String {
    let proxied = cluster.proxy_for(&deployment.preset).is_some();
    let cmd = guarded(cluster, &deployment.cmd);
    let sections = [
        directives(deployment, tag).join("\n"),
        values(cluster, &cmd, tag, bootstraps),
        function("load_modules", &load_modules(cluster)),
        function("configure", &expansions(cluster, &deployment.preset)),
        function(
            "engine_environment",
            &environment(&cluster.container, &cmd, proxied),
        ),
        scripts::body(scripts::COMMON).into(),
        scripts::body(match cluster.container.runtime {
            Runtime::Apptainer { .. } => scripts::APPTAINER,
            Runtime::Enroot { .. } => scripts::ENROOT,
            Runtime::None => scripts::NO_CONTAINER,
        })
        .into(),
        match proxied {
            true => scripts::body(scripts::TUNNEL).into(),
            false => function("open_tunnel", &[]),
        },
        scripts::body(scripts::GUARD).into(),
        scripts::body(scripts::JOB).into(),
    ];
    sections.join("\n\n") + "\n"
}

/// Of two directives the later wins, so `extra_sbatch` can override all but the last four.
fn directives(deployment: &Deployment, tag: &Tag) -> Vec<String> {
    let preset = &deployment.preset;
    let directive = |(name, value): (&str, Option<String>)| {
        value.map(|value| format!("#SBATCH --{name}={value}"))
    };
    let resources = [
        ("account", preset.account.clone()),
        ("partition", preset.partition.clone()),
        ("time", Some(preset.time.clone())),
        ("gpus-per-node", preset.gpus_per_node().map(str::to_owned)),
        ("nodes", Some(preset.nodes.to_string())),
        // A requeued job keeps its number, and so its logs.
        ("open-mode", Some("append".into())),
        ("cpus-per-task", preset.cpus_per_task.map(|n| n.to_string())),
    ];
    // SLURM does not expand `~`. These paths are relative to the home, where we submit from.
    let identity = [
        ("job-name", Some(deployment.job_name())),
        ("comment", Some(tag.to_string())),
        ("output", Some("logs/opentela_%j.out".into())),
        ("error", Some("logs/opentela_%j.err".into())),
    ];
    let mut lines = vec!["#!/bin/bash".to_owned()];
    lines.extend(resources.into_iter().filter_map(directive));
    lines.extend(preset.extra_sbatch.iter().cloned());
    lines.extend(identity.into_iter().filter_map(directive));
    lines.push(
        "# Quoted text is meant literally, and some functions are only called indirectly.".into(),
    );
    lines.push("# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2088,SC2317".into());
    lines.push("set +C -euo pipefail".into());
    lines
}

fn values(cluster: &Cluster, cmd: &str, tag: &Tag, bootstraps: &[String]) -> String {
    let worker = &cluster.worker;
    let mentions = |name| variables_in(cmd).contains(&name);
    let values = [
        ("cmd", quote(cmd)),
        ("is_guarded", quote(!worker.is_unguarded)),
        ("makes_key", quote(worker.makes_key())),
        ("uses_socket", quote(mentions(SOCKET))),
        ("uses_key_file", quote(mentions(KEY_FLAGS))),
        ("cluster", quote(&cluster.name)),
        ("comment", quote(tag)),
        ("content", quote(&tag.content)),
        ("runtime", quote(&cluster.container.runtime)),
        ("bootstraps", quote(bootstraps.join(" "))),
        ("first_service_port", quote(worker.service_port)),
        ("first_node_port", quote(worker.port)),
        ("health_path", quote(&worker.health_path)),
        (
            "startup_seconds",
            quote(worker.startup_timeout.as_secs().max(1)),
        ),
        (
            "drain_seconds",
            quote(worker.drain_timeout.as_secs().max(1)),
        ),
        (
            "require_signed_binary",
            quote(cluster.require_signed_binary),
        ),
    ];
    let lines = values.map(|(name, word)| format!("{name}={word}"));
    lines.join("\n")
}

/// Module systems' own scripts do not survive `set -eu`.
pub(crate) fn load_modules(cluster: &Cluster) -> Vec<String> {
    if cluster.modules.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![
        "set +eu".to_owned(),
        "# shellcheck source=/dev/null".into(),
        "type module >/dev/null 2>&1 || source /etc/profile".into(),
    ];
    lines.extend(cluster.modules.iter().map(quote).map(|module| {
        format!("module load {module} || fail 'otela-fleet: cannot load module' {module}")
    }));
    lines.push("set +C -eu".into());
    lines
}

/// The values that may hold variables. They are filled in on each node, after the modules load.
fn expansions(cluster: &Cluster, preset: &Preset) -> Vec<String> {
    let container = &cluster.container;
    let mut lines = vec![format!("binary={}", cluster.remote_binary.word())];
    if let Some(cache) = &container.hf_cache {
        lines.push(format!("export HF_HOME={}", cache.word()));
    }
    match &container.runtime {
        Runtime::Apptainer {
            source,
            sif_path,
            flags,
        } => {
            // Apptainer would otherwise run `$(...)` in the values of variables.
            let mut words = vec!["--no-eval".to_owned()];
            words.extend(flags.iter().map(RemoteText::word));
            let binds = container.mounts.iter().chain(&container.hf_cache);
            words.extend(binds.map(|mount| format!("--bind {}", mount.word())));
            lines.push(format!(
                "image={}",
                source.clone().unwrap_or_default().word()
            ));
            lines.push(format!("sif={}", sif_path.word()));
            lines.push(format!("apptainer_flags=({})", words.join(" ")));
        }
        Runtime::Enroot { edf_path, .. } => lines.push(format!("edf={}", edf_path.word())),
        Runtime::None => {}
    }
    if let Some(proxy) = cluster.proxy_for(preset) {
        lines.push(format!("tunnel_key={}", proxy.ssh_key.word()));
        lines.push(format!("tunnel_target={}", quote(&proxy.target)));
        lines.push(format!("first_socks_port={}", proxy.port));
    }
    lines
}

fn environment(container: &Container, cmd: &str, proxied: bool) -> Vec<String> {
    let mut mentioned = variables_in(cmd);
    mentioned.retain(|name| !CONTAINERS_OWN.contains(name));
    let mut forwarded: Vec<_> = JOB_VARIABLES
        .iter()
        .map(|names| names.to_string())
        .collect();
    forwarded.extend(proxied.then(|| PROXY_VARIABLES.into()));
    forwarded.extend([mentioned.join(" "), container.env_from_host.join(" ")]);
    let mut lines: Vec<_> = (forwarded.iter().filter(|names| !names.is_empty()))
        .map(|names| format!("forward {names}"))
        .collect();
    // enroot reads these from its environment file, and `srun` must not see a container's PATH.
    if !matches!(container.runtime, Runtime::Enroot { .. }) {
        let env = container.env.iter();
        lines.extend(env.map(|(name, value)| format!("pass {name} {}", value.word())));
    }
    lines
}

fn function(name: &str, lines: &[String]) -> String {
    let body = match lines {
        [] => ":".into(),
        lines => lines.join("\n    "),
    };
    format!("{name}() {{\n    {body}\n}}")
}
