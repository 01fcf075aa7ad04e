//! `/openapi.yaml` against the node that serves it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{TOKEN, as_admin, tool};
use crate::support::network::Host;
use crate::support::{Engine, Node, Process, Request, Setup};

const LEAVE: &str = "delete_v1_dnt__node";

pub(crate) fn document(node: &Node) -> Value {
    node.send(&as_admin(Request::get("/openapi.json")))
        .expect(200)
        .json()
}

/// Each as method, path and description.
pub(crate) fn operations(document: &Value) -> Vec<(String, &str, &Value)> {
    let paths = document["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().iter();
        methods.map(move |(method, operation)| (method.to_uppercase(), path.as_str(), operation))
    });
    operations.collect()
}

fn filled(path: &str, peer: &str) -> String {
    let path = path.replace("{peer}", peer).replace("{name}", "llm");
    path.replace("{id}", peer).replace(['{', '}'], "")
}

/// The control plane's router is made from the document's list. The data plane's is not.
#[test]
fn the_document_has_every_route_that_the_data_plane_or_the_manual_names() {
    let document = document(&Setup::head().start());
    let paths = Vec::from_iter(document["paths"].as_object().unwrap().keys());
    let has = |start: &str| paths.iter().any(|path| path.starts_with(start));

    let source = include_str!("../../dataplane/src/serve/table.rs");
    let roots = source.split_once("ROOT_SEGMENTS: &[&str] = &[").unwrap().1;
    let roots = roots
        .split_once("];")
        .unwrap()
        .0
        .split('"')
        .skip(1)
        .step_by(2);
    let arms = source
        .lines()
        .filter_map(|it| it.trim().strip_prefix("(\"")?.split_once("\", "));
    let segments = Vec::from_iter(roots.chain(arms.map(|(segment, _)| segment)));
    assert!(segments.contains(&"chat") && segments.contains(&"p2p-service"));
    // Only nodes ask each other which of them made a stored response.
    for segment in segments.into_iter().filter(|it| *it != "_responses") {
        assert!(has(&format!("/v1/{segment}")), "/v1/{segment} is missing");
    }

    let manual = include_str!("../../docs/api.md");
    let described = Vec::from_iter(
        operations(&document)
            .into_iter()
            .filter(|it| it.2["tags"][0] == "operators"),
    );
    for (_, path, _) in described {
        let last = path
            .split('/')
            .rfind(|it| !it.is_empty() && !it.starts_with('{'));
        assert!(manual.contains(last.unwrap()), "docs/api.md lacks {path}");
    }
    for row in manual.lines().filter_map(|it| it.strip_prefix("| `")) {
        if let Some((_, path)) = row.split('`').next().unwrap().split_once(" /") {
            assert!(has(&format!("/{path}")), "/{path} is missing");
        }
    }
}

#[test]
fn every_operation_exists_and_asks_for_the_credentials_that_it_names() {
    let head = Setup::head().set("security.admin_token", TOKEN).start();
    let worker = head.add_worker("m");
    let document = document(&head);
    for (method, path, operation) in operations(&document) {
        // The stream never ends, so only its head is read.
        let request = Request::new(&method, &filled(path, &worker.id)).body("{}");
        let reply = head.begin(&request).head().clone();
        let always_needs_the_token = operation["security"] == json!([{"adminToken": []}]);
        assert_eq!(
            reply.status == 401,
            always_needs_the_token,
            "{method} {path}"
        );
        let is_listed = |status: &str| operation["responses"].get(status).is_some();
        assert!(
            is_listed(&reply.status.to_string()) || is_listed("default"),
            "{method} {path}: {reply:?}"
        );
    }
}

/// So that a field which the document does not name is a mismatch too.
fn close_objects(value: &mut Value) {
    if value["type"] == "object" && value.get("additionalProperties").is_none() {
        value["additionalProperties"] = json!(false);
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(close_objects),
        Value::Object(fields) => fields.values_mut().for_each(close_objects),
        _ => {}
    }
}

/// Generated input names hosts for the node to check. The namespace has only loopback.
#[test]
#[ignore = "needs root, iproute2 and .ci/install/observe"]
fn schemathesis_finds_no_server_error_and_no_mismatch() {
    Host::new().run(|| {
        let own = Engine::new("own");
        let head = Setup::head().set("security.admin_token", TOKEN);
        let head = head
            .flag("service.name", "llm")
            .flag("service.port", own.port)
            .start();
        head.wait_for_worker(&head);
        let worker = head.add_worker_with("m", |setup| {
            (setup.env("SLURM_JOB_ID", "1")).flag("service.expires_at", "1h")
        });
        head.chat("m").expect(200);
        head.chat("unserved").expect(503);

        let (dir, mut document) = (TempDir::new().unwrap(), document(&head));
        let yaml = head.get("/openapi.yaml").expect(200).text();
        fs::write(dir.path().join("openapi.yaml"), yaml).unwrap();
        let mut python = Command::new(tool("schemathesis/bin/python"));
        let as_json = "import json, yaml; print(json.dumps(yaml.safe_load(open('openapi.yaml'))))";
        let read = Process::run(python.current_dir(&dir).args(["-c", as_json]));
        assert!(serde_json::from_str::<Value>(&read).unwrap() == document);

        close_objects(&mut document);
        // Valid input then reaches the handlers, and invalid input is still made up.
        let schemas = &mut document["components"]["schemas"];
        schemas["PeerId"] = json!({"type": "string", "enum": [worker.id]});
        schemas["ServiceName"] = json!({"type": "string", "enum": ["llm"]});
        // A probe of the largest size would move a gigabyte.
        let probe = &mut document["paths"]["/v1/probe/run"]["post"]["requestBody"]["content"];
        let probe = &mut probe["application/json"]["schema"];
        probe["properties"]["timeout_ms"] = json!({"type": "integer", "minimum": 1, "maximum": 50});
        probe["required"] = json!(["target", "timeout_ms"]);
        fs::write(dir.path().join("openapi.json"), document.to_string()).unwrap();
        let settings = include_str!("schemathesis.toml");
        fs::write(dir.path().join("schemathesis.toml"), settings).unwrap();
        // Operators may drain the worker that clients need, and a node that has left refuses most.
        for filter in [
            "--include-tag clients".to_owned(),
            format!("--include-tag operators --exclude-operation-id {LEAVE}"),
            format!("--include-operation-id {LEAVE}"),
        ] {
            let mut command = Command::new(tool("schemathesis/bin/schemathesis"));
            command
                .current_dir(&dir)
                .args(["run", "openapi.json"])
                .args(filter.split(' '));
            command.arg("--url").arg(format!("http://{}", head.addr));
            command.env("TOKEN", TOKEN).env("WORKER", &worker.id);
            let output = command
                .env("NO_PROXY", "*")
                .env("no_proxy", "*")
                .output()
                .unwrap();
            let report = String::from_utf8_lossy(&output.stdout);
            println!("{report}");
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        assert_eq!(head.get("/v1/ready").json()["status"], "draining");
        assert!(worker.engine.call_count() > 50, "too little was forwarded");
    });
}
