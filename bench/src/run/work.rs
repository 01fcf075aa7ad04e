//! Whether the engine did the work that was asked for. If not, its figures are about other work.

use super::outcome::Outcome;

/// What a chat template may add to a prompt.
const TEMPLATE_TOKENS: u64 = 64;

/// Some requests, and their tokens as asked for and as the engine counted them.
#[derive(Default)]
struct Sum {
    requests: u64,
    asked: u64,
    counted: u64,
}

impl Sum {
    fn add(&mut self, asked: u64, counted: u64) {
        self.requests += 1;
        self.asked = self.asked.saturating_add(asked);
        self.counted += counted;
    }
}

#[derive(Default)]
pub(super) struct Work {
    without_usage: u64,
    in_one_piece: u64,
    limited: Sum,
    overlong: Sum,
    short_prompts: Sum,
    long_prompts: Sum,
}

impl Work {
    /// For a request that succeeded.
    pub(super) fn add(&mut self, outcome: &Outcome) {
        let (asked, usage) = (&outcome.asked, outcome.usage);
        self.without_usage += u64::from(usage.output.is_none());
        // One token can be the end of the text, which has no event.
        let has_tokens = outcome.output_tokens() > 2 || !outcome.streamed;
        self.in_one_piece += u64::from(asked.stream && has_tokens && outcome.token_times.len() < 2);
        if let (Some(counted), limit @ 1..) = (usage.output.map(u64::from), asked.output_tokens) {
            self.limited.add(limit, counted.min(limit));
            if counted > limit {
                self.overlong.add(limit, counted);
            }
        }
        if let Some((words, counted)) = asked.prompt_words.zip(usage.prompt.map(u64::from)) {
            if 10 * counted < 9 * words {
                self.short_prompts.add(words, counted);
            } else if counted > words + words / 4 + TEMPLATE_TOKENS {
                self.long_prompts.add(words, counted);
            }
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let count @ 1.. = self.without_usage {
            warnings.push(format!(
                "{count} replies gave no usage, so their events were counted as tokens"
            ));
        }
        if let count @ 1.. = self.in_one_piece {
            warnings.push(format!(
                "{count} replies came in one piece although a stream was asked for, so they have no time per token"
            ));
        }
        let share = self.limited.counted as f64 / self.limited.asked as f64;
        if share < 0.9 {
            let percent = (100.0 * share).floor();
            warnings.push(format!(
                "replies held {percent}% of the tokens asked for; try --ignore-eos"
            ));
        }
        if let Sum {
            requests: count @ 1..,
            asked,
            counted,
        } = self.overlong
        {
            warnings.push(format!(
                "{count} replies were longer than their limit: {counted} tokens where {asked} were asked for"
            ));
        }
        for (sum, cause) in [
            (&self.short_prompts, "it may cut them to its context"),
            (
                &self.long_prompts,
                "its tokenizer or its template makes them longer",
            ),
        ] {
            if let Sum {
                requests: count @ 1..,
                asked,
                counted,
            } = sum
            {
                warnings.push(format!(
                    "the engine counted {counted} tokens in {count} prompts of {asked} words: {cause}"
                ));
            }
        }
        warnings
    }
}
