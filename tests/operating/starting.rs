//! Starting a worker as OpenTela's scripts do, and beside its head.

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Engine, MESH_SECRET, Process, Setup, assert_has, otela, wait_until};

#[test]
fn a_label_can_be_given_as_opentelas_scripts_give_it() {
    let head = Setup::head().start();
    let labels = [
        "model=Qwen/Qwen3-8B",
        "launched_by=",
        "args=--a=1 --b=2,name=x",
    ];
    let worker = head.add_worker_with("m", |setup| {
        let setup = setup.flag("labels", "site=north");
        labels
            .iter()
            .fold(setup, |it, label| it.repeated_flag("label", label))
    });
    assert_eq!(
        head.record(&worker)["labels"],
        json!({"site": "north", "model": "Qwen/Qwen3-8B", "launched_by": "", "args": "--a=1 --b=2,name=x"})
    );
}

#[test]
fn of_config_dir_moves_the_key_unless_the_usual_folder_has_one() {
    let home = TempDir::new().unwrap();
    let moved = home.path().join("moved");
    let run = |words: &[&str]| Process::run(otela(home.path()).args(words));
    let with_variable =
        |words: &[&str]| Process::run(otela(home.path()).args(words).env("OF_CONFIG_DIR", &moved));
    run(&["init", "--config-dir", "~/moved"]);
    let id = run(&["peer-id", "--config-dir", "~/moved"]);
    assert_eq!(with_variable(&["peer-id"]), id);
    let mut start = otela(home.path());
    start.args(["start", "--port=0", "--tcpport=0", "--udpport=0"]);
    let mut node = Process::spawn("node", start.env("OF_CONFIG_DIR", &moved));
    assert_has(&node.wait_for_log("Server started: id="), id.trim());
    assert!(!node.log().contains("ignored"));

    run(&["init"]);
    let (usual, said) = (run(&["peer-id"]), with_variable(&["peer-id"]));
    assert!(usual != id && said.ends_with(&usual), "{said}");
    assert_has(&said, "OF_CONFIG_DIR is ignored, since ");
    assert_has(
        &with_variable(&["start", "--check"]),
        "OF_CONFIG_DIR is ignored",
    );
    assert_eq!(with_variable(&["peer-id", "--config-dir", "~/moved"]), id);
}

#[test]
fn a_worker_with_its_heads_key_says_so_and_joins_as_it_then_advises() {
    let (head, engine) = (Setup::head().start(), Engine::new("m"));
    let list = format!("http://{}/v1/dnt/bootstraps", head.addr);
    let start = |bootstrap: &str, flags: &str| {
        let mut start = otela(head.dir.path());
        start.args(["start", "--bind=127.0.0.1", "--bootstrap.addr", bootstrap]);
        start.args([
            "--service.name=llm",
            &format!("--service.port={}", engine.port),
        ]);
        start
            .args(flags.split(' '))
            .env("OF_MESH_SECRET", MESH_SECRET);
        Process::spawn("worker", start.current_dir(&head.dir))
    };
    let taken_port = format!("--config-dir . --port {} --tcpport 0", head.addr.port());
    let said = start(&head.join_addr, &taken_port).failure();
    let (_, advice) = said.split_once("has this node's own peer ID").unwrap();
    let ports = advice
        .lines()
        .next()
        .unwrap()
        .split(", and ")
        .last()
        .unwrap();
    for bootstrap in [&head.join_addr, &list] {
        let mut twin = start(bootstrap, &format!("--config-dir . {ports}"));
        twin.wait_for_log("has this node's own peer ID");
    }
    let worker = start(&list, &format!("--config-dir beside {ports}"));
    wait_until("it serves", || head.models() == ["m"]);
    assert!(!worker.log().contains("own peer ID"));
}
