//! The files in `config/samples` use every key, and every release must read them to the same effect.

use std::path::Path;
use std::time::Duration;

use crate::config::{Arch, Cluster, Directory, Replicas, Scaling};
use crate::error::Result;
use crate::fingerprint;
use crate::fleet::Fleet;
use crate::heads::Heads;
use crate::yaml::{Document, read_text};

pub(crate) const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/config/samples");
pub(crate) const SECOND_RELAY: &str = "second: {ssh_host: b, host_ip: 192.0.2.11}";

pub(crate) fn directory() -> Directory {
    Directory::choose(Some(SAMPLES.into()))
}

fn sample(name: &str) -> Document {
    Document::open(&Path::new(SAMPLES).join(name)).unwrap()
}

fn cluster(old: &str, new: &str) -> Result<Cluster> {
    let path = Path::new(SAMPLES).join("alpha.yaml");
    Cluster::open(&Document::parse(
        &path,
        &read_text(&path)?.replace(old, new),
    )?)
}

/// Running jobs carry these hashes, so a release that changes one redeploys every such fleet.
/// Each is what `otela-fleet render` of release 0.1.0 gives, but for the last three, which came later.
#[test]
fn a_cluster_file_with_every_key_makes_the_same_jobs() {
    for (hash, old, new) in [
        ("4126906ca7d9", "", ""),
        ("7bb5071bb0ff", "runtime: apptainer", "runtime: enroot"),
        ("7d3851a541b5", "runtime: apptainer", "runtime: none"),
        ("ef862ed57673", "missing: true", "missing: false"),
        ("bd026f6e3a74", "skip: false", "skip: true"),
        ("9b6c127c0610", "[open]", "[gpu]"),
        ("198fbc52b93f", "partition: gpu", "partition: null"),
        ("15cccf0e747a", "account: lab", "account: null"),
        ("52e9bd44b5ca", "cpus_per_task: 16", ""),
        ("da8f4afff413", "hf_cache:", "#"),
        ("f84df5841485", "90s", "1500ms"),
        ("aa8c57270f7b", "startup_timeout: 2h", ""),
        ("fbe8c9d34516", "binary: true", "binary: false"),
        ("fe986bc9bf2c", "loglevel: warn", "labels: {b: 007, a: no}"),
        ("7aa453a71409", "WARN", r"'~/é \$A'"),
        ("9f5bbffeff3d", "engine: true", "engine: false"),
        ("6c0af395aeb4", "seed: a long random text", ""),
        ("60197fdf3fb8", "skip: false", SECOND_RELAY),
    ] {
        let cluster = cluster(old, new).unwrap();
        let made = fingerprint::of_job(&cluster, &cluster.presets[0], "vllm", "serve");
        assert_eq!(made, hash, "{old} -> {new}");
    }
}

/// Relays outlive releases, and one whose fingerprint reads otherwise is restarted.
#[test]
fn a_cluster_file_with_every_key_makes_the_same_relay_on_the_same_host() {
    let (cluster, warnings) = directory().read("alpha").unwrap();
    assert_eq!(warnings, [""; 0]);
    let relay = cluster.relay.as_ref().unwrap();
    assert_eq!(fingerprint::of_relay(&cluster, relay), "169fd62ddf25");
    assert_eq!(relay.peer_id.as_deref(), Some("12D3KooW"));
    assert_eq!(
        [&cluster.title, &cluster.host, &cluster.any_host],
        ["Alpha Booster", "alpha-1", "alpha"]
    );
    assert_eq!(cluster.arch, Arch::Arm64);
    assert_eq!(cluster.local_binary, Path::new("/opt/otela-arm64"));
}

#[test]
fn a_second_relay_has_its_own_place_and_key_and_the_first_ones_settings() {
    let ports = SECOND_RELAY.replace('}', ", port: 28092, tcp_port: 28905, udp_port: 28820}");
    let first = cluster("skip: false", &ports).unwrap().relay.unwrap();
    let whole = first.second().unwrap();
    assert_eq!(whole.multiaddr("ID"), "/ip4/192.0.2.11/tcp/28905/p2p/ID");
    assert_eq!((whole.port, whole.udp_port), (28092, 28820));
    assert_eq!((whole.elsewhere.as_deref(), whole.seed), (Some("b"), None));
    assert_eq!(whole.settings, first.settings);

    let same_ports = cluster("skip: false", SECOND_RELAY).unwrap();
    assert_eq!(same_ports.second_relay().unwrap().tcp_port, 18905);
    let same_host = SECOND_RELAY.replace(".11", ".10");
    let refusal = cluster("skip: false", &same_host).unwrap_err();
    assert!(refusal.to_string().contains("three ports of its own"));
}

#[test]
fn a_fleet_file_with_every_key_is_read_whole() {
    let fleet = Fleet::read(&sample("fleet.yaml"), &directory()).unwrap();
    assert_eq!((&*fleet.name, fleet.warnings.len()), ("production", 0));
    let entry = &fleet.entries[0];
    assert_eq!(
        [&entry.cluster, &entry.deployment.job_name()],
        ["alpha", "opentela-vllm-2555df34"]
    );
    assert_eq!(
        (entry.capacity, entry.cost, entry.gpus),
        (Some(2.5), 12.0, 8)
    );
    assert_eq!(fleet.budgets["alpha"], 64);
    assert_eq!(entry.renew_before, Some(Duration::from_mins(45)));
    let scaling = Scaling {
        model: "m".into(),
        min: 1,
        max: 8,
        requests_each: 16,
        cool_down: Duration::from_mins(20),
    };
    assert_eq!(entry.replicas, Replicas::Scaled(scaling));
}

#[test]
fn a_jobs_gpus_are_those_that_slurm_would_give() {
    for (extra, gpus) in [
        ("--exclusive", 8),
        ("--gres=gpu:a100:3,tmp:9", 6),
        ("--gpus-per-node 2", 4),
        ("-N3", 12),
        ("--gpus=10", 10),
    ] {
        let cluster = cluster("--exclusive", extra).unwrap();
        assert_eq!(cluster.presets[0].gpu_count(), gpus, "{extra}");
    }
}

#[test]
fn a_heads_file_with_every_key_is_read_whole() {
    let document = sample("heads.yaml");
    let timing = Heads::read(&document).unwrap().timing;
    assert_eq!(document.take_warnings(), [""; 0]);
    let times = [timing.interval, timing.down_after, timing.launch_timeout];
    assert_eq!(times.map(|time| time.as_secs()), [2, 30, 540]);
}
