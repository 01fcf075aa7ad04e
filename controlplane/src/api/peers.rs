//! This node's own connections: `GET /v1/dnt/peers`, `peers_status` and `stats`.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use super::operation::Operation;
use super::words;
use crate::net::Path;
use crate::node::{Node, Row, Status};

/// In libp2p's words, which OpenTela passes on.
#[derive(Default, Serialize, ToSchema)]
pub(super) enum Connectedness {
    Connected,
    Limited,
    #[default]
    NotConnected,
}

#[derive(Serialize, ToSchema)]
struct DirectPeer {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "Addrs")]
    addrs: Vec<String>,
}

#[derive(Default, Serialize, ToSchema)]
struct PeerStatus {
    id: String,
    connectedness: Connectedness,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = words::path)]
    path: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    relay_peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    links: Option<Links>,
}

#[derive(Serialize, ToSchema)]
struct Links {
    direct: u32,
    mesh: u32,
}

#[derive(Serialize, ToSchema)]
struct DirectPeers {
    peers: Vec<DirectPeer>,
}

#[derive(Serialize, ToSchema)]
struct KnownPeers {
    peers: Vec<PeerStatus>,
}

#[derive(Serialize, ToSchema)]
struct PeerStats {
    connected_peers: usize,
    total_peers_known: usize,
    connected_peer_details: Vec<DirectPeer>,
    all_peer_details: Vec<PeerStatus>,
    message: &'static str,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/dnt/peers", peers)
            .summary("This node's direct connections")
            .reply::<DirectPeers>(200, "The peers"),
        Operation::get("/v1/dnt/peers_status", peers_status)
            .summary("The path to every known node")
            .reply::<KnownPeers>(200, "The peers, and this node"),
        Operation::get("/v1/dnt/stats", stats)
            .summary("The direct connections and the known nodes, with their numbers")
            .reply::<PeerStats>(200, "The lists"),
    ]
}

async fn peers(State(node): State<Node>) -> Json<DirectPeers> {
    let peers = direct(&node.status());
    Json(DirectPeers { peers })
}

async fn peers_status(State(node): State<Node>) -> Json<KnownPeers> {
    let peers = known(&node, &node.status());
    Json(KnownPeers { peers })
}

async fn stats(State(node): State<Node>) -> Json<PeerStats> {
    let status = node.status();
    let (direct, known) = (direct(&status), known(&node, &status));
    Json(PeerStats {
        connected_peers: direct.len(),
        total_peers_known: known.len(),
        connected_peer_details: direct,
        all_peer_details: known,
        message: "",
    })
}

fn direct(status: &Status) -> Vec<DirectPeer> {
    let rows = status.rows.iter().filter_map(|row| {
        let (path, addr) = row.connection.as_ref()?;
        path.is_direct().then(|| DirectPeer {
            id: row.node.id.to_base58(),
            addrs: vec![addr.to_string()],
        })
    });
    rows.collect()
}

fn known(node: &Node, status: &Status) -> Vec<PeerStatus> {
    let own = PeerStatus {
        id: status.own.id.to_base58(),
        path: Some("self"),
        ..PeerStatus::default()
    };
    let others = status.rows.iter().map(|row| describe(node, row));
    others.chain([own]).collect()
}

pub(super) fn connectedness(path: Option<Path>) -> Connectedness {
    match path {
        None => Connectedness::NotConnected,
        Some(Path::Relay(_)) => Connectedness::Limited,
        Some(_) => Connectedness::Connected,
    }
}

fn describe(node: &Node, row: &Row) -> PeerStatus {
    let [direct, mesh] = node.side.links(&row.node.id);
    PeerStatus {
        id: row.node.id.to_base58(),
        connectedness: connectedness(row.path()),
        path: row.path().map(Path::into),
        address: row.connection.as_ref().map(|(_, addr)| addr.to_string()),
        relay_peer: match row.path() {
            Some(Path::Relay(relay)) => Some(relay.to_base58()),
            _ => None,
        },
        links: (direct + mesh > 0).then_some(Links { direct, mesh }),
    }
}
