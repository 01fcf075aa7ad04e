//! Stored responses stay with the worker that made them.

use serde_json::json;

use crate::another_head;
use crate::support::{Request, Response, Setup, Worker, wait_until};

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
        call.begin_stream();
        call.event(&json!({"type": "response.created", "response": {"id": id}}).to_string());
        call.end_stream();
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
    let setup = Setup::head()
        .flag("lb-policy", "round-robin")
        .set("scalability.admission_control", true)
        .set("scalability.expected_workers", 3);
    let (first, mut workers) = setup.with_workers::<3>();
    let heads = [&another_head(&first, setup, &workers), &first];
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
    owner.node.process.kill();
    wait_until("it is gone", || !first.lists(owner));
    assert!(not_found(&id).contains("is gone"));
}
