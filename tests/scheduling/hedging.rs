//! One request on several workers.

use serde_json::json;

use super::{limited, streamed};
use crate::support::{Call, Request, Setup, next_call, script_all, wait_until};

#[test]
fn the_first_token_wins_a_hedge_and_the_other_attempt_is_cancelled() {
    let (head, workers) = Setup::head()
        .set("routing.hedge_after", "50ms")
        .with_holding_workers::<2>();
    let mut client = head.begin(&streamed(&["Hi"]));
    let (_, mut slow) = next_call(&workers);
    slow.begin_stream();
    slow.event(r#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#);
    let (winner, quick) = next_call(&workers);
    assert_eq!(
        quick.header("x-otela-request-id"),
        slow.header("x-otela-request-id")
    );
    quick.stream_one_token();
    let response = client.response();
    assert_eq!(response.worker(), workers[winner].id);
    assert!(!response.text().contains("assistant"));
    slow.expect_close();
    head.wait_for_in_flight(0);
    assert_eq!(head.events("hedged"), 1);
}

#[test]
fn hedges_keep_to_their_budget() {
    let setup = Setup::head()
        .set("routing.hedge_after", "1ms")
        .set("dataplane.threads", 1);
    let (head, workers) = setup
        .set("routing.hedge_budget", "10%")
        .with_holding_workers::<2>();
    let _clients: Vec<_> = (0..55).map(|_| head.begin(&Request::chat("m"))).collect();
    let _calls: Vec<_> = (0..55 + 6).map(|_| next_call(&workers)).collect();
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(
        head.events("hedged"),
        6,
        "a tenth, and the one that it starts with"
    );
}

#[test]
fn nothing_is_hedged_while_the_pool_is_full() {
    let head = Setup::head().start();
    let workers = limited::<2>(&head, 1);
    let only = |index: usize| Request::chat("m").only(&workers[index].id);
    let _first = (head.begin(&only(0)), next_call(&workers));
    let (_second, (_, call)) = (head.begin(&only(1)), next_call(&workers));
    head.patch_routing(json!({"hedge_after": "1ms", "hedge_budget": 1}))
        .expect(200);
    let _waiting = [(); 2].map(|()| head.begin(&Request::chat("m")));
    head.wait_for_queued(2);
    call.ok();
    let (_, mut call) = next_call(&workers);
    assert!(!call.closes_within(std::time::Duration::from_millis(200)));
    assert_eq!(head.events("hedged"), 0);
}

#[test]
fn auto_hedges_what_is_much_slower_than_usual() {
    let setup = Setup::head()
        .set("routing.hedge_after", "auto")
        .set("routing.hedge_budget", 1);
    let (head, workers) = setup.with_workers::<2>();
    script_all(&workers, Call::stream_one_token);
    (0..5).for_each(|_| drop(head.send(&streamed(&["Hi"])).expect(200)));
    workers[0].engine.hold_calls();
    wait_until("a hedge rescues a request", || {
        let won = head.events("hedge_won");
        head.send(&streamed(&["Hi"])).worker() == workers[1].id && head.events("hedge_won") > won
    });
}

#[test]
fn a_race_is_off_by_default_and_capped() {
    let (head, workers) = Setup::head().with_holding_workers::<4>();
    let race = |count| streamed(&["Hi"]).header("X-Otela-Race", count);
    let mut client = head.begin(&race("4"));
    next_call(&workers).1.stream_one_token();
    client.response().expect(200);
    assert_eq!(head.events("hedged"), 0);
    head.send(&race("many")).expect(400);

    head.patch_routing(json!({"routing.max_race": 3}))
        .expect(200);
    let mut client = head.begin(&race("4"));
    let [(_, failing), (_, mut slow), (winner, quick)] = [(); 3].map(|()| next_call(&workers));
    failing.reply(500, "{}");
    quick.begin_stream();
    quick.say("token");
    assert_eq!(client.head().worker(), workers[winner].id);
    slow.expect_close();
    assert_eq!(head.events("hedged"), 2);
}
