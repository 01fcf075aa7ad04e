//! `plan`, and the keys of a fleet file that it reads.

use serde_json::{Value, json};

use super::desk::Desk;
use super::slurm::CLUSTER_FILE;
use crate::support::{ADMIN_TOKEN, Load, Process, Request, Setup, assert_has, column};

const FLEET: &str = "name: prod
budgets: {alpha: {gpus: 10}}
deployments:
  - {cluster: alpha, backend: b, cmd: a1, preset: small, model: a, capacity: 2, replicas: {max: 4}}
  - {cluster: alpha, backend: b, cmd: a8, preset: pair, model: a, capacity: 20, replicas: {max: 1}}
  - {cluster: alpha, backend: b, cmd: b1, preset: small, model: b, capacity: 5, replicas: {min: 1, max: 9}}
";

fn desk() -> Desk {
    let desk = Desk::with_local_cluster();
    desk.write("fleet.yaml", FLEET);
    desk
}

fn plan(desk: &Desk, flags: &str) -> Value {
    serde_json::from_str(&desk.run(&format!("plan fleet.yaml --json {flags}"))).unwrap()
}

#[test]
fn a_plan_for_a_given_demand_connects_nowhere_and_names_the_limit_that_binds() {
    let desk = desk();
    for (flags, replicas) in [
        ("--demand a=0", [0, 0, 1]),
        ("--demand a=7 --demand b=6", [4, 0, 2]),
        ("--demand a=9", [0, 1, 1]),
        ("--demand a=20 --demand b=20", [0, 1, 2]),
    ] {
        let deployments = &plan(&desk, flags)["deployments"];
        assert_eq!(column(deployments, "replicas"), json!(replicas), "{flags}");
    }
    let scarce = plan(&desk, "--demand a=20 --demand b=20");
    let limits = json!([[], ["the budget of alpha"]]);
    assert_eq!(column(&scarce["models"], "limits"), limits);
    let cluster = json!({"cluster": "alpha", "gpus": 10, "budget": 10, "binds": true});
    assert_eq!(scarce["clusters"][0], cluster);
    assert_eq!(scarce["solver"]["optimal"], true);
    assert_eq!(desk.read("ssh.log"), "");
    assert!(!desk.path("home/.local").exists());

    for (flags, complaint) in [
        ("--demand c=1", "no model \"c\"; use one of a, b"),
        ("--demand a=1 --demand a=2", "gives a twice"),
        ("--demand a=-1", "a number from 0"),
        ("--demand a=NaN", "a number from 0"),
        ("--demand a", "its requests a second"),
        ("--json", "or give --demand"),
    ] {
        desk.fails(&format!("plan fleet.yaml {flags}"), complaint);
    }
    desk.edit("fleet.yaml", "capacity: 5, ", "");
    desk.fails(
        "plan fleet.yaml --demand b=1",
        "fleet.yaml:6: nothing says what a replica of b serves",
    );
    desk.edit("fleet.yaml", "{max: 1}", "{min: 2, max: 2}");
    desk.fails(
        "plan fleet.yaml --demand a=1",
        "17 GPUs: 2 × 8 for a at fleet.yaml:5, 1 × 1 for b at",
    );
}

#[test]
fn a_model_with_wide_letters_keeps_to_its_column() {
    let desk = desk();
    desk.edit("fleet.yaml", "model: b", "model: 模型");
    assert_has(&desk.run("plan fleet.yaml --demand 模型=1"), "\n模型   1 ");
}

/// Also the sample of version 1 of a watcher's notes.
#[test]
fn a_plan_starts_from_what_the_watcher_has_noted() {
    let desk = desk();
    desk.edit("fleet.yaml", "capacity: 5, ", "");
    let script = desk.run("render alpha --backend b --cmd b1 --preset small");
    let name = script.split("--job-name=").nth(1).unwrap().lines().next();
    let note = r#"{"wanted":3,"jobs":3,"capacity":2.5,"passed_over":null,"failed_job":7,"refusal":null,"next_try":1800000000}"#;
    let notes = format!(
        r#"{{"version":1,"value":{{"alpha":{{"{}":{note}}}}}}}"#,
        name.unwrap()
    );
    desk.write("home/.local/state/otela-fleet/watch-prod.json", &notes);
    let entry = &plan(&desk, "--demand b=10")["deployments"][2];
    let figures = ["capacity", "current", "replicas"].map(|key| &entry[key]);
    assert_eq!(json!(figures), json!([2.5, 3, 4]));
}

#[test]
fn a_plan_takes_its_demand_from_the_heads() {
    let (desk, head) = (desk(), Setup::head().start());
    assert_ne!(head.chat("a").status, 200);
    let worker = head.add_worker("b");
    worker.engine.script(crate::support::Call::ok);
    let load = Load::start(head.addr, 1, &Request::chat("b"));
    load.wait_for_answers(1);
    desk.write("token", ADMIN_TOKEN);
    let flags = format!(
        "--head http://{} --admin-token-file token --window 500ms",
        head.addr
    );
    let plan = plan(&desk, &flags);
    assert!(plan["models"][1]["demand"].as_f64() > Some(0.0), "{plan}");
    assert_eq!(plan["deployments"][0]["replicas"], 1);
    assert_eq!(desk.read("ssh.log"), "alpha\n");
}

#[test]
fn validate_takes_linear_time_and_says_that_a_file_is_empty() {
    let desk = desk();
    let cpu_time = |count: usize| {
        let entry = |n| format!("- {{cluster: alpha, backend: b, cmd: c{n}, preset: small}}\n");
        desk.write(
            "many.yaml",
            &format!("deployments:\n{}", String::from_iter((0..count).map(entry))),
        );
        let program = env!("CARGO_BIN_EXE_otela-fleet");
        let mut timed = std::process::Command::new("bash");
        timed.args([
            "-c",
            "TIMEFORMAT=%U; time \"$0\" validate many.yaml &>/dev/null",
            program,
        ]);
        let seconds = Process::run(timed.current_dir(desk.path("")).env("LC_ALL", "C"));
        seconds.trim().parse::<f64>().unwrap()
    };
    let (few, many) = (cpu_time(500), cpu_time(5000));
    assert!(
        many < 30.0 * few.max(0.02),
        "{few} s of CPU for 500, {many} for 5,000"
    );

    for text in ["", "# to do\n"] {
        desk.write(CLUSTER_FILE, text);
        for command in [
            "validate",
            "validate clusters/alpha.yaml",
            "validate fleet.yaml",
        ] {
            desk.fails(command, "alpha.yaml:1: the file is empty");
        }
    }
}
