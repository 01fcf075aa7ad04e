//! The systemd units, and the settings files that they name.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::files::{CONFIG, Checked, PAIR, mesh_secret, prepare_by_manual, read};
use super::https::{STRANGER, named_hosts};
use super::{FLEET, OTELA};
use crate::support::network::Switch;
use crate::support::sites::{HEAD, WORKER};
use crate::support::{Authority, Engine, MESH_SECRET, Process, assert_has, otela};

const NAME: &str = "head.example.org";

fn unit(name: &str) -> String {
    read(&format!("systemd/otela-{name}.service"))
}

fn directive<'a>(unit: &'a str, name: &str) -> &'a str {
    let mut pairs = unit.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(key, _)| *key == name).unwrap().1
}

fn arguments(unit: &str) -> impl Iterator<Item = &str> {
    directive(unit, "ExecStart").split(' ').skip(1)
}

/// A unit's command with its shipped settings. `home` also stands for `/etc/otela`.
///
/// A `#` with no space after it marks a line for the user to enable, as those of `enabled` are.
fn start(name: &str, home: &Path, enabled: &[&str]) -> Command {
    let moved = |text: &str| text.replace("/etc/otela", home.to_str().unwrap());
    let mut settings = moved(&read(&format!("systemd/{name}.yaml")));
    for key in enabled {
        settings = settings.replace(&format!("\n#{key}:"), &format!("\n{key}:"));
    }
    fs::write(home.join(format!("{name}.yaml")), settings).unwrap();
    let mut start = otela(home);
    start.args(arguments(&unit(name)).map(moved));
    start
}

#[test]
fn the_nodes_settings_are_valid_and_systemd_waits_for_their_drain() {
    for (name, examples) in [
        ("head", &["public-addr"][..]),
        ("worker", &["bootstrap.addr", "subprocess"]),
    ] {
        let home = TempDir::new().unwrap();
        Authority::new().install(&[NAME], &home.path().join("tls"), PAIR);
        let check = |enabled| {
            Checked::run(start(name, home.path(), enabled).env("OF_MESH_SECRET", MESH_SECRET))
        };
        let patience = humantime::parse_duration(directive(&unit(name), "TimeoutStopSec"));
        assert!(check(&[]).longest_stop() < patience.unwrap(), "{name}");
        let checked = check(examples);
        assert!(examples.iter().all(|key| !checked.get(key).is_empty()));
    }
}

#[test]
fn the_head_needs_a_certificate_and_the_worker_the_meshs_secret() {
    for (name, lack) in [("head", PAIR[0]), ("worker", "OF_MESH_SECRET")] {
        let home = TempDir::new().unwrap();
        let mut start = start(name, home.path(), &["bootstrap.addr"]);
        assert_has(&Process::spawn(name, start.arg("--check")).failure(), lack);
    }
}

#[test]
#[ignore = "needs root, iproute2, dnsmasq and curl"]
fn the_units_nodes_serve_another_machine_only_with_a_key_and_over_https() {
    let (network, authority) = (Switch::new("public"), Authority::new());
    let (_dns, hosts) = named_hosts(&network, &[(NAME, HEAD)], [HEAD, WORKER, STRANGER]);
    let [here, gpu_host, outside] = hosts;
    let [heads, workers] = [(); 2].map(|()| TempDir::new().unwrap());
    authority.install(&[NAME], &heads.path().join("tls"), PAIR);

    let mut head = start("head", heads.path(), &["public-addr"]);
    let mut head = here.run(|| Process::spawn("head", &mut head));
    head.wait_for_log("Workers join with: ");
    let caller = |base| authority.caller(&outside, base);
    let secure = caller(format!("https://{NAME}:8092"));
    secure.expect_closed();

    let mut worker = start("worker", workers.path(), &["bootstrap.addr"]);
    worker.env("OF_MESH_SECRET", mesh_secret(&heads.path().join(CONFIG)));
    worker.env("SSL_CERT_FILE", authority.root());
    let (engine, _worker) = gpu_host.run(|| {
        let engine = Engine::at(([127, 0, 0, 1], 8000).into(), "m");
        (engine, Process::spawn("worker", &mut worker))
    });
    let key = prepare_by_manual("systemd", heads.path());
    secure.wait_until_served(&key);
    secure.expect_closed();
    assert_eq!(caller(format!("http://{NAME}:8092")).chat(&key), 403);
    caller(format!("http://{WORKER}:8093")).expect_closed();
    assert_eq!(engine.call_count(), 1);

    let mut status = otela(heads.path());
    status
        .args(["status", "--config"])
        .arg(heads.path().join("head.yaml"));
    assert!(here.run(|| Process::run(&mut status)).contains("1 serving"));
}

#[test]
fn the_fleets_command_reads_the_file_in_its_folder() {
    let (folder, unit) = (TempDir::new().unwrap(), unit("fleet"));
    fs::create_dir(folder.path().join("clusters")).unwrap();
    let fleet = "name: empty\ndeployments: []\n";
    fs::write(folder.path().join("fleet.yaml"), fleet).unwrap();
    let mut watch = Command::new(FLEET);
    watch.args(arguments(&unit)).current_dir(&folder);
    let mut watch = Process::spawn("watch", watch.env("HOME", folder.path()));
    watch.wait_for_log("watching fleet.yaml as fleet ");
    assert!(watch.is_running());
}

#[test]
#[ignore = "needs systemd"]
fn systemd_has_no_remark_on_the_units_and_finds_them_confined() {
    let folder = TempDir::new().unwrap();
    for name in ["head", "worker"] {
        let drop_ins = folder.path().join(format!("otela-{name}.service.d"));
        fs::create_dir(&drop_ins).unwrap();
        fs::write(drop_ins.join("ebpf.conf"), read("systemd/ebpf.conf")).unwrap();
    }
    // Out of 100, where a unit without any confinement has 96.
    for (name, most_exposure) in [("head", 20), ("worker", 30), ("fleet", 20)] {
        let text = (unit(name).replace("ExecStart=otela ", &format!("ExecStart={OTELA} ")))
            .replace("ExecStart=otela-fleet ", &format!("ExecStart={FLEET} "));
        let file = folder.path().join(format!("otela-{name}.service"));
        fs::write(&file, text).unwrap();
        let analyze =
            |args: &[&str]| Process::run(Command::new("systemd-analyze").args(args).arg(&file));
        // It ignores an unknown directive with a remark, and status 0.
        assert_eq!(analyze(&["verify"]), "");
        let threshold = format!("--threshold={most_exposure}");
        analyze(&["security", "--offline=true", &threshold]);
    }
}
