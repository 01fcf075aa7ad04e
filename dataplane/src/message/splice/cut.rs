//! Where an answer stands when its leg ends, and what the next leg is asked for.

use otela_common::dialect::Api;
use otela_common::dialect::resume::{Abilities, Obstacle, Resumable, Said};

use super::sent::{REASONING, Sent, TEXT, Transcript};

/// Each is compared with the seam at every offset, so all together may have only this much.
const MAX_STOP_BYTES: usize = 4 << 10;

/// An answer, as far as its client has it.
#[derive(Clone)]
pub(crate) struct Cut {
    pub(super) api: Api,
    /// Templates may trim the end of a message, so it has no white space there.
    pub(crate) said: Said,
    /// The white space that was left out of the reasoning and the text. The engine says it again.
    pub(super) blanks: [String; 2],
    pub(super) blank_tokens: u64,
    /// The answer goes on from a message of its client's own.
    pub(super) has_prefill: bool,
    /// The tokens that `said` has taken, at least.
    used: u64,
    /// Those that it has as a prompt, if an engine has counted them.
    counted: Option<u64>,
    pub(super) reasoning_tokens: u64,
    pub(super) stops: Vec<String>,
    limit: Option<u64>,
    /// The stop string that stands across the seam.
    pub(crate) stopped_by: Option<String>,
}

/// Why an answer has ended at its cut. A last leg then supplies only its closing events and counts.
#[derive(Clone)]
pub(super) enum Ending {
    Length,
    Stop(String),
}

impl Cut {
    pub(super) fn new(
        api: Api,
        sent: &Sent,
        transcript: &Transcript,
        request: &Resumable<'_>,
    ) -> Result<Self, Obstacle> {
        let decode = |field: usize| {
            let quoted = [b"\"", &transcript[field][..], b"\""].concat();
            serde_json::from_slice::<String>(&quoted).map_err(|_| Obstacle::Format)
        };
        let (mut reasoning, mut text) = (decode(REASONING)?, decode(TEXT)?);
        let (mut blanks, mut blank_tokens) = <([String; 2], u64)>::default();
        if api != Api::Completions {
            blanks[TEXT] = text.split_off(text.trim_end().len());
            if text.is_empty() {
                blanks[REASONING] = reasoning.split_off(reasoning.trim_end().len());
            }
            blank_tokens = sent.blank_events;
        }
        let stops = request.stops();
        if stops.iter().map(|stop| stop.len() + 1).sum::<usize>() > MAX_STOP_BYTES {
            return Err(Obstacle::Request);
        }
        let events = sent.events[REASONING] + sent.events[TEXT];
        let words = reasoning.split_whitespace().chain(text.split_whitespace());
        Ok(Self {
            api,
            used: events
                .saturating_sub(blank_tokens)
                .max(words.count() as u64),
            said: Said { reasoning, text },
            blanks,
            blank_tokens,
            has_prefill: request.has_prefill(),
            counted: None,
            reasoning_tokens: sent.events[REASONING],
            stops,
            limit: request.limit(),
            stopped_by: None,
        })
    }

    pub(crate) fn needs(&self) -> Abilities {
        self.said.needs(self.api)
    }

    /// Whether an engine with these abilities may have closed its client's message, and begun
    /// another. The next engine would read the two as one.
    pub(crate) fn may_be_apart(&self, first: Abilities) -> bool {
        self.has_prefill && self.said != Said::default() && !first.covers(self.needs())
    }

    /// The request for an engine's count of what has been said, if that makes a difference.
    pub(crate) fn tokenizing(&self, request: &Resumable<'_>) -> Option<Vec<u8>> {
        let matters = self.limit.is_some() || request.wants_usage();
        (matters && self.said != Said::default()).then(|| request.tokenizing(&self.said))
    }

    /// Takes that count. Returns whether it changes the next leg's request.
    pub(crate) fn correct(&mut self, tokens: u64) -> bool {
        // No token is shorter than a byte.
        let tokens = tokens.min((self.said.reasoning.len() + self.said.text.len()) as u64 + 1);
        let was_too_low = tokens > self.used;
        (self.counted, self.used) = (Some(tokens), self.used.max(tokens));
        was_too_low && self.limit.is_some()
    }

    /// The body of the next leg's request.
    pub(crate) fn further(&self, request: &Resumable<'_>) -> Result<Vec<u8>, Obstacle> {
        request.further(&self.said, self.used, self.ending().is_some())
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    /// The tokens of the answer that the next leg counts as its prompt.
    pub(super) fn prefill_tokens(&self) -> u64 {
        self.counted.unwrap_or(self.used)
    }

    pub(super) fn is_counted(&self) -> bool {
        self.counted.is_some() || self.said == Said::default()
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        let is_spent = self.limit.is_some_and(|limit| self.used >= limit);
        (self.stopped_by.clone().map(Ending::Stop)).or(is_spent.then_some(Ending::Length))
    }
}

/// `text` without what it repeats of `blank`, which is left with what may still come. Other white
/// space, which a leg may have only at the start of an answer, is dropped too.
pub(super) fn skip_blank<'a>(blank: &mut String, text: &'a str) -> &'a str {
    let same = blank.chars().zip(text.chars()).take_while(|(a, b)| a == b);
    let same = same.map(|(letter, _)| letter.len_utf8()).sum();
    blank.drain(..same);
    match &text[same..] {
        rest if rest.is_empty() || blank.is_empty() => rest,
        rest => {
            blank.clear();
            rest.trim_start()
        }
    }
}
