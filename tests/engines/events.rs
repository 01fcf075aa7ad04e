//! A reply is judged by its events, and not by its status alone.

use std::io::Write;
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;

use super::pool::*;
use crate::support::{Call, Request, Setup, calls, in_turn, next_call, script_all, wait_until};

const OVERLOADED: &str = r#","error":{"type":"overloaded_error","message":"Overloaded"}"#;
const FAILED: &str =
    r#","response":{"status":"failed","error":{"code":"server_error","message":"no"}}"#;
const ERROR: &str = "data: {\"error\":{\"message\":\"no\",\"code\":500}}\n\n";

fn served(call: Call) {
    stream(call, &[TOKEN, DONE]);
}

#[test]
fn clients_that_hang_up_at_the_last_event_have_been_served() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let endings = [
        ("responses", named("response.completed", "")),
        ("messages", named("message_stop", "")),
    ];
    for number in 1..=50 {
        let (api, last) = &endings[number % 2];
        let (mut client, mut call) = (head.begin(&ask(api, true)), worker.engine.next_call());
        if number % 10 == 0 {
            call.reply(500, "{}");
            client.response().expect(500);
            continue;
        }
        call.begin_stream();
        call.chunk(format!("{TOKEN}{last}").as_bytes());
        client.wait_for_text(last);
        drop(client);
        call.expect_close();
    }
    head.wait_for_counted(200, 45);
    head.wait_for_counted(500, 5);
    assert_eq!(head.ejections(), 0.0);
}

#[test]
fn overload_before_content_is_busy_in_every_spelling_however_it_is_split() {
    let setup = Setup::head().set("routing.max_retries", 0);
    let (head, workers) = setup.with_holding_workers::<2>();
    let code = r#"data: {"error":{"code":503,"message":"The request queue is full."}}"#;
    let full = FAILED.replace("no", "The request queue is full.");
    let openings = [
        ("messages", named("error", OVERLOADED)),
        (
            "messages",
            named("message_start", "") + &named("error", OVERLOADED),
        ),
        (
            "responses",
            named("response.created", "") + &named("response.failed", &full),
        ),
        ("chat", format!("event: error\n{code}\n\n")),
        (
            "chat",
            format!(": ping\n\n{}{ROLE}{code}\n\n", named("ping", "")),
        ),
        (
            "completions",
            "data: {\"type\":\"error\",\"error\":{\"code\":429}}\r\n\r\n".to_owned(),
        ),
    ];
    for (api, opening) in &openings {
        for size in [1, usize::MAX] {
            let pieces = Vec::from_iter(opening.as_bytes().chunks(size));
            let refuse = |call| stream(call, &pieces);
            let response = moved((&head, &workers), &ask(api, true), refuse, served);
            assert_eq!(response.text(), [TOKEN, DONE].concat(), "{opening}");
        }
    }
    assert_eq!(head.events("busy"), 2 * openings.len());
    assert_eq!(head.metric("otela_routing_retries_total", &[]), 0.0);
}

#[test]
fn a_failure_before_content_moves_and_the_client_sees_nothing_of_it() {
    let (head, workers) = in_turn().with_holding_workers::<2>();
    // The event repeats the request's tools, which can be long.
    let tools = format!(r#","response":{{"tools":"{}"}}"#, "a".repeat(300_000));
    for (api, failure) in [
        (
            "responses",
            named("response.created", &tools) + &named("response.failed", FAILED),
        ),
        ("chat", [ROLE, ERROR, DONE].concat()),
        ("messages", named("message_start", "")),
    ] {
        let fail = |call| stream(call, &[&failure]);
        let response = moved((&head, &workers), &ask(api, true), fail, served);
        assert_eq!(response.text(), [TOKEN, DONE].concat());
    }
    head.wait_for_counted(200, 3);
    assert_eq!(head.events("busy"), 0);
}

#[test]
fn a_failure_after_content_is_passed_on_counted_and_logged_and_ejects_its_worker() {
    let mut head = in_turn().with_access_log().start();
    let broken = head.add_worker_with("m", Setup::with_access_log);
    let workers = [broken, head.add_worker("m")];
    workers.iter().for_each(|it| it.engine.hold_calls());
    let errors = [
        ERROR.to_owned(),
        named("response.failed", FAILED),
        named("error", ""),
    ];
    let mut failed = 0;
    for _ in 0..14 {
        let mut client = head.begin(&ask("chat", true));
        let (worker, call) = next_call(&workers);
        call.begin_stream();
        call.chunk(TOKEN.as_bytes());
        client.wait_for_text("token");
        let last = if worker == 0 {
            &errors[failed % 3]
        } else {
            DONE
        };
        failed += usize::from(worker == 0);
        call.chunk(last.as_bytes());
        call.end_stream();
        assert_eq!(client.response().text(), [TOKEN, last].concat());
    }
    assert_eq!(failed, 5);
    head.wait_for_counted(500, 5);
    (head.process).wait_for_log(&format!("Ejected worker {}", workers[0].id));
    for node in [&head, &workers[0]] {
        node.wait_for_logged(5, |line| line["status"] == 500);
    }
}

#[test]
fn a_503_with_a_traceback_is_a_failure_and_the_client_gets_the_engines_error() {
    let (head, workers) = Setup::head().with_workers::<2>();
    let error =
        r#"{"error":"Traceback: File \"/usr/lib/python3/multiprocessing/queues.py\", in get"}"#;
    script_all(&workers, move |call| call.reply(503, error));
    assert_eq!(head.send(&ask("chat", false)).expect(503).text(), error);
    assert_eq!((calls(&workers), head.events("busy")), (2, 0));
    head.wait_for_counted(503, 1);
    head.wait_for_in_flight(0);
}

#[test]
fn an_engine_that_hangs_after_a_preamble_or_pings_is_ejected_and_its_request_moves() {
    for (api, opening, ping) in [
        ("chat", ROLE.to_owned(), ROLE.to_owned()),
        ("responses", named("response.created", ""), String::new()),
        ("messages", named("message_start", ""), named("ping", "")),
    ] {
        let setup = Setup::head().set("routing.stall_timeout", "1s");
        let (mut head, workers) = setup.with_holding_workers::<2>();
        let hang = |mut call: Call| {
            call.begin_stream();
            call.chunk(opening.as_bytes());
            wait_until("it is given up", || {
                call.chunk(format!("{ping}: ping\n\n").as_bytes());
                call.closes_within(Duration::from_millis(50))
            });
        };
        moved((&head, &workers), &ask(api, true), hang, served);
        head.process.wait_for_log("it has sent no token");
    }
}

#[test]
fn pings_reach_the_client_after_a_while_and_still_are_no_progress() {
    let setup = Setup::head().set("routing.stall_timeout", "12s");
    let (head, [worker]) = setup.with_holding_workers();
    let (mut client, call) = (head.begin(&ask("chat", true)), worker.engine.next_call());
    call.begin_stream();
    wait_until("it is ejected", || {
        call.chunk(b": ping\n\n");
        head.process.log().contains("it has sent no token")
    });
    client.wait_for_text(": ping");
}

#[test]
fn a_stream_that_the_head_keeps_alive_can_move_however_long_its_engine_pings() {
    let setup = Setup::head().set("routing.stall_timeout", "12s");
    let (head, workers) =
        (setup.set("routing.stream_keep_alive", "5s")).with_holding_workers::<2>();
    let (mut client, (hung, mut call)) = (head.begin(&ask("chat", true)), next_call(&workers));
    call.begin_stream();
    wait_until("it is given up", || {
        call.chunk(b": ping\n\n");
        call.closes_within(Duration::from_millis(50))
    });
    served(workers[1 - hung].engine.next_call());
    let text = client.response().expect(200).text();
    assert_eq!(text.replace(": keep-alive\n\n", ""), [TOKEN, DONE].concat());
}

#[test]
fn the_time_to_the_first_token_is_that_to_content() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let (mut client, mut call) = (
        head.begin(&ask("messages", true)),
        worker.engine.next_call(),
    );
    let asked = Instant::now();
    call.begin_stream();
    let mut sent = named("message_start", "");
    call.chunk(sent.as_bytes());
    for _ in 0..30 {
        let ping = "data: {\"type\": \"ping\"}\n\n";
        assert!(call.chunk(ping.as_bytes()) && !call.closes_within(Duration::from_millis(20)));
        sent += ping;
    }
    let silence = asked.elapsed().as_secs_f64();
    let rest =
        named("content_block_delta", r#","delta":{"text":"a"}"#) + &named("message_stop", "");
    call.chunk(rest.as_bytes());
    call.end_stream();
    assert_eq!(client.response().expect(200).text(), sent + &rest);
    assert!(head.metric("otela_routing_first_token_seconds_sum", &[]) >= silence);
}

#[test]
fn a_messages_prompt_includes_what_was_cached_and_counting_it_uses_nothing() {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| {
        let usage =
            r#""input_tokens":40,"cache_creation_input_tokens":60,"cache_read_input_tokens":900"#;
        call.reply(
            200,
            &format!(r#"{{"stop_reason":"end_turn","usage":{{{usage},"output_tokens":5}}}}"#),
        );
    });
    for api in [
        "messages/count_tokens",
        "responses/input_tokens",
        "messages",
    ] {
        head.send(&ask(api, false)).expect(200);
    }
    let tokens = |kind| head.metric("otela_routing_tokens_total", &[("kind", kind)]);
    assert_eq!(
        ["prompt", "cached", "completion"].map(tokens),
        [1000.0, 900.0, 5.0]
    );
}

/// Sends each event as soon as it is compressed, and returns all the bytes.
fn gzip_stream(call: Call, events: &[&str]) -> Vec<u8> {
    call.write(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: gzip\r\n\
         Transfer-Encoding: chunked\r\n\r\n",
    );
    let (mut gzip, mut sent) = (GzEncoder::new(Vec::new(), Default::default()), 0);
    for event in events {
        gzip.write_all(event.as_bytes()).unwrap();
        gzip.flush().unwrap();
        call.chunk(&gzip.get_ref()[sent..]);
        sent = gzip.get_ref().len();
    }
    let all = gzip.finish().unwrap();
    call.chunk(&all[sent..]);
    call.end_stream();
    all
}

#[test]
fn a_compressed_reply_is_judged_too_and_reaches_the_client_as_it_was_sent() {
    let (head, workers) = Setup::head().with_holding_workers::<2>();
    let usage = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":7}}\n\n";
    let mut sent = Vec::new();
    let response = moved(
        (&head, &workers),
        &ask("chat", true).header("Accept-Encoding", "gzip"),
        |call| drop(gzip_stream(call, &[ROLE, &named("error", OVERLOADED)])),
        |call| sent = gzip_stream(call, &[ROLE, TOKEN, usage, DONE]),
    );
    assert_eq!((&response.body, head.events("busy")), (&sent, 1));
    assert_eq!(
        head.metric("otela_routing_tokens_total", &[("kind", "prompt")]),
        7.0
    );
}

#[test]
fn a_long_reply_that_was_aborted_is_sent_again_and_a_longer_one_still_arrives() {
    let (head, workers) = Setup::head().with_holding_workers::<2>();
    let reply = |length, reason: &str| {
        format!(
            r#"{{"choices":[{{"text":"{}","finish_reason":"{reason}"}}]}}"#,
            "a".repeat(length)
        )
    };
    let (aborted, whole) = (reply(500_000, "abort"), reply(3_000_000, "stop"));
    let mut client = head.begin(&ask("completions", false));
    next_call(&workers).1.reply(200, &aborted);
    std::thread::scope(|scope| {
        scope.spawn(|| next_call(&workers).1.reply(200, &whole));
        assert!(client.response().expect(200).text() == whole);
    });
}

#[test]
fn another_services_replies_are_neither_held_back_nor_moved() {
    let head = Setup::head().start();
    let other = |setup: Setup| {
        setup
            .flag("service.name", "other")
            .flag("service.identity_group", "all")
    };
    let workers = [(); 2].map(|()| head.add_worker_with("m", other));
    workers.iter().for_each(|it| it.engine.hold_calls());
    let request = Request::chat_at("/v1/service/other/v1/chat/completions", "m");
    let request = request.header("X-Otela-Fallback", "2");
    let mut client = head.begin(&request);
    next_call(&workers).1.reply(500, "{}");
    client.response().expect(500);

    let mut client = head.begin(&request);
    let call = next_call(&workers).1;
    call.begin_stream();
    client.head().expect(200);
    call.chunk(ROLE.as_bytes());
    client.wait_for_text("assistant");
}

#[test]
fn pings_after_content_do_not_put_off_the_idle_limit() {
    let setup = Setup::head().set("routing.stream_idle_timeout", "1s");
    let (head, [worker]) = setup.with_holding_workers();
    let (mut client, mut call) = (head.begin(&ask("chat", true)), worker.engine.next_call());
    call.begin_stream();
    call.chunk(TOKEN.as_bytes());
    wait_until("it is given up", || {
        call.chunk(b": ping\n\n");
        call.closes_within(Duration::from_millis(50))
    });
    client.broken_response().expect(200);
    head.wait_for_counted(502, 1);
}

#[test]
fn an_error_that_is_put_aside_holds_no_slot_on_the_heads_own_engine() {
    let engine = crate::support::Engine::holding("m");
    let own = Setup::head().offering(engine.port);
    let head = own.flag("service.max_concurrency", 1).start();
    wait_until("it serves", || !head.models().is_empty());
    let (_moving, failing) = (head.begin(&ask("chat", true)), engine.next_call());
    let other = head.add_worker("m");
    other.engine.hold_calls();
    failing.begin_stream();
    failing.chunk(ERROR.as_bytes());
    let _slow = other.engine.next_call();
    engine.script(Call::ok);
    head.send(&ask("chat", false).only(&head.id)).expect(200);
}
