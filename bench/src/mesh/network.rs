//! A network namespace of the benchmark's own, where it can count every packet and drop some.

use std::fs;
use std::net::Ipv4Addr;

use crate::error::{Context, Result};
use crate::net::{FAR, NEAR, Namespace, Path, Shape};

pub(super) enum Network {
    Private(Namespace),
    /// This process and the heads are on the near host, and the crowds on the far one.
    Distant(Path),
    /// The machine's loopback, with the reason.
    Shared(String),
}

/// A second host, on a cable to ours.
pub(super) struct Island {
    pub(super) addr: Ipv4Addr,
    pub(super) host: Namespace,
    cable: String,
}

impl Network {
    /// Moves this process, which must have one thread, into a new namespace if it can.
    pub(super) fn enter(shape: Option<&Shape>) -> Result<Self> {
        if let Some(shape) = shape {
            return Path::enter(shape)
                .inspect(Path::begin_loss)
                .map(Self::Distant);
        }
        let home = match Namespace::isolate() {
            Ok(home) => home,
            Err(cause) => return Ok(Self::Shared(cause.to_string())),
        };
        home.ip(&format!("address add {NEAR} dev lo"))?;
        Ok(Self::Private(home))
    }

    pub(super) fn host(&self) -> Ipv4Addr {
        match self {
            Self::Shared(_) => Ipv4Addr::LOCALHOST,
            _ => NEAR,
        }
    }

    /// Runs `work` where the crowds are, and tells it that host's address.
    pub(super) fn among_crowds<T>(&self, work: impl FnOnce(Ipv4Addr) -> Result<T>) -> Result<T> {
        match self {
            Self::Distant(path) => path.far.run(|| work(FAR)),
            _ => work(self.host()),
        }
    }

    /// The bytes of every packet so far, with their headers, if all sockets are this host's.
    pub(super) fn bytes_carried(&self) -> Result<Option<u64>> {
        let Self::Private(_) = self else {
            return Ok(None);
        };
        let counters = fs::read_to_string("/proc/self/net/dev").context("cannot count packets")?;
        let mut loopback = counters
            .lines()
            .filter_map(|line| line.trim().strip_prefix("lo:"));
        Ok(loopback.find_map(|line| line.split_whitespace().next()?.parse().ok()))
    }

    /// Each island needs another `number`, below 64.
    pub(super) fn island(&self, number: u8) -> Result<Option<Island>> {
        let home = match self {
            Self::Private(home) => home,
            Self::Distant(path) => &path.near,
            Self::Shared(_) => return Ok(None),
        };
        let [gateway, addr] = [1, 2].map(|host| Ipv4Addr::new(203, 0, 113, 4 * number + host));
        let (host, cable) = (Namespace::new()?, format!("island{number}"));
        home.plug(&host, &cable, [gateway, addr].map(|it| format!("{it}/30")))?;
        host.ip(&format!("route add default via {gateway}"))?;
        Ok(Some(Island { addr, host, cable }))
    }
}

impl Island {
    /// From now on the island drops whatever reaches it, and sends nothing.
    pub(super) fn cut_off(&self) -> Result<()> {
        self.host.ip(&format!("address flush dev {}", self.cable))
    }
}
