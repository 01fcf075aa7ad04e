//! What every benchmark command needs from the operating system.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::error::{Context, Error, Result};

/// Runs `work` on this thread alone. A child is killed when the thread that started it ends.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = Builder::new_current_thread().enable_all().build();
    tokio::task::LocalSet::new().block_on(&runtime.context("cannot start the runtime")?, work)
}

/// The same, but the tasks that it spawns run on every core.
pub(crate) fn block_on_every_core<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    Runtime::new()
        .context("cannot start the runtime")?
        .block_on(work)
}

pub(crate) fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find this program")
}

/// What a command prints, or its complaint if it fails.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let doing = format!("cannot run {}", command.get_program().display());
    let output = command.output().context(doing)?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(Error::new(text(&output.stderr))),
    }
}

/// Returns the limit on open files, after raising it if that is allowed.
pub(crate) fn allow_many_files() -> u64 {
    let _ = otela_common::raise_file_limit();
    otela_common::file_limit() as u64
}

/// Listens with a backlog that a burst of new connections fits in.
pub(crate) fn listen(addr: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if addr.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    socket.bind(addr)?;
    socket.listen(4096)
}

/// A loopback port for a program that cannot pick its own.
pub(crate) fn free_port() -> Result<SocketAddr> {
    std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .and_then(|taken| taken.local_addr())
        .context("no free port")
}

/// SIGINT and SIGTERM, either of which asks a command to finish.
pub(crate) struct Interrupt {
    signals: [Signal; 2],
    hangup: Option<Signal>,
    pub(crate) happened: bool,
}

impl Interrupt {
    pub(crate) fn watch() -> Result<Self> {
        let watch = |kind| signal(kind).context("cannot watch for signals");
        Ok(Self {
            signals: [
                watch(SignalKind::interrupt())?,
                watch(SignalKind::terminate())?,
            ],
            hangup: None,
            happened: false,
        })
    }

    /// Also when the terminal goes away, unless `nohup` has asked to go on then.
    pub(crate) fn watch_hangup(&mut self) -> Result<()> {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        if ignored.is_some_and(|mask| mask & 1 == 0) {
            self.hangup = Some(signal(SignalKind::hangup()).context("cannot watch for signals")?);
        }
        Ok(())
    }

    pub(crate) async fn wait(&mut self) {
        let [interrupt, terminate] = &mut self.signals;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { self.hangup.as_mut()?.recv().await } => {}
        }
        self.happened = true;
    }
}

/// `None` if a signal came before `work` ended.
pub(crate) async fn unless_interrupted<T>(
    work: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let mut interrupt = Interrupt::watch()?;
    tokio::select! {
        outcome = work => outcome.map(Some),
        () = interrupt.wait() => Ok(None),
    }
}

/// The processor, its cores and the kernel, for a report.
pub(crate) fn machine() -> String {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let processors = read("/proc/cpuinfo");
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = model.map_or(std::env::consts::ARCH, |(_, name)| name.trim());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!(
        "{model}, {cores} cores, Linux {}",
        read("/proc/sys/kernel/osrelease").trim()
    )
}

/// Earlier results.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    otela_common::read_up_to(1024, path).context("cannot read")
}

/// Prints a report. A reader that has gone, such as `head`, must not keep the result files from being written.
pub(crate) fn print(report: &str) {
    let _ = std::io::stdout().write_all(report.as_bytes());
}

/// Reads `500ms` or `2m` on the command line. A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    otela_common::scalars::period(&format!("{text}{unit}"))
}
