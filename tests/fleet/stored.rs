//! What `otela-fleet` stores, as version 1 wrote it. Every release must read these samples whole,
//! and must leave alone what a later release has stored.

use std::net::TcpListener;
use std::process::Command;

use super::desk::{Desk, FLEET, START};
use crate::support::{Process, Setup, assert_has, wait_until};

const FLEET_STATE: &str = "home/.local/state/otela-fleet/fleet-prod.json";
const LATER_STATE: &str = r#"{"version":2,"anything":true}"#;

#[test]
fn a_fleets_remembered_clusters_are_visited_and_no_others() {
    let desk = Desk::with_local_cluster();
    for name in ["beta", "gamma"] {
        desk.add_cluster(name);
    }
    desk.write("fleet.yaml", "name: prod\ndeployments: []");
    desk.write(FLEET_STATE, r#"{"version":1,"value":["alpha","gamma"]}"#);
    desk.run("apply fleet.yaml");
    let visited = desk.read("ssh.log");
    let mut visited: Vec<_> = visited.lines().collect();
    visited.sort_unstable();
    assert_eq!(visited, ["alpha", "gamma"]);
    assert_eq!(desk.read(FLEET_STATE), r#"{"version":1,"value":[]}"#);

    for (state, complaint) in [
        (LATER_STATE, "fleet-prod.json has format version 2"),
        (r#"{"version":1,"val"#, "fleet-prod.json is damaged"),
    ] {
        desk.write(FLEET_STATE, state);
        for command in ["apply fleet.yaml", "apply fleet.yaml --watch"] {
            desk.fails(command, complaint);
        }
        assert_eq!(desk.read(FLEET_STATE), state);
    }
}

#[test]
fn a_fleets_remembered_file_keeps_its_name() {
    let desk = Desk::with_local_cluster();
    for file in ["first.yaml", "second.yaml"] {
        desk.write(file, "name: prod\ndeployments: []");
    }
    let state = "home/.local/state/otela-fleet/file-prod.json";
    let first = desk.path("first.yaml").display().to_string();
    desk.write(state, &format!(r#"{{"version":1,"value":"{first}"}}"#));
    desk.fails("apply second.yaml", &first);
    desk.write(state, LATER_STATE);
    desk.fails("apply first.yaml", "upgrade otela-fleet");
    assert_eq!(desk.read(state), LATER_STATE);
}

#[test]
fn a_heads_remembered_places_are_taken_up() {
    let (desk, node) = (Desk::new(), Setup::head().start());
    let silent = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let url = |listener: &TcpListener| format!("http://{}", listener.local_addr().unwrap());
    let [configured, current, retired] = silent.each_ref().map(url);
    let successor = node.url();
    let head = format!("{{name: main, url: '{configured}', seed: s, launch: 'false'}}");
    desk.write("heads.yaml", &format!("heads: [{head}]"));
    let folder = desk.path("").canonicalize().unwrap();
    let hash = format!("printf %s '{}/heads.yaml' | sha256sum", folder.display());
    let hash = Process::run(Command::new("sh").args(["-c", &hash]));
    let state = format!(
        "home/.local/state/otela-fleet/heads-heads_{}.json",
        &hash[..8]
    );

    desk.write(&state, LATER_STATE);
    desk.fails("heads watch heads.yaml", "upgrade otela-fleet");
    assert_eq!(desk.read(&state), LATER_STATE);

    let places = |rest: String| {
        format!(r#"{{"version":1,"value":{{"main":{{"configured":"{configured}",{rest}}}}}}}"#)
    };
    let before =
        format!(r#""current":"{current}","successor":"{successor}","retired":["{retired}"]"#);
    let after =
        format!(r#""current":"{successor}","successor":null,"retired":["{current}","{retired}"]"#);
    let (before, after) = (places(before), places(after));
    desk.write(&state, &before);
    let _watcher = desk.spawn("heads watch heads.yaml");
    wait_until("the replacement is finished", || desk.read(&state) == after);
}

#[test]
fn a_cluster_with_a_later_releases_job_is_not_changed() {
    let desk = Desk::with_local_cluster();
    let job = "opentela-b-1|7|PENDING|0:00|1:00|1:00||Priority|otela-fleet/2,anything";
    desk.script("bin/squeue", &format!("echo '{job}'"));
    let secrets = "home/opentela/fleet/clusters/alpha/content-0/secrets.sh";
    desk.write(secrets, "kept");
    desk.write("fleet.yaml", FLEET);
    for command in ["apply fleet.yaml", START] {
        desk.fails(command, "job 7 is from a later release");
    }
    assert_eq!(desk.read(secrets), "kept");
    assert!(!desk.path("home/opentela/otela").exists());
    assert_has(&desk.run("status"), "7  opentela-b-1  PENDING");
}
