//! Loads the programs of `dataplane-ebpf`, and reads their maps.
//!
//! Nothing is pinned. The programs are held by descriptors alone, so they go however the node ends.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::Command;

use aya::maps::{HashMap, MapData};
use aya::programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, Program, SockOps};
use aya::util::KernelVersion;
use aya::{Ebpf, Pod};

use super::cgroup::Cgroup;
use super::layout::{Flow, Remote, TcpRecord};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../dataplane-ebpf/telemetry.bpf.o");

const TCP_PROGRAM: &str = "tcp_events";
const UDP_PROGRAMS: [(&str, CgroupSkbAttachType); 2] = [
    ("udp_received", CgroupSkbAttachType::Ingress),
    ("udp_sent", CgroupSkbAttachType::Egress),
];

#[allow(unsafe_code)]
mod plain_data {
    use super::{Flow, Pod, Remote, TcpRecord};

    // SAFETY: it is `repr(C)`, holds only integers, and has no padding.
    unsafe impl Pod for TcpRecord {}
    // SAFETY: as above.
    unsafe impl Pod for Remote {}
    // SAFETY: as above.
    unsafe impl Pod for Flow {}
}

type Outcome<T> = Result<T, Box<dyn Error>>;

pub(super) struct Kernel {
    programs: Ebpf,
    pub(super) sockets: HashMap<MapData, u64, TcpRecord>,
    pub(super) flows: HashMap<MapData, Remote, Flow>,
}

impl Kernel {
    pub(super) fn load() -> Result<Self, String> {
        // An older kernel would keep the programs attached after a crash.
        if !KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(5, 7, 0)) {
            return Err("eBPF needs Linux 5.7 or later".to_owned());
        }
        Self::try_load().map_err(|error| explain("loaded", &*error))
    }

    fn try_load() -> Outcome<Self> {
        // Without this, aya reads the kernel's 5 MB of type information, which the programs do not use.
        let mut programs = aya::EbpfLoader::new().btf(None).load(OBJECT)?;
        program::<SockOps>(&mut programs, TCP_PROGRAM)?.load()?;
        for (name, _) in UDP_PROGRAMS {
            program::<CgroupSkb>(&mut programs, name)?.load()?;
        }
        let mut map = |name| programs.take_map(name).ok_or("a map is missing");
        Ok(Self {
            sockets: map("SOCKETS")?.try_into()?,
            flows: map("FLOWS")?.try_into()?,
            programs,
        })
    }

    pub(super) fn attach(mut self, cgroup: &Cgroup) -> Result<Self, String> {
        let folder = cgroup.open()?;
        // The only mode that links take. Other programs on the cgroup run all the same.
        let mode = CgroupAttachMode::Single;
        let mut attach = || -> Outcome<()> {
            program::<SockOps>(&mut self.programs, TCP_PROGRAM)?.attach(&folder, mode)?;
            for (name, hook) in UDP_PROGRAMS {
                program::<CgroupSkb>(&mut self.programs, name)?.attach(&folder, hook, mode)?;
            }
            Ok(())
        };
        attach().map_err(|error| explain(&format!("attached to {cgroup}"), &*error))?;
        Ok(self)
    }
}

fn program<'a, T>(programs: &'a mut Ebpf, name: &str) -> Outcome<&'a mut T>
where
    &'a mut T: TryFrom<&'a mut Program, Error: Error + 'static>,
{
    let program = programs.program_mut(name).ok_or("a program is missing")?;
    Ok(program.try_into()?)
}

fn explain(step: &str, error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let root = causes.last().unwrap_or(error);
    let detail = match root.downcast_ref().and_then(io::Error::raw_os_error) {
        Some(libc::EPERM) if step == "loaded" => {
            "that needs root, or CAP_BPF and CAP_NET_ADMIN".to_owned()
        }
        _ if error.source().is_some() => format!("{error}: {root}"),
        _ => error.to_string(),
    };
    format!("the eBPF programs cannot be {step}: {detail}")
}

/// A service gets them as ambient ones, which every program that it starts would inherit.
#[allow(unsafe_code)]
pub(super) fn withhold_capabilities(command: &mut Command) {
    const CAP_NET_ADMIN: libc::c_ulong = 12;
    const CAP_BPF: libc::c_ulong = 39;
    const UNUSED: libc::c_ulong = 0;
    let lower = || {
        for capability in [CAP_NET_ADMIN, CAP_BPF] {
            let action = libc::PR_CAP_AMBIENT_LOWER as libc::c_ulong;
            // SAFETY: it takes no pointer. It fails only on a kernel that lacks the capability.
            unsafe { libc::prctl(libc::PR_CAP_AMBIENT, action, capability, UNUSED, UNUSED) };
        }
        Ok(())
    };
    // SAFETY: between fork and exec it makes two system calls, with no lock or allocation.
    unsafe { command.pre_exec(lower) };
}

pub(super) fn remote(addr: SocketAddr) -> Remote {
    let ip = match addr.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    Remote {
        ip: ip.octets(),
        port: addr.port().to_be_bytes(),
    }
}
