//! Judges the start of a further leg, before the client has any of it.

use otela_common::dialect::resume::{Kind, Obstacle};
use otela_common::dialect::{Api, Failure};

use super::cut::{Cut, skip_blank};
use super::event::Event;
use super::sent::{REASONING, TEXT};

/// A leg that repeats this much of the answer's start has begun it again. A shorter start can
/// recur by chance.
const RESTART_BYTES: std::ops::RangeInclusive<usize> = 16..=32;

/// What a leg's first events show.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    Undecided,
    Right,
    Wrong,
    /// It does not say again what the client has at the seam. Another sample may.
    Diverged,
    Failed(Failure),
    /// It completes this stop string, whose start its engine has not seen as output.
    Stopped(String),
}

impl Opening {
    /// `bytes` are all that the leg has sent so far.
    pub(crate) fn of(cut: &Cut, mut bytes: &[u8]) -> Self {
        let (mut reasoning, mut text) = (String::new(), String::new());
        loop {
            let event = match Event::take(&mut bytes) {
                Ok(Some(event)) => event,
                Ok(None) => return Self::Undecided,
                Err(_) => return Self::Wrong,
            };
            if let Some(failure) = event.failure {
                return Self::Failed(failure);
            }
            let reading = event.read(cut.api);
            reasoning += reading.reasoning;
            text += reading.text;
            let is_over = match reading.kind {
                Kind::Foreign(Obstacle::ToolCall) if cut.ending().is_none() => true,
                Kind::Foreign(_) => return Self::Wrong,
                Kind::Finish | Kind::Last => true,
                Kind::Body | Kind::Ping | Kind::Closer => false,
            };
            let owes_word = || {
                let mut fields = [&reasoning, &text].into_iter().zip(&cut.blanks);
                cut.ending().is_none() && fields.any(|(new, it)| !new.starts_with(it.trim_end()))
            };
            match Self::of_words(cut, &reasoning, &text, is_over) {
                // The client would be left with half a word.
                Self::Undecided if is_over && owes_word() => return Self::Diverged,
                Self::Right if owes_word() => return Self::Diverged,
                Self::Undecided if is_over => return Self::Right,
                Self::Undecided => {}
                decided => return decided,
            }
        }
    }

    fn of_words(cut: &Cut, reasoning: &str, text: &str, is_over: bool) -> Self {
        if !reasoning.is_empty() && !cut.said.text.is_empty() {
            return Self::Wrong;
        }
        let (old, blank, new) = match reasoning {
            "" if text.is_empty() => return Self::Undecided,
            "" => (&cut.said.text, &cut.blanks[TEXT], text),
            _ => (&cut.said.reasoning, &cut.blanks[REASONING], reasoning),
        };
        // Otherwise the client gets none of its words.
        let adds_words = cut.ending().is_none();
        let has_ended_in_words = is_over && adds_words && !new.trim().is_empty();
        // Without a template, nothing can close the answer.
        let starts = [old.as_str(), old.trim_start()].map(str::as_bytes);
        for start in starts.iter().filter(|_| cut.api != Api::Completions) {
            let start = &start[..start.len().min(*RESTART_BYTES.end())];
            match RESTART_BYTES.contains(&start.len()) {
                true if new.as_bytes().starts_with(start) => return Self::Wrong,
                true if !start.starts_with(new.as_bytes()) => {}
                true if has_ended_in_words => return Self::Wrong,
                true => return Self::Undecided,
                false => {}
            }
        }
        // White space before an answer's first word means nothing, and some engines strip it.
        let must_repeat = cut.has_prefill || !old.is_empty() || !blank.trim().is_empty();
        let owed = cut.blanks[REASONING].trim_end();
        if adds_words && !text.is_empty() && !reasoning.starts_with(owed) {
            return Self::Diverged;
        } else if adds_words && must_repeat && !new.starts_with(blank.as_str()) {
            if !blank.starts_with(new) {
                return Self::Diverged;
            } else if reasoning.is_empty() || text.is_empty() {
                return Self::Undecided;
            }
        }
        match adds_words && !text.is_empty() {
            true => Self::of_stops(cut, text),
            false => Self::Right,
        }
    }

    /// Most engines hold back what may be the start of a stop string, and then the client has none.
    fn of_stops(cut: &Cut, text: &str) -> Self {
        let new = skip_blank(&mut cut.blanks[TEXT].clone(), text);
        let (old, new) = (cut.said.text.as_bytes(), [&cut.blanks[TEXT], new].concat());
        let mut verdict = Self::Right;
        for stop in &cut.stops {
            let bytes = stop.as_bytes();
            let splits = (1..bytes.len()).map(|at| bytes.split_at(at));
            for (_, rest) in splits.filter(|(start, _)| old.ends_with(start)) {
                if new.as_bytes().starts_with(rest) {
                    return Self::Stopped(stop.clone());
                } else if rest.starts_with(new.as_bytes()) {
                    verdict = Self::Undecided;
                }
            }
        }
        verdict
    }
}
