//! Measures the network to each peer, on a thread of its own. Requests do no work for it.
//!
//! Both planes say whose each connection is. `sampler` reads the figures from `kernel` and
//! `tcp_info`, `ledger` adds them up by peer, and `cgroup` finds where the programs may attach.

mod cgroup;
mod congestion;
mod kernel;
#[path = "../../../../dataplane-ebpf/src/layout.rs"]
#[allow(dead_code, reason = "the programs use the rest")]
mod layout;
mod ledger;
mod sampler;
#[cfg(test)]
mod tests;

use std::io;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use otela_common::{DataSide, Telemetry};
use tracing::info;

use self::cgroup::Cgroup;
use self::kernel::Kernel;
use self::sampler::Sampler;

/// Whether the telemetry uses eBPF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ebpf {
    /// If the node has the privileges, and its cgroup to itself.
    Auto,
    /// In a new cgroup if need be, or fail to start.
    On,
    /// Never.
    Off,
}

/// Why the telemetry did not start. Nothing is left attached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MonitorError {
    /// eBPF was demanded, and cannot be had.
    #[error("telemetry.ebpf is on, but {0}; with auto, the figures come from TCP_INFO instead")]
    Ebpf(String),
    /// Its thread could not be made.
    #[error("cannot start the telemetry's thread: {0}")]
    Thread(io::Error),
}

/// The running telemetry. Dropping it detaches the programs, and removes a cgroup that it made.
pub struct Monitor {
    thread: Option<JoinHandle<()>>,
    stopping: Arc<AtomicBool>,
    cgroup: Option<Cgroup>,
}

impl Monitor {
    /// Call it before the node makes a socket: a socket stays in the cgroup where it was made.
    /// `runs_engine` says that a subprocess will follow, which must not share the programs' cgroup.
    pub fn start(ebpf: Ebpf, runs_engine: bool, side: DataSide) -> Result<Self, MonitorError> {
        let attached = match ebpf {
            Ebpf::Off => Err("telemetry.ebpf is off".to_owned()),
            Ebpf::Auto => attach_if_alone(runs_engine),
            Ebpf::On => Ok(attach(runs_engine).map_err(MonitorError::Ebpf)?),
        };
        match &attached {
            Ok((_, cgroup)) => info!("Telemetry: eBPF, in cgroup {cgroup}"),
            Err(reason) => info!("Telemetry: TCP_INFO, because {reason}"),
        }
        let (kernel, cgroup) = attached.ok().unzip();
        let (observer, stopping) = (side.observer().clone(), Arc::new(AtomicBool::new(false)));
        let (sampler, stop) = (Sampler::new(kernel, side), Arc::clone(&stopping));
        observer.publish(Telemetry {
            source: sampler.source(),
            ..Telemetry::default()
        });
        let thread = thread::Builder::new().name("otela-telemetry".to_owned());
        let thread = (thread.spawn(move || sampler.run(&stop))).map_err(MonitorError::Thread)?;
        observer.set_reader(thread.thread().clone());
        Ok(Self {
            thread: Some(thread),
            stopping,
            cgroup,
        })
    }

    /// Has `command` run in the cgroup where the node was started, away from the programs, and
    /// without the capabilities that load them.
    pub fn keep_out(&self, command: &mut Command) {
        kernel::withhold_capabilities(command);
        if let Some(cgroup) = &self.cgroup {
            cgroup.keep_out(command);
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Release);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn attach_if_alone(runs_engine: bool) -> Result<(Kernel, Cgroup), String> {
    let cgroup = Cgroup::current()?;
    if runs_engine || !cgroup.is_ours_alone()? {
        let company = match runs_engine {
            true => "its subprocess",
            false => "other processes",
        };
        return Err(format!("this node shares its cgroup with {company}"));
    }
    Ok((Kernel::load()?.attach(&cgroup)?, cgroup))
}

fn attach(runs_engine: bool) -> Result<(Kernel, Cgroup), String> {
    let (programs, mut cgroup) = (Kernel::load()?, Cgroup::current()?);
    if runs_engine || !cgroup.is_ours_alone()? {
        cgroup = cgroup.move_into_child()?;
    }
    Ok((programs.attach(&cgroup)?, cgroup))
}
