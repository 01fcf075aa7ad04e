//! One `ssh` process that carries every command for a cluster.
//!
//! The remote command is always the same login shell. Requests and their values travel on its
//! standard input, so nothing shows in a process list, and whatever the user's own shell is, bash
//! reads them. `scripts/login.sh` has the other half of the exchange.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::scripts;
use crate::shell::quote;

const REMOTE_SHELL: &str = "bash -c 'OTELA_SSH_PATH=$PATH exec bash -l -s'";
/// Long enough for a busy SLURM controller, and for someone to type a one-time code.
const SILENCE: Duration = Duration::from_secs(180);
const SILENCE_UNATTENDED: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_COMPLAINT_BYTES: usize = 2048;
const CHUNK_BYTES: usize = 64 << 10;

type Input = Box<dyn Read + Send>;

/// Whether a connection is worth a password prompt and a long wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effort {
    Full,
    Unattended,
}

enum Event {
    Sent(usize),
    Output(Vec<u8>),
    /// From ssh itself, or from the user's profile.
    Complaint(Vec<u8>),
    /// One of ssh's two output streams has ended.
    Closed,
}

pub(super) struct Session {
    host: String,
    process: Child,
    inputs: SyncSender<Input>,
    events: Receiver<Event>,
    complaints: Vec<u8>,
    /// Random, so that no output can pass for the end of a reply.
    mark: String,
    silence: Duration,
    is_broken: bool,
}

impl Session {
    pub(super) fn connect(host: &str, effort: Effort) -> Result<Self> {
        let mut command = Command::new("ssh");
        if effort == Effort::Unattended {
            command.args(["-o", "BatchMode=yes", "-o", "ConnectTimeout=10"]);
            // The ssh for a jump host gets none of these options, but it does get the environment.
            command.envs([("SSH_ASKPASS_REQUIRE", "force"), ("SSH_ASKPASS", "false")]);
        }
        // OpenSSH before 7.6 lacks `RemoteCommand`. Our `IgnoreUnknown` replaces the user's own,
        // so it has to cover whatever that names.
        command.args(["-o", "IgnoreUnknown=*", "-o", "RemoteCommand=none"]);
        let mut process = (command.args(["-T", host, REMOTE_SHELL]))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|cause| Error::Failed(format!("cannot run ssh: {cause}; install OpenSSH")))?;
        let (inputs, queued) = mpsc::sync_channel(1);
        let (sender, events) = mpsc::sync_channel(16);
        if let Some(stdin) = process.stdin.take() {
            let sender = sender.clone();
            thread::spawn(move || feed(&queued, stdin, &sender));
        }
        listen(process.stdout.take(), Event::Output, sender.clone());
        listen(process.stderr.take(), Event::Complaint, sender);
        let mut session = Self {
            host: host.to_owned(),
            process,
            inputs,
            events,
            complaints: Vec::new(),
            mark: format!("otela-{:032x}", fastrand::u128(..)),
            silence: match effort {
                Effort::Full => SILENCE,
                Effort::Unattended => SILENCE_UNATTENDED,
            },
            is_broken: false,
        };
        // The first reply also holds whatever the profile prints.
        session.call_after(&[scripts::COMMON, scripts::LOGIN].concat(), ":")?;
        session.complaints.clear();
        session.silence = SILENCE;
        Ok(session)
    }

    pub(super) fn is_broken(&self) -> bool {
        self.is_broken
    }

    pub(super) fn is_open_to(&self, host: &str) -> bool {
        !self.is_broken && self.host == host
    }

    /// Runs bash in a subshell that stops at the first error, and returns its output.
    pub(super) fn call(&mut self, script: &str) -> Result<Vec<u8>> {
        self.call_after("", script)
    }

    /// Like `call`, after running `lasting` in the session's own shell.
    pub(super) fn call_after(&mut self, lasting: &str, script: &str) -> Result<Vec<u8>> {
        let request = format!("{lasting}\n{}", self.request(0, script));
        self.exchange(Box::new(io::Cursor::new(request)), |_| {})
    }

    /// Like `call`, with `length` bytes as the script's input. `progress` is told how many are sent.
    pub(super) fn upload(
        &mut self,
        script: &str,
        (source, length): (impl Read + Send + 'static, u64),
        progress: impl FnMut(u64),
    ) -> Result<Vec<u8>> {
        // A file that shrinks meanwhile is padded: the exchange stays in step, and the checksum fails.
        let source = source.chain(io::repeat(0)).take(length);
        let request = io::Cursor::new(self.request(length, script));
        self.exchange(Box::new(request.chain(source)), progress)
    }

    fn request(&self, length: u64, script: &str) -> String {
        format!("request {} {length} {}\n", self.mark, quote(script))
    }

    fn exchange(&mut self, input: Input, mut progress: impl FnMut(u64)) -> Result<Vec<u8>> {
        if self.is_broken || self.inputs.send(input).is_err() {
            return Err(self.disconnect("the connection is closed"));
        }
        let end = format!("\n{}.\n", self.mark);
        let (mut reply, mut sent) = (Vec::new(), 0);
        loop {
            match self.events.recv_timeout(self.silence) {
                Ok(Event::Sent(count)) => {
                    sent += count as u64;
                    progress(sent);
                }
                Ok(Event::Output(_)) if reply.len() > MAX_REPLY_BYTES => {
                    return Err(self.disconnect("the reply is too long"));
                }
                Ok(Event::Output(bytes)) => {
                    let searched = reply.len().saturating_sub(end.len());
                    reply.extend(bytes);
                    if let Some(at) = find_last(&reply[searched..], &end) {
                        reply.truncate(searched + at);
                        return self.outcome(reply);
                    }
                }
                Ok(Event::Complaint(bytes)) => self.keep_complaint(bytes),
                Ok(Event::Closed) | Err(RecvTimeoutError::Disconnected) => {
                    return Err(self.disconnect("the connection closed"));
                }
                Err(RecvTimeoutError::Timeout) => {
                    let seconds = self.silence.as_secs();
                    return Err(self.disconnect(&format!("no answer for {seconds} s")));
                }
            }
        }
    }

    fn outcome(&mut self, mut reply: Vec<u8>) -> Result<Vec<u8>> {
        let separator = format!("\n{} ", self.mark);
        let Some(at) = find_last(&reply, &separator) else {
            return Err(self.disconnect("the reply has no status"));
        };
        let trailer = reply.split_off(at);
        let trailer = String::from_utf8_lossy(&trailer[separator.len()..]);
        match trailer.split_once('\n').unwrap_or_default() {
            ("0", _) => Ok(reply),
            (status, "") => Err(Error::Failed(format!(
                "a command exited with status {status}"
            ))),
            (_, errors) => Err(Error::Failed(without_line_numbers(errors))),
        }
    }

    fn keep_complaint(&mut self, bytes: Vec<u8>) {
        self.complaints.extend(bytes);
        let excess = self.complaints.len().saturating_sub(MAX_COMPLAINT_BYTES);
        self.complaints.drain(..excess);
    }

    fn disconnect(&mut self, what: &str) -> Error {
        self.is_broken = true;
        // ssh's last words may still be on their way.
        for _ in 0..16 {
            match self.events.recv_timeout(Duration::from_millis(500)) {
                Ok(Event::Complaint(bytes)) => self.keep_complaint(bytes),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        let _ = self.process.kill();
        let cause = match String::from_utf8_lossy(&self.complaints).trim() {
            "" => what.to_owned(),
            said => format!("{what}: {}", said.replace('\r', "")),
        };
        let host = self.host.clone();
        Error::Disconnected { host, cause }
    }
}

impl Drop for Session {
    /// Ends the shell's input and lets ssh leave in order, since it may be a control master.
    fn drop(&mut self) {
        self.inputs = mpsc::sync_channel(0).0;
        for _ in 0..100 {
            if !matches!(self.process.try_wait(), Ok(None)) {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Writes on a thread of its own, so that a stalled connection cannot block the caller.
fn feed(
    inputs: &Receiver<Input>,
    mut stdin: impl Write,
    events: &SyncSender<Event>,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    for mut input in inputs {
        while let count @ 1.. = input.read(&mut chunk)? {
            stdin.write_all(&chunk[..count])?;
            let _ = events.send(Event::Sent(count));
        }
    }
    Ok(())
}

fn listen(
    stream: Option<impl Read + Send + 'static>,
    event: fn(Vec<u8>) -> Event,
    events: SyncSender<Event>,
) {
    let Some(mut stream) = stream else { return };
    thread::spawn(move || {
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(count @ 1..) = stream.read(&mut chunk) {
            if events.send(event(chunk[..count].to_vec())).is_err() {
                return;
            }
        }
        let _ = events.send(Event::Closed);
    });
}

fn find_last(bytes: &[u8], text: &str) -> Option<usize> {
    (bytes.windows(text.len())).rposition(|window| window == text.as_bytes())
}

/// Bash starts its own messages with a line of our script, which means nothing to the reader.
fn without_line_numbers(errors: &str) -> String {
    let message = |line| {
        let (source, rest) = str::split_once(line, ": line ")?;
        let (_, message) = rest.split_once(": ")?;
        ["bash", "main", "environment"]
            .contains(&source)
            .then_some(message)
    };
    let lines: Vec<_> = (errors.lines().map(|line| message(line).unwrap_or(line))).collect();
    lines.join("\n")
}
