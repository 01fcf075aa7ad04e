//! Workers by their names, and by the beginnings and ends of their IDs.

use serde_json::{Value, json};

use crate::support::{Node, Process, Request, Setup, Stream, Worker, assert_has, wait_until};

fn named(head: &Node, name: &str, model: &str) -> Worker {
    head.add_worker_with(model, |it| it.flag("label", format!("name={name}")))
}

fn rename(head: &Node, worker: &Node, name: &str) {
    let change = json!({"labels": {"name": name}}).to_string();
    let change = Request::post("/v1/dnt/_node", change);
    worker.send_as_admin(&change).expect(200);
    wait_until("the head has heard", || {
        head.record(worker)["labels"]["name"] == name
    });
}

fn short(node: &Node) -> &str {
    &node.id[44..]
}

fn only(peers: &str) -> Request {
    Request::chat("m").only(peers)
}

fn directly(peer: &str) -> Request {
    Request::chat_at(&format!("/v1/p2p-service/{peer}/llm/v1/completions"), "m")
}

fn run(head: &Node, words: &[&str]) -> Value {
    serde_json::from_str(&Process::run(&mut head.command(words))).unwrap()
}

#[test]
fn every_command_route_and_header_takes_a_name_or_either_end_of_an_id() {
    let head = Setup::head().flag("label", "name=front").start();
    let (worker, other) = (named(&head, "gpu é/1", "m"), named(&head, "gpu-2", "m"));
    let ways = [
        ("gpu é/1", "gpu%20%C3%A9%2F1"),
        (short(&worker), short(&worker)),
        (&worker.id[..15], &worker.id[..15]),
    ];
    for (count, (text, in_path)) in (1..).zip(ways) {
        head.send(&only(&format!("nobody, {text}"))).expect(200);
        head.send(&directly(in_path)).expect(200);
        assert_eq!(worker.engine.call_count(), 2 * count);
        let own = head.read(&format!("/v1/p2p/{in_path}/v1/overview")).json();
        assert_eq!(own["node"]["id"], worker.id);
        let explain = Request::chat_at("/v1/admin/explain", "m");
        let explained = head.send_as_admin(&explain.only(text));
        let candidates = explained.json()["candidates"].take();
        assert_eq!(
            json!([candidates[0]["id"], candidates[1]]),
            json!([worker.id, null])
        );

        let probe = run(&head, &["probe", "--count=1", "--target", text]);
        assert_eq!(probe["target"], worker.id);
        assert_eq!(run(&head, &["admin", "drain", text])["id"], worker.id);
        let routing = run(
            &head,
            &["admin", "routing", &format!("weights.{text}={count}")],
        );
        assert_eq!(routing["weights"], json!({&worker.id: count}));
        assert_eq!(routing["drained"], json!([worker.id]));
        assert_eq!(run(&head, &["admin", "undrain", text])["id"], worker.id);
    }
    assert_eq!(other.engine.call_count(), 0);
    let own = head.read("/v1/p2p/front/v1/overview").json();
    assert_eq!(own["node"]["id"], head.id);
    let routing = head.patch_routing(json!({"routing": {"drained": ["gpu-2"]}}));
    assert_eq!(routing.json()["drained"], json!([other.id]));

    for (text, parts) in [
        (
            "12D3KooW",
            &["ambiguous peer", &worker.id, &other.id, "gpu-2"][..],
        ),
        ("gpu-3", &[r#"unknown peer \"gpu-3\""#]),
    ] {
        let drain = &mut head.command(&["admin", "drain", text]);
        let said = Process::fail(drain).replace('"', "\\\"");
        for answer in [
            said,
            head.send(&directly(text)).text(),
            head.send(&only(text)).text(),
        ] {
            parts.iter().for_each(|part| assert_has(&answer, part));
        }
    }
    head.send(&only(&["a"; 257].join(","))).expect(400);
}

#[test]
fn a_worker_gets_no_prompt_by_taking_the_name_or_id_of_another_even_when_that_has_gone() {
    let head = Setup::head().start();
    let (mut victim, thief) = (named(&head, "safe", "m"), named(&head, "thief", "m"));
    let texts = [&victim.id, &victim.id[..16], short(&victim), "safe"].map(str::to_owned);
    let try_each = |statuses: [[u16; 2]; 4]| {
        for (text, expected) in texts.iter().zip(statuses) {
            rename(&head, &thief, text);
            let found = [only(text), directly(text)].map(|it| head.send(&it).status);
            assert_eq!(found, expected, "{text}");
        }
    };
    try_each([[200; 2], [200; 2], [400; 2], [400; 2]]);
    victim.node.process.stop();
    wait_until("it has gone", || head.send(&only(&texts[1])).status == 503);
    wait_until("its link has gone", || {
        head.send(&directly(&texts[0])).status == 502
    });
    try_each([[503, 502], [503, 400], [400; 2], [400; 2]]);
    assert_eq!(thief.engine.call_count(), 0);
}

#[test]
fn a_drain_by_name_is_stored_by_id_and_stays_with_its_worker() {
    let mut head = Setup::head().set("shutdown.grace", "0s").start();
    let (worker, other) = (named(&head, "old", "m"), named(&head, "other", "m"));
    worker.engine.hold_calls();
    let stream = Stream::begin(head.begin(&only("old")), worker.engine.next_call());
    let drain = &mut head.command(&["admin", "drain", "old", "--all", "--wait"]);
    let mut drain = Process::spawn("drain", drain);
    let drained = |head: &Node| head.read("/v1/admin/routing").json()["drained"].take();
    wait_until("it is drained", || drained(&head) == json!([worker.id]));
    rename(&head, &worker, "new");
    rename(&head, &other, "old");
    stream.finish();
    assert!(drain.wait().success());
    assert_eq!(drained(&head), json!([worker.id]));

    // The next run has never seen the worker.
    let (id, end) = (worker.id.clone(), short(&worker).to_owned());
    drop(worker);
    head.process.stop();
    let head = Setup::head().start_in(head.dir);
    assert_eq!(drained(&head), json!([id]));
    assert_eq!(run(&head, &["admin", "undrain", &end, "--all"])["id"], id);
    assert_eq!(drained(&head), json!([]));
}

#[test]
fn a_key_can_name_only_the_workers_that_serve_it_and_learns_of_no_other() {
    let head = Setup::head().start();
    let workers = [
        ("own", "m"),
        ("twin", "m"),
        ("twin", "m"),
        ("hidden", "secret"),
    ];
    let [own, twin, _twin, hidden] = workers.map(|(name, model)| named(&head, name, model));
    head.admin("POST /v1/admin/teams", json!({"name": "red"}));
    head.admin("PUT /v1/admin/models/secret", json!({"teams": ["red"]}));
    let keys = [
        json!({"name": "a"}),
        json!({"name": "b", "team": "red", "models": ["m"]}),
    ];
    for key in keys.map(|terms| head.new_key(terms)) {
        for ask in [only, directly] {
            let answer = |text: &str| {
                let response = head.send(&ask(text).bearer(&key.secret));
                (response.status, response.text().replace(text, "TEXT"))
            };
            assert_eq!([answer("own").0, answer(short(&own)).0], [200; 2]);
            let unknown = answer("nobody");
            assert_has(&unknown.1, "unknown peer");
            for text in ["twin", "12D3KooW", "hidden", short(&hidden), &own.id[45..]] {
                assert_eq!(answer(text), unknown, "{text}");
            }
        }
    }
    for text in ["own", "twin", "nobody"] {
        assert!(
            !head
                .send(&directly(text))
                .expect(401)
                .text()
                .contains("peer")
        );
    }
    assert_has(
        &head.send_as_admin(&only("twin")).expect(400).text(),
        &twin.id,
    );
    assert_eq!(hidden.engine.call_count(), 0);
}

#[test]
fn a_second_head_knows_the_names_too() {
    let head = Setup::head().start();
    let workers = ["a", "b"].map(|name| named(&head, name, "m"));
    let second = head.add_head(Setup::head(), &workers);
    assert_eq!(second.send(&only("b")).worker(), workers[1].id);
    // A worker follows the table only when it is asked about it.
    let probe = ["probe", "--count=1", "--target", short(&second)];
    wait_until("the worker has dialled it", || {
        workers[0].record(&second)["connected"] == true
    });
    assert_eq!(run(&workers[0], &probe)["target"], second.id);
}
