//! What needs no cluster.

use std::process::Command;

use super::desk::{Desk, ENROOT, OTELA, START, cluster_file};
use super::slurm::CLUSTER_FILE;
use crate::support::{Process, assert_has};

const FLEET: &str = "deployments:\n  - {cluster: alpha, backend: b, cmd: serve, preset: small}\n";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write(
        CLUSTER_FILE,
        &cluster_file("/ip4/203.0.113.10/tcp/43905/p2p/head"),
    );
    desk
}

#[test]
fn cluster_files_come_from_the_flag_then_here_then_the_home() {
    let desk = Desk::new();
    assert_has(&desk.run("clusters"), "No clusters found in ");
    let file = cluster_file("").replace(std::env::consts::ARCH, "amd64");
    desk.write("home/.config/opentela/fleet/clusters/mine.yml", &file);
    assert_has(&desk.run("clusters"), "\n  mine  (amd64, none)");
    desk.write("clusters/here.yaml", &file);
    desk.write("clusters/broken.yaml", "name: x\n");
    let listing = "Clusters (./clusters):\n  \
        broken  ERROR: ./clusters/broken.yaml:1: `ssh.host` is missing; write a host as you give \
        it to ssh, such as my-cluster or me@login.example.org\n  \
        here  (amd64, none)  presets: small, pair, brief, held\n";
    assert_eq!(desk.run("clusters"), listing);
    desk.write("other/given.yaml", &file);
    assert_has(
        &desk.run("--cluster-dir other clusters"),
        "(other):\n  given  ",
    );
    desk.fails("presets mine", "use one of broken, here");
    desk.write("clusters/mine.yaml.txt", &file);
    desk.fails("presets mine", "mine.yaml.txt to mine.yaml");
    desk.fails("validate", "here: a valid cluster file");
}

#[test]
fn presets_are_listed_in_the_files_order() {
    let start = "Presets for alpha:\n  small\n    partition: gpu  account: (default)\n    \
        gpus: rtx_3090:1  1 node  time: 12:00:00\n    extra: #SBATCH --nodelist=n1\n  \
        pair\n    partition: (default)  account: lab\n    \
        gpus: 4  2 nodes  time: 1-00:00:00\n    cpus_per_task: 2\n";
    assert_has(&desk().run("presets alpha"), start);
}

#[test]
fn bad_input_is_refused_before_any_connection() {
    let desk = desk();
    desk.script("bin/ssh", "echo \"$*\" >>ssh.log; exit 255");
    desk.write("fleet.yaml", FLEET);
    assert_has(&desk.run("validate fleet.yaml"), "a valid fleet file");
    assert_has(
        &desk.run("validate clusters/alpha.yaml"),
        "a valid cluster file",
    );

    desk.write(
        "bad.yaml",
        &format!("{FLEET}  - cluster: alpha\n    preset: huge\n"),
    );
    for command in [
        "validate bad.yaml",
        "apply bad.yaml",
        "apply bad.yaml --watch",
    ] {
        desk.fails(command, "bad.yaml:4: `deployments[1].preset` is wrong");
    }
    let range = "small, model: m, replicas: {max: 2}";
    desk.write("range.yaml", &FLEET.replace("small", range));
    desk.fails("apply range.yaml --watch", "under `head`");
    desk.fails("stop alpha 1,2", "invalid value");
    desk.fails(
        "start alpha --backend a;b --cmd c --preset small",
        "write a name",
    );

    let other = if cfg!(target_arch = "x86_64") {
        "arm64"
    } else {
        "amd64"
    };
    desk.configure(std::env::consts::ARCH, other);
    for command in ["apply fleet.yaml", START] {
        let said = desk.fail(command);
        assert_has(&said, OTELA);
        assert_has(&said, &format!("but `arch` is {other}"));
    }
    assert_eq!(desk.read("ssh.log"), "");
}

#[test]
fn clusters_are_asked_at_the_same_time() {
    let desk = desk();
    desk.write("clusters/beta.yaml", &desk.read(CLUSTER_FILE));
    let beta = "  - {cluster: beta, backend: b, cmd: serve, preset: small}\n";
    desk.write("fleet.yaml", &format!("{FLEET}{beta}"));
    let meet = "echo >>calls; until (($(wc -l <calls) == 2 || SECONDS > 30)); do sleep 0.05; done; \
        echo \"$(wc -l <calls) at once\" >&2; exit 255";
    desk.script("bin/ssh", meet);
    for command in ["status", "apply fleet.yaml"] {
        desk.write("calls", "");
        assert_eq!(desk.fail(command).matches("2 at once").count(), 2);
    }
}

#[test]
fn the_manuals_files_are_valid_and_its_plan_is_what_the_command_prints() {
    let desk = Desk::new();
    let blocks = |start: &'static str| {
        let blocks = include_str!("../../docs/fleet.md").split(start).skip(1);
        Vec::from_iter(blocks.filter_map(|it| it.split_once("```")?.0.split_once('\n')))
    };
    let files = blocks("```yaml\n# ");
    assert_eq!(files.len(), 5);
    for (name, text) in files {
        desk.write(name, text);
        let said = desk.run(&format!("validate {name}"));
        let is_expected =
            |line: &str| line.contains("a valid") || line.contains("binary.local_path");
        assert!(said.lines().all(is_expected), "{said}");
    }
    let (flags, output) = blocks("$ otela-fleet plan ")[0];
    assert_eq!(desk.run(&format!("plan {flags}")), output);
}

#[test]
#[ignore = "needs shellcheck: .ci/install/fleet"]
fn scripts_pass_shellcheck() {
    let apptainer = "runtime: apptainer\n  image: example/engine\n  sif_path: ~/a b.sif";
    let common = "\n  hf_cache: $SCRATCH/hf\n  mounts: ['$TMPDIR:/tmp']\n  env: {A: it's $B `c`}\n  \
        env_from_host: [HF_TOKEN]\nmodules: [GCC]\n\
        proxychains: {enabled: true, ssh_key: ~/key, proxy_target: login, skip_partitions: [gpu]}";
    for runtime in [apptainer, ENROOT, "runtime: none"] {
        let desk = desk();
        desk.configure("runtime: none", &format!("{runtime}{common}"));
        for preset in ["small", "pair"] {
            let mut render = desk.command(&format!("render alpha --backend b --preset {preset}"));
            render.args(["--cmd", "serve --port $SERVICE_PORT \\\n --name 'a \"b\"'"]);
            let script = String::from_utf8(render.output().unwrap().stdout).unwrap();
            assert!(script.starts_with("#!/bin/bash\n#SBATCH "), "{script}");
            desk.write("job.sh", &script);
            Process::run(Command::new("shellcheck").arg(desk.path("job.sh")));
        }
    }
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/fleet/src/scripts");
    Process::run(
        Command::new("shellcheck")
            .args(["common.sh", "login.sh"])
            .current_dir(scripts),
    );
}

#[test]
fn a_nodes_settings_are_checked_as_the_node_would() {
    let with = |settings: &str| {
        let desk = desk();
        desk.configure("worker:", &format!("worker:\n  settings: {settings}"));
        desk
    };
    let refusal = with("{service: {max_concurrency: many}}").fail("validate");
    assert_has(
        &refusal,
        "alpha.yaml:18: `worker.settings.service` would stop the node",
    );
    assert_has(&refusal, "write a whole number");
    let warning = with("{service.max_concurency: 8}").run("validate");
    assert_has(&warning, "service.max_concurrency");
    let fine = with("{lb-policy: 'wasm:/there.wasm', ws_domain: a.example.org, service.weight: 2}");
    assert!(!fine.run("validate").contains("settings"));
}
