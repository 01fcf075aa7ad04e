use std::path::Path;

use super::*;
use crate::yaml::Document;

pub(crate) const CLUSTER: &str = r##"name: Alpha Booster
ssh:
  host: alpha
arch: amd64
binary:
  local_path: ./binaries/otela-amd64
  remote_path: ~/opentela/otela
relay:
  seed: "99"
  peer_id: "12D3KooW..."
  host_ip: 192.0.2.1
  port: "18092"
  tcp_port: 18905
  udp_port: 18820
  home_override: /tmp/relay
  bootstrap:
    - /ip4/203.0.113.10/tcp/43905/p2p/head
worker:
  seed: text-seed
  port: 8092
  service_port: "30000"
modules: [GCC, CUDA/12]
container:
  runtime: apptainer
  image: example/engine:1
  sif_path: ~/engine.sif
  hf_cache: $SCRATCH/models
  mounts:
    - $SCRATCH:/scratch
  env:
    CACHE: $TMPDIR/cache
  env_from_host: [HF_TOKEN]
  apptainer_flags: [--nv, --containall]
security:
  require_signed_binary: false
solana:
  skip_verification: true
presets:
  small: &small
    partition: gpu
    account: null
    time: 12:00:00
    gpus: rtx_3090:1
    extra_sbatch:
      - "#SBATCH --exclusive"
  large:
    <<: *small
    time: 1-00:00:00
    gpus: 4
    nodes: 2
"##;

fn read(text: &str) -> Result<(Cluster, Vec<String>)> {
    let document = Document::parse(Path::new("alpha.yml"), text)?;
    Ok((Cluster::read(&document)?, document.take_warnings()))
}

fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(CLUSTER.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "{old}");
        text.replacen(old, new, 1)
    })
}

pub(crate) fn cluster_with(edits: &[(&str, &str)]) -> Cluster {
    read(&edited(edits)).unwrap().0
}

#[test]
fn times_stay_as_typed_and_anchors_merge() {
    let (cluster, warnings) = read(CLUSTER).unwrap();
    assert_eq!(warnings, [""; 0]);
    assert_eq!(
        (&*cluster.name, &*cluster.title),
        ("alpha", "Alpha Booster")
    );
    let [small, large] = &cluster.presets[..] else {
        panic!("expected two presets");
    };
    assert_eq!(
        (&*small.time, &*small.gpus, &small.account),
        ("12:00:00", "rtx_3090:1", &None)
    );
    assert_eq!((&*large.time, large.nodes), ("1-00:00:00", 2));
    assert_eq!(large.extra_sbatch, ["#SBATCH --exclusive"]);
}

#[test]
fn build_keys_reach_the_relay_and_the_workers_and_half_a_protection_is_refused() {
    let (off, key) = ("require_signed_binary: false", "ab".repeat(32));
    let on = format!("require_signed_binary: true\n  trusted_build_keys: {key}");
    let cluster = cluster_with(&[(off, &on)]);
    for settings in [cluster.worker.settings, cluster.relay.unwrap().settings] {
        assert_eq!(settings["security.trusted_build_keys"][0], *key);
    }
    for (line, words) in [
        (
            "require_signed_binary: true",
            "trusted_build_keys` is missing",
        ),
        ("trusted_build_keys: abc", "64 hex digits"),
    ] {
        let error = read(&edited(&[(off, line)])).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let folder = tempfile::tempdir().unwrap();
    let open = |bytes: Vec<u8>| {
        std::fs::write(folder.path().join("alpha.yml"), bytes).unwrap();
        let document = Document::open(&folder.path().join("alpha.yml")).unwrap();
        format!("{:?}", Cluster::read(&document).unwrap())
    };
    let clean = edited(&[("$TMPDIR/cache", "|\n      two\n      lines")]);
    let windows = format!("\u{FEFF}{}", clean.replace('\n', "\r\n"));
    let quotes = (clean.replace("\"18092\"", "18092").replace("\"99\"", "99"))
        .replace("nodes: 2", "nodes: '2'");
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), quotes.into_bytes(), utf16] {
        assert_eq!(open(bytes), open(clean.clone().into_bytes()));
    }
}

#[test]
fn a_list_on_one_line_reads_like_a_list() {
    let with = |flags, modules| {
        let edits = [("[--nv, --containall]", flags), ("[GCC, CUDA/12]", modules)];
        format!("{:?}", cluster_with(&edits))
    };
    assert_eq!(
        with("--nv --pwd /a b  --containall --env=A=1", "GCC, CUDA/12"),
        with(
            "[--nv, --pwd, /a b, --containall, --env=A=1]",
            "[GCC, CUDA/12]"
        )
    );
}

#[test]
fn a_value_that_does_not_do_what_it_seems_to_is_warned_of() {
    for (old, new, expected) in [
        ("12:00:00", "43200", "means 43200 minutes"),
        ("12:00:00", "12:00", "for hours, write 12:00:00"),
        (
            "--exclusive",
            "-Jmine",
            "sets -J, which otela-fleet overrides",
        ),
        ("CACHE:", "HOME:", "is ignored by Apptainer"),
        ("--nv,", "--env A=1 --nv,", "\"A=1 --nv\" as one word"),
        ("--nv,", "--pwd /w -B /d,", "\"/w -B /d\" as one word"),
    ] {
        let warnings = read(&edited(&[(old, new)])).unwrap().1;
        assert!(warnings[0].contains(expected), "{warnings:?}");
    }
}

#[test]
fn a_mistake_gets_its_file_line_key_and_remedy() {
    for (old, new, expected) in [
        (
            "amd64\n",
            "sparc\n",
            "4: `arch` is \"sparc\"; write amd64 or arm64",
        ),
        (
            "\"99\"",
            "$SEED",
            "9: `relay.seed` is \"$SEED\"; write the seed",
        ),
        (
            "seed: text-seed",
            "settings: {service: {health_path: /up}}",
            "19: `worker.settings.service.health_path` is set by otela-fleet",
        ),
        (
            "host: alpha",
            "host: -v",
            "3: `ssh.host` is \"-v\"; write a host",
        ),
        (
            "port: 8092",
            "port: 80920",
            "20: `worker.port` is \"80920\"; write a port",
        ),
        (
            "  sif_path: ~/engine.sif\n",
            "",
            "23: `container.sif_path` is missing; write a path",
        ),
        (
            "nodes: 2",
            "node: 2",
            "50: `presets.large.node` is not a key; did you mean `nodes`?",
        ),
        (
            "12:00:00",
            "12h",
            "42: `presets.small.time` is \"12h\"; write a time limit",
        ),
        (
            "partition: gpu",
            "partition: a b",
            "40: `presets.small.partition` is \"a b\"; write",
        ),
        (
            "\"#SBATCH --exclusive\"",
            "#SBATCH --exclusive",
            "`presets.small.extra_sbatch[0]` has no value; write one directive in quotes",
        ),
        (
            "--exclusive",
            "-a1-4",
            "45: `presets.small.extra_sbatch[0]` uses -a, which",
        ),
        (
            "--exclusive",
            "--quiet",
            "uses --quiet, which a replica cannot",
        ),
        (
            "--exclusive",
            "hetjob",
            "uses hetjob, which a replica cannot",
        ),
        (
            "solana:",
            "proxychains: {enabled: true, ssh_key: k, proxy_target: t, skip_partitions: 'a, b'}\nsolana:",
            "or several as [one, another]",
        ),
        (
            "  host: alpha",
            "  host: alpha\n  host: beta",
            "4: `host` is also at alpha.yml:3; keep one",
        ),
    ] {
        let error = read(&edited(&[(old, new)])).unwrap_err().to_string();
        assert!(
            error.starts_with("alpha.yml:") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn a_skipped_relay_is_not_checked_and_no_bootstrap_only_warns() {
    let text = edited(&[
        ("port: \"18092\"", "port: none\n  skip: true"),
        ("    - /ip4/203.0.113.10/tcp/43905/p2p/head\n", ""),
    ]);
    let (cluster, warnings) = read(&text).unwrap();
    assert!(cluster.relay.is_none());
    assert!(matches!(&warnings[..], [only] if only.contains("`relay.bootstrap` is empty")));
}

#[test]
fn two_files_of_one_name_are_two_fleets() {
    let name = |path: &str| name_from_path(Path::new(path)).unwrap();
    // Running jobs carry this name, and state files are called by it.
    assert_eq!(name("/my-fleet.yaml"), "myfleet_f6b1afa8");
    assert_eq!(name("fleet.yaml"), name("src/../fleet.yaml"));
    assert_ne!(name("fleet.yaml"), name("src/fleet.yaml"));
}
