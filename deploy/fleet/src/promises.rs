//! The files in `config/samples` use every key, and every release must read them to the same effect.

use std::path::Path;
use std::time::Duration;

use crate::config::{Arch, Cluster, Directory, Replicas, Scaling};
use crate::error::Result;
use crate::fingerprint;
use crate::fleet::Fleet;
use crate::heads::Heads;
use crate::yaml::{Document, read_text};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/config/samples");
const SECOND_RELAY: &str = "second: {ssh_host: b, host_ip: 192.0.2.11}";

fn directory() -> Directory {
    Directory::choose(Some(SAMPLES.into()))
}

fn sample(name: &str, edit: impl Fn(String) -> String) -> Document {
    let path = Path::new(SAMPLES).join(name);
    let text = edit(read_text(&path).unwrap());
    Document::parse(&path, text.as_bytes()).unwrap()
}

fn cluster(name: &str, old: &str, new: &str) -> Result<Cluster> {
    Cluster::open(&sample(name, |text| text.replace(old, new)))
}

/// Running jobs carry these hashes, so a release that changes one redeploys every such fleet.
/// Each is what `otela-fleet render` gave in the first release that had the setting.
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
        let cluster = cluster("alpha.yaml", old, new).unwrap();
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
    let first = cluster("beta.yaml", "", "").unwrap().relay.unwrap();
    let whole = first.second().unwrap();
    assert_eq!(whole.multiaddr("ID"), "/ip4/192.0.2.11/tcp/28905/p2p/ID");
    assert_eq!((whole.port, whole.udp_port), (28092, 28820));
    assert_eq!(
        (whole.elsewhere.as_deref(), whole.seed),
        (Some("alpha-2"), None)
    );
    assert_eq!(whole.settings, first.settings);

    let same_ports = cluster("alpha.yaml", "skip: false", SECOND_RELAY).unwrap();
    assert_eq!(same_ports.second_relay().unwrap().tcp_port, 18905);
    let same_host = SECOND_RELAY.replace(".11", ".10");
    let refusal = cluster("alpha.yaml", "skip: false", &same_host).unwrap_err();
    assert!(refusal.to_string().contains("three ports of its own"));
}

#[test]
fn a_fleet_file_with_every_key_is_read_whole() {
    let fleet = Fleet::read(&sample("fleet.yaml", |it| it), &directory()).unwrap();
    assert_eq!((&*fleet.name, fleet.warnings.len()), ("production", 0));
    let heads = format!("{:?}", fleet.heads);
    assert!(heads.contains("http://203.0.113.10:8092") && heads.contains("/etc/otela/token"));
    let entry = &fleet.entries[0];
    assert_eq!(
        [&entry.cluster, &entry.deployment.job_name()],
        ["alpha", "opentela-vllm-2555df34"]
    );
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
fn a_heads_file_with_every_key_is_read_whole() {
    let document = sample("heads.yaml", |it| it);
    let Heads { timing, heads, .. } = Heads::read(&document).unwrap();
    assert_eq!(document.take_warnings(), [""; 0]);
    let times = [timing.interval, timing.down_after, timing.launch_timeout];
    assert_eq!(times.map(|time| time.as_secs()), [2, 30, 540]);
    let head = &heads[0];
    assert_eq!(
        [&head.name, &head.url.to_string(), &head.seed, &head.launch],
        [
            "main",
            "http://203.0.113.10:8092",
            "a long random text",
            "./launch.sh"
        ]
    );
    assert_eq!(head.repoint.as_deref(), Some("./repoint.sh"));
    assert_eq!(head.admin_token_file, Some("/etc/otela/token".into()));
    assert_eq!(head.secrets.folder, Some("/etc/otela/main".into()));
}

/// The warning about an unknown key lists those of its section, which shows them all.
#[test]
fn the_samples_and_the_manual_have_every_key() {
    let manual = include_str!("../../../docs/fleet.md");
    for (name, expected_sections) in [("beta.yaml", 11), ("fleet.yaml", 3), ("heads.yaml", 2)] {
        let text = read_text(&Path::new(SAMPLES).join(name)).unwrap();
        let mut probed = String::new();
        for (number, line) in text.lines().enumerate() {
            let key = line.trim_start_matches([' ', '-']);
            // A name under `presets` is not a key.
            if !line.starts_with('#') && !line.contains("- ") && key != "pair:" {
                probed += &format!("{}unknown{number}: 1\n", &line[..line.len() - key.len()]);
            }
            probed += &format!("{line}\n");
        }
        let document = sample(name, |_| probed.clone());
        let warnings = match name {
            "beta.yaml" => Cluster::open(&document).map(|_| document.take_warnings()),
            "heads.yaml" => Heads::read(&document).map(|_| document.take_warnings()),
            _ => Fleet::read(&document, &directory()).map(|fleet| fleet.warnings),
        };
        let warnings = warnings.unwrap();
        let sections: std::collections::BTreeSet<_> = (warnings.iter())
            .map(|warning| warning.split_once("the keys here are ").unwrap().1)
            .collect();
        assert_eq!(sections.len(), expected_sections, "{sections:?}");
        for key in sections.iter().flat_map(|keys| keys.split(", ")) {
            let is_key = |line: &str| {
                line.trim_start_matches([' ', '-'])
                    .starts_with(&format!("{key}:"))
            };
            assert!(text.lines().any(is_key), "{name} lacks {key}");
            let is_named = ['`', ':', '.']
                .iter()
                .any(|end| manual.contains(&format!("{key}{end}")));
            assert!(is_named, "the manual lacks {key}");
        }
    }
}
