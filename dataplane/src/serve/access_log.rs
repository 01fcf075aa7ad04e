//! One JSON line for each request. A thread of its own writes them, and a line that finds the queue
//! full is dropped and counted, so a slow disk never holds up a request.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, Write};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_queue::ArrayQueue;
use otela_common::dialect::resume::Obstacle;
use otela_common::{DataSide, Usage};
use serde_json::json;

use crate::message::Resumed;

const QUEUE_LENGTH: usize = 16_384;
const BATCH_BYTES: usize = 256 << 10;
/// The writer polls, so that a request never makes a system call to wake it.
const IDLE_PAUSE: Duration = Duration::from_millis(50);
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

/// It holds no header, query or body: those may be secret.
#[derive(Clone, Default)]
pub(crate) struct Line {
    pub(crate) request_id: Option<String>,
    pub(crate) client: Option<IpAddr>,
    pub(crate) dispatcher: Option<String>,
    pub(crate) key: Option<String>,
    pub(crate) method: Option<String>,
    pub(crate) path: Option<String>,
    pub(crate) status: u16,
    pub(crate) error: Option<&'static str>,
    pub(crate) group: Option<String>,
    pub(crate) worker: Option<String>,
    pub(crate) attempts: Option<u32>,
    pub(crate) request_bytes: usize,
    pub(crate) reply_bytes: u64,
    pub(crate) duration: Duration,
    pub(crate) queued: Option<Duration>,
    pub(crate) first_token: Option<Duration>,
    pub(crate) usage: Option<Usage>,
    pub(crate) resumed: Option<Resumed>,
    pub(crate) not_resumed: Option<Obstacle>,
    /// Only in the second line of a background response: how that ended.
    pub(crate) background: Option<&'static str>,
}

impl Line {
    fn write(&self, ended: SystemTime, out: &mut Vec<u8>) {
        let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
        let mut line = json!({
            "time": humantime::format_rfc3339_millis(ended.max(SystemTime::UNIX_EPOCH)).to_string(),
            "request_id": self.request_id,
            "client": self.client.map(|ip| ip.to_string()),
            "dispatcher": self.dispatcher,
            "key": self.key,
            "method": self.method,
            "path": self.path,
            "status": self.status,
            "error": self.error,
            "background": self.background,
            "group": self.group,
            "worker": self.worker,
            "attempts": self.attempts,
            "request_bytes": self.request_bytes,
            "reply_bytes": self.reply_bytes,
            "duration_ms": ms(self.duration),
            "queue_ms": self.queued.map(ms),
            "first_token_ms": self.first_token.map(ms),
            "resumed": self.resumed.map(|resumed| resumed.moves),
            "resume_pause_ms": self.resumed.map(|resumed| ms(resumed.pause)),
            "not_resumed": self.not_resumed.map(<&str>::from),
            "prompt_tokens": self.usage.map(|usage| usage.prompt),
            "completion_tokens": self.usage.map(|usage| usage.completion),
        });
        if let Some(fields) = line.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let _ = writeln!(out, "{line}");
    }
}

struct Desk {
    queue: ArrayQueue<(SystemTime, Box<Line>)>,
    is_closing: AtomicBool,
    must_reopen: AtomicBool,
    control: DataSide,
}

impl Desk {
    fn count_dropped(&self, lines: usize) {
        let dropped = &self.control.counters().access_log_dropped;
        dropped.fetch_add(lines as u64, Ordering::Relaxed);
    }
}

pub(crate) struct AccessLog {
    desk: Arc<Desk>,
    writer: thread::JoinHandle<()>,
}

impl AccessLog {
    /// `-` is standard output.
    pub(crate) fn open(path: &Path, control: DataSide) -> io::Result<Self> {
        let sink = Sink::open(path)?;
        let desk = Arc::new(Desk {
            queue: ArrayQueue::new(QUEUE_LENGTH),
            is_closing: AtomicBool::new(false),
            must_reopen: AtomicBool::new(false),
            control,
        });
        let theirs = Arc::clone(&desk);
        let writer = thread::Builder::new().name("otela-log".to_owned());
        let writer = writer.spawn(move || write_all(&theirs, sink))?;
        Ok(Self { desk, writer })
    }

    pub(crate) fn push(&self, line: Box<Line>) {
        if self.desk.queue.push((SystemTime::now(), line)).is_err() {
            self.desk.count_dropped(1);
        }
    }

    pub(crate) fn reopen(&self) {
        self.desk.must_reopen.store(true, Ordering::SeqCst);
    }

    /// Gives the last lines a moment to be written. A sink that is stuck must not keep the node
    /// alive.
    pub(crate) fn close(&self) {
        self.desk.is_closing.store(true, Ordering::SeqCst);
        self.writer.thread().unpark();
        let give_up = Instant::now() + CLOSING_PATIENCE;
        while !self.writer.is_finished() && Instant::now() < give_up {
            thread::sleep(IDLE_PAUSE / 10);
        }
    }
}

fn write_all(desk: &Desk, mut sink: Sink) {
    let (mut batch, mut is_failing) = (Vec::new(), false);
    loop {
        let is_closing = desk.is_closing.load(Ordering::SeqCst);
        if desk.must_reopen.swap(false, Ordering::SeqCst)
            && let Err(error) = sink.reopen()
        {
            tracing::warn!("Cannot open the access log anew: {error}");
        }
        while batch.len() < BATCH_BYTES
            && let Some((ended, line)) = desk.queue.pop()
        {
            line.write(ended, &mut batch);
        }
        if !batch.is_empty() {
            let mut unwritten = &batch[..];
            let written = sink.write(&mut unwritten);
            if let Err(error) = &written {
                desk.count_dropped(memchr::memchr_iter(b'\n', unwritten).count());
                if !is_failing {
                    tracing::warn!("Cannot write the access log, so lines are dropped: {error}");
                }
            }
            is_failing = written.is_err();
        }
        match std::mem::take(&mut batch).len() {
            BATCH_BYTES.. => {}
            _ if is_closing => return,
            _ => thread::park_timeout(IDLE_PAUSE),
        }
    }
}

/// Where the lines go. However a write fails, the next line starts on a line of its own.
struct Sink {
    /// `None` for standard output.
    path: Option<PathBuf>,
    file: File,
    /// What it holds stops in the middle of a line.
    is_torn: bool,
}

impl Sink {
    fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self {
                path: None,
                file: io::stdout().as_fd().try_clone_to_owned()?.into(),
                is_torn: false,
            });
        }
        let mut options = OpenOptions::new();
        let file = options.append(true).create(true).mode(0o640).open(path)?;
        Ok(Self {
            path: Some(path.to_owned()),
            is_torn: last_byte(path).is_some_and(|byte| byte != b'\n'),
            file,
        })
    }

    fn reopen(&mut self) -> io::Result<()> {
        if let Some(path) = &self.path {
            *self = Self::open(path)?;
        }
        Ok(())
    }

    /// Leaves in `lines` what was not written. A file that has been moved away, as by logrotate, is
    /// made anew.
    fn write(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        if let Some(path) = &self.path
            && path.metadata().map(|named| named.ino()).ok() != Some(self.file.metadata()?.ino())
        {
            self.reopen()?;
        }
        if self.is_torn {
            self.file.write_all(b"\n")?;
            self.is_torn = false;
        }
        let all = *lines;
        while !lines.is_empty() {
            match self.file.write(lines) {
                Ok(count @ 1..) => *lines = &lines[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                failed => {
                    let written = all[..all.len() - lines.len()].iter().rev();
                    let torn = written.take_while(|byte| **byte != b'\n').count();
                    self.is_torn = torn > 0 && self.take_back(torn as u64).is_none();
                    return Err(failed.err().unwrap_or(io::ErrorKind::WriteZero.into()));
                }
            }
        }
        Ok(())
    }

    /// Removes the last bytes that were written, if this is our own file and they are still its
    /// end.
    fn take_back(&mut self, count: u64) -> Option<()> {
        self.path.as_ref()?;
        let end = self.file.stream_position().ok()?;
        (self.file.metadata().ok()?.len() == end).then_some(())?;
        self.file.set_len(end.checked_sub(count)?).ok()
    }
}

/// `None` for an empty file, and for a pipe or a device, which have no length.
fn last_byte(path: &Path) -> Option<u8> {
    let (at, mut byte) = (path.metadata().ok()?.len().checked_sub(1)?, [0]);
    File::open(path).ok()?.read_exact_at(&mut byte, at).ok()?;
    Some(byte[0])
}
