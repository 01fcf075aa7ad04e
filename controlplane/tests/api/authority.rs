//! Who may write.

use otela_common::{Origin, PeerId};
use otela_controlplane::Role;
use serde_json::json;

use crate::client::Client;
use crate::harness::{Node, config};

/// Every route that needs authority, with a body that works. Leaving comes last.
fn writes(own: PeerId) -> Vec<(String, &'static str)> {
    vec![
        ("POST /v1/sign".into(), r#"{"data":"00"}"#),
        ("POST /v1/dnt/_node".into(), r#"{"labels":{"a":"b"}}"#),
        ("PATCH /v1/admin/routing".into(), r#"{"max_retries":9}"#),
        (format!("POST /v1/admin/peers/{own}/undrain"), ""),
        (format!("POST /v1/admin/peers/{own}/drain"), ""),
        ("DELETE /v1/dnt/_node".into(), "{}"),
    ]
}

async fn assert_cannot_write(node: &Node, client: Client<'_>, status: u16, error: &str) {
    for (route, body) in writes(node.id) {
        let reply = client.send(&route, body).await;
        assert_eq!(reply.refusal(status), error, "{route}");
    }
    let own = node.api().get("/v1/self").await;
    assert_eq!((&own["labels"], &own["status"]), (&json!({}), &json!("")));
    let routing = client.get("/v1/admin/routing").await;
    assert_eq!(routing["routing.max_retries"], 3);
    assert_eq!(routing["drained"], json!([]));
}

async fn assert_can_write(node: &Node, client: Client<'_>) {
    for (route, body) in writes(node.id) {
        client.send(&route, body).await.ok();
    }
    let own = client.get("/v1/self").await;
    assert_eq!(own["labels"], json!({"a": "b"}));
    assert_eq!(own["status"], "left");
}

#[tokio::test]
async fn nobody_writes_to_a_node_without_a_token() {
    let mut config = config(Role::Head, &[]);
    config.admin_token = None;
    let node = Node::start(config).await;
    for client in [
        node.api(),
        node.api_from("127.0.0.1"),
        node.api_from("203.0.113.9"),
    ] {
        assert_cannot_write(&node, client, 401, "invalid or missing admin token").await;
    }
}

#[tokio::test]
async fn a_token_is_needed_from_everywhere_and_is_no_use_over_the_mesh() {
    let node = Node::head(&[]).await;
    let local = || node.api_from("127.0.0.1");
    let error = "invalid or missing admin token";
    assert_cannot_write(&node, local(), 401, error).await;
    for wrong in ["Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame"] {
        let client = local().header("Authorization", wrong);
        assert_cannot_write(&node, client, 401, error).await;
    }
    let challenge = local().open("POST /v1/sign", String::new()).await;
    assert_eq!(challenge.headers()["www-authenticate"], "Bearer");

    let mesh = node.api_as(Origin::Mesh(PeerId::random()));
    let mesh = mesh.header("Authorization", "Bearer sesame");
    assert_cannot_write(&node, mesh, 403, "not allowed over the mesh").await;

    let proxied = node.api_from("203.0.113.9").header("Via", "1.1 proxy");
    assert_can_write(&node, proxied.header("Authorization", "bearer  sesame")).await;
}

#[tokio::test]
async fn bodies_are_json_objects_of_bounded_size_whatever_they_are_called() {
    let node = Node::head(&[]).await;
    let form = "application/x-www-form-urlencoded";
    let client = node.api().header("Content-Type", form);
    let route = "PATCH /v1/admin/routing";
    let saved_on_windows = "\u{FEFF}{\r\n\"max_retries\": 1\r\n}\r\n";
    let patched = client.send(route, saved_on_windows).await.ok();
    assert_eq!(patched["routing.max_retries"], 1);
    for bad in ["", "[]", "{", "max_retries=1"] {
        let error = client.send(route, bad).await.refusal(400);
        assert!(error.starts_with("invalid JSON body: "), "{error}");
    }
    let large = " ".repeat(1 << 20) + "{";
    client.send(route, large).await.refusal(413);
    client.send("PUT /v1/dnt/_node", "").await.refusal(405);
}
