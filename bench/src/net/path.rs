//! Two hosts, and a thread that carries the packets between them as a long path would. It needs no netem.

use std::fs::File;
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::line::{Line, Shape};
use super::{Namespace, tun};
use crate::error::{Context, Result};

/// Documentation addresses. Neither host has a way out.
pub(crate) const NEAR: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
pub(crate) const FAR: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
/// The far host, as its cluster knows it.
pub(crate) const LOGIN_NODE: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const COMPUTE_NODE: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);

const DEVICE: &str = "path";
const MTU: usize = 1500;
/// The kernel's queue in front of our thread. It holds any sender's whole window, so that only `Line` drops.
const KERNEL_QUEUE: usize = 30_000;
/// Packets taken from one host before the other has its turn, and those that are due are delivered.
const BATCH: usize = 64;
const LATE: Duration = Duration::from_millis(5);
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// A port of the near host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Port {
    Tcp(u16),
    Udp(u16),
}

/// What became of the packets in both directions, without those that the firewall stopped.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Packets {
    pub(crate) delivered: u64,
    /// By chance, or from a full queue.
    pub(crate) lost: u64,
    /// Delivered over 5 ms after their time, because this machine was busy.
    pub(crate) late: u64,
}

#[derive(Default)]
struct Shared {
    is_lossy: AtomicBool,
    is_stopping: AtomicBool,
    delivered: AtomicU64,
    lost: AtomicU64,
    late: AtomicU64,
}

/// Carries packets until it is dropped. It loses none by chance before [`Self::begin_loss`].
pub(crate) struct Path {
    pub(crate) near: Namespace,
    pub(crate) far: Namespace,
    shared: Arc<Shared>,
    carrier: Option<JoinHandle<()>>,
}

impl Path {
    /// With `open_ports`, a firewall silently drops all but the far host's traffic with those ports.
    pub(crate) fn new(shape: &Shape, open_ports: Option<&'static [Port]>) -> Result<Self> {
        let (near, far) = (Namespace::new()?, Namespace::new()?);
        let attach = |host: &Namespace, own, other| {
            let device = host.run(|| tun::create(DEVICE))?;
            host.ip(&format!(
                "link set dev {DEVICE} mtu {MTU} txqueuelen {KERNEL_QUEUE} up"
            ))?;
            host.ip(&format!("address add {own}/32 dev {DEVICE}"))?;
            // A namespace's sysctl takes only the few algorithms that the machine allows to everyone.
            let congestion = &shape.congestion;
            host.ip(&format!(
                "route add {other} dev {DEVICE} congctl {congestion}"
            ))
            .context(format_args!(
                "cannot use the congestion control {congestion}"
            ))?;
            Ok(device)
        };
        let devices = [attach(&near, NEAR, FAR)?, attach(&far, FAR, NEAR)?];
        let shared = Arc::<Shared>::default();
        let (shape, state) = (shape.clone(), shared.clone());
        let carrier = thread::Builder::new()
            .name(DEVICE.to_owned())
            .spawn(move || carry(&devices, &shape, open_ports, &state));
        Ok(Self {
            near,
            far,
            shared,
            carrier: Some(carrier.context("cannot start a thread")?),
        })
    }

    /// Moves this process, which must have one thread, to the near host of a new path.
    pub(crate) fn enter(shape: &Shape) -> Result<Self> {
        Namespace::isolate()?;
        let path = Self::new(shape, None)?;
        path.near.enter()?;
        Ok(path)
    }

    /// A third host, which reaches only the far one, without delay.
    pub(crate) fn add_cluster(&self) -> Result<Namespace> {
        let cluster = Namespace::new()?;
        let addrs = [LOGIN_NODE, COMPUTE_NODE].map(|addr| format!("{addr}/24"));
        self.far.plug(&cluster, "cluster", addrs)?;
        Ok(cluster)
    }

    pub(crate) fn begin_loss(&self) {
        self.shared.is_lossy.store(true, Relaxed);
    }

    /// Those since the last call.
    pub(crate) fn take_packets(&self) -> Packets {
        Packets {
            delivered: self.shared.delivered.swap(0, Relaxed),
            lost: self.shared.lost.swap(0, Relaxed),
            late: self.shared.late.swap(0, Relaxed),
        }
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Relaxed);
        let _ = self.carrier.take().map(JoinHandle::join);
    }
}

/// The near host's device comes first.
fn carry(devices: &[File; 2], shape: &Shape, open_ports: Option<&[Port]>, shared: &Shared) {
    tun::raise_priority();
    let mut lines = [0; 2].map(|_| Line::new(shape, Instant::now()));
    let mut buffer = [0; MTU];
    while !shared.is_stopping.load(Relaxed) {
        for (from, line) in lines.iter_mut().enumerate() {
            for _ in 0..BATCH {
                let Ok(length) = (&devices[from]).read(&mut buffer) else {
                    break;
                };
                let packet = &buffer[..length];
                let is_open = |ports: &[Port]| {
                    near_port(packet, from == 0).is_some_and(|port| ports.contains(&port))
                };
                if !open_ports.is_none_or(is_open) {
                    continue;
                }
                let is_lost = shared.is_lossy.load(Relaxed) && fastrand::f64() < shape.loss;
                if is_lost || !line.handle_packet(packet, Instant::now()) {
                    shared.lost.fetch_add(1, Relaxed);
                }
            }
            let now = Instant::now();
            while let Some((due, packet)) = line.poll_arrived(now) {
                let outcome = match (&devices[1 - from]).write(&packet) {
                    Ok(_) => &shared.delivered,
                    Err(_) => &shared.lost,
                };
                outcome.fetch_add(1, Relaxed);
                shared
                    .late
                    .fetch_add((due.elapsed() > LATE).into(), Relaxed);
            }
        }
        let waits = lines.iter().filter_map(Line::next_arrival);
        let waits = waits.map(|due| due.saturating_duration_since(Instant::now()));
        tun::wait(devices, waits.fold(STOP_CHECK_INTERVAL, Duration::min));
    }
}

/// The near host's port in an IPv4 packet of TCP or UDP.
fn near_port(packet: &[u8], is_from_near: bool) -> Option<Port> {
    let first = packet.first().filter(|first| *first >> 4 == 4)?;
    let at = 4 * usize::from(first & 15) + if is_from_near { 0 } else { 2 };
    let number = u16::from_be_bytes(*packet.get(at..)?.first_chunk()?);
    match packet.get(9)? {
        6 => Some(Port::Tcp(number)),
        17 => Some(Port::Udp(number)),
        _ => None,
    }
}
