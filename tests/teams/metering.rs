//! What a key is charged, and what its client and its engine see of that.

use serde_json::{Value, json};

use super::{Key, answer, assert_answers};
use crate::support::{Call, Node, Request, Setup, Worker, in_turn, script_all, wait_until};

const USAGE: &str = r#"{"choices":[],"usage":{"prompt_tokens":30,"completion_tokens":70,"prompt_tokens_details":{"cached_tokens":10}}}"#;
const FINISH: &str = r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#;

fn start() -> (Node, Worker, Key) {
    let (head, [worker]) = Setup::head().with_workers();
    let key = head.new_key(json!({"name": "app"}));
    (head, worker, key)
}

fn post(path: &str, key: &Key, body: Value) -> Request {
    Request::post(path, body.to_string()).bearer(&key.secret)
}

fn counts(row: &Value) -> [Option<u64>; 3] {
    ["estimated_requests", "prompt_tokens", "completion_tokens"].map(|it| row[it].as_u64())
}

/// As an engine does, it reports usage only if it is asked.
fn stream(call: Call) {
    call.begin_stream();
    call.say("Hi");
    call.event(FINISH);
    if call.json()["stream_options"]["include_usage"] == true {
        call.event(USAGE);
    }
    call.event("[DONE]");
    call.end_stream();
}

#[test]
fn a_stream_is_counted_exactly_and_its_client_gets_only_the_events_that_it_asked_for() {
    let (head, worker, key) = start();
    worker.engine.script(stream);
    let direct = format!("/v1/p2p-service/{}/llm/v1/chat/completions", worker.id);
    let mut count = 0;
    for path in ["/v1/chat/completions", &direct] {
        for options in [
            json!(null),
            json!({"include_usage": false, "x": 1}),
            json!({"include_usage": true}),
        ] {
            let mut body =
                json!({"model": "m", "stream": true, "seed": 1.5, "stream_options": options});
            let unmetered = head.send_as_admin(&Request::post(path, body.to_string()));
            let request = post(path, &key, body.clone()).header("Accept-Encoding", "gzip");
            assert_eq!(head.send(&request).expect(200).text(), unmetered.text());
            body["stream_options"]["include_usage"] = true.into();
            let call = worker.engine.last_call();
            assert_eq!(call.json(), body);
            assert_eq!(
                call.header("accept-encoding") == Some("gzip"),
                options["include_usage"] == true
            );
            count += 1;
        }
    }
    assert_answers(&head.wait_for_usage("app", count), count);
    let rows = head.usage("model,worker");
    assert_eq!(
        json!([rows[0]["model"], rows[0]["worker"], rows.get(1)]),
        json!(["m", worker.id, null])
    );
}

#[test]
fn a_stream_with_a_length_is_still_whole_without_its_usage() {
    let (head, worker, key) = start();
    let events = |all: &[&str]| String::from_iter(all.iter().map(|it| format!("data: {it}\n\n")));
    let sent = events(&[
        r#"{"choices":[{"delta":{"content":"Hi"}}]}"#,
        FINISH,
        USAGE,
        "[DONE]",
    ]);
    let expected = sent.replace(&events(&[USAGE]), "");
    worker.engine.script(move |call| {
        let fields = format!(
            "Content-Type: text/event-stream\r\nContent-Length: {}",
            sent.len()
        );
        call.reply_raw(format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n{sent}"));
    });
    let reply = head.send(&Request::streamed("m").bearer(&key.secret));
    assert_eq!(reply.expect(200).text(), expected);
}

#[test]
fn a_stream_that_is_cancelled_or_cut_is_estimated_and_marked() {
    let (head, worker, key) = start();
    worker.engine.hold_calls();
    let body = json!({"model": "m", "stream": true, "prompt": "abc ".repeat(100)});
    let prompt = body.to_string().len().div_ceil(4) as u64;
    for (number, is_cut) in [(1, false), (2, true)] {
        let mut client = head.begin(&post("/v1/completions", &key, body.clone()));
        let mut call = worker.engine.next_call();
        call.begin_stream();
        (0..7).for_each(|index| assert!(call.say(&format!("word{index}"))));
        client.wait_for_text("word6");
        match is_cut {
            true => call.reset(),
            false => {
                drop(client);
                call.expect_close();
            }
        }
        let counts = counts(&head.wait_for_usage("app", number));
        assert_eq!(counts, [1, prompt, 7].map(|each| Some(each * number)));
    }
}

#[test]
fn a_request_that_is_retried_or_raced_counts_once_and_an_error_not_at_all() {
    let (head, workers) = in_turn().set("routing.max_race", 2).with_workers::<2>();
    let (failing, key) = (&workers[0], head.new_key(json!({"name": "app"})));
    let chat = Request::chat("m").bearer(&key.secret);
    script_all(&workers, |call| {
        call.reply(400, r#"{"error":{"message":"No"}}"#)
    });
    head.send(&chat).expect(400);
    script_all(&workers, answer);
    head.send(&chat.clone().header("X-Otela-Race", "2"))
        .expect(200);
    head.send(&Request::chat_at("/v1/tokenize", "m").bearer(&key.secret))
        .expect(200);
    failing.engine.script(Call::reset);
    let (before, mut sent) = (failing.engine.call_count(), 1);
    wait_until("a request has been retried", || {
        head.send(&chat).expect(200);
        sent += 1;
        failing.engine.call_count() > before + 1 || head.ejections() > 0.0
    });
    assert_answers(&head.wait_for_usage("app", sent), sent);
}

#[test]
fn the_engines_own_routes_are_counted_in_their_own_words() {
    let (head, worker, key) = start();
    for (number, (path, reply)) in (1..).zip([
        (
            "/api/chat",
            json!({"done": true, "prompt_eval_count": 30, "eval_count": 70}),
        ),
        (
            "/completion",
            json!({"tokens_evaluated": 30, "tokens_predicted": 70}),
        ),
        (
            "/generate",
            json!({"meta_info": {"prompt_tokens": 30, "completion_tokens": 70}}),
        ),
    ]) {
        worker
            .engine
            .script(move |call| call.reply(200, &reply.to_string()));
        head.send(&post(path, &key, json!({"model": "m"})))
            .expect(200);
        let counts = counts(&head.wait_for_usage("app", number));
        assert_eq!(
            counts,
            [0, 30, 70].map(|each| Some(each * number)),
            "{path}"
        );
    }
}

#[test]
fn an_answer_of_ollamas_that_lacks_its_last_line_and_a_request_that_its_client_gave_up_are_estimated()
 {
    let head = Setup::head().start();
    let worker = head.add_limited_worker(1);
    let key = head.new_key(json!({"name": "app"}));
    let chat = post(
        "/api/chat",
        &key,
        json!({"model": "m", "messages": "abc ".repeat(18)}),
    );
    let (mut client, mut call) = (head.begin(&chat), worker.engine.next_call());
    call.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    (0..5)
        .for_each(|it| assert!(call.chunk(format!("{{\"response\":\"word{it}\"}}\n").as_bytes())));
    client.wait_for_text("word4");
    let queued = head.begin(&chat);
    head.wait_for_queued(1);
    let never_sent = head.begin(&chat);
    head.wait_for_queued(2);
    drop(never_sent);
    head.wait_for_queued(1);
    drop(client);
    call.expect_close();
    let mut call = worker.engine.next_call();
    drop(queued);
    call.expect_close();
    head.wait_for_counted(499, 3);
    let counts = counts(&head.wait_for_usage("app", 2));
    assert_eq!(counts, [2, 50, 5].map(Some));
}
