//! One JSON line for each request. A thread of its own writes them, and a line that finds the queue
//! full is dropped and counted, so a slow disk never holds up a request.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_queue::ArrayQueue;
use otela_common::{DataSide, Usage};
use serde_json::json;

const QUEUE_LENGTH: usize = 16_384;
const BATCH_BYTES: usize = 256 << 10;
/// The writer polls, so that a request never makes a system call to wake it.
const IDLE_PAUSE: Duration = Duration::from_millis(50);
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

/// It holds no header, query or body: those may be secret.
#[derive(Default)]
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
            "group": self.group,
            "worker": self.worker,
            "attempts": self.attempts,
            "request_bytes": self.request_bytes,
            "reply_bytes": self.reply_bytes,
            "duration_ms": ms(self.duration),
            "queue_ms": self.queued.map(ms),
            "first_token_ms": self.first_token.map(ms),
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

    /// Gives the last lines a moment to be written. A sink that is stuck must not keep the node alive.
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
        let mut lines = 0;
        while batch.len() < BATCH_BYTES
            && let Some((ended, line)) = desk.queue.pop()
        {
            line.write(ended, &mut batch);
            lines += 1;
        }
        if lines > 0 {
            let written = sink.write(&batch);
            if let Err(error) = &written {
                desk.count_dropped(lines);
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

enum Sink {
    Stdout,
    File(PathBuf, File),
}

impl Sink {
    fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stdout);
        }
        let mut options = OpenOptions::new();
        let file = options.append(true).create(true).mode(0o640).open(path)?;
        Ok(Self::File(path.to_owned(), file))
    }

    /// A file that has been moved away, as by logrotate, is made anew.
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        if let Self::File(path, file) = self
            && path.metadata().map(|named| named.ino()).ok() != Some(file.metadata()?.ino())
        {
            *self = Self::open(path)?;
        }
        match self {
            Self::Stdout => io::stdout().write_all(lines),
            Self::File(_, file) => file.write_all(lines),
        }
    }
}
