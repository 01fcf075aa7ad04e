//! Workers that fail, hang or are about to end.

use super::streamed;
use crate::support::{Call, Engine, Request, Setup, in_turn, script_all, wait_until};

/// How vLLM and SGLang refuse a streamed request after they have sent its 200.
const DEAD: &str = r#"{"error":{"message":"The engine is dead.","code":500}}"#;

#[test]
fn a_failing_worker_is_ejected_and_probed_back() {
    let (mut head, workers) = in_turn().with_workers::<2>();
    workers[0].engine.script(|call| call.reply(500, "{}"));
    let mut client = head.connect();
    (0..30).for_each(|_| drop(client.send(&Request::chat("m")).expect(200)));
    assert_eq!(workers[0].engine.call_count(), 5);
    head.process
        .wait_for_log(&format!("Ejected worker {}", workers[0].id));

    workers[0].engine.hold_calls();
    let mut open = Vec::new();
    wait_until("it is probed", || {
        open.push(head.begin(&Request::chat("m")));
        workers[0].engine.call_count() == 6
    });
    (0..10).for_each(|_| {
        assert_eq!(
            head.chat("m").worker(),
            workers[1].id,
            "one probe at a time"
        )
    });
    workers[0].engine.next_call().ok();
    workers[0].engine.script(Call::ok);
    wait_until("it is back", || head.chat("m").worker() == workers[0].id);
}

#[test]
fn with_retries_off_a_worker_whose_streams_begin_with_an_error_is_ejected_too() {
    let setup = in_turn().set("routing.max_retries", 0);
    let (mut head, [broken, sound]) = setup.with_workers();
    broken.engine.script(|call| call.stream(&[DEAD, "[DONE]"]));
    sound.engine.script(Call::stream_one_token);
    let replies = (0..10).map(|_| head.send(&streamed(&["Hi"])).expect(200).text());
    assert_eq!(replies.filter(|text| text.contains("dead")).count(), 5);
    head.wait_for_counted(500, 5);
    head.wait_for_counted(200, 5);
    head.process
        .wait_for_log(&format!("Ejected worker {}", broken.id));
}

#[test]
fn a_client_that_hangs_up_at_an_error_event_does_not_hide_it() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut client = head.begin(&streamed(&["Hi"]));
    let call = worker.engine.next_call();
    call.begin_stream();
    call.event(DEAD);
    client.wait_for_text("dead");
    drop(client);
    head.wait_for_counted(500, 1);
}

#[test]
fn clients_errors_eject_nobody() {
    let (head, workers) = in_turn().with_workers::<2>();
    workers[0].engine.script(|call| call.reply(400, "{}"));
    (0..200).for_each(|_| drop(head.chat("m")));
    assert_eq!(workers[0].engine.call_count(), 100);
}

#[test]
fn a_healthy_looking_engine_that_gives_no_token_loses_its_requests() {
    let (mut head, workers) = in_turn()
        .set("routing.stall_timeout", "1s")
        .with_workers::<2>();
    workers[0].engine.hold_calls();
    workers[1].engine.script(Call::stream_one_token);
    let only_first = streamed(&["Hi"]).only(&workers[0].id);
    let (mut nowhere_else, call) = (head.begin(&only_first), workers[0].engine.next_call());
    let clients = [(); 2].map(|()| head.begin(&streamed(&["Hi"])));
    for mut client in clients {
        assert_eq!(client.response().worker(), workers[1].id);
    }
    head.process.wait_for_log("it has sent no token");
    call.stream_one_token();
    nowhere_else.response().expect(200);
}

#[test]
fn a_worker_whose_tokens_flow_is_kept_however_long_one_request_waits() {
    let (head, workers) = in_turn()
        .set("routing.stall_timeout", "3s")
        .with_workers::<2>();
    let (slow, spare) = (&workers[0].engine, &workers[1].engine);
    slow.hold_calls();
    spare.script(Call::stream_one_token);
    let only_first = streamed(&["Hi"]).only(&workers[0].id);
    let (mut reader, flowing) = (head.begin(&only_first), slow.next_call());
    flowing.begin_stream();
    let _clients = [(); 2].map(|()| head.begin(&streamed(&["Hi"])));
    let mut waiting = slow.next_call();
    for _ in 0..50 {
        flowing.say("token");
        assert!(!waiting.closes_within(std::time::Duration::from_millis(100)));
    }
    reader.wait_for_text("token");
    assert!(!head.process.log().contains("Ejected"));
}

#[test]
fn retries_stop_when_nearly_everything_fails() {
    let (head, workers) = Setup::head()
        .set("dataplane.threads", 1)
        .with_workers::<4>();
    script_all(&workers, Call::reset);
    // The budget refills with time, so on a busy machine one client would never spend it.
    wait_until("the budget is spent", || {
        let clients = Vec::from_iter((0..100).map(|_| head.begin(&Request::chat("m"))));
        for mut client in clients {
            client.response().refusal(502);
        }
        head.events("retry_denied") > 0
    });
}

#[test]
fn a_worker_publishes_its_end_and_leaves_before_it_with_its_stream_whole() {
    let (head, engine) = (Setup::head().start(), Engine::holding("m"));
    let mut worker = Setup::worker(engine.port)
        .flag("service.expires_at", "15s")
        .serve(&head);
    let stream = crate::support::Stream::open(head.connect(), &engine);
    wait_until("its end is listed", || {
        head.record(&worker)["expires_at"].is_u64()
    });
    wait_until("it has left", || head.models().is_empty());
    stream.finish();
    assert!(worker.process.wait().success());
}
