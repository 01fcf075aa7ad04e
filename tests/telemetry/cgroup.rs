//! A cgroup for one test, and nodes that run in it with chosen privileges.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use crate::support::{PATIENCE, Process, Setup, proc_field, wait_until};

pub(super) const CONFINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/telemetry/confine.sh");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rights {
    Root,
    /// An ordinary user with `CAP_BPF` and `CAP_NET_ADMIN`.
    Minimal,
    None,
}

/// Make it before the processes that will run in it, so that it is dropped after them.
pub(crate) struct Cgroup {
    pub(crate) path: PathBuf,
}

impl Cgroup {
    pub(crate) fn new() -> Self {
        let name = format!("otela-test-{:x}", fastrand::u64(..));
        let path = cgroup_of(std::process::id()).join(name);
        fs::create_dir(&path).unwrap();
        Self { path }
    }

    pub(crate) fn confine(&self, setup: Setup, rights: Rights) -> Setup {
        let capabilities = match rights {
            Rights::Root => "",
            Rights::Minimal => "-all,+bpf,+net_admin",
            Rights::None => "-all",
        };
        setup
            .program(Path::new(CONFINE))
            .env("PROGRAM", env!("CARGO_BIN_EXE_otela"))
            .env("CGROUP", self.path.to_str().unwrap())
            .env("CAPABILITIES", capabilities)
    }

    /// Starts a process in it that is not a node.
    pub(crate) fn add_stranger(&self) -> Process {
        let mut sleep = Command::new(CONFINE);
        sleep.env("PROGRAM", "sleep").env("CGROUP", &self.path);
        let stranger = Process::spawn("stranger", sleep.arg("300"));
        wait_until("it has moved", || cgroup_of(stranger.pid()) == self.path);
        stranger
    }

    pub(crate) fn children(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.path).unwrap().flatten();
        (entries.map(|it| it.path()).filter(|it| it.is_dir())).collect()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A killed node's subprocess takes a moment to follow it.
        let deadline = Instant::now() + PATIENCE;
        while remove_tree(&self.path).is_err() && Instant::now() < deadline {
            std::thread::sleep(PATIENCE / 3000);
        }
    }
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for child in fs::read_dir(cgroup)?.flatten() {
        if child.path().is_dir() {
            let _ = remove_tree(&child.path());
        }
    }
    fs::remove_dir(cgroup)
}

pub(crate) fn cgroup_of(pid: u32) -> PathBuf {
    let mounts = Process::run(Command::new("findmnt").args(["-fnt", "cgroup2", "-o", "TARGET"]));
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let below = memberships.lines().find_map(|it| it.strip_prefix("0::/"));
    Path::new(mounts.trim()).join(below.unwrap())
}

/// The effective capabilities of a process, as a mask.
pub(crate) fn capabilities_of(pid: u32) -> u64 {
    let mask = proc_field(&format!("{pid}/status"), "CapEff");
    u64::from_str_radix(&mask.unwrap(), 16).unwrap()
}

/// How many programs the kernel says are attached to this very cgroup, at the node's three hooks.
#[allow(unsafe_code)]
pub(crate) fn attached_to(cgroup: &Path) -> u32 {
    const BPF_PROG_QUERY: libc::c_long = 16;
    const INGRESS_EGRESS_AND_SOCK_OPS: [u32; 3] = [0, 1, 3];
    const COUNT_FIELD: usize = 6;
    let folder = File::open(cgroup).unwrap();
    let count = |hook| {
        let mut query = [0u32; 16];
        (query[0], query[1]) = (folder.as_raw_fd().cast_unsigned(), hook);
        let (pointer, size) = (query.as_mut_ptr(), size_of_val(&query));
        // SAFETY: `query` covers every field of this command, and the pointers in it are null.
        let result = unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, pointer, size) };
        assert_eq!(result, 0, "{}", io::Error::last_os_error());
        query[COUNT_FIELD]
    };
    INGRESS_EGRESS_AND_SOCK_OPS.into_iter().map(count).sum()
}
