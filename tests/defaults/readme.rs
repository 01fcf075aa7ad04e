//! The README's three commands, as they stand there, on two machines.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::network::Switch;
use crate::support::{Process, wait_for, write_script};

/// Stands in for vLLM, and takes only the README's command line.
const VLLM: &str = r#"[ "$1 $3 $4 $5" = "serve --host 127.0.0.1 --port" ] && exec otela sim-engine --model "$2" --port "$6""#;

fn commands() -> Vec<String> {
    let (_, section) = include_str!("../../README.md")
        .split_once("## Serve a model")
        .unwrap();
    let (_, rest) = section.split_once("```sh\n").unwrap();
    let (block, _) = rest.split_once("```").unwrap();
    let joined = block.replace("\\\n", "");
    let lines = joined
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(str::to_owned).collect()
}

/// All that it starts ends with it, since that has a PID namespace of its own.
fn shell(bin: &Path, home: &Path, line: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--kill-child", "sh", "-c", line]);
    command.env_clear().env("HOME", home);
    command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
    command
}

#[test]
#[ignore = "needs root, iproute2 and curl"]
fn three_commands_give_a_keyed_answer_from_a_remote_worker() {
    let [start_head, start_worker, ask] = commands().try_into().unwrap();
    let folders = [(); 3].map(|()| TempDir::new().unwrap());
    let [bin, head_home, worker_home] = folders.each_ref().map(TempDir::path);
    symlink(env!("CARGO_BIN_EXE_otela"), bin.join("otela")).unwrap();
    write_script(&bin.join("vllm"), VLLM);
    let switch = Switch::new("eth0");
    let (head_host, worker_host) = (switch.host("203.0.113.10"), switch.host("203.0.113.20"));

    let on_a_terminal = format!("script -qfc {} /dev/null", shell_words::quote(&start_head));
    let mut head =
        head_host.run(|| Process::spawn("head", &mut shell(bin, head_home, &on_a_terminal)));
    let printed = head.wait_for_log("  OF_MESH_SECRET=");
    head.wait_for_log("otela keys create --name NAME");
    let words = Vec::from_iter(printed.split_whitespace());
    let start_worker = start_worker
        .replace("=SECRET", &format!("={}", words[0]))
        .replace("ADDRESS", words[4]);
    assert!(start_worker.starts_with(&format!("OF_MESH_SECRET={}", printed.trim())));
    let mut worker =
        worker_host.run(|| Process::spawn("worker", &mut shell(bin, worker_home, &start_worker)));
    let id = worker.wait_for_log("Server started: id=");

    let on_the_head = |line: &str| head_host.run(|| Process::run(&mut shell(bin, head_home, line)));
    wait_for("the head lists the model", || {
        on_the_head("otela status").find("Qwen/Qwen3-8B")
    });
    let answer = on_the_head(&format!("{ask} --fail --include"));
    assert!(answer.contains(r#""choices""#), "{answer}");
    assert!(answer.contains(id.split(' ').next().unwrap()), "{answer}");
    let without_a_key = on_the_head(&format!("KEY=none; {ask}"));
    assert!(without_a_key.contains("invalid_api_key"), "{without_a_key}");
}
