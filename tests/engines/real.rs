//! Real llama.cpp, Ollama and nginx around a head, with the real openai and anthropic SDKs.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::defaults;
use crate::support::{
    Connection, Node, Ollama, Process, Request, Setup, create_key, llama_server, nginx_before,
    python,
};

const APIS: [&str; 4] = ["chat", "completions", "responses", "messages"];

/// A head with the default settings, and a key for it.
fn head() -> (Node, String) {
    let head = defaults::head().start();
    let key = create_key(&head, "app");
    (head, key)
}

/// A worker with the default settings, which is told only its engine's port.
fn add_worker(head: &Node, port: u16) -> Node {
    defaults::member(Setup::worker(port), head).serve(head)
}

/// Runs `scenarios` of `sdks.py`.
fn sdks(addr: SocketAddr, key: &str, model: &str, scenarios: &[&str]) -> Process {
    let mut python = python("engines/sdks.py");
    python.args([&format!("http://{addr}"), key, model]);
    Process::spawn("the SDKs", python.args(scenarios))
}

#[track_caller]
fn result(sdks: &mut Process, scenario: &str) -> Value {
    serde_json::from_str(&sdks.wait_for_log(&format!("{scenario}: "))).unwrap()
}

/// Every API has answered, and each SDK has found the ID that the head gave.
#[track_caller]
fn expect_answers(answers: &Value) {
    let ids = APIS.map(|api| {
        let text = answers[api]["text"].as_str().unwrap_or_default();
        assert!(text.contains("Paris"), "{api}: {answers}");
        let (time, _) = answers[api]["id"]
            .as_str()
            .unwrap()
            .split_once('-')
            .unwrap();
        time.parse::<u64>().unwrap()
    });
    assert_eq!(BTreeSet::from(ids).len(), APIS.len());
}

/// Every API's call has raised an error that shows `message`.
#[track_caller]
fn expect_errors(answers: &Value, message: &str) {
    for api in APIS {
        let shown = answers[api]["shown"].as_str().unwrap_or_default();
        assert!(shown.contains(message), "{api}: {answers}");
    }
}

fn set_keep_alive(head: &Node, time: &str) {
    head.patch_routing(json!({"stream_keep_alive": time}))
        .expect(200);
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn both_sdks_use_every_api_of_llama_cpp() {
    let (head, key) = head();
    let engines = [
        llama_server("smol", 512, &[]),
        llama_server("embedder", 256, &["--embeddings", "--pooling", "mean"]),
    ];
    let _workers = engines.each_ref().map(|(_, port)| add_worker(&head, *port));
    let scenarios = ["plain", "streamed", "embeddings", "models", "mistyped"];
    let sdks = &mut sdks(head.addr, &key, "smol", &scenarios);
    expect_answers(&result(sdks, "plain"));
    expect_answers(&result(sdks, "streamed"));
    assert_eq!(result(sdks, "embeddings"), json!([576, 576]));
    let listed = json!([["smol", 512], ["embedder", 256], ["smol", 512]]);
    assert_eq!(
        result(sdks, "models"),
        json!({"openai": listed, "anthropic": listed})
    );

    let mistyped = result(sdks, "mistyped");
    expect_errors(
        &mistyped,
        "is not served (the models served are: embedder, smol)",
    );
    for api in APIS {
        assert_eq!(mistyped[api]["raised"], "NotFoundError");
        assert!(mistyped[api]["id"].is_string(), "{mistyped}");
    }
    let sent = head.metric(
        "otela_routing_refusals_total",
        &[("cause", "model_not_found")],
    );
    assert_eq!(sent, APIS.len() as f64);

    for path in ["/tokenize", "/v1/tokenize"] {
        let request = Request::post(path, r#"{"model":"smol","content":"one two"}"#);
        let tokens = head.send(&request.bearer(&key)).expect(200).json()["tokens"].take();
        assert_eq!(tokens.as_array().unwrap().len(), 2);
    }
    head.wait_for_counted(200, 11);
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn both_sdks_use_every_api_of_ollama_by_the_models_short_name() {
    let (head, _) = head();
    let ollama = Ollama::serving("smol");
    let _worker = add_worker(&head, ollama.port);
    let key = create_key(&head, "limited --model smol");
    let sdks = &mut sdks(head.addr, &key, "smol", &["plain", "streamed", "models"]);
    expect_answers(&result(sdks, "plain"));
    expect_answers(&result(sdks, "streamed"));
    let models = result(sdks, "models");
    assert_eq!(
        [&models["openai"][1][0], &models["anthropic"][1][0]],
        ["smol"; 2]
    );
    head.wait_for_counted(200, 8);
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn a_prompt_that_is_too_long_for_one_llama_cpp_is_served_by_another() {
    let (head, key) = head();
    let engines = [256, 512].map(|context| llama_server("smol", context, &[]));
    let [_, roomy] = &engines.each_ref().map(|(_, port)| add_worker(&head, *port));
    let ask = |words: usize, stream: bool| {
        let messages = [json!({"role": "user", "content": "a ".repeat(words)})];
        let body =
            json!({"model": "smol", "messages": messages, "max_tokens": 1, "stream": stream});
        head.send(&Request::post("/v1/chat/completions", body.to_string()).bearer(&key))
    };
    for stream in [false, true].repeat(6) {
        assert_eq!(ask(260, stream).worker(), roomy.id);
    }
    let refusal = ask(600, false).expect(400).json();
    assert_eq!(refusal["error"]["type"], "exceed_context_size_error");
    assert_eq!(
        head.read("/v1/models").json()["data"][0]["max_model_len"],
        512
    );
}

#[test]
#[ignore = "needs nginx and .ci/install/engines"]
fn keep_alive_carries_the_sdks_through_nginx_while_llama_cpp_is_silent() {
    let (head, key) = head();
    let (mut engine, port) = llama_server("smol", 512, &[]);
    let _worker = add_worker(&head, port);
    // It hangs up after two silent seconds.
    let (_nginx, addr) = nginx_before(&head, "proxy_read_timeout 2s");
    engine.signal(libc::SIGSTOP);
    let request = Request::post("/v1/completions", r#"{"model":"smol","stream":true}"#);
    Connection::open(addr)
        .send(&request.bearer(&key))
        .expect(504);
    head.wait_for_counted(499, 1);

    // So short that comments also come between the tokens.
    set_keep_alive(&head, "2ms");
    let sdks = &mut sdks(addr, &key, "smol", &["streamed"]);
    head.wait_for_in_flight(1);
    std::thread::sleep(Duration::from_secs(3));
    engine.signal(libc::SIGCONT);
    expect_answers(&result(sdks, "streamed"));
    // No call was sent twice.
    head.wait_for_metric("otela_routing_requests_total", &[], 5);
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn both_sdks_raise_an_error_that_comes_after_a_comment() {
    let setup = Setup::head().set("routing.retry_enabled", false);
    let (head, [worker]) = setup.with_holding_workers();
    set_keep_alive(&head, "1ms");
    let sdks = &mut sdks(head.addr, "unused", "m", &["streamed"; 2]);
    for is_the_engines in [true, false] {
        for _ in APIS {
            let call = worker.engine.next_call();
            std::thread::sleep(Duration::from_millis(200));
            match is_the_engines {
                true => call.reply(400, r#"{"error":{"message":"no such tool","code":400}}"#),
                false => call.reset(),
            }
        }
    }
    assert!(sdks.wait().success());
    let log = sdks.log();
    let results = log
        .lines()
        .filter_map(|line| line.strip_prefix("streamed: "));
    let results = Vec::from_iter(results.map(|it| serde_json::from_str::<Value>(it).unwrap()));
    expect_errors(&results[0], "no such tool");
    expect_errors(
        &results[1],
        "unreachable for service llm (the last attempt failed",
    );
    // An error status would have raised a subclass.
    assert_eq!(results[0]["chat"]["raised"], "APIError");
    head.wait_for_counted(400, APIS.len());
    head.wait_for_counted(502, APIS.len());
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn the_openai_client_gets_each_piece_and_raises_an_error_when_a_stream_breaks() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let sdks = &mut sdks(head.addr, "unused", "m", &["follow"]);
    let call = worker.engine.next_call();
    call.begin_stream();
    for word in ["one", "two", "three"] {
        call.say(word);
        sdks.wait_for_log(&format!("piece: {word}"));
    }
    call.reset();
    assert_eq!(result(sdks, "follow"), "cut");
    head.wait_for_counted(502, 1);
}
