//! With a stop string and no sampling, the next engine is to say the client's last word again.

use serde_json::json;

use super::obstacles::expect_cut;
use super::pool::*;
use crate::support::Connection;

/// A client with two words of two tokens each, whose engine has then crashed.
fn cut_stream(pool: &Pool) -> Connection {
    let (mut client, mut leg) = pool.open(&chat(json!({"stop": "END", "temperature": 0})));
    (0..2).for_each(|_| leg.tell(1, &mut client));
    client
}

fn expect_leg_with_whole_text(pool: &Pool, mut client: Connection) {
    let leg = pool.next_leg();
    assert_eq!(leg.start, 4);
    leg.finish();
    expect_whole(&client.response());
}

#[test]
fn a_leg_that_ends_without_it_is_sent_again_with_the_whole_text() {
    let pool = Pool::of(resuming(), 2);
    let client = cut_stream(&pool);
    let leg = pool.next_leg();
    assert_eq!(leg.start, 2);
    leg.send(json!({}), Some("stop"));
    leg.call.event("[DONE]");
    expect_leg_with_whole_text(&pool, client);
}

#[test]
fn the_last_leg_has_the_whole_text() {
    let pool = Pool::of(resuming().set("routing.max_retries", 1), 2);
    expect_leg_with_whole_text(&pool, cut_stream(&pool));
}

#[test]
fn the_whole_text_is_tried_even_if_a_retry_has_taken_the_last_leg() {
    let pool = Pool::of(resuming().set("routing.max_retries", 2), 4);
    let client = cut_stream(&pool);
    drop(pool.next_leg());
    let mut leg = pool.next_leg();
    leg.send(json!({"content": " wrong"}), None);
    leg.call.expect_close();
    expect_leg_with_whole_text(&pool, client);
}

#[test]
fn a_crash_in_the_middle_of_it_counts_against_the_stream() {
    let pool = Pool::of(resuming(), 4);
    let client = cut_stream(&pool);
    (0..2).for_each(|_| drop(pool.next_leg().say(1)));
    expect_cut(&pool, client, "crashes");
}
