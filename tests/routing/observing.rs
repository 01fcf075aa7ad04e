//! What an operator can learn about a request: its ID, its timing, its line in the log, and why it
//! goes where it does.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{CHAT, Home, Process, Request, Setup, stay_on_http1, wait_for};

#[test]
fn server_timing_tells_the_queue_from_the_engine() {
    const HELD: Duration = Duration::from_millis(200);
    let head = Setup::head()
        .set("observability.timing_headers", true)
        .start();
    let worker = head.add_limited_worker(1);
    let (mut first, mut call) = (head.begin(&Request::chat("m")), worker.engine.next_call());
    let mut second = head.begin(&Request::chat("m"));
    head.wait_for_queued(1);
    assert!(!call.closes_within(HELD));
    call.ok();
    worker.engine.next_call().ok();

    let [first, second] = [&mut first, &mut second].map(|client| {
        let reply = client.response();
        let stages = reply
            .header("server-timing")
            .unwrap()
            .split(", ")
            .map(|stage| {
                let (name, ms) = stage.split_once(";dur=").unwrap();
                (name.to_owned(), ms.parse::<f64>().unwrap())
            });
        Vec::from_iter(stages)
    });
    let names = "head_recv head_dnt head_queue head_peer_select head_p2p_to_worker_first_byte \
                 worker_local_proxy worker_sglang_ttft network";
    assert_eq!(
        Vec::from_iter(first.iter().map(|(name, _)| &**name)).join(" "),
        names
    );
    let (queue, away, engine, network) = (first[2].1, first[4].1, first[6].1, first[7].1);
    assert!(
        queue == 0.0 && engine >= 200.0 && network > 0.0,
        "{first:?}"
    );
    assert!(engine + network <= away + 0.01, "{first:?}");
    assert!(second[2].1 >= 200.0, "{second:?}");
}

#[test]
fn the_access_log_has_a_line_for_each_ending_and_follows_a_rotation() {
    let head = Setup::head().with_access_log().start();
    let worker = head.add_worker_with("m", Setup::with_access_log);
    worker.engine.hold_calls();
    let streamed = Request::post(
        &format!("{CHAT}?secret=1"),
        r#"{"model":"m","stream":true,"prompt":"secret"}"#,
    );
    let mut client = head.begin(&streamed);
    worker.engine.next_call().stream(&[
        r#"{"choices":[{"delta":{"content":"secret"}}]}"#,
        r#"{"usage":{"prompt_tokens":12,"completion_tokens":3}}"#,
    ]);
    let reply = client.response();
    let [line, workers_line] = [&head, &worker].map(|node| {
        let mut lines = node.wait_for_logged(1, |line| line.to_string().contains(CHAT));
        assert!(!node.dir.read("access.log").contains("secret"));
        lines.remove(0)
    });
    let id = reply.header("x-otela-request-id").unwrap();
    let expected = json!({
        "request_id": id, "client": "127.0.0.1", "method": "POST", "path": CHAT, "status": 200, "group": "model=m",
        "worker": worker.id, "reply_bytes": reply.body.len(), "prompt_tokens": 12, "completion_tokens": 3,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(line[name], *value, "{name} in {line}");
    }
    assert!(line["first_token_ms"].as_f64().unwrap() <= line["duration_ms"].as_f64().unwrap());
    assert_eq!(
        json!([workers_line["request_id"], workers_line["dispatcher"]]),
        json!([id, head.id])
    );

    fs::rename(head.dir.file("access.log"), head.dir.file("rotated")).unwrap();
    head.chat("absent").expect(503);
    assert_eq!(
        head.wait_for_logged(1, |_| true)[0]["error"],
        "model_not_found"
    );
    let (client, _call) = (head.begin(&streamed), worker.engine.next_call());
    drop(client);
    let left = &head.wait_for_logged(2, |_| true)[1];
    assert_eq!(
        json!([left["status"], left["worker"], left["attempts"]]),
        json!([499, worker.id, 1])
    );
}

#[test]
fn a_log_that_nobody_reads_drops_lines_and_no_requests() {
    stay_on_http1();
    let folder = TempDir::new().unwrap();
    let pipe = folder.path().join("pipe");
    Process::run(Command::new("mkfifo").arg(&pipe));
    let _unread = fs::File::options()
        .read(true)
        .write(true)
        .open(&pipe)
        .unwrap();
    let mut head = Setup::head()
        .set("observability.access_log", pipe.display())
        .set("shutdown.grace", "0s")
        .start();
    let mut client = head.connect();
    for _ in 0..200 {
        client.write(Request::get("/v1/health").bytes().repeat(100));
        (0..100).for_each(|_| drop(client.response().expect(200)));
    }
    assert!(head.metric("otela_access_log_dropped_total", &[]) > 0.0);
    head.process.stop();
}

#[test]
fn explain_names_each_dropped_worker_and_agrees_with_what_happens() {
    let head = Setup::head().start();
    let full = head.add_limited_worker(1);
    let _running = (head.begin(&Request::chat("m")), full.engine.next_call());
    let [free, unlisted, other] = ["m", "m", "other"].map(|model| head.add_worker(model));
    let any = head.add_worker_with("other", |setup| setup.flag("service.identity_group", "all"));
    let allowed = [&*full.id, &free.id, &other.id, &any.id].join(",");
    let ask = |target: &str, model: &str, (name, value): (&str, &str)| {
        let request = Request::chat_at(target, model).only(&allowed);
        head.send_as_admin(&request.header(name, value))
    };
    let explain = |model, header| ask("/v1/admin/explain", model, header).expect(200).json();

    let fallback = ("X-Otela-Fallback", "2");
    let dropped = |explained: &Value| {
        let steps = explained["steps"].as_array().unwrap().iter();
        let steps = steps.filter(|step| step["dropped"] != json!([]));
        Value::from_iter(steps.map(|step| json!([step["step"], step["dropped"][0]["id"]])))
    };
    let expected = json!([
        ["identity_group", other.id],
        ["allowed_peers", unlisted.id],
        ["tier", any.id],
        ["capacity", full.id]
    ]);
    let explained = wait_for("the head has heard that one is full", || {
        Some(explain("m", fallback)).filter(|explained| dropped(explained) == expected)
    });
    assert_eq!(
        json!([explained["outcome"], explained["candidates"][0]["id"]]),
        json!(["sent", free.id])
    );
    assert_eq!(free.engine.call_count(), 0);
    assert_eq!(ask(CHAT, "m", fallback).worker(), free.id);
    assert_eq!(
        explain("absent", fallback)["candidates"][0]["tier"],
        "catch_all"
    );

    for (model, header) in [
        ("m", ("X-Otela-Trust", "1")),
        ("absent", ("X-Otela-Fallback", "0")),
    ] {
        let refusal = &explain(model, header)["refusal"];
        let refused = ask("/v1/service/llm/v1/chat/completions", model, header);
        assert_eq!(refusal["error"], refused.refusal(503));
    }
    head.drain(&free);
    let exact = ("X-Otela-Fallback", "0");
    let explained = explain("m", exact);
    assert_eq!(
        explained["steps"][0]["dropped"],
        json!([{"id": free.id, "reason": "it is drained"}])
    );
    assert_eq!(explained["outcome"], "queued");
    head.patch_routing(r#"{"queue_limit":0}"#).expect(200);
    assert_eq!(
        explain("m", exact)["refusal"]["error"],
        ask(CHAT, "m", exact).complaint(503)
    );
    let elsewhere = ask("/v1/admin/explain?service=absent", "m", fallback).json();
    assert_eq!(elsewhere["refusal"]["error"], "no providers found");
    ask("/v1/admin/explain", "m", ("X-Otela-Trust", "high")).expect(400);
    head.send(&Request::chat_at("/v1/admin/explain", "m"))
        .expect(401);
}
