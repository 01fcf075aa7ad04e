//! Reads the token counts that a reply reports, in the words of the OpenAI and Anthropic APIs or of
//! an engine's own.

use memchr::memmem::Finder;

use super::api::Api;
use super::json::{self, Needle};
use crate::Usage;

static KEY_END: Needle = Needle::new(|| Finder::new(b"_tokens\""));
static USAGE: Needle = Needle::new(|| Finder::new(b"\"usage\""));
static OUTPUT: Needle = Needle::new(|| Finder::new(b"\"output_tokens\""));
/// The counts of the prompt and of the answer in Ollama's, llama.cpp's and TGI's own routes.
static NATIVE_PROMPT: [Needle; 2] = [
    Needle::new(|| Finder::new(b"\"prompt_eval_count\"")),
    Needle::new(|| Finder::new(b"\"tokens_evaluated\"")),
];
static NATIVE_COMPLETION: [Needle; 3] = [
    Needle::new(|| Finder::new(b"\"eval_count\"")),
    Needle::new(|| Finder::new(b"\"tokens_predicted\"")),
    Needle::new(|| Finder::new(b"\"generated_tokens\"")),
];
/// Longer than a key with its number.
const SEAM_BYTES: usize = 64;

/// Whether it reports, in the words of the Responses and Messages APIs, that nothing was generated.
pub(super) fn has_no_output(data: &[u8]) -> bool {
    json::values(&OUTPUT, data).last().and_then(json::number) == Some(0)
}

/// One reply's counts. The last of each kind wins, since some engines report running totals.
#[derive(Debug, Default)]
pub struct UsageReader {
    /// It is a whole message, which repeats the JSON that a model wrote for a tool. Only what follows
    /// the last `usage` then counts.
    has_foreign_json: bool,
    has_usage: bool,
    is_native: bool,
    counts: Counts,
    /// The end of the last piece, if it may have stopped in the middle of a count.
    seam: Option<Box<[u8]>>,
}

#[derive(Debug, Default)]
struct Counts {
    /// `prompt_tokens`, which includes what was cached.
    prompt: u32,
    /// `input_tokens`. In the Messages API it leaves out the next two.
    input: u32,
    cache_read: u32,
    cache_written: u32,
    cached: u32,
    completion: u32,
}

impl UsageReader {
    /// For the reply to a request for `api`.
    pub fn new(api: Option<Api>) -> Self {
        Self {
            has_foreign_json: api == Some(Api::Messages),
            is_native: api == Some(Api::Other),
            ..Self::default()
        }
    }

    /// Takes an event's data, or a part of it.
    pub fn feed_event(&mut self, data: &[u8], is_last: bool) {
        // The Messages API streams tools' inputs as strings, and spreads its counts over two events.
        self.has_foreign_json = false;
        self.feed(data, is_last);
    }

    /// Takes a piece of a body that is no stream.
    pub fn feed(&mut self, piece: &[u8], is_last: bool) {
        let mut joined = self.seam.take().map_or_else(Vec::new, Vec::from);
        if !joined.is_empty() {
            joined.extend_from_slice(&piece[..piece.len().min(SEAM_BYTES)]);
            self.read(&joined);
        }
        self.read(piece);
        if !is_last {
            let text = if joined.len() > piece.len() && piece.len() < SEAM_BYTES {
                &joined
            } else {
                piece
            };
            self.seam = Some(text[text.len().saturating_sub(SEAM_BYTES)..].into());
        }
    }

    /// What the reply has reported so far.
    pub fn usage(&self) -> Option<Usage> {
        self.counts.usage()
    }

    fn read(&mut self, mut text: &[u8]) {
        if self.has_foreign_json {
            if let Some(usage) = json::values(&USAGE, text).last() {
                (text, self.counts) = (usage, Counts::default());
                self.has_usage = !usage.starts_with(b"n");
            }
            if !self.has_usage {
                return;
            }
        }
        self.counts.read(text);
        if self.is_native {
            self.counts.read_native(text);
        }
    }
}

impl Counts {
    fn usage(&self) -> Option<Usage> {
        let from_cache = self.cache_read.saturating_add(self.cache_written);
        let usage = Usage {
            prompt: match self.prompt {
                0 => self.input.saturating_add(from_cache),
                prompt => prompt,
            },
            completion: self.completion,
            cached: self.cached.max(self.cache_read),
        };
        (usage != Usage::default()).then_some(usage)
    }

    #[cold]
    fn read_native(&mut self, text: &[u8]) {
        let last = |keys: &'static [Needle]| {
            (keys.iter()).find_map(|key| json::values(key, text).filter_map(json::number).last())
        };
        self.prompt = last(&NATIVE_PROMPT).unwrap_or(self.prompt);
        self.completion = last(&NATIVE_COMPLETION).unwrap_or(self.completion);
    }

    fn read(&mut self, text: &[u8]) {
        for at in KEY_END.find_iter(text) {
            let is = |name: &[u8]| text[..at].ends_with(name);
            let count = if is(b"\"prompt") {
                &mut self.prompt
            } else if is(b"\"completion") || is(b"\"output") {
                &mut self.completion
            } else if is(b"\"input") {
                &mut self.input
            } else if is(b"\"cached") {
                &mut self.cached
            } else if is(b"\"cache_read_input") {
                &mut self.cache_read
            } else if is(b"\"cache_creation_input") {
                &mut self.cache_written
            } else {
                continue;
            };
            let value = json::value_after(&text[at + KEY_END.needle().len()..]);
            *count = value.and_then(json::number).unwrap_or(*count);
        }
    }
}
