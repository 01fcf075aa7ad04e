//! Stored responses stay with the worker that made them.

use serde_json::json;

use crate::support::{Node, Request, Response, Setup, Worker, in_turn, wait_until};

fn make_responses(worker: &Worker) {
    let count = std::sync::atomic::AtomicU32::new(0);
    let name = worker.id.clone();
    worker.engine.script(move |call| {
        let id = format!(
            "resp_{name}_{}",
            count.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
        );
        if !call.text().contains(r#""stream":true"#) {
            return call.reply(200, &json!({"id": id}).to_string());
        }
        let event = |kind| json!({"type": kind, "response": {"id": id}}).to_string();
        call.stream(&[&event("response.created"), &event("response.completed")]);
    });
}

fn turn(previous: Option<&str>, stream: bool) -> Request {
    let body =
        json!({"model": "m", "input": "Hi", "stream": stream, "previous_response_id": previous});
    Request::post("/v1/responses", body.to_string())
}

fn id_in(response: &Response) -> String {
    response
        .text()
        .split('"')
        .find(|word| word.starts_with("resp_"))
        .unwrap()
        .to_owned()
}

#[test]
fn a_chain_stays_on_its_worker_through_any_head_until_that_worker_is_gone() {
    let setup = in_turn()
        .set("scalability.admission_control", true)
        .set("scalability.expected_workers", 3);
    let (first, mut workers) = setup.with_workers::<3>();
    let heads = [&first.add_head(setup, &workers), &first];
    workers.iter().for_each(make_responses);
    let (mut id, mut owner) = Default::default();
    for stream in [false, true] {
        let response = first.send(&turn(None, stream));
        (id, owner) = (id_in(&response), response.worker());
        for head in heads.iter().cycle().take(4) {
            let response = head.send(&turn(Some(&id), stream));
            assert_eq!(response.worker(), owner);
            id = id_in(&response);
        }
        for (method, rest) in [("GET", "?stream=true"), ("POST", "/cancel"), ("DELETE", "")] {
            let request = Request::new(method, &format!("/v1/responses/{id}{rest}"));
            assert_eq!(heads[0].send(&request).worker(), owner);
        }
    }
    let not_found = |id: &str| {
        let error = &first.send(&turn(Some(id), false)).expect(404).json()["error"];
        assert_eq!(error["code"], "response_not_found");
        error["hint"].as_str().unwrap().to_owned()
    };
    assert!(not_found("resp_invented").contains("no connected worker"));
    first
        .send(&turn(Some(&id), false).header("X-Otela-Trust", "2"))
        .expect(503);

    let owner = workers
        .iter_mut()
        .find(|worker| worker.id == owner)
        .unwrap();
    owner.node.process.stop();
    wait_until("it is gone", || !first.lists(owner));
    assert!(not_found(&id).contains("is gone"));
}

/// Makes a response through `head`, and returns the two ways to refer to it.
fn stored_response(head: &Node, worker: &Worker) -> [Request; 2] {
    make_responses(worker);
    let id = id_in(&head.send(&turn(None, false)));
    [
        Request::get(&format!("/v1/responses/{id}")),
        turn(Some(&id), false),
    ]
}

#[test]
fn a_drained_worker_serves_its_stored_responses_and_nothing_else() {
    for is_drained_at_itself in [false, true] {
        let (first, workers) = Setup::head().with_workers::<1>();
        let (second, [owner]) = (first.add_head(Setup::head(), &workers), &workers);
        let requests = stored_response(&first, owner);
        for head in [&first, &second] {
            let told = if is_drained_at_itself { owner } else { head };
            told.drain(owner);
            wait_until("it is drained", || head.models().is_empty());
            for request in &requests {
                assert_eq!(head.send(request).worker(), owner.id);
            }
        }
        let other = first.add_worker("m");
        (0..10).for_each(|_| assert_eq!(first.chat("m").worker(), other.id));
        assert_eq!(first.send(&requests[1]).worker(), owner.id);
        first.send(&turn(Some("resp_invented"), false)).expect(404);
    }
}

#[test]
fn a_response_whose_worker_may_return_is_not_reported_gone() {
    let (first, mut workers) = Setup::head().with_workers::<1>();
    let heads = [&first.add_head(Setup::head(), &workers), &first];
    let [owner] = &mut workers;
    let requests = stored_response(&first, owner);
    let is_unavailable = |head: &Node, request| {
        let response = head.send(request).expect(503);
        assert_eq!(response.json()["error"]["code"], "response_unavailable");
        assert!(response.header("retry-after").is_some());
    };
    owner.node.process.signal(libc::SIGSTOP);
    // At first the heads do not know that it is away.
    heads
        .iter()
        .for_each(|head| is_unavailable(head, &requests[0]));
    for head in heads {
        wait_until("it is lost", || !head.lists(owner));
        requests
            .iter()
            .for_each(|request| is_unavailable(head, request));
    }
    owner.node.process.signal(libc::SIGCONT);
    for head in heads {
        wait_until("it serves again", || head.send(&requests[0]).status == 200);
    }
}
