//! The sizes of requests.

use std::fmt;
use std::time::Duration;

pub(super) const MAX_TOKENS: u32 = 10_000_000;

/// The size of one request of a trace.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shape {
    /// When the trace recorded it, counted from the trace's first request.
    pub(crate) at: Duration,
    pub(crate) prompt_tokens: u32,
    pub(crate) output_tokens: u32,
    /// The prompt's leading blocks. Equal ids become equal text, and the rest of the prompt is like no other.
    pub(crate) blocks: Vec<u64>,
}

/// The sum of some requests of a trace: enough to see that the file was read as it was meant.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub(super) requests: u64,
    pub(super) last: Duration,
    pub(super) prompt_tokens: u64,
    pub(super) output_tokens: u64,
    pub(super) blocks: u64,
}

impl Extent {
    pub(super) fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.last = self.last.max(other.last);
        self.prompt_tokens += other.prompt_tokens;
        self.output_tokens += other.output_tokens;
        self.blocks += other.blocks;
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "trace of {} requests over {:.3} s: {} tokens in, {} out, {} block ids",
            self.requests,
            self.last.as_secs_f64(),
            self.prompt_tokens,
            self.output_tokens,
            self.blocks,
        )
    }
}
