//! `routing.stream_keep_alive`: comments in silent streams, and what becomes of their errors.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    CHAT, Call, Connection, Node, Request, Response, Setup, assert_has, next_call,
};

const COMMENT: &str = ": keep-alive\n\n";
const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
const END: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";
const INTERVAL: Duration = Duration::from_millis(50);

fn head() -> Setup {
    // A client that gets comments never gives up, so the head must.
    let setup = Setup::head().set("routing.first_byte_timeout", "1m");
    let setup = setup.set("routing.stream_idle_timeout", "1m");
    setup.set("routing.stream_keep_alive", format!("{INTERVAL:?}"))
}

fn streamed(path: &str) -> Request {
    let request = Request::post(path, json!({"model": "m", "stream": true}).to_string());
    request.header("Accept-Encoding", "gzip")
}

/// Sends a streamed request, and waits for its second comment.
fn kept_alive(head: &Node, path: &str) -> Connection {
    let mut client = head.begin(&streamed(path));
    client.wait_for_text(&COMMENT.repeat(2));
    client
}

fn answer(call: Call) {
    super::pool::stream(call, &[[TOKEN, END].concat()]);
}

fn events(response: &Response) -> String {
    response.text().replace(COMMENT, "")
}

/// The data of a stream's only event, which starts with `start`.
#[track_caller]
fn only_event(client: &mut Connection, start: &str) -> Value {
    let events = events(&client.response().expect(200));
    serde_json::from_str(events.strip_prefix(start).expect(&events)).expect(&events)
}

/// Leaves time for several comments. That none comes cannot be waited for.
fn stay_silent() {
    std::thread::sleep(5 * INTERVAL);
}

#[test]
fn a_request_gets_comments_while_it_queues_and_while_its_prompt_is_read() {
    let head = head().start();
    let worker = head.add_limited_worker(1);
    let first = kept_alive(&head, CHAT);
    let call = worker.engine.next_call();
    assert_eq!(call.header("accept-encoding"), Some("identity"));
    let second = kept_alive(&head, "/v1/service/llm/v1/chat/completions");
    assert_eq!(worker.engine.call_count(), 1);
    answer(call);
    answer(worker.engine.next_call());
    for mut client in [first, second] {
        let response = client.response().expect(200);
        assert_eq!(response.header("content-type"), Some("text/event-stream"));
        assert!(response.header("x-request-id").is_some());
        assert_eq!(events(&response), [TOKEN, END].concat());
        client.send(&Request::get("/v1/health")).expect(200);
    }
    head.wait_for_counted(200, 2);
}

#[test]
fn a_comment_comes_between_events_and_never_inside_one() {
    let (head, [worker]) = head().with_holding_workers();
    for newline in ["\n", "\r\n"] {
        let (mut client, call) = (head.begin(&streamed(CHAT)), worker.engine.next_call());
        call.begin_stream();
        call.chunk(TOKEN.as_bytes());
        client.wait_for_text(&[TOKEN, COMMENT].concat());
        let event = TOKEN.replace("\"a\"", "\"b\"").replace('\n', newline);
        let (start, line_ends) = event.split_at(event.trim_end().len());
        for piece in [start]
            .into_iter()
            .chain(line_ends.split_inclusive(['\r', '\n']))
        {
            call.chunk(piece.as_bytes());
            stay_silent();
        }
        client.wait_for_text(&[&event, COMMENT].concat());
        call.chunk(END.as_bytes());
        call.end_stream();
        assert_eq!(events(&client.response()), [TOKEN, &event, END].concat());
    }
}

#[test]
fn a_request_that_has_had_comments_still_moves_to_another_worker() {
    let (head, workers) = head().with_holding_workers::<2>();
    let mut client = kept_alive(&head, CHAT);
    let (failed, call) = next_call(&workers);
    call.reset();
    answer(workers[1 - failed].engine.next_call());
    assert_eq!(events(&client.response()), [TOKEN, END].concat());
}

#[test]
fn a_later_error_is_the_apis_error_event_and_counts_with_its_own_status() {
    let setup = head().set("routing.retry_enabled", false);
    let (head, [worker]) = setup.with_holding_workers();
    let apis = [
        (CHAT, "data: ", Value::Null),
        ("/v1/completions", "data: ", Value::Null),
        ("/v1/responses", "event: error\ndata: ", json!("error")),
        ("/v1/messages", "event: error\ndata: ", json!("error")),
    ];
    for (path, start, kind) in &apis {
        let mut client = kept_alive(&head, path);
        let call = worker.engine.next_call();
        call.write("HTTP/1.1 422 No\r\nTransfer-Encoding: chunked\r\n\r\n");
        call.chunk(b"{\"error\":\n\n");
        call.chunk(br#"{"message":"bad tool"}}"#);
        call.end_stream();
        let event = only_event(&mut client, start);
        assert_eq!(
            [&event["type"], &event["error"]["message"]],
            [kind, &json!("bad tool")]
        );

        let mut client = kept_alive(&head, path);
        worker.engine.next_call().reset();
        let message = only_event(&mut client, start)["error"]["message"].to_string();
        assert_has(
            &message,
            "all workers unreachable for service llm (the last",
        );
    }
    head.wait_for_counted(422, apis.len());
    head.wait_for_counted(502, apis.len());
    head.wait_for_counted(200, 0);
}

#[test]
fn a_reply_that_is_no_plain_stream_cannot_follow_a_comment_and_blames_no_worker() {
    let (head, [worker]) = head().with_holding_workers();
    for fields in [
        "application/json",
        "text/event-stream\r\nContent-Encoding: x",
    ]
    .repeat(3)
    {
        let mut client = kept_alive(&head, CHAT);
        worker.engine.next_call().reply_raw(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {fields}\r\nContent-Length: 2\r\n\r\n{{}}"
        ));
        let event = only_event(&mut client, "data: ");
        assert!(event.to_string().contains("plain event stream"), "{event}");
    }
    head.wait_for_counted(502, 6);
    assert!(!head.process.log().contains("Ejected"));
}

#[test]
fn comments_put_off_no_limit_and_a_cut_stream_looks_cut() {
    let setup = head().set("routing.first_byte_timeout", "2s");
    let (head, [worker]) = setup
        .set("routing.stream_idle_timeout", "1s")
        .with_holding_workers();
    let mut client = kept_alive(&head, CHAT);
    let mut call = worker.engine.next_call();
    assert_eq!(
        only_event(&mut client, "data: ")["error"]["code"],
        "timeout"
    );
    call.expect_close();
    head.wait_for_counted(504, 1);

    for is_reset in [false, true] {
        let (mut client, call) = (kept_alive(&head, CHAT), worker.engine.next_call());
        call.begin_stream();
        call.chunk(TOKEN.as_bytes());
        client.wait_for_text(&[TOKEN, COMMENT].concat());
        if is_reset {
            call.reset();
        }
        assert_eq!(events(&client.broken_response()), TOKEN);
    }
    head.wait_for_counted(502, 2);
}

#[test]
fn a_client_that_leaves_between_comments_cancels_its_call() {
    let (head, [worker]) = head().with_holding_workers();
    let (client, mut call) = (kept_alive(&head, CHAT), worker.engine.next_call());
    drop(client);
    call.expect_close();
    head.wait_for_counted(499, 1);
}

#[test]
fn a_slow_client_gets_every_event_whole() {
    let setup = Setup::head().set("routing.stream_keep_alive", "1ms");
    let (head, [worker]) = setup.with_holding_workers();
    let (mut client, call) = (kept_alive(&head, CHAT), worker.engine.next_call());
    let event = TOKEN.replace("\"a\"", &format!("\"{}\"", "a".repeat(100_000)));
    let sent = [&event.repeat(150), END].concat();
    let engine = std::thread::spawn(move || {
        call.begin_stream();
        (0..150).for_each(|_| assert!(call.chunk(event.as_bytes())));
        call.chunk(END.as_bytes());
        call.end_stream();
    });
    stay_silent();
    head.get("/v1/health").expect(200);
    assert!(events(&client.response()) == sent, "the stream was changed");
    engine.join().unwrap();
}

#[test]
fn other_requests_and_early_replies_are_as_without_the_setting_which_a_running_head_takes() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let set = |time: Value| {
        let changed = head.patch_routing(json!({"stream_keep_alive": time}));
        changed.expect(200).json()["routing.stream_keep_alive"].take()
    };
    let refused_late = |request: Request| {
        let (mut client, call) = (head.begin(&request), worker.engine.next_call());
        stay_silent();
        let coding = call.header("accept-encoding").map(str::to_owned);
        call.reply(400, "{}");
        assert_eq!(client.response().expect(400).text(), "{}");
        coding
    };
    assert_eq!(refused_late(streamed(CHAT)).unwrap(), "gzip");
    assert_eq!(set(json!("1h")), "1h");
    refused_late(streamed(CHAT));
    let mut client = head.begin(&streamed(CHAT));
    answer(worker.engine.next_call());
    let response = client.response();
    assert_eq!(
        (response.worker(), response.text()),
        (worker.id.clone(), [TOKEN, END].concat())
    );

    set(json!("50ms"));
    assert_eq!(refused_late(Request::chat_at(CHAT, "m")), None);
    assert_eq!(refused_late(streamed("/v1/embeddings")).unwrap(), "gzip");
    let mut client = kept_alive(&head, CHAT);
    answer(worker.engine.next_call());
    client.response().expect(200);
    assert_eq!(set(Value::Null), "off");
}

#[test]
fn a_stream_with_a_length_gets_no_comment() {
    let setup = Setup::head().set("routing.stream_keep_alive", "2s");
    let (head, [worker]) = setup.with_holding_workers();
    let (mut client, call) = (head.begin(&streamed(CHAT)), worker.engine.next_call());
    call.write(format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {}\r\n\r\n{TOKEN}",
        TOKEN.len() + END.len()
    ));
    client.wait_for_text(TOKEN);
    std::thread::sleep(Duration::from_millis(2500));
    call.reply_raw(END);
    assert_eq!(client.response().text(), [TOKEN, END].concat());
}
