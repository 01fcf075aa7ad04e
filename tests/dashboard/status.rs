//! `otela status`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{MESH_SECRET, Node, Process, Setup};

fn status(node: &Node, flags: &[&str]) -> Command {
    let mut command = node.command(&[&["status"], flags].concat());
    command.env_remove("CLICOLOR_FORCE");
    command
}

#[test]
fn it_gives_the_join_line_and_then_the_worker_with_its_controls_spelt_out() {
    let head = Setup::head().start();
    let empty = Process::run(&mut status(&head, &[]));
    assert!(empty.contains(&format!(
        "  otela start --bootstrap.addr {} ",
        head.join_addr
    )));

    assert!(empty.contains("OF_MESH_SECRET") && !empty.contains(MESH_SECRET));
    let alone = Setup::bare("alone").start();
    assert!(Process::run(&mut status(&alone, &[])).contains("only its own machine"));

    let model = "m\x1b]0;title\x07\u{9b}2J\r\nforged";
    let worker = head.add_worker(model);
    head.chat(model).expect(200);
    head.wait_for_counted(200, 1);
    let text = Process::run(&mut status(&head, &[]));
    let json = Process::run(&mut status(&head, &["--json"]));
    for output in [&text, &json] {
        assert!(
            !output.contains(|it: char| it.is_control() && it != '\n'),
            "{output:?}"
        );
    }
    let row = text
        .lines()
        .find(|line| line.ends_with(&worker.id))
        .unwrap();
    assert!(
        row.contains(r"serving  m\u{1b}]0;title\u{7}\u{9b}2J\r\nforged"),
        "{text}"
    );
    assert!(
        text.contains("0 of 1 in the last minute") && text.contains(" = queue 0 ms + network "),
        "{text}"
    );
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["models"][0]["name"], model);
}

#[test]
fn a_watch_in_a_pipe_follows_the_mesh_outlasts_the_node_and_ends_with_its_reader() {
    let mut head = Setup::head().start();
    let mut piped = status(&head, &["--watch", "--json"]);
    let mut piped = piped.stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    (BufReader::new(piped.stdout.take().unwrap()).read_line(&mut line)).unwrap();
    assert!(piped.wait().unwrap().success());
    assert_eq!(
        serde_json::from_str::<Value>(&line).unwrap()["node"]["id"],
        head.id
    );

    let mut watch = Process::spawn("watch", &mut status(&head, &["--watch"]));
    watch.wait_for_log("No worker has joined yet");
    let _worker = head.add_worker("m");
    watch.wait_for_log("1 serving");
    head.process.kill();
    watch.wait_for_log("trying again");
    watch.signal(libc::SIGINT);
    assert!(watch.wait().success() && !watch.log().contains('\x1b'));

    let mut once = Process::spawn("status", &mut status(&head, &[]));
    assert_eq!(once.wait().code(), Some(1));
    assert!(once.log().contains(&format!("the node at {}", head.addr)));
}

#[test]
fn it_takes_the_token_from_the_settings() {
    let head = &Setup::head().set("security.allow_anonymous", false).start();
    std::fs::remove_file(head.dir.path().join("admin-token")).unwrap();
    let mut refused = Process::spawn("status", &mut status(head, &[]));
    assert_eq!(refused.wait().code(), Some(1));
    assert!(refused.log().contains("admin token"), "{}", refused.log());
    let mut allowed = status(head, &[]);
    allowed.env("OF_SECURITY_ADMIN_TOKEN", &head.admin_token);
    assert!(Process::run(&mut allowed).contains(&head.id));
}
