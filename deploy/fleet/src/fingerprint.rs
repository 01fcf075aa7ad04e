//! The hashes by which a running job or relay is known to match its files.
//!
//! They are taken over settings and not over scripts, so that a new otela-fleet restarts nothing.
//! The JSON below is version 1 of their input, the version that a job's comment and a relay's record
//! begin with. None of its names or shapes may change, and a new setting must stay out of it while
//! that setting has its default.

use std::time::Duration;

use serde_json::{Value, json};

use crate::config::{Cluster, Container, ManagedRelay, Preset, Proxy, Runtime, Worker};
use crate::digest;
use crate::shell::{Part, RemoteText};

pub(crate) fn of_job(cluster: &Cluster, preset: &Preset, backend: &str, cmd: &str) -> String {
    let input = json!([
        {"backend": backend, "cmd": cmd, "preset": resources(preset)},
        way_in(cluster),
        text(&cluster.remote_binary),
        worker(&cluster.worker),
        cluster.modules,
        container(&cluster.container),
        cluster.proxy_for(preset).map(proxy),
        cluster.require_signed_binary,
    ]);
    hash(and_if_set(input, cluster.authority.as_deref()))
}

/// The binary is left out: cluster files that share a relay may name different ones.
pub(crate) fn of_relay(cluster: &Cluster, relay: &ManagedRelay) -> String {
    let relay = json!({
        "seed": relay.seed,
        "host": relay.host,
        "port": relay.port,
        "tcp_port": relay.tcp_port,
        "udp_port": relay.udp_port,
        "home": relay.home.as_ref().map(text),
        "settings": relay.settings,
    });
    let input = json!([relay, cluster.bootstraps, cluster.require_signed_binary]);
    hash(and_if_set(input, cluster.authority.as_deref()))
}

fn and_if_set(input: Value, setting: Option<&str>) -> Value {
    match setting {
        Some(setting) => json!([input, setting]),
        None => input,
    }
}

fn hash(mut input: Value) -> String {
    input.sort_all_objects();
    digest::short(input.to_string().as_bytes(), 12)
}

fn resources(preset: &Preset) -> Value {
    json!({
        "name": preset.name,
        "partition": preset.partition,
        "account": preset.account,
        "time": preset.time,
        "gpus": preset.gpus,
        "nodes": preset.nodes,
        "cpus_per_task": preset.cpus_per_task,
        "extra_sbatch": preset.extra_sbatch,
    })
}

/// Whom a job dials.
fn way_in(cluster: &Cluster) -> Value {
    let Some(relay) = &cluster.relay else {
        return json!(cluster.bootstraps);
    };
    let first = json!([relay.host, relay.tcp_port, relay.seed, relay.settings]);
    match relay.second() {
        Some(second) => json!([first, second.host, second.tcp_port]),
        None => first,
    }
}

fn worker(worker: &Worker) -> Value {
    let time = |time: Duration| json!({"secs": time.as_secs(), "nanos": time.subsec_nanos()});
    let mut input = json!({
        "port": worker.port,
        "service_port": worker.service_port,
        "health_path": worker.health_path,
        "startup_timeout": time(worker.startup_timeout),
        "drain_timeout": time(worker.drain_timeout),
        "settings": worker.settings,
    });
    if worker.is_unguarded {
        input["is_unguarded"] = true.into();
    }
    input
}

fn container(container: &Container) -> Value {
    let texts = |list: &[RemoteText]| Value::from_iter(list.iter().map(text));
    let runtime = match &container.runtime {
        Runtime::Apptainer {
            source,
            sif_path,
            flags,
        } => json!({"Apptainer": {
            "source": source.as_ref().map(text),
            "sif_path": text(sif_path),
            "flags": texts(flags),
        }}),
        Runtime::Enroot {
            image,
            edf_path,
            nccl_variant,
        } => and_if_set(
            json!({"Enroot": {"image": text(image), "edf_path": text(edf_path)}}),
            nccl_variant.as_deref(),
        ),
        Runtime::None => json!("None"),
    };
    let variable = |(name, value): &(String, RemoteText)| json!([name, text(value)]);
    json!({
        "runtime": runtime,
        "hf_cache": container.hf_cache.as_ref().map(text),
        "mounts": texts(&container.mounts),
        "env": Value::from_iter(container.env.iter().map(variable)),
        "env_from_host": container.env_from_host,
    })
}

fn proxy(proxy: &Proxy) -> Value {
    json!({"ssh_key": text(&proxy.ssh_key), "target": proxy.target, "port": proxy.port})
}

fn text(text: &RemoteText) -> Value {
    let part = |part: &Part| match part {
        Part::Literal(text) => json!({"Literal": text}),
        Part::Variable(name, default) => json!({"Variable": [name, default]}),
    };
    text.parts().iter().map(part).collect()
}
