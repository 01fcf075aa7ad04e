//! Streams that must not move. Each is cut as it would be without resuming, and the reason counts.

use serde_json::json;

use super::pool::*;
use crate::support::{Connection, assert_has};

#[track_caller]
pub(super) fn expect_cut(pool: &Pool, mut client: Connection, reason: &str) {
    let text = client.broken_response().text();
    assert!(
        !text.contains("[DONE]") && !text.contains("wrong"),
        "{text}"
    );
    pool.expect_counted("not_resumed", ("reason", reason), 1);
    assert!(pool.has_no_call());
}

#[test]
fn a_request_or_a_tool_call_can_rule_it_out() {
    let pool = Pool::of(resuming().with_access_log(), 2);
    for (reason, fields) in [
        ("seed", json!({"seed": 7})),
        ("choices", json!({"n": 2})),
        ("logprobs", json!({"logprobs": true})),
        (
            "grammar",
            json!({"response_format": {"type": "json_object"}}),
        ),
    ] {
        let (client, leg) = pool.open(&chat(fields));
        drop(leg);
        expect_cut(&pool, client, reason);
    }
    pool.head
        .wait_for_logged(1, |it| it["not_resumed"] == "seed");

    let (mut client, leg) = pool.open(&chat(json!({})));
    leg.send(json!({"tool_calls": [{"index": 0}]}), None);
    client.wait_for_text("tool_calls");
    drop(leg);
    expect_cut(&pool, client, "tool_call");
    let resuming = &pool.head.read("/v1/overview").json()["recent"]["resuming"];
    assert_eq!(resuming["not_resumed"]["tool_call"], 1);
}

#[test]
fn a_worker_that_cannot_continue_or_is_not_allowed_gets_no_leg() {
    let mut pool = Pool::of(resuming(), 1);
    pool.add(Template::Closes, |setup| setup);
    pool.add(Template::Continues, |setup| setup);
    assert!(pool.head.record(&pool.workers[1])["service"][0]["continues"].is_null());
    let allowed = [&*pool.workers[0].id, &pool.workers[1].id].join(",");
    let request = chat(json!({})).only(&allowed);
    // The others stay open, or they would move.
    let mut streams = vec![pool.open(&request)];
    while streams.last().unwrap().1.worker != 0 {
        streams.push(pool.open(&request));
    }
    let (mut client, leg) = streams.pop().unwrap();
    leg.send(json!({}), Some("abort"));
    leg.call.event("[DONE]");
    leg.call.end_stream();
    assert_has(&client.response().text(), "\"abort\"");
    pool.expect_counted("not_resumed", ("reason", "no_worker"), 1);
    pool.head.wait_for_counted(502, 1);
    assert!(pool.has_no_call());
}

#[test]
fn a_stream_that_a_fallback_serves_may_be_of_any_model() {
    let mut pool = Pool::of(resuming(), 0);
    for _ in 0..2 {
        pool.add(Template::Continues, |it| {
            it.flag("service.identity_group", "all")
        });
    }
    let request = chat(json!({"model": "other"})).header("X-Otela-Fallback", "2");
    let (client, leg) = pool.open(&request);
    drop(leg);
    expect_cut(&pool, client, "model");
}

#[test]
fn a_leg_that_opens_wrongly_or_is_refused_shows_nothing_to_the_client() {
    let pool = Pool::of(resuming(), 2);
    let cut_stream = || {
        let (mut client, mut leg) = pool.open(&chat(json!({"max_tokens": 9})));
        (0..3).for_each(|_| leg.tell(1, &mut client));
        client
    };
    let (client, mut second) = (cut_stream(), pool.next_leg());
    second.send(json!({"content": words(0..6) + "wrong"}), None);
    expect_cut(&pool, client, "wrong_opening");
    second.call.expect_close();

    let (client, (_, call)) = (cut_stream(), pool.next_call());
    call.reply(400, r#"{"error":{"message":"wrong"}}"#);
    expect_cut(&pool, client, "refused");
}

#[test]
fn a_leg_without_the_clients_white_space_is_sent_again_while_legs_are_left() {
    let pool = Pool::of(resuming(), 2);
    let after_a_space = || {
        // A client gets white space without the next word in its first event.
        let (mut client, leg) = (pool.head.begin(&plain()), pool.next_leg());
        leg.send(json!({"content": words(0..2) + " "}), None);
        client.head().expect(200);
        client
    };
    let diverge = || {
        let mut leg = pool.next_leg();
        leg.send(json!({"content": "wrong"}), None);
        leg.call.expect_close();
    };
    let client = after_a_space();
    diverge();
    pool.expect_resumed(client);

    let client = after_a_space();
    (0..3).for_each(|_| diverge());
    expect_cut(&pool, client, "wrong_opening");
}

#[test]
fn a_clients_prefill_moves_only_if_the_first_engine_has_continued_it() {
    let mut pool = Pool::of(resuming(), 0);
    pool.add(Template::Closes, |setup| setup);
    let messages = json!([{"role": "user", "content": "?"}, {"role": "assistant", "content": "{"}]);
    let request = chat(json!({"messages": messages, "continue_final_message": true}));
    let (client, leg) = pool.open(&request);
    pool.add(Template::Continues, |setup| setup);
    drop(leg);
    expect_cut(&pool, client, "request");
}

#[test]
fn a_template_that_closes_fails_the_trials_even_if_its_new_answers_count_on() {
    let mut pool = Pool::of(resuming(), 0);
    pool.add(Template::CountsOn, |setup| setup);
    let log = pool.workers[0].node.process.log();
    assert_has(&log, "cannot continue a cut answer");
}

#[test]
fn a_request_that_crashes_engines_has_three_further_legs_at_most() {
    let pool = Pool::of(resuming(), 5);
    let (mut client, leg) = pool.open(&chat(json!({"max_tokens": 9})));
    drop(leg);
    (0..3).for_each(|_| pool.next_leg().tell(1, &mut client));
    expect_cut(&pool, client, "legs");

    // One that crashes two more engines before its first token is taken for the cause.
    let (client, leg) = pool.open(&chat(json!({})));
    drop(leg);
    (0..2).for_each(|_| drop(pool.next_leg()));
    expect_cut(&pool, client, "crashes");
}

#[test]
fn an_answer_that_crashes_tokenizers_does_not_go_round_the_pool() {
    let mut pool = Pool::of(resuming(), 0);
    (0..4).for_each(|_| pool.add(Template::HoldsCounts, |setup| setup));
    let (client, leg) = pool.open(&plain());
    drop(leg);
    // One engine dies after an error, and one without.
    for has_last_words in [true, false] {
        let (worker, call) = pool.next_call();
        assert_has(call.second_word(), "/tokenize");
        pool.workers[worker].engine.stop();
        if has_last_words {
            call.reply(500, "{}");
        }
    }
    expect_cut(&pool, client, "crashes");
}
