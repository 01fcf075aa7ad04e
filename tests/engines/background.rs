//! A response counts once, and one that runs in the background holds a slot until it ends.

use serde_json::{Value, json};

use super::replay::Recording;
use super::store::{Store, cancel, create, id_of, read, tokens};
use crate::support::{
    Engine, Keys, Node, Request, Setup, Worker, create_key, wait_for, wait_until,
};

const RUNNING: &str = "otela_peer_running";

/// Two heads that write access logs, and a worker with a store.
struct Mesh {
    heads: [Node; 2],
    worker: Worker,
    store: Store,
}

impl Mesh {
    fn with_slots(slots: u32) -> Self {
        Self::with_worker(|it| it.set("service.max_concurrency", slots))
    }

    /// With one slot, and an engine whose steps are taken to be short.
    fn impatient() -> Self {
        Self::with_worker(|it| {
            (it.set("service.max_concurrency", 1)).set("routing.stall_timeout", "1s")
        })
    }

    fn with_worker(edit: impl Fn(Setup) -> Setup) -> Self {
        let head = Setup::head().set("routing.queue_timeout", "5m");
        let head = head.with_access_log();
        let first = head.start();
        let worker = first.add_worker_with("m", edit);
        let second = first.add_head(head, [&worker]);
        // A head hears of a worker's load once it has a link to it.
        let store = Store::behind(&worker.engine);
        second.send(&read("resp_none")).expect(404);
        Self {
            heads: [first, second],
            worker,
            store,
        }
    }

    /// Waits until both logs together have `count` lines with `field`, and returns those.
    fn lines_with(&self, field: &str, count: usize) -> Vec<Value> {
        let is_wanted = |line: &Value| {
            line["path"].to_string().contains("/v1/responses") && !line[field].is_null()
        };
        let lines = wait_for("the lines are logged", || {
            let lines = self
                .heads
                .each_ref()
                .map(|it| it.logged(is_wanted))
                .concat();
            (lines.len() >= count).then_some(lines)
        });
        assert_eq!(lines.len(), count, "{lines:?}");
        lines
    }

    fn wait_for_three_readings_of_metrics(&self) {
        wait_until("the worker has counted thrice", || {
            let mut calls = self.worker.engine.calls();
            calls.retain(|it| it.second_word() == "/metrics");
            calls.len() > 2
        });
    }

    fn wait_for_load(&self, count: usize) {
        for head in &self.heads {
            head.wait_for_metric(RUNNING, &[], count);
        }
    }
}

fn in_background() -> Request {
    create(json!({"background": true}))
}

fn streamed_in_background() -> Request {
    create(json!({"background": true, "stream": true}))
}

#[test]
fn a_stored_response_counts_once_however_often_it_is_read() {
    let mesh = Mesh::with_slots(4);
    let id = id_of(mesh.heads[0].send(&create(json!({}))));
    for head in mesh.heads.iter().cycle().take(10) {
        assert_eq!(head.send(&read(&id)).json()["usage"]["output_tokens"], 3);
    }
    assert_eq!(mesh.heads.each_ref().map(tokens), [[33.0, 3.0], [0.0; 2]]);
    mesh.lines_with("worker", 11);
    assert_eq!(mesh.lines_with("prompt_tokens", 1)[0]["method"], "POST");
}

#[test]
fn eight_background_responses_share_four_slots_and_each_counts_once() {
    let mesh = Mesh::with_slots(4);
    let ([first, second], store) = (&mesh.heads, &mesh.store);
    let ids = [(); 4].map(|()| id_of(first.send(&in_background())));
    mesh.wait_for_load(4);
    let mut waiting = [(); 4].map(|()| second.begin(&in_background()));
    second.wait_for_queued(4);
    assert_eq!(store.queued().len(), 4);

    // A full worker can be asked for them, ahead of the queue.
    assert_eq!(second.send(&read(&ids[0])).json()["status"], "queued");
    assert_eq!(second.send(&cancel(&ids[0])).json()["status"], "cancelled");
    wait_until("one more runs", || store.queued().len() == 4);
    mesh.wait_for_load(4);
    assert_eq!(second.metric("otela_group_queued", &[]), 3.0);

    ids[1..].iter().for_each(|id| store.finish(id));
    let later = waiting.each_mut().map(|client| id_of(client.response()));
    later.iter().for_each(|id| store.finish(id));
    mesh.wait_for_load(0);
    for (id, head) in later.iter().zip(mesh.heads.iter().cycle()) {
        assert_eq!(head.send(&read(id)).json()["usage"]["output_tokens"], 8);
    }
    let ends = mesh.lines_with("background", 8);
    let count = |end: &str| ends.iter().filter(|it| it["background"] == end).count();
    assert_eq!([count("incomplete"), count("cancelled")], [7, 1]);
    for line in mesh.lines_with("prompt_tokens", 7) {
        assert_eq!(line["completion_tokens"], 8);
        assert_eq!(line["worker"], mesh.worker.id);
    }
    assert_eq!([first, second].map(tokens), [[99.0, 24.0], [132.0, 32.0]]);
}

#[test]
fn a_background_stream_holds_one_slot_and_counts_once_whether_or_not_its_client_stays() {
    let mesh = Mesh::with_slots(1);
    let ([head, other], store) = (&mesh.heads, &mesh.store);
    for (round, stays) in [(1, true), (2, false)] {
        let mut client = head.begin(&streamed_in_background());
        client.wait_for_text("Hello");
        mesh.wait_for_load(1);
        let client = stays.then_some(client);
        if !stays {
            head.wait_for_counted(499, 1);
        }
        let mut next = other.begin(&Request::chat("m"));
        other.wait_for_queued(1);
        store.finish(&store.queued()[0]);
        if let Some(mut client) = client {
            assert!(client.response().text().contains("response.completed"));
        }
        next.response().expect(200);
        mesh.lines_with("background", round);
        mesh.lines_with("prompt_tokens", round);
        assert_eq!(tokens(head), [33.0, 8.0].map(|it| it * round as f64));
    }
}

/// vLLM never ends the stream of a response that has been cancelled.
#[test]
fn a_cancel_frees_the_slot_of_a_stream_that_stays_open() {
    let mesh = Mesh::with_slots(1);
    let mut client = mesh.heads[0].begin(&streamed_in_background());
    client.wait_for_text("Hello");
    let id = &mesh.store.queued()[0];
    mesh.heads[1].send(&cancel(id)).expect(200);
    mesh.heads[0].chat("m").expect(200);
    mesh.wait_for_load(0);
}

/// As SGLang does, and an engine that ignores `background`.
#[test]
fn a_stream_that_is_not_stored_holds_its_slot_to_its_end_and_counts_as_it_reports() {
    let mesh = Mesh::with_slots(1);
    let (head, engine) = (&mesh.heads[0], &mesh.worker.engine);
    engine.hold_calls();
    let mut client = head.begin(&streamed_in_background());
    let (call, stream) = (engine.next_call(), Recording::of_vllm("background-stream"));
    engine.script(|call| Recording::of_vllm("stored-unknown").send(call));
    stream.begin(&call, 5);
    wait_until("the worker has asked thrice", || engine.call_count() > 3);
    mesh.wait_for_load(1);
    stream.finish(call, 5);
    assert_eq!(client.response().text(), stream.body());
    mesh.wait_for_load(0);
    assert_eq!(mesh.lines_with("background", 1)[0]["completion_tokens"], 3);
    assert_eq!(tokens(head), [33.0, 3.0]);
}

fn with_bad_schema() -> Request {
    let format = json!({"type": "json_schema", "name": "x", "schema": {"type": "foo"}});
    create(json!({"background": true, "text": {"format": format}}))
}

#[test]
fn a_response_that_vllm_has_dropped_and_still_calls_queued_gives_up_its_slot() {
    let mesh = Mesh::impatient();
    let id = id_of(mesh.heads[0].send(&with_bad_schema()));
    mesh.heads[1].chat("m").expect(200);
    assert_eq!(mesh.store.queued(), [id]);
}

/// From outside, an engine that is in a long step looks just the same.
#[test]
fn a_response_that_vllm_has_not_counted_yet_keeps_its_slot() {
    let mesh = Mesh::with_slots(1);
    id_of(mesh.heads[0].send(&with_bad_schema()));
    mesh.wait_for_three_readings_of_metrics();
    mesh.wait_for_load(1);
}

#[test]
fn a_response_that_vllm_does_run_keeps_its_slot_until_a_restart_loses_it() {
    let mesh = Mesh::impatient();
    id_of(mesh.heads[0].send(&in_background()));
    mesh.wait_for_three_readings_of_metrics();
    mesh.wait_for_load(1);
    Store::behind(&mesh.worker.engine);
    assert_eq!(mesh.lines_with("background", 1)[0]["background"], "unknown");
    mesh.wait_for_load(0);
}

#[test]
fn a_response_that_never_ends_is_followed_for_the_first_byte_timeout() {
    let limit = |setup: Setup| setup.set("routing.first_byte_timeout", "3s");
    let mut head = limit(Setup::head()).start();
    let worker = head.add_worker_with("m", |it| limit(it).set("service.max_concurrency", 1));
    let store = Store::behind(&worker.engine);
    id_of(head.send(&in_background()));
    head.wait_for_metric(RUNNING, &[], 0);
    head.process.stop();
    assert_eq!(store.queued().len(), 1);
}

#[test]
fn a_drained_worker_is_in_use_until_it_ends_and_is_still_asked_for_it() {
    let mesh = Mesh::with_slots(1);
    let head = &mesh.heads[0];
    let id = id_of(head.send(&in_background()));
    let in_flight = || head.drain(&mesh.worker)["in_flight"].take();
    assert_eq!(in_flight(), 1);
    mesh.store.finish(&id);
    wait_until("it is idle", || in_flight() == 0);
    assert_eq!(mesh.lines_with("background", 1)[0]["completion_tokens"], 8);
    head.send(&read(&id)).expect(200);
}

#[test]
fn a_head_that_shuts_down_logs_what_it_knows_and_does_not_wait() {
    let mut mesh = Mesh::with_slots(2);
    let [ended, running] = [(); 2].map(|()| id_of(mesh.heads[1].send(&in_background())));
    mesh.store.finish(&ended);
    mesh.heads[1].process.stop();
    let mut lines = mesh.lines_with("background", 2);
    lines.sort_by_key(|line| line["background"].to_string());
    assert_eq!(lines[0]["completion_tokens"], 8);
    assert_eq!(lines[1]["background"], "queued");
    mesh.heads[0].send(&read(&running)).expect(200);
}

#[test]
fn a_head_that_shuts_down_does_not_wait_for_a_silent_engine() {
    let mut mesh = Mesh::with_slots(1);
    id_of(mesh.heads[1].send(&in_background()));
    mesh.worker.engine.hold_calls();
    mesh.heads[1].process.stop();
    assert_eq!(mesh.lines_with("background", 1)[0]["background"], "unknown");
}

#[test]
fn a_response_that_its_worker_gives_up_frees_its_key_and_is_no_longer_in_flight() {
    let head = Setup::head().start();
    let key = create_key(&head, "app --concurrency 1");
    let worker = head.add_worker_with("m", |it| it.set("routing.stall_timeout", "1s"));
    let store = Store::behind(&worker.engine);
    let id = id_of(head.send(&with_bad_schema().bearer(&key)));
    let chat = || head.send(&Request::chat("m").bearer(&key)).status;
    assert_eq!(chat(), 429);
    wait_until("the key is free", || chat() == 200);
    assert_eq!(head.drain(&worker)["in_flight"], 0);
    assert_eq!(store.queued(), [id]);
}

#[test]
fn a_node_that_is_head_and_worker_counts_it_and_its_key_can_always_read_it() {
    let (keys, engine) = (Keys::new(), Engine::new("m"));
    let (key, store) = (keys.create("app --concurrency 2"), Store::behind(&engine));
    let node = keys.guarding(Setup::worker(engine.port));
    let node = node.set("service.max_concurrency", 4).start();
    let send = |request: Request| node.send(&request.bearer(&key));
    wait_until("it serves", || {
        send(read("resp_none")).status == 404 && node.lists(&node)
    });
    let ids = [(); 2].map(|()| id_of(send(create(json!({"background": "yes"})))));
    node.wait_for_metric(RUNNING, &[], 2);
    for request in [in_background(), Request::chat("m")] {
        let refusal = send(request).expect(429).text();
        assert!(refusal.contains("too many concurrent requests"));
    }
    send(read(&ids[0])).expect(200);
    store.finish(&ids[0]);
    wait_until("it is counted", || tokens(&node) == [33.0, 8.0]);
    send(Request::chat("m")).expect(200);
}

/// vLLM cuts the stream of a response that was not made as one.
#[test]
fn reads_that_an_engine_cuts_eject_nobody() {
    let mesh = Mesh::with_slots(1);
    let head = &mesh.heads[0];
    let id = id_of(head.send(&create(json!({}))));
    for _ in 0..10 {
        head.send(&read(&format!("{id}?stream=true"))).expect(502);
    }
    assert_eq!(head.metric("otela_peer_ejected", &[]), 0.0);
    head.send(&read(&id)).expect(200);
}
