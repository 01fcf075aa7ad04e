//! The systemd units, and the settings files that they name.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::files::{Checked, SECRET, read};
use crate::support::{Process, otela};
use crate::{FLEET, OTELA};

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

#[test]
fn the_nodes_settings_are_valid_and_systemd_waits_for_their_drain() {
    for (name, example) in [("head", "public-addr"), ("worker", "subprocess")] {
        let (home, unit) = (TempDir::new().unwrap(), unit(name));
        let etc = format!("{}/", home.path().display());
        let check = |settings: &str| {
            fs::write(format!("{etc}{name}.yaml"), settings).unwrap();
            let mut start = otela(home.path());
            start.args(arguments(&unit).map(|word| word.replace("/etc/otela/", &etc)));
            Checked::run(start.env("OF_MESH_SECRET", SECRET))
        };
        let shipped = read(&format!("systemd/{name}.yaml"));
        let patience = humantime::parse_duration(directive(&unit, "TimeoutStopSec")).unwrap();
        assert!(check(&shipped).longest_stop() < patience, "{name}");

        // A `#` with no space after it marks a line for the user to enable.
        let enabled = shipped.replace("# ", "## ").replace("\n#", "\n");
        assert!(!check(&enabled).get(example).is_empty());
    }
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
    let drop_ins = folder.path().join("otela-head.service.d");
    fs::create_dir(&drop_ins).unwrap();
    fs::write(drop_ins.join("ebpf.conf"), read("systemd/ebpf.conf")).unwrap();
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
