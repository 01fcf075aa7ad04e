//! What the telemetry has measured of each peer's traffic.

use otela_common::{PeerTelemetry, QuicTraffic, RTT_BUCKETS_MICROS, Telemetry};

use super::page::Page;

const MICROS_A_SECOND: f64 = 1e6;

pub(super) fn add(page: &mut Page, telemetry: &Telemetry) {
    page.gauge(
        "otela_telemetry_info",
        "Where the network's figures come from.",
    )
    .set(&[("source", telemetry.source.into())], 1);
    for (id, peer) in &telemetry.peers {
        add_peer(page, &id.to_base58(), peer);
    }
}

fn add_peer(page: &mut Page, id: &str, peer: &PeerTelemetry) {
    let labels = &[("peer_id", id)];
    if let Some(micros) = peer.rtt_us {
        page.gauge(
            "otela_peer_rtt_seconds",
            "The smoothed round trip to it or its relay.",
        )
        .set(labels, f64::from(micros) / MICROS_A_SECOND);
    }
    if let Some(micros) = peer.min_rtt_us {
        page.gauge("otela_peer_min_rtt_seconds", "The shortest recent one.")
            .set(labels, f64::from(micros) / MICROS_A_SECOND);
    }
    page.gauge(
        "otela_peer_loss_ratio",
        "The share of recent TCP segments that were sent again.",
    )
    .set(labels, peer.loss);

    let mut count = |name, help, count| page.counter(name, help).count(labels, count);
    count(
        "otela_peer_tcp_connects_total",
        "Connections.",
        peer.connects,
    );
    count(
        "otela_peer_tcp_failed_connects_total",
        "Failed dials.",
        peer.failed_connects,
    );
    count(
        "otela_peer_tcp_closes_total",
        "Ended connections.",
        peer.closes,
    );
    count(
        "otela_peer_tcp_segments_total",
        "Segments sent.",
        peer.segments_sent,
    );
    count(
        "otela_peer_tcp_retransmits_total",
        "Segments sent again.",
        peer.retransmits,
    );

    let counts = peer.rtt_histogram.counts;
    let bounds = RTT_BUCKETS_MICROS.map(|micros| f64::from(micros) / MICROS_A_SECOND);
    let buckets = (0..bounds.len()).map(|at| (bounds[at], counts[..=at].iter().sum()));
    let total = (
        counts.iter().sum(),
        peer.rtt_histogram.sum_us as f64 / MICROS_A_SECOND,
    );
    page.histogram("otela_peer_tcp_rtt_seconds", "Round trips.")
        .distribute(labels, buckets, total);

    let mut both_ways = |name, help, counts: [u64; 2]| {
        for (direction, count) in ["sent", "received"].into_iter().zip(counts) {
            page.counter(name, help)
                .count(&[("peer_id", id), ("direction", direction)], count);
        }
    };
    let (bytes, quic) = ([peer.bytes_sent, peer.bytes_received], peer.quic);
    both_ways("otela_peer_tcp_bytes_total", "Bytes over TCP.", bytes);
    if quic != QuicTraffic::default() {
        let bytes = [quic.bytes_sent, quic.bytes_received];
        both_ways("otela_peer_quic_bytes_total", "Bytes over QUIC.", bytes);
        let datagrams = [quic.datagrams_sent, quic.datagrams_received];
        both_ways("otela_peer_quic_datagrams_total", "Datagrams.", datagrams);
    }
}

#[cfg(test)]
mod tests {
    use otela_common::PeerId;
    use prometheus::TextEncoder;

    use super::*;

    #[test]
    fn round_trips_become_seconds_in_cumulative_buckets() {
        let (id, mut peer) = (PeerId::random(), PeerTelemetry::default());
        (peer.rtt_us, peer.quic.datagrams_received) = (Some(1500), 7);
        peer.rtt_histogram.counts[..2].copy_from_slice(&[2, 3]);
        peer.rtt_histogram.counts[RTT_BUCKETS_MICROS.len()] = 1;
        let (mut telemetry, mut page) = (Telemetry::default(), Page::default());
        telemetry.peers.insert(id, peer);
        add(&mut page, &telemetry);
        let text = TextEncoder::new().encode_to_string(&page.into_families());
        let text = text.unwrap().replace(&format!("peer_id=\"{id}\""), "");
        for line in [
            "otela_peer_rtt_seconds{} 0.0015\n",
            "otela_peer_tcp_rtt_seconds_bucket{,le=\"0.000128\"} 5\n",
            "otela_peer_tcp_rtt_seconds_bucket{,le=\"1.048576\"} 5\n",
            "otela_peer_tcp_rtt_seconds_bucket{,le=\"+Inf\"} 6\n",
            "# TYPE otela_peer_quic_bytes_total counter\n",
            "# TYPE otela_peer_quic_datagrams_total counter\n",
            "otela_peer_quic_bytes_total{direction=\"sent\",} 0\n",
            "otela_peer_quic_datagrams_total{direction=\"received\",} 7\n",
        ] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
