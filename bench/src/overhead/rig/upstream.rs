//! The engines behind a contender.
//!
//! On loopback a sender pays for waking its receiver. So a router that has no workers of its own gets
//! a backend process for each worker that our head would have.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use nix::sys::signal::Signal;

use crate::error::{Context, Result};
use crate::local::Process;
use crate::system::{self, Interrupt};
use crate::tls;
use crate::traffic::Backend;

const LISTENING_LINE: &str = "Listening on";

pub(crate) struct Upstream {
    pub(crate) addrs: Vec<SocketAddr>,
    /// The file of the engines' certificate, when they speak TLS.
    pub(crate) certificate: Option<PathBuf>,
    /// Serves the engines that are not processes.
    thread: Option<Backend>,
    pub(super) processes: Vec<Process>,
}

impl Upstream {
    /// Engines on a thread of this process, without TLS.
    pub(super) fn shared(count: usize) -> Result<Self> {
        let backend = Backend::start(Ipv4Addr::LOCALHOST, 0..count, None)?;
        Ok(Self {
            addrs: backend.addrs.clone(),
            certificate: None,
            thread: Some(backend),
            processes: Vec::new(),
        })
    }

    /// A process for each engine, with their files in a new folder `dir`.
    pub(super) async fn apart(
        count: usize,
        is_tls: bool,
        cores: &[usize],
        dir: &Path,
    ) -> Result<Self> {
        fs::create_dir(dir).context("cannot make a folder")?;
        let otela = system::this_program()?;
        if is_tls {
            tls::write_pair(dir, "localhost")?;
        }
        let mut processes = Vec::new();
        for number in 0..count {
            let mut command = Command::new(&otela);
            command.args(["bench", "backend", &number.to_string()]);
            command.args(is_tls.then_some(dir));
            let log = dir.join(format!("{number}.log"));
            processes.push(Process::spawn_on(command, cores, log)?);
        }
        let mut addrs = Vec::new();
        for process in &mut processes {
            addrs.push(process.logged(LISTENING_LINE).await?);
        }
        Ok(Self {
            addrs,
            certificate: is_tls.then(|| dir.join(tls::CERT_FILE)),
            thread: None,
            processes,
        })
    }

    /// Makes the next event of every stream its last.
    pub(crate) fn end_streams(&self) -> Result<()> {
        self.thread.iter().for_each(Backend::end_streams);
        (self.processes.iter()).try_for_each(|process| process.signal(Signal::SIGTERM))
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct BackendArgs {
    /// Decides when in each interval the engine steps
    number: u16,
    /// Speak TLS, with the certificate and key in this folder
    tls: Option<PathBuf>,
}

/// Serves one engine until the process is killed. SIGTERM only ends its streams.
pub(crate) fn serve_backend(args: &BackendArgs) -> Result<ExitCode> {
    let tls = args.tls.as_deref().map(tls::acceptor).transpose()?;
    let number = args.number.into();
    let backend = Backend::start(Ipv4Addr::LOCALHOST, number..number + 1, tls)?;
    system::block_on(async {
        let mut interrupt = Interrupt::watch()?;
        println!("{LISTENING_LINE} {}", backend.addrs[0]);
        interrupt.wait().await;
        backend.end_streams();
        std::future::pending().await
    })
}
