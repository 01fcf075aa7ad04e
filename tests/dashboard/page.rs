//! The dashboard in Chromium.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use super::proxy::manuals_proxy;
use crate::resume::pool::{Pool, chat, resuming};
use crate::support::browser::Browser;
use crate::support::{
    Call, Engine, Node, Process, Request, Setup, create_key, free_port, otela, wait_until,
};

const ROWS: &str = "#worker-table tbody tr";

pub(crate) fn open(node: &Node) -> Browser {
    Browser::open(&format!("http://{}/", node.addr))
}

fn short(id: &str) -> &str {
    &id[id.len() - 8..]
}

/// Runs the line that the page shows, with `home` as the worker's and on free ports.
fn join_as_shown(page: &mut Browser, engine: &Engine, home: &TempDir) -> Process {
    let line = page.wait_for_text("#join", "otela start --bootstrap.addr ");
    let line = line.replace("port 8000", &format!("port {}", engine.port));
    let mut start = otela(home.path());
    start.args(line.split(' ').skip(1));
    start.args(["--bind=127.0.0.1", "--port=0", "--tcpport=0", "--udpport=0"]);
    Process::spawn("worker", &mut start)
}

#[test]
#[ignore = "needs Chromium"]
fn a_first_visit_leads_from_the_token_to_a_worker_and_an_answer_and_shows_no_secret() {
    let head = Setup::head().by_default().start();
    let mut page = open(&head);
    page.wait_for_text("#login", "cat ~/.config/opentela/admin-token");
    assert_eq!(page.texts("#login-error"), [""; 0]);
    page.screenshot("first");
    page.type_text(&head.admin_token);
    page.press("Enter");
    page.wait_for_text("#empty", "copy the file mesh-secret");
    assert_eq!(page.texts("#notices li"), [""; 0]);
    page.screenshot("empty");
    let shown = page.evaluate("document.documentElement.outerHTML");
    let shown = shown.as_str().unwrap().to_owned() + &head.read("/v1/overview").text();
    for name in ["mesh-secret", "admin-token"] {
        assert!(!shown.contains(&head.secret(name)), "{name}");
    }

    let (engine, home) = (Engine::holding("m"), TempDir::new().unwrap());
    let folder = home.path().join(".config/opentela");
    fs::create_dir_all(&folder).unwrap();
    let secret = |folder: &Path| folder.join("mesh-secret");
    fs::copy(secret(head.dir.path()), secret(&folder)).unwrap();
    let _worker = join_as_shown(&mut page, &engine, &home);
    page.wait_for_text(ROWS, "serving");
    page.click("#send");
    let call = engine.next_call();
    assert_eq!(call.header("authorization"), None);
    call.begin_stream();
    call.say("Blue");
    page.wait_for_text("#answer", "Blue");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn an_open_meshs_line_needs_no_secret_and_a_node_that_is_alone_shows_none() {
    let head = Setup::head().set("mesh.open", true).start();
    let (mut page, engine, home) = (open(&head), Engine::new("m"), TempDir::new().unwrap());
    assert!(
        !page
            .wait_for_text("#empty", "otela start")
            .contains("secret")
    );
    let _worker = join_as_shown(&mut page, &engine, &home);
    page.wait_for_text(ROWS, "serving");
    page.finish();

    let alone = Setup::bare("alone").start();
    let mut page = open(&alone);
    page.wait_for_text("#empty", "serves only its own machine");
    assert_eq!(page.texts("#join"), [""; 0]);
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_worker_shows_with_its_job_and_its_gpus_until_it_leaves() {
    let head = Setup::head().start();
    let mut page = open(&head);
    page.wait_for_text("#empty", "No worker has joined yet");

    let mut worker = head.add_worker_with("m", |setup| {
        let job = setup
            .env("SLURM_JOB_ID", "7")
            .env("SLURMD_NODENAME", "nid7");
        job.env("SLURM_CLUSTER_NAME", "alps")
            .set("service.expires_at", "3h")
    });
    let gpus = json!({"hardware": {"gpus": [{"name": "H100"}, {"name": "H100"}]}});
    (worker.send_as_admin(&Request::post("/v1/dnt/_node", gpus.to_string()))).expect(200);
    let row = page.wait_for_text(ROWS, "2 × H100");
    for fact in ["serving", "nid7", short(&worker.id), "alps", "TCP", "2 h 5"] {
        assert!(row.contains(fact), "{fact} is not in {row:?}");
    }
    assert_eq!(page.texts("#model-table td")[..2], ["m", "1"]);
    assert!(page.texts("#mesh .group")[0].contains("alps"));
    assert_eq!(page.texts("#empty"), [""; 0]);

    worker.node.process.terminate();
    page.wait_for(ROWS, str::is_empty);
    page.wait_for_text("#empty", "No worker has joined yet");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_prompt_streams_and_every_way_of_ending_is_told_apart() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut page = open(&head);
    page.click("#prompt");
    page.type_text("Say it");
    let begin = |page: &mut Browser, text: &str| {
        page.click("#send");
        let call = worker.engine.next_call();
        call.begin_stream();
        call.say(text);
        page.wait_for("#answer", |shown| shown == text);
        call
    };

    let call = begin(&mut page, "One");
    assert_eq!(call.json()["messages"][0]["content"], "Say it");
    let event = "data: {\"choices\":[{\"delta\":{\"content\":\" <i>é\"}}]}\r\n\r\ndata: [DONE]\n\n";
    let (first, second) = event.as_bytes().split_at(event.find('é').unwrap() + 1);
    assert!(call.chunk(first) && call.chunk(second));
    call.end_stream();
    page.wait_for_text("#outcome", &format!("Done · worker {}", short(&worker.id)));
    assert_eq!(page.texts("#answer"), ["One <i>é"]);

    let mut call = begin(&mut page, "Two");
    page.click("#stop");
    call.expect_close();
    page.wait_for_text("#outcome", "Stopped");

    begin(&mut page, "Three").reset();
    page.wait_for_text("#outcome", "The stream was cut");
    begin(&mut page, "Four").end_stream();
    page.wait_for_text("#outcome", "The stream was cut");

    let call = begin(&mut page, "Five");
    call.event(r#"{"error":{"message":"out of memory"}}"#);
    page.wait_for_text("#outcome", "The engine failed: out of memory");

    page.click("#send");
    (worker.engine.next_call()).reply(400, r#"{"error":{"message":"too long"}}"#);
    page.wait_for_text("#outcome", "400 too long");

    page.wait_for_text("#tiles", "2 of 6 requests");
    page.wait_for_text("#verdict", "% is");
    let is_drawn = "[...document.querySelectorAll('.plot')].every((plot) =>
        [...plot.querySelectorAll('.area')].some((area) => area.getBBox().height > 1))";
    wait_until("all three plots show it", || {
        page.evaluate(is_drawn) == true
    });
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn markup_from_a_peer_shows_as_text_and_fits_a_phone() {
    let markup =
        r#"<img src=x onerror="document.title='broken'"></td><script>alert(1)</script>&amp;"#;
    let head = Setup::head().start();
    let worker = head.add_worker_with(markup, |setup| {
        setup
            .set("labels.name", markup)
            .set("labels.cluster", markup)
    });
    head.chat("<b>unserved</b>");
    let mut page = open(&head);
    page.wait_for_text("#model-table", markup);
    assert_eq!(page.texts(ROWS)[0].matches(markup).count(), 3);
    page.wait_for_text("#notices", "<b>unserved</b>");
    page.wait_for_text("#mesh", "<img src=x");
    let strays = "document.querySelectorAll('main img, main script, #notices b').length";
    assert_eq!(page.evaluate(strays), 0);

    worker.engine.hold_calls();
    page.click("#send");
    assert_eq!(worker.engine.next_call().json()["model"], markup);

    page.resize(360, 700);
    let overhang = "document.documentElement.scrollWidth - document.documentElement.clientWidth";
    wait_until("nothing sticks out", || page.evaluate(overhang) == 0);
    page.screenshot("phone");
    page.finish();
}

#[test]
#[ignore = "needs Chromium and nginx"]
fn it_works_under_a_proxys_prefix_and_says_when_the_node_is_gone() {
    let (mut head, [worker]) = Setup::head().with_holding_workers();
    let addr = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let proxy = manuals_proxy(addr, &head);
    let mut page = Browser::open(&format!("http://{addr}/otela/"));
    page.click("#send");
    let call = worker.engine.next_call();
    call.begin_stream();
    call.say("Through");
    page.wait_for_text("#answer", "Through");

    drop(proxy);
    page.wait_for_text("#trouble", "not answering: the connection failed");
    assert_eq!(page.texts(ROWS).len(), 1);
    page.screenshot("offline");
    let _proxy = manuals_proxy(addr, &head);
    page.wait_for_text("#pulse", "Live");
    assert_eq!(page.texts("#trouble"), [""; 0]);

    head.process.signal(libc::SIGSTOP);
    page.wait_for_text("#trouble", "not answering: no reply in 8 s");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn it_asks_for_the_token_and_sends_a_prompt_with_an_api_key() {
    let (head, [worker]) = &Setup::head().with_workers();
    worker.engine.script(Call::stream_one_token);
    let key = &create_key(head, "app");
    head.send(&Request::get("/v1/overview")).expect(401);
    let mut page = open(head);
    page.wait_for_text("#login", "needs its admin token");
    assert_eq!(page.texts("#dashboard"), [""; 0]);
    for (token, complaint) in [("wröng→", "only ASCII"), ("wrong", "did not accept")] {
        page.type_text(token);
        page.press("Enter");
        page.wait_for_text("#login-error", complaint);
    }
    page.screenshot("token");
    page.type_text(&format!(" {} ", head.admin_token));
    page.press("Enter");
    page.wait_for_text(ROWS, "serving");
    assert_eq!(
        page.evaluate("localStorage.length + sessionStorage.length"),
        0
    );

    for (key, outcome) in [("", "Done"), ("wrong", "401"), (key, "Done")] {
        page.click("#key");
        page.type_text(key);
        page.press("Enter");
        page.wait_for_text("#outcome", outcome);
    }
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn resumed_streams_show_with_their_pause_and_others_with_their_reason() {
    let pool = Pool::of(resuming(), 2);
    let mut page = open(&pool.head);
    page.wait_for_text(ROWS, "continues");
    let (client, _) = pool.open(&chat(json!({})));
    pool.expect_resumed(client);
    let (mut client, _) = pool.open(&chat(json!({"seed": 1})));
    client.broken_response();
    page.wait_for_text("#tiles", "mean pause");
    page.wait_for_text("#tiles", "seed 1");
    page.screenshot("resumed");
    page.finish();
}
