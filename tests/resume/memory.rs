//! What is kept for resuming stays within `routing.max_buffered_bytes`.

use serde_json::json;

use super::pool::*;

fn of_size(bytes: usize) -> crate::support::Request {
    chat(json!({"padding": "x".repeat(bytes)}))
}

#[test]
fn kept_requests_take_half_of_the_budget_at_most_and_give_way_to_a_new_one() {
    let setup = resuming().set("routing.max_buffered_bytes", "4MiB");
    let setup = setup.set("routing.max_request_bytes", "4MiB");
    let pool = Pool::of(setup.set("dataplane.threads", 2), 2);
    // While it is copied, a body counts twice.
    let [kept, other, unkept] = [(); 3].map(|()| pool.open(&of_size(600 << 10)));
    let expect_cut = |(mut client, leg): (crate::support::Connection, Leg), count| {
        drop(leg);
        client.broken_response();
        pool.expect_counted("not_resumed", ("reason", "memory"), count);
    };
    expect_cut(unkept, 1);
    drop(other.1);
    pool.expect_resumed(other.0);

    let (mut client, leg) = pool.open(&of_size(3700 << 10));
    leg.finish();
    expect_whole(&client.response());
    expect_cut(kept, 2);
}
