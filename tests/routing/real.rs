//! The official OpenAI client, llama.cpp and nginx, unmodified.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Connection, Node, Process, Setup, Stream, add_llama_worker, free_port, installed, nginx,
    stay_on_http1,
};

fn openai_client(head: &Node, base_path: &str, args: &[&str]) -> Process {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/routing/openai_client.py");
    let mut python = Command::new(installed("venv/bin/python"));
    python
        .arg(script)
        .arg(format!("http://{}{base_path}", head.addr));
    Process::spawn("openai client", python.args(args))
}

fn result_of(mut client: Process) -> Value {
    serde_json::from_str(&client.wait_for_log("result: ")).unwrap()
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn the_openai_client_gets_answers_from_llama_cpp() {
    let head = Setup::head().flag("lb-policy", "round-robin").start();
    let workers = [(); 2].map(|()| add_llama_worker(&head, "smollm2"));
    for (base_path, unknown) in [("/v1", 404), ("/v1/service/llm/v1", 503)] {
        let result = result_of(openai_client(&head, base_path, &["converse"]));
        assert_eq!(result["models"], json!(["smollm2"]));
        assert_eq!(result["unknown_model_status"], unknown);
        for (worker, _) in &workers {
            let answers = &result["answers"][&worker.id];
            for kind in ["plain", "streamed"] {
                assert!(
                    answers[kind].as_str().unwrap().contains("Paris"),
                    "{result}"
                );
            }
            assert!(answers["pieces"].as_u64().unwrap() > 1, "{result}");
        }
    }
    head.wait_for_counted(200, 8);
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn the_openai_client_raises_an_error_when_a_stream_breaks() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut client = openai_client(&head, "/v1", &["follow"]);
    let call = worker.engine.next_call();
    call.begin_stream();
    for word in ["one", "two", "three"] {
        call.event(&json!({"choices": [{"index": 0, "delta": {"content": word}}]}).to_string());
    }
    client.wait_for_log("piece: three");
    call.reset();
    let result = result_of(client);
    assert_eq!(result["pieces"], json!(["one", "two", "three"]));
    assert!(result["error"].is_string(), "{result}");
    head.wait_for_counted(502, 1);
}

#[test]
#[ignore = "needs nginx"]
fn events_pass_one_by_one_through_nginx_with_its_default_buffering() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    for version in ["1.0", "1.1"] {
        let addr = ([127, 0, 0, 1], free_port()).into();
        let _nginx = nginx(
            addr,
            &format!(
                "listen {addr}; location / {{ proxy_http_version {version}; proxy_pass http://{}; }}",
                head.addr
            ),
        );
        Stream::open(Connection::open(addr), &worker.engine).finish();
    }
}
