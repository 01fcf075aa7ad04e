//! The datagrams of a peer's QUIC connections, which share a socket with every other peer's.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::bpf_skb_load_bytes;
use aya_ebpf::macros::{cgroup_skb, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::SkBuffContext;

use crate::layout::{Flow, MAX_FLOWS, Remote};

const PASS: i32 = 1;
const UDP: u8 = 17;
const UDP_HEADER_BYTES: u32 = 8;
const IPV6_HEADER_BYTES: u32 = 40;

#[map]
static FLOWS: HashMap<Remote, Flow> = HashMap::with_max_entries(MAX_FLOWS, BPF_F_NO_PREALLOC);

#[cgroup_skb(ingress)]
fn udp_received(ctx: SkBuffContext) -> i32 {
    count::<false>(&ctx);
    PASS
}

#[cgroup_skb(egress)]
fn udp_sent(ctx: SkBuffContext) -> i32 {
    count::<true>(&ctx);
    PASS
}

/// The packet starts with its IP header. In IP and UDP alike, the source precedes the destination.
#[inline(always)]
fn count<const IS_SENT: bool>(ctx: &SkBuffContext) -> Option<()> {
    let far_end = u32::from(IS_SENT);
    let mut start = [0; 10];
    load(ctx, 0, &mut start)?;
    let mut remote = Remote::default();
    let ip_header_bytes = match start[0] >> 4 {
        4 if start[9] == UDP => {
            remote.ip[10..12].fill(0xff);
            load(ctx, 12 + 4 * far_end, &mut remote.ip[12..])?;
            u32::from(start[0] & 0xf) * 4
        }
        6 if start[6] == UDP => {
            load(ctx, 8 + 16 * far_end, &mut remote.ip)?;
            IPV6_HEADER_BYTES
        }
        _ => return None,
    };
    load(ctx, ip_header_bytes + 2 * far_end, &mut remote.port)?;
    let flow = FLOWS.get_ptr_mut(remote)?;
    let payload_bytes = ctx.len().checked_sub(ip_header_bytes + UDP_HEADER_BYTES)?;
    // SAFETY: the context and the entry outlive the call. Other processors only add, atomically.
    unsafe {
        // With segmentation or receive offload, one packet stands for several datagrams.
        let count = (&raw const (*ctx.skb.skb).gso_segs).read_volatile().max(1);
        let side = match IS_SENT {
            true => &raw mut (*flow).sent,
            false => &raw mut (*flow).received,
        };
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut (*side).count, count.into());
        let bytes = &raw mut (*side).payload_bytes;
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(bytes, payload_bytes.into());
    }
    Some(())
}

/// Reads into initialised memory, which is all that the verifier allows without `CAP_PERFMON`.
#[inline(always)]
fn load(ctx: &SkBuffContext, offset: u32, into: &mut [u8]) -> Option<()> {
    let (to, length) = (into.as_mut_ptr().cast(), into.len() as u32);
    // SAFETY: the helper writes at most `length` bytes, and checks `offset` against the packet.
    let failure = unsafe { bpf_skb_load_bytes(ctx.as_ptr(), offset, to, length) };
    (failure == 0).then_some(())
}
