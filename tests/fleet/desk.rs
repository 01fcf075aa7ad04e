//! The operator's machine: a folder with their files, in which `otela-fleet` runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::slurm::CLUSTER_FILE;
use crate::support::{MESH_SECRET, Process, assert_has, write_script};

pub(crate) const OTELA: &str = env!("CARGO_BIN_EXE_otela");
pub(crate) const OWN_SECRET: &str = "home/.config/opentela/mesh-secret";
pub(crate) const OWN_TOKEN: &str = "home/.config/opentela/admin-token";
pub(crate) const FLEET: &str = "deployments: [{cluster: alpha, backend: b, cmd: c, preset: small}]";
pub(crate) const START: &str = "start alpha --backend b --cmd c --preset small";
pub(crate) const WATCH: &str = "apply fleet.yaml --watch --interval 500ms";
pub(crate) const ENROOT: &str = "runtime: enroot\n  image: example/engine\n  \
    edf_template: clariden_sglang.toml.j2\n  edf_remote_path: ~/.edf/engine.toml";

pub(crate) struct Desk(TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.script("bin/ssh", "echo 'this test has no cluster' >&2; exit 255");
        desk.write(OWN_SECRET, MESH_SECRET);
        desk
    }

    /// Its cluster `alpha` is this machine, with an empty queue, no relay and no other command of
    /// SLURM's. `ssh.log` has a line for each host that is connected to.
    pub(crate) fn with_local_cluster() -> Self {
        let desk = Self::new();
        desk.script(
            "bin/ssh",
            "echo \"${@: -2:1}\" >>ssh.log; exec bash -c \"${@: -1}\"",
        );
        desk.script("bin/squeue", ":");
        desk.script("otela", ":");
        desk.write("home/.bash_profile", "");
        let file = cluster_file("/ip4/203.0.113.10/tcp/43905/p2p/head").replace(OTELA, "./otela");
        desk.write(
            CLUSTER_FILE,
            &file.replace("relay:", "relay:\n  skip: true"),
        );
        desk
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub(crate) fn script(&self, name: &str, body: &str) {
        write_script(&self.path(name), body);
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert_has(&text, old);
        self.write(name, &text.replacen(old, new, 1));
    }

    /// Edits the file of `alpha`.
    #[track_caller]
    pub(crate) fn configure(&self, old: &str, new: &str) {
        self.edit(CLUSTER_FILE, old, new);
    }

    /// Adds a cluster that is like `alpha`, but for its name and its host.
    pub(crate) fn add_cluster(&self, name: &str) {
        let text = self.read(CLUSTER_FILE);
        let text = text.replace("host: alpha", &format!("host: {name}"));
        self.write(&format!("clusters/{name}.yaml"), &text);
    }

    /// `words` is split at spaces.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_otela-fleet"));
        command.args(words.split(' ')).current_dir(self.0.path());
        command.env_clear().env("HOME", self.path("home"));
        let path = std::env::var("PATH").unwrap();
        command.env("PATH", format!("{}:{path}", self.path("bin").display()));
        command
    }

    pub(crate) fn spawn(&self, words: &str) -> Process {
        Process::spawn(words, &mut self.command(words))
    }

    /// Both output streams of a command that must succeed.
    #[track_caller]
    pub(crate) fn run(&self, words: &str) -> String {
        Process::run(&mut self.command(words))
    }

    #[track_caller]
    pub(crate) fn fail(&self, words: &str) -> String {
        fail(&mut self.command(words))
    }

    /// Runs a command that must fail with this in its output.
    #[track_caller]
    pub(crate) fn fails(&self, words: &str, part: &str) {
        assert_has(&self.fail(words), part);
    }
}

/// Both output streams of a command that must fail, and not by crashing.
#[track_caller]
pub(crate) fn fail(command: &mut Command) -> String {
    let mut process = Process::spawn("otela-fleet", command);
    assert!(matches!(process.wait().code(), Some(1 | 2)), "{command:?}");
    process.log()
}

pub(crate) fn is_private(path: &Path) -> bool {
    path.metadata().unwrap().permissions().mode() & 0o077 == 0
}

/// A cluster file for the cluster of `cluster.sh`.
pub(crate) fn cluster_file(bootstrap: &str) -> String {
    format!(
        r##"name: Test cluster
ssh:
  host: alpha
arch: {arch}
binary:
  local_path: {OTELA}
  remote_path: ~/opentela/otela
relay:
  seed: relay seed
  peer_id: 12D3KooW...
  host_ip: 10.77.0.10
  port: 18092
  tcp_port: 18905
  udp_port: 18820
  home_override: /tmp/relay
  bootstrap: [{bootstrap}]
worker:
  seed: worker seed
  port: 8092
  service_port: 30000
container:
  runtime: none
presets:
  small: &small
    partition: gpu
    account: null
    time: 12:00:00
    gpus: rtx_3090:1
    extra_sbatch: ["#SBATCH --nodelist=n1"]
  pair:
    partition: null
    account: lab
    time: 1-00:00:00
    gpus: 4
    nodes: 2
    cpus_per_task: 2
  brief:
    <<: *small
    time: 00:01:00
  held:
    <<: *small
    extra_sbatch: ["#SBATCH --hold"]
"##,
        arch = std::env::consts::ARCH
    )
}
