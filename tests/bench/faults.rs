//! `bench run` against endpoints that misbehave, and runs that cannot finish.

use serde_json::json;

use super::Bench;
use crate::support::{Call, Engine};

fn begin(call: &Call) {
    call.begin_stream();
    call.say("x");
}

#[test]
fn errors_are_counted_by_cause_and_a_cut_stream_is_one() {
    let (bench, engine) = Bench::on(Engine::holding("m"));
    let replies: [fn(Call); 6] = [
        Call::stream_one_token,
        |call| call.reply(503, "busy"),
        |call| begin(&call),
        |call| drop(call),
        |call| {
            begin(&call);
            call.end_stream();
        },
        |call| {
            begin(&call);
            call.event(r#"{"error":{"message":"out of memory"}}"#);
        },
    ];
    let mut process = bench.begin_load("--json run.json --requests 6");
    for reply in replies {
        reply(engine.next_call());
    }
    assert!(process.wait().success());

    let step = &bench.json("run.json")["steps"][0];
    let counts = ["succeeded", "failed", "output_tokens"].map(|name| &step[name]);
    assert_eq!(counts, [1, 5, 1]);
    let errors = step["errors"].as_array().unwrap().iter();
    let errors: Vec<_> = errors
        .map(|error| [&error["cause"], &error["count"]])
        .collect();
    assert_eq!(
        json!(errors),
        json!([
            ["status 503", 1],
            ["no reply", 1],
            ["cut reply", 2],
            ["error in reply", 1]
        ])
    );
}

#[test]
fn a_silent_endpoint_times_out() {
    let (bench, _engine) = Bench::on(Engine::holding("m"));
    let report = bench.load("--requests 2 --timeout 50ms");
    report.expect(1).says("2 timeout");
}

#[test]
fn ctrl_c_still_reports() {
    let (bench, engine) = Bench::on(Engine::holding("m"));
    let mut process = bench.begin_load("--json run.json --duration 1h --html run.html");
    engine.next_call().stream_one_token();
    let _open = engine.next_call();
    process.signal(libc::SIGINT);
    assert_eq!(process.wait().code(), Some(130));

    let step = &bench.json("run.json")["steps"][0];
    assert_eq!(
        [&step["succeeded"], &step["failed"], &step["unfinished"]],
        [1, 0, 1]
    );
    assert!(process.log().contains("Interrupted"));
    assert!(bench.read("run.html").contains("Interrupted"));
}

#[test]
fn a_servers_text_stays_text_on_the_page_and_the_terminal() {
    let (bench, engine) = Bench::on(Engine::new("m"));
    engine.script(|call| {
        call.reply_raw(
            "HTTP/1.1 500 No\r\nX-Computing-Node: <b>w\r\nContent-Length: 12\r\n\r\n<script>\x1b[2J",
        );
    });
    let report = bench.load("--requests 1 --html run.html");
    assert!(!report.expect(1).text.contains('\x1b'));
    let page = bench.read("run.html");
    assert!(page.contains("&lt;script&gt;") && page.contains("&lt;b&gt;w"));
    assert!(!page.contains("<script") && !page.contains("<b>"));
}
