//! The shipped units with `ebpf.conf`, under a real systemd.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::cgroup::{CONFINE, Cgroup};
use crate::support::outside::in_own_network;
use crate::support::{Authority, MESH_SECRET, Process, assert_has, wait_for};

/// It says where it runs and with which capabilities.
const ENGINE: &str = "sh -c 'cat /proc/self/cgroup /proc/self/status; exec sleep 600'";

#[test]
#[ignore = "needs root, cgroup2 and systemd"]
fn the_drop_in_gives_a_head_and_a_worker_ebpf_and_the_workers_engine_no_capability() {
    let (cgroup, work) = (Cgroup::new(), TempDir::new().unwrap());
    let (source, etc) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        work.path().join("otela"),
    );
    Authority::new().install(
        &["head"],
        &etc.join("tls"),
        ["fullchain.pem", "privkey.pem"],
    );
    let variables = format!("OF_MESH_SECRET={MESH_SECRET}\nOF_SUBPROCESS=\"{ENGINE}\"\n");
    fs::write(etc.join("worker.env"), variables).unwrap();
    in_own_network(|| {
        let mut boot = std::process::Command::new(CONFINE);
        boot.env("PROGRAM", "unshare").env("CGROUP", &cgroup.path);
        boot.args("--pid --mount --cgroup --uts --ipc --kill-child".split(' '));
        boot.arg(source.join("tests/telemetry/boot.sh"));
        boot.env("OTELA", env!("CARGO_BIN_EXE_otela"));
        boot.env("DEPLOY", source.join("deploy/systemd"));
        let mut systemd = Process::spawn("systemd", boot.env("WORK", work.path()));
        let mut log_with = |name: &str, marker: &str| {
            wait_for(&format!("the {name} logs {marker}"), || {
                let log = fs::read_to_string(work.path().join("logs").join(name));
                let log = log.unwrap_or_default();
                assert!(systemd.is_running() && !log.contains("error:"), "{log}");
                log.contains(marker).then_some(log)
            })
        };
        let attached = |name| {
            format!("Telemetry: eBPF, in cgroup /sys/fs/cgroup/system.slice/otela-{name}.service")
        };
        assert_has(
            &log_with("head", "Server started"),
            &(attached("head") + "\n"),
        );
        let worker = log_with("worker", "NoNewPrivs:");
        assert_has(&worker, &(attached("worker") + "/otela-telemetry-"));
        assert_has(&worker, "0::/system.slice/otela-worker.service\n");
        assert_has(&worker, "CapPrm:\t0000000000000000\n");
    });
}
