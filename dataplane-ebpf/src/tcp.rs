//! Every round-trip sample and retransmission of a peer's TCP sockets.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{
    BPF_F_NO_PREALLOC, BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB, BPF_SOCK_OPS_RETRANS_CB,
    BPF_SOCK_OPS_RETRANS_CB_FLAG, BPF_SOCK_OPS_RTT_CB, BPF_SOCK_OPS_RTT_CB_FLAG,
    BPF_SOCK_OPS_TCP_CONNECT_CB,
};
use aya_ebpf::helpers::bpf_get_socket_cookie;
use aya_ebpf::macros::{map, sock_ops};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::SockOpsContext;

use crate::layout::{MAX_SOCKETS, TcpRecord};

/// The kernel keeps the smoothed time in eighths of a microsecond.
const SRTT_SHIFT: u32 = 3;

#[map]
static SOCKETS: HashMap<u64, TcpRecord> = HashMap::with_max_entries(MAX_SOCKETS, BPF_F_NO_PREALLOC);

macro_rules! field {
    ($ctx:ident . $($name:tt)+) => {
        // SAFETY: the context is valid during the call. The read is volatile because the verifier
        // refuses reads that LLVM has merged.
        unsafe { (&raw const (*$ctx.ops).$($name)+).read_volatile() }
    };
}

#[sock_ops]
fn tcp_events(ctx: SockOpsContext) -> u32 {
    match field!(ctx.op) {
        BPF_SOCK_OPS_RTT_CB => update(&ctx, |record| {
            // The arguments are zero before Linux 6.10, and the context is one sample behind.
            let smoothed = match field!(ctx.__bindgen_anon_1.args[1]) {
                0 => field!(ctx.srtt_us),
                fresh => fresh,
            };
            record.rtt_us = smoothed >> SRTT_SHIFT;
            record.count_rtt(match field!(ctx.__bindgen_anon_1.args[0]) {
                0 => record.rtt_us,
                sample => sample,
            });
        }),
        BPF_SOCK_OPS_RETRANS_CB => update(&ctx, |_| {}),
        // Whose socket it is will be known only after a handshake, so all of them report.
        BPF_SOCK_OPS_TCP_CONNECT_CB | BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB => {
            let wanted = BPF_SOCK_OPS_RTT_CB_FLAG | BPF_SOCK_OPS_RETRANS_CB_FLAG;
            let flags = field!(ctx.bpf_sock_ops_cb_flags) | wanted;
            let _ = ctx.set_cb_flags(flags.cast_signed());
        }
        _ => {}
    }
    1
}

#[inline(always)]
fn update(ctx: &SockOpsContext, change: impl FnOnce(&mut TcpRecord)) {
    // SAFETY: the helper takes the context of this kind of program.
    let cookie = unsafe { bpf_get_socket_cookie(ctx.as_ptr()) };
    if let Some(record) = SOCKETS.get_ptr_mut(cookie) {
        // SAFETY: the entry outlives the call, and the socket's lock admits one callback at a time.
        let record = unsafe { &mut *record };
        record.retransmits = field!(ctx.total_retrans);
        change(record);
    }
}
