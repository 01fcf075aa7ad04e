//! This node's own connections: `GET /v1/dnt/peers`, `peers_status` and `stats`.

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::operation::Operation;
use super::schema::*;
use crate::net::Path;
use crate::node::{Node, Row, Status};

pub(super) const CONNECTEDNESS: [&str; 3] = ["Connected", "Limited", "NotConnected"];

pub(super) fn operations() -> Vec<Operation> {
    let direct = object([("ID", text()), ("Addrs", list(text()))]);
    let known = object([
        ("id", text()),
        ("connectedness", words(CONNECTEDNESS)),
        ("path?", path()),
        ("address?", text()),
        ("relay_peer?", text()),
        ("links?", object([("direct", count()), ("mesh", count())])),
    ]);
    let (direct, known) = (
        list(named("DirectPeer", direct)),
        list(named("PeerStatus", known)),
    );
    let both = object([
        ("connected_peers", count()),
        ("total_peers_known", count()),
        ("connected_peer_details", direct.clone()),
        ("all_peer_details", known.clone()),
        ("message", text()),
    ]);
    vec![
        Operation::get("/v1/dnt/peers", peers)
            .summary("This node's direct connections")
            .reply(200, "The peers", object([("peers", direct)])),
        Operation::get("/v1/dnt/peers_status", peers_status)
            .summary("The path to every known node")
            .reply(200, "The peers, and this node", object([("peers", known)])),
        Operation::get("/v1/dnt/stats", stats)
            .summary("Both lists of peers, and their lengths")
            .reply(200, "The lists", both),
    ]
}

async fn peers(State(node): State<Node>) -> Json<Value> {
    Json(json!({"peers": direct(&node.status())}))
}

async fn peers_status(State(node): State<Node>) -> Json<Value> {
    Json(json!({"peers": known(&node, &node.status())}))
}

async fn stats(State(node): State<Node>) -> Json<Value> {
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
        "connectedness": connectedness(None),
        "path": "self",
    });
    status
        .rows
        .iter()
        .map(|row| describe(node, row))
        .chain([own])
        .collect()
}

/// In libp2p's words, which OpenTela passes on.
pub(super) fn connectedness(path: Option<Path>) -> &'static str {
    let [direct, relayed, none] = CONNECTEDNESS;
    path.map_or(none, |path| if path.is_direct() { direct } else { relayed })
}

fn describe(node: &Node, row: &Row) -> Value {
    let mut peer =
        json!({"id": row.node.id.to_base58(), "connectedness": connectedness(row.path())});
    if let Some((path, addr)) = &row.connection {
        if let Path::Relay(relay) = path {
            peer["relay_peer"] = json!(relay.to_base58());
        }
        peer["path"] = json!(path.name());
        peer["address"] = json!(addr.to_string());
    }
    let [direct, mesh] = node.side.links(&row.node.id);
    if direct + mesh > 0 {
        peer["links"] = json!({"direct": direct, "mesh": mesh});
    }
    peer
}
