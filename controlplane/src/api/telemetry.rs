//! `GET /v1/telemetry/peers`.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use otela_common::{PeerTelemetry, QuicTraffic, RTT_BUCKETS_MICROS, TelemetrySource};
use serde::Serialize;
use utoipa::ToSchema;

use super::operation::Operation;
use crate::node::Node;

#[derive(Serialize, ToSchema)]
struct Telemetry {
    source: TelemetrySource,
    rtt_buckets_us: &'static [u32],
    peers: BTreeMap<String, Peer>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = PeerTelemetry)]
struct Peer {
    #[serde(flatten)]
    #[schema(inline)]
    figures: PeerTelemetry,
    relay: Option<String>,
    loss: f64,
    /// Null where there is no way to know. Zeros would say that there was no traffic.
    quic: Option<QuicTraffic>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/telemetry/peers", peers)
            .summary("Round-trip time, loss and traffic for each peer")
            .reply::<Telemetry>(200, "By peer ID"),
    ]
}

async fn peers(State(node): State<Node>) -> Json<Telemetry> {
    let telemetry = node.side.telemetry();
    let show = |peer: &PeerTelemetry| Peer {
        figures: peer.clone(),
        relay: peer.relay.map(|relay| relay.to_base58()),
        loss: (f64::from(peer.loss) * 1e4).round() / 1e4,
        quic: (telemetry.source == TelemetrySource::Ebpf).then_some(peer.quic),
    };
    let peers = telemetry.peers.iter();
    Json(Telemetry {
        source: telemetry.source,
        rtt_buckets_us: &RTT_BUCKETS_MICROS,
        peers: peers.map(|(id, it)| (id.to_base58(), show(it))).collect(),
    })
}
