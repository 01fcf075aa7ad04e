//! What became of one request.

use std::fmt;
use std::time::Duration;

use super::api::Api;
use crate::table::printable;

/// The work that a request asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct Asked {
    pub(super) api: Api,
    pub(super) model: String,
    /// The most in all its choices, or zero if it set no limit.
    pub(super) output_tokens: u64,
    /// If the prompt was random words and nothing else.
    pub(super) prompt_words: Option<u64>,
    pub(super) stream: bool,
    /// It should have had its pass's mark, and has no text to put that in.
    pub(super) lacks_mark: bool,
}

#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub(super) asked: Asked,
    pub(super) session: Option<String>,
    pub(super) status: Option<u16>,
    /// The reply's `X-Computing-Node`.
    pub(super) worker: Option<String>,
    /// How long after its time the generator got round to sending it.
    pub(super) lateness: Duration,
    pub(super) resent: bool,
    pub(super) streamed: bool,
    /// When each event with content arrived. All times count from when the request was due.
    pub(super) token_times: Vec<Duration>,
    /// Roughly the tokens in the first of those events, and in all of them.
    pub(super) first_size: u64,
    pub(super) size: u64,
    /// What the model answered, without its reasoning.
    pub(super) answer: String,
    pub(super) showed_reasoning: bool,
    pub(super) total: Duration,
    pub(super) usage: Usage,
    pub(super) failure: Option<Failure>,
    /// The reply says that the URL, the model or the key is wrong.
    pub(super) is_misdirected: bool,
    /// The reply says that the key's budget is spent, and that it is no use to try again.
    pub(super) is_over_budget: bool,
}

/// The engine's own counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Usage {
    pub(super) prompt: Option<u32>,
    pub(super) cached: Option<u32>,
    pub(super) output: Option<u32>,
    /// The part of `output` that was reasoning.
    pub(super) reasoning: Option<u32>,
}

impl Outcome {
    pub(super) fn first_token(&self) -> Option<Duration> {
        self.token_times.first().copied()
    }

    pub(super) fn output_tokens(&self) -> u32 {
        self.usage.output.unwrap_or(self.token_times.len() as u32)
    }

    /// OpenAI's models count their reasoning as output, but finish it before they send anything.
    fn sent_tokens(&self) -> u32 {
        let unsent = self.usage.reasoning.filter(|_| !self.showed_reasoning);
        self.output_tokens().saturating_sub(unsent.unwrap_or(0))
    }

    /// The time per token, or for a reply that came in one piece the most that it can have been.
    pub(super) fn most_per_token(&self) -> Duration {
        self.per_token().unwrap_or(match self.sent_tokens() {
            // One token can be the end of the text, which has no event.
            ..=2 => Duration::ZERO,
            tokens => self.total / (tokens - 1),
        })
    }

    /// The mean time of the tokens that came after the first event.
    pub(super) fn per_token(&self) -> Option<Duration> {
        let [first, .., last] = self.token_times[..] else {
            return None;
        };
        // No API says how many tokens an event holds, so the first gets its share of the text.
        let (sent, events) = (f64::from(self.sent_tokens()), self.token_times.len() as f64);
        let in_first = sent * self.first_size as f64 / self.size.max(1) as f64;
        let later = sent - in_first.min(sent - (events - 1.0)).max(1.0);
        (later > 0.0).then(|| (last - first).div_f64(later))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Status(u16),
    Connect,
    OutOfSockets,
    NoReply,
    Cut,
    ErrorEvent,
    Malformed,
    Timeout,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Status(code) => return write!(f, "status {code}"),
            Self::Connect => "cannot connect",
            Self::OutOfSockets => "out of sockets",
            Self::NoReply => "no reply",
            Self::Cut => "cut reply",
            Self::ErrorEvent => "error in reply",
            Self::Malformed => "malformed reply",
            Self::Timeout => "timeout",
        })
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Failure {
    pub(super) cause: Cause,
    pub(super) detail: String,
}

impl Failure {
    pub(super) fn new(cause: Cause, detail: impl AsRef<[u8]>) -> Self {
        Self {
            cause,
            detail: printable(detail.as_ref()),
        }
    }

    /// Keeps the innermost error, which is the one that says what happened.
    pub(super) fn caused_by(cause: Cause, error: &dyn std::error::Error) -> Self {
        match error.source() {
            Some(inner) => Self::caused_by(cause, inner),
            None => Self::new(cause, error.to_string()),
        }
    }
}
