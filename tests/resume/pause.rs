//! A move takes one request to one worker, and waits for nothing else.

use serde_json::json;

use super::pool::*;
use crate::support::wait_until;

#[test]
fn the_next_worker_counts_the_answer_in_the_legs_one_slot_and_lowers_its_limits() {
    let mut pool = Pool::of(resuming(), 0);
    (0..2).for_each(|_| {
        pool.add(Template::Continues, |it| {
            it.set("service.max_concurrency", 1)
        })
    });
    let (mut client, mut first) = pool.open(&chat(json!({"min_tokens": 5})));
    first.tell(2, &mut client);
    drop(first);
    let second = pool.next_leg();
    let body = second.call.json();
    assert!(body["max_tokens"] == 2 && body["min_tokens"] == 1, "{body}");
    assert!(!second.call.text().contains("tally") && second.call.header("x-otela-tally").is_none());
    second.finish();
    expect_whole(&client.response());
    assert!(pool.has_no_call());
}

#[test]
fn the_client_lacks_the_white_space_at_a_cut_so_the_next_engine_may_choose_other() {
    let pool = Pool::of(resuming(), 2);
    let (client, first) = pool.open(&plain());
    first.send(json!({"content": ".\n\n"}), None);
    first.send(json!({}), Some("abort"));
    pool.expect_resumed(client);
    assert!(pool.has_no_call());
}

#[test]
fn the_streams_of_a_crashed_engine_move_without_waiting_for_each_other() {
    let mut pool = Pool::of(resuming(), 1);
    let (clients, first): (Vec<_>, Vec<_>) = (0..4).map(|_| pool.open(&plain())).unzip();
    (0..2).for_each(|_| pool.add(Template::Continues, |setup| setup));
    drop(first);
    // Two workers have all four before any has a token.
    let legs = Vec::from_iter(clients.iter().map(|_| pool.next_leg()));
    legs.into_iter().for_each(Leg::finish);
    clients
        .into_iter()
        .for_each(|mut it| expect_whole(&it.response()));
    pool.expect_counted("events", ("event", "busy"), 0);
}

#[test]
fn a_head_with_an_open_stream_has_a_link_to_the_worker_that_could_continue_it() {
    let mut pool = Pool::of(resuming(), 1);
    let _stream = pool.open(&plain());
    pool.add(Template::Continues, |setup| setup);
    wait_until("the link is open", || {
        pool.head.status_of(&pool.workers[1].id)["links"]["direct"] == 1
    });
}

#[test]
fn an_engine_without_tokenize_is_asked_for_no_count_and_the_heads_guess_stands() {
    let mut pool = Pool::of(resuming(), 0);
    (0..2).for_each(|_| pool.add(Template::CannotCount, |setup| setup));
    // Two events with one word.
    let (client, first) = pool.open(&chat(json!({"stop": "END"})));
    drop(first);
    pool.expect_resumed(client);
    assert!(pool.has_no_call());
}
