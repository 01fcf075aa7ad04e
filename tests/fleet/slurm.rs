//! A real SLURM cluster behind sshd, a head outside it, and an operator who has both.

use std::path::{Path, PathBuf};
use std::process::Command;

use otela_bench::Namespace;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::desk::{Desk, cluster_file};
use crate::support::{
    Connection, Node, Process, Request, Setup, installed, wait_until, write_script,
};

pub(crate) const CLUSTER_FILE: &str = "clusters/alpha.yaml";
/// The operator's machine, as the login node reaches it.
pub(crate) const OUTSIDE: &str = "198.51.100.1";

/// A command that serves `model` without a GPU.
pub(crate) fn sim(model: &str) -> String {
    format!("~/opentela/otela sim-engine --port $SERVICE_PORT --model {model}")
}

/// The same on the job's socket.
pub(crate) fn sim_on_socket(model: &str) -> String {
    sim(model).replace("--port $SERVICE_PORT", "--uds $SERVICE_SOCKET")
}

/// A completion of exactly so many tokens.
pub(crate) fn completion(model: &str, tokens: u32, stream: bool) -> Request {
    let body = json!({"model": model, "prompt": "Go", "stream": stream, "max_tokens": tokens, "ignore_eos": true});
    Request::post("/v1/completions", body.to_string())
}

/// Where `.ci/install/fleet` installs.
pub(crate) fn tools() -> PathBuf {
    installed("apptainer.installed").parent().unwrap().into()
}

/// A head on the operator's machine.
pub(crate) fn outside(head: Setup) -> Setup {
    head.flag("bind", OUTSIDE).flag("public-addr", OUTSIDE)
}

/// Starts `cluster.sh` in `dir`, and returns it with an SSH config that reaches it. It also moves
/// this thread, and all that it starts, into a network of its own.
pub(crate) fn start_cluster(dir: &Path) -> (Process, String) {
    Namespace::new().unwrap().enter().unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fleet/cluster.sh");
    let launch = "exec setpriv --pdeathsig KILL unshare --pid --fork \
                  --kill-child --mount-proc --net --uts bash \"$@\" 3</proc/self/ns/net";
    let mut command = Command::new("bash");
    command.args(["-c", launch, "bash"]);
    let mut cluster = Process::spawn("cluster", command.args([&script, dir, &tools()]));
    cluster.wait_for_log("The cluster is up.");

    let keys = dir.join("home/.ssh").display().to_string();
    let config = format!(
        "Host down\n Port 9\nHost stranger\n HostKeyAlias unknown\n\
         Host *\n HostName 198.51.100.2\n User user\n HostKeyAlias login\n BatchMode yes\n \
         IdentitiesOnly yes\n IdentityFile {keys}/key\n UserKnownHostsFile {keys}/known_hosts\n"
    );
    (cluster, config)
}

pub(crate) struct World {
    /// Ending it ends every daemon and job.
    _cluster: Process,
    pub(crate) head: Node,
    pub(crate) desk: Desk,
    dir: TempDir,
}

impl World {
    /// Also moves this thread, and all that it starts, into a network of its own.
    pub(crate) fn start() -> Self {
        Self::with_head(Setup::head())
    }

    pub(crate) fn with_head(head: Setup) -> Self {
        let (dir, desk) = (TempDir::new().unwrap(), Desk::new());
        let (cluster, config) = start_cluster(dir.path());
        let head = outside(head).start();
        desk.write("ssh_config", &config);
        // ssh finds its usual config through the password file, not through $HOME.
        desk.script(
            "bin/ssh",
            "echo \"$*\" >>ssh.log; exec /usr/bin/ssh -F ssh_config \"$@\"",
        );
        desk.write(CLUSTER_FILE, &cluster_file(&head.join_addr));
        let world = Self {
            _cluster: cluster,
            head,
            desk,
            dir,
        };
        let profile = format!(
            "echo Welcome; export SCRATCH={}\n",
            world.path("scratch").display()
        );
        world.write("home/.bash_profile", &profile);
        std::os::unix::fs::chown(world.path("home/.bash_profile"), Some(4242), None).unwrap();
        wait_until("sshd answers", || {
            world
                .ssh("alpha", "true")
                .output()
                .unwrap()
                .status
                .success()
        });
        world
    }

    /// Starts a second head, which the cluster file then names too.
    pub(crate) fn add_head(&self, setup: Setup) -> Node {
        let second = outside(setup).joining(&self.head).start();
        let both = format!("{}, {}", self.head.join_addr, second.join_addr);
        self.desk.configure(&self.head.join_addr, &both);
        second
    }

    /// A path on the cluster's shared file system, which holds `home` and `scratch`.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Puts a script before the real `program` on the cluster's PATH.
    pub(crate) fn shim(&self, program: &str, body: &str) {
        write_script(&self.path("shims").join(program), body);
    }

    pub(crate) fn remove_shim(&self, program: &str) {
        std::fs::remove_file(self.path("shims").join(program)).unwrap();
    }

    fn ssh(&self, login: &str, script: &str) -> Command {
        let mut command = Command::new("ssh");
        command.arg("-F").arg(self.desk.path("ssh_config"));
        command.args([login, script]);
        command
    }

    /// Runs on the login node.
    #[track_caller]
    pub(crate) fn shell(&self, script: &str) -> String {
        Process::run(&mut self.ssh("alpha", script))
            .trim()
            .to_owned()
    }

    /// A script on the login node, in the account that is not the operator's.
    pub(crate) fn as_other(&self, script: &str) -> Command {
        self.ssh("other@alpha", script)
    }

    /// The same on `n1`, in a job of that account's.
    pub(crate) fn as_other_on_n1(&self, script: &str) -> Command {
        let script = script.replace('\'', r"'\''");
        self.as_other(&format!("srun --quiet --nodelist=n1 bash -c '{script}'"))
    }

    /// Every job in the queue, as SLURM itself tells it.
    #[track_caller]
    pub(crate) fn queue(&self) -> Vec<u64> {
        let ids = self.shell("/usr/bin/squeue --noheader --sort=i --format=%i");
        ids.lines().map(|id| id.parse().unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_queue(&self, ids: &[u64]) {
        wait_until(&format!("the queue holds {ids:?}"), || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.queue() == ids
        });
    }

    /// The head's records of workers that offer a service.
    pub(crate) fn workers(&self) -> Vec<Value> {
        let table = self.head.read("/v1/dnt/table").json();
        let serves =
            |record: &&Value| record["connected"] == true && !record["service"][0].is_null();
        table
            .as_object()
            .unwrap()
            .values()
            .filter(serves)
            .cloned()
            .collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_serving(&self, ids: &[u64]) {
        wait_until(&format!("the head lists jobs {ids:?}"), || {
            let id = |record: &Value| record["labels"]["fleet_job"].as_str()?.parse().ok();
            let mut listed: Vec<u64> = self.workers().iter().filter_map(id).collect();
            listed.sort_unstable();
            listed == ids
        });
    }

    /// A streamed reply that has begun.
    #[track_caller]
    pub(crate) fn stream(&self, model: &str, tokens: u32) -> Connection {
        let mut client = self.head.begin(&completion(model, tokens, true));
        client.wait_for_text("data: ");
        client
    }

    /// Writes `fleet.yaml`. Each entry is a command, a preset and its replicas.
    pub(crate) fn want(&self, entries: &[(&str, &str, usize)]) {
        let mut text = format!("head: {}\ndeployments:\n", self.head.url());
        for (cmd, preset, replicas) in entries {
            let cmd = Value::from(*cmd);
            text += &format!(
                "  - cluster: alpha\n    backend: test\n    cmd: {cmd}\n    \
                 preset: {preset}\n    replicas: {replicas}\n"
            );
        }
        if entries.is_empty() {
            text += "  []\n";
        }
        self.desk.write("fleet.yaml", &text);
    }

    #[track_caller]
    pub(crate) fn apply(&self, entries: &[(&str, &str, usize)]) -> String {
        self.want(entries);
        self.desk.run("apply fleet.yaml")
    }

    /// `otela-fleet start`. `flags` name the preset.
    pub(crate) fn start_job(&self, cmd: &str, flags: &str) -> Command {
        let mut command = self
            .desk
            .command(&format!("start alpha --backend test {flags}"));
        command.args(["--cmd", cmd]);
        command
    }

    /// Builds a small image, which runs the host's programs once `/usr` and `/lib` are bound.
    /// Its file `/inside-the-image` holds `file`.
    pub(crate) fn build_image(&self, file: &str) {
        self.shell(&format!(
            "mkdir -p /tmp/image/{{bin,etc,tmp,proc,sys,dev,root,home,var/tmp}} && cd /tmp/image && \
             touch etc/{{passwd,group,hosts,resolv.conf}} && echo '{file}' >inside-the-image && \
             cp /bin/busybox bin/sh && apptainer build {file} ."
        ));
    }

    /// Has jobs run in `~/engine.sif`. `more` are further lines of the `container` section.
    ///
    /// `--unsquash` spares the need for FUSE, which an ordinary user may not have.
    pub(crate) fn use_apptainer(&self, more: &str) {
        let section = format!(
            "runtime: apptainer\n  sif_path: ~/engine.sif\n  hf_cache: $SCRATCH/models\n  \
             apptainer_flags: [--containall, --unsquash, --nv]\n  \
             mounts: [/usr, /lib, /lib64, '{}:{0}:ro', ~/opentela, '$SCRATCH:/scratch']\n  {more}",
            tools().display()
        );
        self.desk.configure("runtime: none", &section);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let logs = std::fs::read_dir(self.path("home/logs"))
            .into_iter()
            .flatten();
        let logs = logs.map(|entry| entry.unwrap().path());
        for log in logs.chain([self.path("home/opentela/relay.log")]) {
            let text = std::fs::read_to_string(&log).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            let tail = lines[lines.len().saturating_sub(20)..].join("\n");
            eprintln!("--- {} ---\n{tail}", log.display());
        }
    }
}
