//! A child process that is pinned, watched from outside, and never outlives the benchmark.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use super::cores;
use crate::error::{Context, Error, Result};

pub(crate) const START_TIME: Duration = Duration::from_secs(90);

pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn spawn(command: Command, log: PathBuf) -> Result<Self> {
        Self::spawn_on(command, cores::Cores::allowed()?.all(), log)
    }

    #[allow(unsafe_code)]
    pub(crate) fn spawn_on(mut command: Command, cores: &[usize], log: PathBuf) -> Result<Self> {
        let output = || {
            File::options()
                .create(true)
                .append(true)
                .open(&log)
                .context("cannot create a log")
        };
        // In a group of its own, it is spared the terminal's Ctrl-C, which would look like its failure.
        command
            .stdin(Stdio::null())
            .stdout(output()?)
            .stderr(output()?)
            .process_group(0);
        let cores = cores::set_of(cores)?;
        // SAFETY: between fork and exec this only makes two system calls; it neither allocates nor locks.
        unsafe {
            command.pre_exec(move || Ok(cores::pin(&cores).and(set_pdeathsig(Signal::SIGKILL))?))
        };
        let child = command.spawn().context(format_args!(
            "cannot start {}",
            command.get_program().display()
        ))?;
        Ok(Self { child, log })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        kill(self.pid(), signal).context(format_args!("cannot send {signal}"))
    }

    /// User and system time of all its threads.
    pub(crate) fn cpu_time(&self) -> Result<Duration> {
        let clock = clock_getcpuclockid(self.pid());
        clock
            .and_then(|clock| clock.now())
            .map(Duration::from)
            .context("cannot read the CPU time")
    }

    pub(crate) fn open_files(&self) -> Result<usize> {
        let files = fs::read_dir(format!("/proc/{}/fd", self.id()));
        Ok(files.context("cannot list its files")?.count())
    }

    pub(crate) fn resident_kib(&self) -> Result<f64> {
        self.memory_kib("Rss:")
    }

    /// Without the pages of the program itself, which come and go.
    pub(crate) fn anonymous_kib(&self) -> Result<f64> {
        self.memory_kib("Anonymous:")
    }

    fn memory_kib(&self, label: &str) -> Result<f64> {
        // This walks the page tables. The figure in `status` is a sum of per-core caches and can be far off.
        let memory = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.id()))
            .context("cannot read the memory use")?;
        word_after(&memory, label)
            .and_then(|kib| kib.parse().ok())
            .context("cannot read the memory use")
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// An error with the end of its log, if it has exited.
    pub(crate) fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait().context("cannot watch a process")? {
            None => Ok(()),
            Some(status) => Err(self.failure(&format!("a process ended ({status})"))),
        }
    }

    /// Whether it has exited, or an error if it did so with any status but 0.
    pub(crate) fn has_succeeded(&mut self) -> Result<bool> {
        match self.child.try_wait().context("cannot watch a process")? {
            Some(status) if !status.success() => {
                Err(self.failure(&format!("a process failed ({status})")))
            }
            status => Ok(status.is_some()),
        }
    }

    /// The word that follows `label` in the log so far.
    pub(crate) fn word_logged(&self, label: &str) -> Option<String> {
        let log = self.log();
        let (whole_lines, _) = log.rsplit_once('\n')?;
        word_after(whole_lines, label).map(str::to_owned)
    }

    /// Waits for that word.
    pub(crate) async fn logged<T: FromStr>(&mut self, label: &str) -> Result<T> {
        let start = Instant::now();
        loop {
            if let Some(word) = self.word_logged(label) {
                return (word.parse().ok()).context(format_args!("cannot read {label} {word}"));
            }
            self.check_alive()?;
            if start.elapsed() > START_TIME {
                return Err(self.failure(&format!("a process never logged \"{label}\"")));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn failure(&self, what: &str) -> Error {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        Error::new(format!(
            "{what}; its log ends: {}",
            lines[lines.len().saturating_sub(4)..].join(" | ")
        ))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let rest = text.split_once(label)?.1.trim_start();
    rest.split(|c: char| c.is_whitespace() || c.is_control() || c == ',')
        .next()
}
