//! Where an answer stands when its leg ends, and what the next leg is asked for.

use otela_common::dialect::Api;
use otela_common::dialect::resume::{Abilities, Obstacle, Resumable, Said, Tally};

use serde_json::json;

use super::sent::{REASONING, Sent, TEXT, Transcript};

/// Each is compared with the seam at every offset, so all together may have only this much.
const MAX_STOP_BYTES: usize = 4 << 10;
/// A longer end without a space is no word, and is not said again.
const MAX_WORD_BYTES: usize = 128;

/// An answer, as far as its client has it.
#[derive(Clone)]
pub(crate) struct Cut {
    pub(super) api: Api,
    /// Templates may trim the end of a message, so it has no white space there.
    pub(crate) said: Said,
    /// What was left out at the end of the reasoning and the text, and the engine must say again:
    /// white space, or a word that may be unfinished.
    pub(super) blanks: [String; 2],
    pub(super) blank_tokens: u64,
    /// The answer goes on from a message of its client's own.
    pub(super) has_prefill: bool,
    /// The tokens that `said` has taken, at least.
    used: u64,
    /// Those that it is taken to have if no engine counts them.
    likely: u64,
    /// The same, with the last word.
    likely_in_all: u64,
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
        let has_prefill = request.has_prefill();
        let mut events = (sent.events[REASONING] + sent.events[TEXT]).saturating_sub(blank_tokens);
        let likely_in_all = events.max(count_words(&reasoning, &text));
        // vLLM holds back as many characters as a stop string has, so its events end inside tokens.
        // Only without sampling can an engine be expected to say a word again.
        if !stops.is_empty() && request.is_greedy() {
            let may_be_all = !has_prefill && (reasoning.is_empty() || text.is_empty());
            let (field, words) = match text.is_empty() {
                true => (REASONING, &mut reasoning),
                false => (TEXT, &mut text),
            };
            if let Some(start) = last_word(words, may_be_all) {
                let word = words.split_off(start);
                // Each character may have been an event, and too high a guess ends the answer early.
                events = events.saturating_sub(word.chars().count() as u64);
                blanks[field].insert_str(0, &word);
            }
        }
        let words = count_words(&reasoning, &text);
        let likely = events.max(words);
        Ok(Self {
            api,
            used: if stops.is_empty() { likely } else { words },
            likely,
            likely_in_all,
            said: Said { reasoning, text },
            blanks,
            blank_tokens,
            has_prefill,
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
        self.has_prefill && self.has_begun() && !first.covers(self.needs())
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.said != Said::default()
    }

    /// The next leg goes on after a last word that an engine need not say again. Returns whether
    /// one had been left out.
    pub(crate) fn keep_last_word(&mut self) -> bool {
        let mut had_word = false;
        let fields = [&mut self.said.reasoning, &mut self.said.text];
        for (words, blank) in fields.into_iter().zip(&mut self.blanks) {
            let end = match self.api {
                Api::Completions => blank.len(),
                _ => blank.trim_end().len(),
            };
            words.extend(blank.drain(..end));
            had_word |= end > 0;
        }
        self.likely = self.likely_in_all;
        had_word
    }

    fn tally(&self) -> Tally {
        Tally {
            text: [&*self.said.reasoning, &self.said.text].concat(),
            least: self.used,
            likely: self.likely,
        }
    }

    /// The body of the next leg's request, and whether that ends with a tally for its worker.
    pub(crate) fn further(&self, request: &Resumable<'_>) -> Result<(Vec<u8>, bool), Obstacle> {
        if request.may_end_by_default(self.likely_in_all) {
            return Err(Obstacle::Request);
        }
        let mut body = request.further(&self.said, self.used, self.ending().is_some())?;
        let has_tally = self.has_begun() && (self.limit.is_some() || request.wants_usage());
        if has_tally {
            body.pop();
            body.extend(format!(r#","{}":{}}}"#, Tally::MEMBER, json!(self.tally())).bytes());
        }
        Ok((body, has_tally))
    }

    /// Takes that worker's count, and lowers the limit as it has.
    pub(crate) fn correct(&mut self, count: Option<u64>) {
        let tally = self.tally();
        if self.has_begun() {
            self.counted = count.and_then(|it| tally.believe(it));
            self.used = tally.used(self.counted);
        }
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    /// The tokens of the answer that the next leg counts as its prompt.
    pub(crate) fn prefill_tokens(&self) -> u64 {
        self.counted.unwrap_or(self.used)
    }

    pub(super) fn is_counted(&self) -> bool {
        self.counted.is_some() || !self.has_begun()
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        let is_spent = self.limit.is_some_and(|limit| self.used >= limit);
        (self.stopped_by.clone().map(Ending::Stop)).or(is_spent.then_some(Ending::Length))
    }
}

fn count_words(reasoning: &str, text: &str) -> u64 {
    (reasoning.split_whitespace().count() + text.split_whitespace().count()) as u64
}

/// Where the last word begins, with the space before it. Tokens begin there too.
fn last_word(words: &str, may_be_all: bool) -> Option<usize> {
    let mut spaces = words.rmatch_indices(' ').map(|(at, _)| at);
    let start = spaces.find(|at| words[..*at].ends_with(|last: char| !last.is_whitespace()));
    let start = start.or(may_be_all.then_some(0))?;
    (1..=MAX_WORD_BYTES)
        .contains(&(words.len() - start))
        .then_some(start)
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
