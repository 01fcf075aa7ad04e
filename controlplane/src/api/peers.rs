//! This node's own connections: `GET /v1/dnt/peers`, `peers_status` and `stats`.

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::mesh::Path;
use crate::node::{Node, Row, Status};

pub(super) async fn peers(State(node): State<Node>) -> Json<Value> {
    Json(json!({"peers": direct(&node.status())}))
}

pub(super) async fn peers_status(State(node): State<Node>) -> Json<Value> {
    Json(json!({"peers": known(&node, &node.status())}))
}

pub(super) async fn stats(State(node): State<Node>) -> Json<Value> {
    let status = node.status();
    let (direct, known) = (direct(&status), known(&node, &status));
    Json(json!({
        "connected_peers": direct.len(),
        "total_peers_known": known.len(),
        "connected_peer_details": direct,
        "all_peer_details": known,
        "message": "",
    }))
}

fn direct(status: &Status) -> Vec<Value> {
    let rows = status.rows.iter().filter_map(|row| {
        let (path, addr) = row.connection.as_ref()?;
        let peer = || json!({"ID": row.node.id.to_base58(), "Addrs": [addr.to_string()]});
        path.is_direct().then(peer)
    });
    rows.collect()
}

fn known(node: &Node, status: &Status) -> Vec<Value> {
    let own = json!({
        "id": status.own.id.to_base58(),
        "connectedness": "NotConnected",
        "path": "self",
    });
    status
        .rows
        .iter()
        .map(|row| connectedness(node, row))
        .chain([own])
        .collect()
}

fn connectedness(node: &Node, row: &Row) -> Value {
    let mut peer = json!({"id": row.node.id.to_base58(), "connectedness": "NotConnected"});
    if let Some((path, addr)) = &row.connection {
        let (connectedness, name) = match path {
            Path::Tcp => ("Connected", "tcp"),
            Path::Quic => ("Connected", "quic"),
            Path::WebSocket => ("Connected", "websocket"),
            Path::Relay(relay) => {
                peer["relay_peer"] = json!(relay.to_base58());
                ("Limited", "relay")
            }
        };
        peer["connectedness"] = json!(connectedness);
        peer["path"] = json!(name);
        peer["address"] = json!(addr.to_string());
    }
    let [direct, mesh] = node.side.links(&row.node.id);
    if direct + mesh > 0 {
        peer["links"] = json!({"direct": direct, "mesh": mesh});
    }
    peer
}
