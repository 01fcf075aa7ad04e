//! `X-Otela-Trust` holds on every path by which a request can reach a second worker.

use serde_json::json;

use super::trust::Wallet;
use crate::support::{Call, Node, Request, Setup, Worker, next_call, script_all};

const UNMET: &str = "No provider meets the requested trust level (2).";

/// A head with `N` workers that its own wallet vouches for, and one that nobody does.
fn mesh<const N: usize>(head: Setup) -> (Node, [Worker; N], Worker) {
    let wallet = Wallet::new();
    let head = wallet.vouching()(head).start();
    let trusted = std::array::from_fn(|_| head.add_worker_with("m", wallet.vouching()));
    let stranger = head.add_worker("m");
    (head, trusted, stranger)
}

fn private(request: Request) -> Request {
    let request = request.header("X-Otela-Fallback", "2");
    request.header("X-Otela-Trust", "2")
}

#[test]
fn neither_a_hedge_nor_a_race_nor_a_retry_goes_to_a_stranger() {
    let hedging = Setup::head().set("routing.hedge_after", "1ms");
    let racing = Setup::head().set("routing.max_race", 3);
    for head in [hedging.set("routing.hedge_budget", 1), racing] {
        let (head, trusted, stranger) = mesh::<2>(head);
        trusted.iter().for_each(|worker| worker.engine.hold_calls());
        let request = private(Request::chat("m")).header("X-Otela-Race", "3");
        for round in 0..8 {
            let mut client = head.begin(&request);
            let [(_, mut first), (_, second)] = [(); 2].map(|()| next_call(&trusted));
            // Failures come last, because they make the head avoid those workers.
            if round < 7 {
                second.ok();
                client.response().expect(200);
                first.expect_close();
            } else {
                // A worker sends again what fails on a reused connection.
                script_all(&trusted, Call::reset);
                [first, second].into_iter().for_each(Call::reset);
                client.response().refusal(502);
            }
        }
        assert_eq!(stranger.engine.call_count(), 0);
    }
}

#[test]
fn a_session_or_a_cached_prefix_on_a_stranger_does_not_draw_a_request_there() {
    for policy in ["session", "cache-aware"] {
        let (head, [trusted], stranger) = mesh(Setup::head().flag("lb-policy", policy));
        let chat = |number: u32| {
            let text = format!("{number} and a long story. ").repeat(500);
            let body =
                json!({"model": "m", "user": number.to_string(), "messages": [{"content": text}]});
            Request::post("/v1/chat/completions", body.to_string())
        };
        let is_drawn = |chat: &Request| (0..3).all(|_| head.send(chat).worker() == stranger.id);
        let drawn = Vec::from_iter((0..200).map(chat).filter(is_drawn).take(3));
        assert_eq!(drawn.len(), 3, "{policy}");
        for chat in drawn {
            assert_eq!(head.send(&private(chat)).worker(), trusted.id, "{policy}");
        }
    }
}

#[test]
fn a_response_that_a_stranger_stores_is_not_continued_there() {
    let (head, [trusted], stranger) = mesh(Setup::head());
    (stranger.engine).script(|call| call.reply(200, r#"{"id":"resp_1"}"#));
    let turn = |previous: Option<&str>| {
        let body = json!({"model": "m", "input": "Hi", "previous_response_id": previous});
        Request::post("/v1/responses", body.to_string())
    };
    let first = turn(None).only(&stranger.id);
    head.send(&first).expect(200);
    assert_eq!(head.send(&turn(Some("resp_1"))).worker(), stranger.id);
    for request in [turn(Some("resp_1")), Request::get("/v1/responses/resp_1")] {
        assert_eq!(head.send(&private(request)).complaint(503), UNMET);
    }
    let calls = [&stranger, &trusted].map(|worker| worker.engine.call_count());
    assert_eq!(calls, [2, 0]);
}
