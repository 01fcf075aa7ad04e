//! The OpenAPI document against the node that serves it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::schema::check;
use crate::support::network::Host;
use crate::support::{
    ADMIN_TOKEN, Engine, Node, Process, Request, Response, Setup, installed, wait_until,
};

const LEAVE: &str = "delete_v1_dnt__node";

pub(crate) fn document(node: &Node) -> Value {
    node.read("/openapi.json").json()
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

/// Calls a head, and checks each request that succeeds and each reply against its document.
struct Checker<'a> {
    head: &'a Node,
    /// It stands for `{id}`.
    peer: &'a str,
    document: Value,
    succeeded: BTreeSet<String>,
}

impl Checker<'_> {
    #[track_caller]
    fn call(&mut self, route: &str, body: Value, status: u16) -> Value {
        let id = if route.contains("peers") {
            self.peer
        } else {
            "m"
        };
        let called = route.replace("{id}", id).replace("{alias}", "a");
        let reply = self.head.try_admin(&called, body.clone()).expect(status);
        self.judge(route, &body, &reply)
    }

    #[track_caller]
    fn judge(&mut self, route: &str, body: &Value, reply: &Response) -> Value {
        let route = route.split('?').next().unwrap();
        let (method, path) = route.split_once(' ').unwrap();
        let operation = &self.document["paths"][path][method.to_lowercase()];
        let described = &operation["responses"][reply.status.to_string()];
        assert!(
            described.is_object(),
            "{route} may not answer {}",
            reply.status
        );
        let json = if reply.body.is_empty() {
            Value::Null
        } else {
            reply.json()
        };
        let sent = (reply.status == 200).then_some((&operation["requestBody"], body));
        for (described, value) in sent.into_iter().chain([(described, &json)]) {
            let outcome = match schema_of(described) {
                Some(schema) => check(&self.document, schema, value),
                None if value.is_null() => Ok(()),
                None => Err("it has no schema".to_owned()),
            };
            assert_eq!(outcome, Ok(()), "{route}: {value}");
        }
        self.succeeded.extend(sent.map(|_| route.to_owned()));
        json
    }
}

fn schema_of(described: &Value) -> Option<&Value> {
    described["content"]["application/json"].get("schema")
}

#[test]
fn real_replies_fit_the_document() {
    let head = Setup::head().start();
    let worker = head.add_worker_with("m", |setup| {
        (setup.env("SLURM_JOB_ID", "1")).flag("service.expires_at", "1h")
    });
    head.chat("m").expect(200);
    head.chat("unserved").expect(503);
    head.wait_until_ready();
    wait_until("the worker is measured", || {
        head.get("/v1/telemetry/peers").json()["peers"][&worker.id].is_object()
    });
    let (document, none) = (document(&head), Value::Null);
    let mut api = Checker {
        head: &head,
        peer: &worker.id,
        document: document.clone(),
        succeeded: BTreeSet::new(),
    };

    let challenge = format!("GET /v1/dnt/challenge?peer_id={}", head.id);
    let nonce = &api.call(&challenge, none.clone(), 200)["nonce"];
    let signed = api.call("POST /v1/sign", json!({"data": nonce}), 200);
    let proof = json!({"peer_id": head.id, "nonce": nonce, "signature": signed["signature"], "public_key": signed["public_key"]});
    let relay = json!({"id": head.id, "role": ["relay"], "public_address": "127.0.0.1", "public_port": "1", "challenge_response": proof});
    let service = json!({"name": "x", "port": worker.engine.port, "identity_group": ["all"]});
    let probe =
        |kind: &str, target: &str| json!({"target": target, "kind": kind, "count": 1, "bytes": 1});
    let stranger = otela_common::PeerId::random().to_base58();
    for (route, body, status) in [
        ("POST /v1/dnt/register", relay.clone(), 200),
        ("POST /v1/dnt/register", relay, 403),
        (
            "POST /v1/dnt/_node",
            json!({"service": [service], "labels": {"a": "b", "c": null}}),
            200,
        ),
        (
            "PATCH /v1/admin/routing",
            json!({"weights": {&worker.id: 2}, "lb-policy": null}),
            200,
        ),
        ("PATCH /v1/admin/routing", json!({"nothing": 1}), 400),
        (
            "POST /v1/admin/declare",
            json!({"fleet": "f", "models": ["cold"], "seconds": 60}),
            200,
        ),
        ("POST /v1/probe/run", probe("latency", &worker.id), 200),
        ("POST /v1/probe/run", probe("throughput", &worker.id), 200),
        ("POST /v1/probe/run", probe("latency", &stranger), 200),
        (
            "POST /v1/probe/holepunch",
            json!({"target": worker.id}),
            200,
        ),
        ("POST /v1/admin/explain", json!({"model": "m"}), 200),
        ("POST /v1/admin/peers/{id}/drain", none.clone(), 200),
        ("POST /v1/admin/explain", json!({"model": "m"}), 200),
        ("GET /v1/models/{id}", none.clone(), 404),
        ("POST /v1/admin/peers/{id}/undrain", none.clone(), 200),
    ] {
        api.call(route, body, status);
    }
    for (route, target) in [
        ("GET /v1/models", "/v1/models"),
        ("GET /v1/models/{id}", "/v1/models/m"),
        ("GET /v1/models/{id}", "/v1/models/none"),
    ] {
        let request = Request::get(target).header("anthropic-version", "1");
        api.judge(route, &none, &head.send(&request));
    }
    let limits = json!({"name": "m", "models": ["m"], "rate": 9.5, "burst": 9, "concurrency": 9, "token_budget": {"tokens": 9999, "per": "day"}, "priority": 1});
    api.call("POST /v1/admin/teams", limits.clone(), 200);
    let key = api.call("POST /v1/admin/keys", limits, 200)["key"].take();
    let key = key.as_str().unwrap();
    for (route, body) in [
        (
            "PATCH /v1/admin/teams/{id}",
            json!({"cache_group": "a", "priority": null}),
        ),
        (
            "PATCH /v1/admin/keys/{id}",
            json!({"team": "m", "expires_at": "2126-01-01", "models": null}),
        ),
        ("POST /v1/admin/keys/{id}/rotate", json!({"overlap": "1h"})),
        (
            "PUT /v1/admin/models/{alias}",
            json!({"targets": [{"model": "m"}], "fallbacks": ["n"], "teams": ["m"]}),
        ),
    ] {
        api.call(route, body, 200);
    }
    head.send(&Request::chat("m").bearer(key)).expect(200);
    head.wait_for_usage("m", 1);
    api.call(
        "GET /v1/admin/usage?group_by=key,team,model,worker,site,day,hour",
        none.clone(),
        200,
    );
    api.judge(
        "GET /v1/usage",
        &none,
        &head.send(&Request::get("/v1/usage").bearer(key)),
    );
    for one in ["keys/{id}", "teams/{id}", "models/{alias}"] {
        for method in ["GET", "DELETE"] {
            api.call(&format!("{method} /v1/admin/{one}"), none.clone(), 200);
        }
    }
    for (method, path, operation) in operations(&document) {
        let route = format!("{method} {path}");
        if schema_of(&operation["responses"]["200"]).is_some() {
            let has_been_called = challenge.starts_with(&route)
                || path == "/v1/usage"
                || path.starts_with("/v1/admin/") && path.ends_with('}');
            if method == "GET" && !has_been_called {
                api.call(&route, none.clone(), 200);
            }
            assert!(api.succeeded.contains(&route), "call {route} in this test");
        }
    }
    api.call("DELETE /v1/dnt/_node", none.clone(), 200);
    api.call("GET /v1/ready", none, 503);

    // The check is worth as much as the schemas demand.
    let (schema, overview) = (
        &document["components"]["schemas"]["Overview"],
        head.read("/v1/overview").json(),
    );
    let changes: [fn(&mut Value); 4] = [
        |it| it["nodes"][0]["new"] = json!(1),
        |it| it["nodes"][0]["state"] = json!("new"),
        |it| it["recent"]["requests"] = json!("1"),
        |it| drop(it["recent"].as_object_mut().unwrap().remove("requests")),
    ];
    for change in changes {
        let mut changed = overview.clone();
        change(&mut changed);
        assert!(check(&document, schema, &changed).is_err(), "{changed}");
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
        let head = Setup::head().offering(own.port).start();
        head.wait_for_worker(&head);
        let worker = head.add_worker_with("m", |setup| {
            (setup.env("SLURM_JOB_ID", "1")).flag("service.expires_at", "1h")
        });
        head.chat("m").expect(200);
        head.chat("unserved").expect(503);

        let (dir, mut document) = (TempDir::new().unwrap(), document(&head));
        let yaml = head.get("/openapi.yaml").expect(200).text();
        fs::write(dir.path().join("openapi.yaml"), yaml).unwrap();
        let mut python = Command::new(installed("schemathesis/bin/python"));
        let as_json = "import json, yaml; print(json.dumps(yaml.safe_load(open('openapi.yaml'))))";
        let read = Process::run(python.current_dir(&dir).args(["-c", as_json]));
        assert!(serde_json::from_str::<Value>(&read).unwrap() == document);

        close_objects(&mut document);
        // Valid input then reaches the handlers, and invalid input is still made up.
        let schemas = &mut document["components"]["schemas"];
        schemas["PeerId"] = json!({"type": "string", "enum": [worker.id]});
        schemas["ServiceName"] = json!({"type": "string", "enum": ["llm"]});
        // A probe of the largest size would move a gigabyte.
        let probe = &mut schemas["ProbeRequest"];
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
            let mut command = Command::new(installed("schemathesis/bin/schemathesis"));
            command
                .current_dir(&dir)
                .args(["run", "openapi.json"])
                .args(filter.split(' '));
            command.arg("--url").arg(head.url());
            command.env("TOKEN", ADMIN_TOKEN).env("WORKER", &worker.id);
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
