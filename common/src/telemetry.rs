//! What the network does to each peer's traffic, as plain data.

use std::collections::BTreeMap;

use serde::Serialize;
use strum::IntoStaticStr;
use utoipa::ToSchema;

use crate::PeerId;

/// Upper bounds of the round-trip histogram, in microseconds: from one rack to a stalled path.
pub const RTT_BUCKETS_MICROS: [u32; 15] = [
    64, 128, 256, 512, 1_024, 2_048, 4_096, 8_192, 16_384, 32_768, 65_536, 131_072, 262_144,
    524_288, 1_048_576,
];

/// The figures of every peer that this node is connected to, or was a moment ago.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Telemetry {
    /// Where they come from.
    pub source: TelemetrySource,
    /// A departed peer is dropped, and starts from zero if it returns.
    pub peers: BTreeMap<PeerId, PeerTelemetry>,
}

/// How sockets are measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TelemetrySource {
    /// Programs in the kernel see every acknowledgement and datagram.
    Ebpf,
    /// TCP sockets are polled, and QUIC is not seen.
    #[default]
    TcpInfo,
}

/// One peer's links and mesh connections together. The counts only rise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct PeerTelemetry {
    /// Set while it is reached only through this relay. Its traffic then counts as the relay's,
    /// and `rtt_us`, `min_rtt_us` and `loss` are the relay's.
    #[serde(skip)]
    pub relay: Option<PeerId>,
    /// The smoothed round-trip time of its busiest TCP connection, if one is open.
    pub rtt_us: Option<u32>,
    /// The shortest round trip of the last minutes, which no delayed acknowledgement inflates.
    pub min_rtt_us: Option<u32>,
    /// The share of recent TCP segments that were retransmissions, from 0 to 1.
    #[serde(skip)]
    pub loss: f32,
    /// TCP connections on which it proved its identity, whichever end dialled.
    pub connects: u64,
    /// TCP dials to it that ended in no such connection.
    pub failed_connects: u64,
    /// Those of `connects` that have ended.
    pub closes: u64,
    /// TCP segments with data that were sent to it, retransmissions included.
    pub segments_sent: u64,
    /// TCP segments that were sent again.
    pub retransmits: u64,
    /// Bytes that it has acknowledged over TCP.
    pub bytes_sent: u64,
    /// Bytes that have come from it over TCP.
    pub bytes_received: u64,
    /// Its round trips over TCP.
    pub rtt_histogram: RttHistogram,
    /// All zero unless the source is eBPF.
    #[serde(skip)]
    pub quic: QuicTraffic,
}

/// Round-trip times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct RttHistogram {
    /// For each bucket, and last for longer ones; not cumulative.
    pub counts: [u64; RTT_BUCKETS_MICROS.len() + 1],
    /// Their total, in microseconds.
    pub sum_us: u64,
}

/// UDP datagrams, and the bytes of their payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[allow(missing_docs)]
pub struct QuicTraffic {
    pub datagrams_sent: u64,
    pub datagrams_received: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}
