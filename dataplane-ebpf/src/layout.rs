//! The maps' keys and values. The loader compiles this file too, and no type here has padding.

/// Sockets that are measured at once. Further ones are polled.
pub(crate) const MAX_SOCKETS: u32 = 65_536;
/// QUIC peers that are counted at once.
pub(crate) const MAX_FLOWS: u32 = 16_384;
pub(crate) const RTT_BUCKETS: usize = 16;

/// One TCP socket, by its cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TcpRecord {
    pub(crate) rtt_us: u32,
    pub(crate) retransmits: u32,
    pub(crate) rtt_sum_us: u64,
    pub(crate) rtt_counts: [u64; RTT_BUCKETS],
}

impl TcpRecord {
    /// The first bucket ends at 64 µs, and each further one at twice the one before.
    #[inline(always)]
    pub(crate) fn count_rtt(&mut self, micros: u32) {
        // A search by halves: the target has no instruction that counts leading zeros.
        let mut bucket = 0;
        for step in [8, 4, 2, 1] {
            if micros > 32 << (bucket + step) {
                bucket += step;
            }
        }
        self.rtt_counts[bucket % RTT_BUCKETS] += 1;
        self.rtt_sum_us += u64::from(micros);
    }
}

/// The far end of UDP traffic, in network order. IPv4 is mapped into IPv6.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Remote {
    pub(crate) ip: [u8; 16],
    pub(crate) port: [u8; 2],
}

/// The UDP traffic with one [`Remote`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flow {
    pub(crate) sent: Datagrams,
    pub(crate) received: Datagrams,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Datagrams {
    pub(crate) count: u64,
    pub(crate) payload_bytes: u64,
}
