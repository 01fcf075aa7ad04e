//! `GET /v1/telemetry/peers`.

use axum::Json;
use axum::extract::State;
use otela_common::{PeerTelemetry, RTT_BUCKETS_MICROS, TelemetrySource};
use serde_json::{Map, Value, json};

use super::operation::Operation;
use super::schema::*;
use crate::node::Node;

pub(super) fn operations() -> Vec<Operation> {
    let counts = |names: &'static str| names.split(' ').map(|name| (name, count()));
    let quic = counts("datagrams_sent datagrams_received bytes_sent bytes_received");
    let tcp = "connects failed_connects closes segments_sent retransmits bytes_sent bytes_received";
    let histogram = object([("counts", list(count())), ("sum_us", count())]);
    let peer = counts(tcp).chain([
        ("relay", nullable(text())),
        ("rtt_us", nullable(count())),
        ("min_rtt_us", nullable(count())),
        ("loss", number()),
        ("rtt_histogram", histogram),
        ("quic", nullable(object(quic))),
    ]);
    let sources = [TelemetrySource::Ebpf, TelemetrySource::TcpInfo];
    let reply = object([
        ("source", words(sources.map(TelemetrySource::name))),
        ("rtt_buckets_us", list(count())),
        ("peers", map(named("PeerTelemetry", object(peer)))),
    ]);
    vec![
        Operation::get("/v1/telemetry/peers", peers)
            .summary("Round-trip time, loss and traffic for each peer")
            .reply(200, "By peer ID", reply),
    ]
}

async fn peers(State(node): State<Node>) -> Json<Value> {
    let telemetry = node.side.telemetry();
    let peers = telemetry.peers.iter();
    let peers = peers.map(|(id, peer)| (id.to_base58(), show(peer, telemetry.source)));
    let mut reply =
        json!({"source": telemetry.source.name(), "rtt_buckets_us": RTT_BUCKETS_MICROS});
    reply["peers"] = Map::from_iter(peers).into();
    Json(reply)
}

fn show(peer: &PeerTelemetry, source: TelemetrySource) -> Value {
    // Zeros would say that there was no traffic, where there is no way to know.
    let quic = (source == TelemetrySource::Ebpf).then(|| {
        json!({
            "datagrams_sent": peer.quic.datagrams_sent,
            "datagrams_received": peer.quic.datagrams_received,
            "bytes_sent": peer.quic.bytes_sent,
            "bytes_received": peer.quic.bytes_received,
        })
    });
    json!({
        "relay": peer.relay.map(|relay| relay.to_base58()),
        "rtt_us": peer.rtt_us,
        "min_rtt_us": peer.min_rtt_us,
        "loss": (f64::from(peer.loss) * 1e4).round() / 1e4,
        "connects": peer.connects,
        "failed_connects": peer.failed_connects,
        "closes": peer.closes,
        "segments_sent": peer.segments_sent,
        "retransmits": peer.retransmits,
        "bytes_sent": peer.bytes_sent,
        "bytes_received": peer.bytes_received,
        "rtt_histogram": {"counts": peer.rtt_histogram.counts, "sum_us": peer.rtt_histogram.sum_us},
        "quic": quic,
    })
}
