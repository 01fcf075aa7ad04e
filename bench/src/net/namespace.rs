//! Network namespaces without names. Each ends with its last handle, thread or process, so even a
//! program that is killed leaves none behind.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{getegid, geteuid};

use crate::error::{Context, Result};

/// A host with a network of its own, which has no way out but those that it is given.
#[derive(Debug)]
pub struct Namespace(File);

impl Namespace {
    /// Moves this process, which must have one thread, into a new namespace for good. Without root it
    /// first enters a user namespace, in which it may then make more.
    pub(crate) fn isolate() -> Result<Self> {
        ip("-Version").context("network namespaces need iproute2")?;
        if let Err(cause) = unshare(CloneFlags::CLONE_NEWNET) {
            let as_a_user = become_root().and_then(|()| unshare(CloneFlags::CLONE_NEWNET));
            let needs = "a network namespace needs root, or unprivileged user namespaces";
            as_a_user.map_err(|_| cause.desc()).context(needs)?;
        }
        ip("link set lo up")?;
        Self::current()
    }

    /// A host with only its loopback interface. It takes root, and this thread stays where it is.
    pub fn new() -> Result<Self> {
        let home = Self::current()?;
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
        let made = ip("link set lo up").and_then(|()| Self::current());
        home.enter()?;
        made
    }

    fn current() -> Result<Self> {
        let file = File::open("/proc/thread-self/ns/net");
        file.map(Self).context("cannot open the network namespace")
    }

    /// Moves this thread here.
    pub fn enter(&self) -> Result<()> {
        setns(&self.0, CloneFlags::CLONE_NEWNET).context("cannot enter a network namespace")
    }

    /// The same, and from now on this thread's mounts are a copy that the others do not use.
    pub fn enter_with_own_mounts(&self) -> Result<()> {
        self.enter()?;
        unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")
    }

    /// Runs `work` here, on this thread. The sockets, threads and processes that it makes stay here.
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let home = Self::current()?;
        self.enter()?;
        let outcome = work();
        home.enter()?;
        outcome
    }

    /// Runs iproute2's `ip` here. `args` are split at spaces.
    pub fn ip(&self, args: &str) -> Result<()> {
        self.run(|| ip(args))
    }

    /// What `ip` takes after `netns` for this namespace.
    pub fn name(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// Joins two hosts by a cable, whose ends are both called `name` and get these addresses, such as `10.0.0.1/24`.
    pub(crate) fn plug(&self, other: &Self, name: &str, addrs: [String; 2]) -> Result<()> {
        let there = other.name();
        self.ip(&format!(
            "link add name {name} type veth peer name {name} netns {there}"
        ))?;
        for (host, addr) in [self, other].into_iter().zip(addrs) {
            host.ip(&format!("address add {addr} dev {name}"))?;
            host.ip(&format!("link set dev {name} up"))?;
        }
        Ok(())
    }
}

/// Enters a user namespace as its root, so that `ip` keeps the right to change our network.
fn become_root() -> nix::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    let write = |file, text: &str| fs::write(format!("/proc/self/{file}"), text);
    write("uid_map", &format!("0 {user} 1"))
        .and_then(|()| write("setgroups", "deny"))
        .and_then(|()| write("gid_map", &format!("0 {group} 1")))
        .map_err(|_| Errno::EPERM)
}

fn ip(args: &str) -> Result<()> {
    let output = crate::system::output(Command::new("ip").args(args.split(' ')));
    output.map(drop).context(format_args!("ip {args}"))
}
