//! Results go to standard output, progress and warnings to standard error.
//!
//! A closed pipe is ignored: `apply | head` must not stop between a submission and a cancellation.

use std::fmt::Display;
use std::io::Write;
use std::time::SystemTime;

macro_rules! say {
    ($($format:tt)*) => {{
        $crate::output::write(format!("{}\n", format_args!($($format)*)).as_bytes());
    }};
}
pub(crate) use say;

/// Returns whether anyone is still reading.
pub(crate) fn write(bytes: &[u8]) -> bool {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(bytes).and(stdout.flush()).is_ok()
}

pub(crate) fn complain(message: impl Display) {
    let _ = writeln!(std::io::stderr().lock(), "{message}");
}

pub(crate) fn warn(message: impl Display) {
    complain(format_args!("warning: {message}"));
}

pub(crate) fn progress(subject: &str, message: impl Display) {
    complain(format_args!("  [{subject}] {message}"));
}

/// A line in the log of a command that runs for days.
pub(crate) fn event(subject: &str, message: impl Display) {
    let now = humantime::format_rfc3339_seconds(SystemTime::now());
    say!("{now} [{subject}] {message}");
}

/// Logs a lasting trouble when it begins and when it changes, not on every round.
#[derive(Default)]
pub(crate) struct Trouble(Option<String>);

impl Trouble {
    pub(crate) fn report(&mut self, subject: &str, trouble: Option<String>) {
        if let Some(text) = self.news(trouble) {
            event(subject, text);
        }
    }

    pub(crate) fn current(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// The trouble, unless it is the last round's.
    pub(crate) fn news(&mut self, trouble: Option<String>) -> Option<&str> {
        let is_new = trouble != self.0;
        self.0 = trouble;
        self.0.as_deref().filter(|_| is_new)
    }
}
