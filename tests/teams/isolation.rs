//! Teams in the engines' caches of prompts.

use serde_json::{Value, json};

use super::Key;
use crate::support::{CHAT, Node, Request, Setup, llama_server};

/// Two keys of one team, one of a team that shares its cache, and two without a team.
fn keys(head: &Node) -> [Key; 5] {
    for name in ["red", "rose"] {
        head.admin(
            "POST /v1/admin/teams",
            json!({"name": name, "cache_group": "warm"}),
        );
    }
    let teams = [Some("red"), Some("red"), Some("rose"), None, None];
    std::array::from_fn(|at| head.new_key(json!({"name": format!("k{at}"), "team": teams[at]})))
}

#[test]
fn each_scope_has_its_own_salt_which_a_client_can_only_narrow() {
    let head = Setup::head().start();
    let vllm = head.add_worker_with("m", |it| it.flag("service.engine", "vllm"));
    let unknown = head.add_worker("other");
    let keys = keys(&head);
    let direct = format!("/v1/p2p-service/{}/llm{CHAT}", vllm.id);
    let salt = |key: &Key, path: &str, own: Value| {
        let request = Request::post(path, json!({"model": "m", "cache_salt": own}).to_string());
        head.send(
            &request
                .bearer(&key.secret)
                .header("X-Otela-Cache-Scope", "1"),
        )
        .expect(200);
        let call = vllm.engine.last_call();
        assert_eq!(call.header("x-otela-cache-scope"), None);
        call.json()["cache_salt"].as_str().unwrap().to_owned()
    };
    let [red, mate, rose, alone, another] = keys.each_ref().map(|key| salt(key, CHAT, Value::Null));
    assert!(red == mate && red == rose && red != alone && alone != another);
    assert_eq!(salt(&keys[0], &direct, Value::Null), red);
    let stolen = salt(&keys[3], CHAT, red.into());
    assert!(stolen.starts_with(&alone) && stolen != alone);

    for _ in 0..2 {
        let rotated = head.admin("POST /v1/admin/keys/k3/rotate", json!({"overlap": 0}));
        assert_eq!(salt(&Key::of(&rotated), CHAT, Value::Null), alone);
    }

    let body = r#"{"model":"other"}"#;
    head.send(&Request::post(CHAT, body).bearer(&keys[0].secret))
        .expect(200);
    assert_eq!(unknown.engine.last_call().text(), body);
    let overview = head.read("/v1/overview").json();
    for (worker, is_apart) in [(&vllm, true), (&unknown, false)] {
        let row = overview["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["id"] == worker.id);
        assert_eq!(row.unwrap()["keeps_teams_apart"], is_apart);
    }
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn on_llama_cpp_a_team_has_its_cache_while_it_is_alone_and_never_finds_anothers_prompt() {
    let head = Setup::head().start();
    let (_engine, port) = llama_server("m", 512, &[]);
    let worker = Setup::worker(port).serve(&head);
    let [red, mate, _, other, _] = keys(&head);
    let messages = json!([{"role": "user", "content": "river stone cloud ".repeat(20)}]);
    let cached = |key: &Key, path: &str| {
        let body =
            json!({"model": "m", "messages": messages, "max_tokens": 1, "cache_prompt": true});
        let reply = head.send(&Request::post(path, body.to_string()).bearer(&key.secret));
        let usage = reply.expect(200).json()["usage"].take();
        let counts = [
            &usage["prompt_tokens_details"]["cached_tokens"],
            &usage["cache_read_input_tokens"],
        ];
        counts.into_iter().find_map(Value::as_u64).unwrap()
    };
    cached(&red, CHAT);
    assert!(cached(&mate, CHAT) > 60);
    assert_eq!([cached(&other, CHAT), cached(&red, CHAT)], [0, 0]);
    // All that two scopes have in common is the template's first few tokens.
    assert!(cached(&red, "/v1/messages") < 10 && cached(&other, "/v1/messages") < 10);
    assert!(cached(&other, "/v1/messages") > 60);

    // A worker that comes later cannot know whose prompts the engine has.
    drop(worker);
    let _worker = Setup::worker(port).serve(&head);
    assert_eq!(cached(&other, CHAT), 0);
}
