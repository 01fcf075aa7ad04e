//! A child process whose output is kept, and which ends with the test.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{wait_for, wait_until};

/// Killed on drop. If the test is failing, the end of its output is printed.
pub(crate) struct Process {
    name: String,
    child: Child,
    output: File,
}

impl Process {
    pub(crate) fn spawn(name: &str, command: &mut Command) -> Self {
        let output = tempfile::tempfile().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output.try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            name: name.to_owned(),
            child,
            output,
        }
    }

    /// Runs a command that must succeed, and returns its output.
    #[track_caller]
    pub(crate) fn run(command: &mut Command) -> String {
        let name = format!("{command:?}");
        let mut process = Self::spawn(&name, command);
        assert!(process.wait().success(), "{name} failed");
        process.log()
    }

    /// Runs a command that must end with status 1, and returns its output.
    #[track_caller]
    pub(crate) fn fail(command: &mut Command) -> String {
        Self::spawn(&format!("{command:?}"), command).failure()
    }

    /// Waits for status 1, and returns the output.
    #[track_caller]
    pub(crate) fn failure(mut self) -> String {
        assert_eq!(self.wait().code(), Some(1));
        self.log()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub(crate) fn log(&self) -> String {
        let mut bytes = vec![0; self.output.metadata().unwrap().len() as usize];
        self.output.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits for a whole line that holds `marker`, and returns what follows the marker.
    #[track_caller]
    pub(crate) fn wait_for_log(&mut self, marker: &str) -> String {
        wait_for(&format!("{} logs {marker:?}", self.name), || {
            let exit = self.child.try_wait().unwrap();
            let log = self.log();
            let found = log
                .split_once(marker)
                .and_then(|(_, rest)| rest.split_once('\n'));
            assert!(
                found.is_some() || exit.is_none(),
                "{} ended ({exit:?}) without logging {marker:?}",
                self.name
            );
            found.map(|(line, _)| line.to_owned())
        })
    }

    /// The same for an address, which a path may follow.
    #[track_caller]
    pub(crate) fn wait_for_addr(&mut self, marker: &str) -> SocketAddr {
        let rest = self.wait_for_log(marker);
        rest.split(['/', ' ']).next().unwrap().parse().unwrap()
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[allow(unsafe_code)]
    pub(crate) fn signal(&mut self, signal: libc::c_int) {
        assert!(self.is_running(), "{} has already ended", self.name);
        // SAFETY: kill takes no pointer. The child is not yet reaped, so the ID is still its own.
        assert_eq!(unsafe { libc::kill(self.pid() as libc::pid_t, signal) }, 0);
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub(crate) fn freeze(&mut self) {
        self.signal(libc::SIGSTOP);
        wait_until("every thread has stopped", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
            let mut states = threads.flat_map(|it| fs::read_to_string(it?.path().join("stat")));
            states.all(|state| state.contains(") T "))
        });
    }

    /// Sends SIGTERM and returns at once.
    pub(crate) fn terminate(&mut self) {
        self.signal(libc::SIGTERM);
    }

    /// Sends SIGTERM and waits for an end with status 0.
    #[track_caller]
    pub(crate) fn stop(&mut self) {
        self.terminate();
        assert!(self.wait().success(), "{} failed", self.name);
    }

    /// Sends SIGKILL and waits for the end.
    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} ends", self.name), || {
            self.child.try_wait().unwrap()
        })
    }

    /// Its listening TCP and bound UDP sockets as the kernel writes them, like `tcp 0100007F:1F9C`.
    pub(crate) fn listeners(&self) -> BTreeSet<String> {
        let proc = format!("/proc/{}", self.pid());
        let sockets: Vec<_> = (fs::read_dir(format!("{proc}/fd")).unwrap())
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .collect();
        let mut listeners = BTreeSet::new();
        for (kind, state) in [("tcp", "0A"), ("tcp6", "0A"), ("udp", "07"), ("udp6", "07")] {
            let table = fs::read_to_string(format!("{proc}/net/{kind}")).unwrap_or_default();
            for row in table.lines() {
                let fields: Vec<_> = row.split_whitespace().collect();
                let socket = format!("socket:[{}]", fields[9]);
                if fields[3] == state && sockets.contains(&socket.into()) {
                    listeners.insert(format!("{kind} {}", fields[1]));
                }
            }
        }
        listeners
    }

    pub(crate) fn open_files(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid()));
        descriptors.unwrap().count()
    }

    /// Sets its soft limit, or with `None` lifts that to the hard one.
    pub(crate) fn limit(&self, resource: Resource, most: Option<usize>) {
        let maximum = getrlimit(resource).maximum;
        let current = most.map(|most| most as u64).or(maximum);
        let pid = Some(Pid::from_child(&self.child));
        prlimit(pid, resource, Rlimit { current, maximum }).unwrap();
    }

    pub(crate) fn limit_open_files(&self, most: usize) {
        self.limit(Resource::Nofile, Some(most));
    }

    /// A field of its status in bytes, such as `VmRSS`.
    pub(crate) fn memory(&self, field: &str) -> usize {
        let kib = proc_field(&format!("{}/status", self.pid()), field).unwrap();
        kib.parse::<usize>().unwrap() << 10
    }

    /// It fails if it maps this many more bytes than it has now.
    pub(crate) fn limit_growth(&self, bytes: usize) {
        self.limit(Resource::Data, Some(self.memory("VmData") + bytes));
    }

    /// The processor time used so far, in the kernel's ticks of 10 ms.
    pub(crate) fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let (_, after_name) = stat.rsplit_once(") ").unwrap();
        let user_and_system = after_name.split(' ').skip(11).take(2);
        user_and_system
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let exit = self.child.try_wait().ok().flatten();
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            let state = exit.map_or("running".to_owned(), |status| status.to_string());
            eprintln!("--- {} ({state}) ---\n{tail}", self.name);
        }
    }
}

/// The first word of a field in a file below `/proc`, while that exists.
pub(crate) fn proc_field(file: &str, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{file}")).ok()?;
    let (_, rest) = text.split_once(&format!("{field}:"))?;
    rest.split_whitespace().next().map(str::to_owned)
}

/// The letter of a process's state, until it has ended.
pub(crate) fn process_state(pid: impl std::fmt::Display) -> Option<String> {
    proc_field(&format!("{pid}/status"), "State").filter(|state| state != "Z")
}

/// Makes an executable Bash script, and its folder.
pub(crate) fn write_script(path: &Path, body: &str) {
    // Another process writes it: a file that this one holds open during a fork cannot be run.
    // It names Bash by its full path, since it may run without a PATH, or in a container without /bin.
    let write = r#"mkdir -p "${0%/*}"; rm -f "$0"
        printf '#!%s\n%s\n' "$(command -v bash)" "$1" >"$0"; chmod 755 "$0""#;
    Process::run(Command::new("sh").args(["-ec", write]).arg(path).arg(body));
}
