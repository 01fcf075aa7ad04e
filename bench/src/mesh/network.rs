//! A network namespace of the benchmark's own, where it can count every packet and drop some.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};

use crate::error::{Context, Error, Result};

/// A documentation address. The namespace has no way out.
const HOST: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);

pub(super) enum Network {
    Private(File),
    /// The machine's loopback, with the reason.
    Shared(String),
}

/// A second host, on a cable to ours.
pub(super) struct Island<'a> {
    pub(super) addr: Ipv4Addr,
    namespace: File,
    home: &'a File,
}

impl Network {
    /// Moves this process, which must have one thread, into a new namespace if it can.
    pub(super) fn enter() -> Result<Self> {
        if let Err(cause) = ip("-Version") {
            return Ok(Self::Shared(cause.to_string()));
        }
        if let Err(cause) = unshare(CloneFlags::CLONE_NEWNET) {
            let as_a_user = become_root().and_then(|()| unshare(CloneFlags::CLONE_NEWNET));
            if as_a_user.is_err() {
                return Ok(Self::Shared(format!("cannot make one: {}", cause.desc())));
            }
        }
        ip("link set lo up")?;
        ip(&format!("address add {HOST} dev lo"))?;
        Ok(Self::Private(current_namespace()?))
    }

    pub(super) fn host(&self) -> Ipv4Addr {
        match self {
            Self::Private(_) => HOST,
            Self::Shared(_) => Ipv4Addr::LOCALHOST,
        }
    }

    /// The bytes of every packet so far between sockets of this host, with their headers.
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
    pub(super) fn island(&self, number: u8) -> Result<Option<Island<'_>>> {
        let Self::Private(home) = self else {
            return Ok(None);
        };
        let [gateway, addr] = [1, 2].map(|host| Ipv4Addr::new(203, 0, 113, 4 * number + host));
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        let namespace = current_namespace();
        switch_to(home)?;
        let island = Island {
            addr,
            namespace: namespace?,
            home,
        };

        let cable = format!("island{number}");
        let ours = format!("/proc/{}/fd/{}", std::process::id(), home.as_raw_fd());
        island.run(|| {
            ip(&format!(
                "link add far type veth peer name {cable} netns {ours}"
            ))
        })?;
        ip(&format!("address add {gateway}/30 dev {cable}"))?;
        ip(&format!("link set {cable} up"))?;
        island.run(|| {
            ip("link set lo up")?;
            ip(&format!("address add {addr}/30 dev far"))?;
            ip("link set far up")?;
            ip(&format!("route add default via {gateway}"))
        })?;
        Ok(Some(island))
    }
}

impl Island<'_> {
    /// The processes that `work` starts stay on the island.
    pub(super) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        switch_to(&self.namespace)?;
        let outcome = work();
        switch_to(self.home)?;
        outcome
    }

    /// From now on the island drops whatever reaches it, and sends nothing.
    pub(super) fn cut_off(&self) -> Result<()> {
        self.run(|| ip("address flush dev far"))
    }
}

/// Enters a user namespace as its root, so that `ip` keeps the right to change our network.
#[allow(unsafe_code)]
fn become_root() -> nix::Result<()> {
    // SAFETY: both calls take no argument and cannot fail.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    unshare(CloneFlags::CLONE_NEWUSER)?;
    let write = |file, text: &str| fs::write(format!("/proc/self/{file}"), text);
    write("uid_map", &format!("0 {user} 1"))
        .and_then(|()| write("setgroups", "deny"))
        .and_then(|()| write("gid_map", &format!("0 {group} 1")))
        .map_err(|_| Errno::EPERM)
}

fn current_namespace() -> Result<File> {
    File::open("/proc/thread-self/ns/net").context("cannot open the network namespace")
}

fn switch_to(namespace: &File) -> Result<()> {
    setns(namespace, CloneFlags::CLONE_NEWNET).context("cannot enter a network namespace")
}

fn ip(args: &str) -> Result<()> {
    let output = Command::new("ip")
        .args(args.split(' '))
        .output()
        .context("cannot run ip")?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(Error::new(format!("ip {args}: {}", complaint.trim())))
}
