//! The kernel's half of the telemetry. The programs only watch: every packet passes unchanged.
//!
//! The node adds a map entry when a peer has proved who it is, and the programs add none. So
//! clients and strangers cost one failed lookup, and cannot fill a map.
//!
//! After any edit, `.ci/check/ebpf --write` renews the committed object.

#![no_std]
#![feature(core_intrinsics)]
#![allow(internal_features, reason = "the target has no other atomic addition")]

mod layout;
mod tcp;
mod udp;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that could get here.
    loop {}
}
