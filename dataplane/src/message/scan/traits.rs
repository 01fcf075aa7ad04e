//! What a JSON request says that bears on scheduling, in the words of the OpenAI and Anthropic
//! APIs.

use otela_common::{stable_hash, stir};
use smallvec::SmallVec;

/// The previous request of a conversation ended a few messages before this one's end.
const TURN_ENDS_KEPT: usize = 4;

/// Fields by which a router tells vLLM or SGLang which host to dial, whom to serve first, or where;
/// and Ollama's, which unloads a model for everyone.
const ROUTER_FIELDS: [&str; 12] = [
    "bootstrap_host",
    "bootstrap_pair_key",
    "bootstrap_port",
    "bootstrap_room",
    "data_parallel_rank",
    "decode_tp_size",
    "disagg_prefill_dp_rank",
    "ec_transfer_params",
    "keep_alive",
    "kv_transfer_params",
    "priority",
    "routed_dp_rank",
];

/// vLLM takes no longer salt.
const MAX_PARTITION_BYTES: usize = 1 << 10;

/// Where the last elements of an array end, counted from its bracket.
pub(super) type Ends = SmallVec<[usize; TURN_ENDS_KEPT]>;

pub(super) fn note_end(ends: &mut Ends, end: usize) {
    if ends.len() == TURN_ENDS_KEPT {
        ends.remove(0);
    }
    ends.push(end);
}

/// Text is as it stands in the body, escapes included.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Traits<'a> {
    /// The reply is to be streamed, so its first token can be seen.
    pub(crate) streams: bool,
    /// What engines put before the conversation: tools, and a system prompt.
    pub(crate) preamble: [&'a [u8]; 2],
    pub(crate) prompt: &'a [u8],
    pub(crate) turn_ends: Ends,
    /// A hash of its salts and adapters. Prompts that differ in it share no prefix.
    pub(crate) cache_partition: u64,
    pub(crate) previous_response: Option<&'a [u8]>,
    /// It has a `background` that may be true. Engines also take such words as "yes" for that.
    pub(crate) is_background: bool,
    pub(crate) has_request_id: bool,
    /// Its stream is to be silent while the model reasons.
    pub(crate) hides_reasoning: bool,
    /// A field that is not null, and is meant for a router.
    pub(crate) router_field: Option<&'static str>,
    pub(crate) metadata: Option<&'a [u8]>,
    cache_key: Option<&'a [u8]>,
    user: Option<&'a [u8]>,
}

impl<'a> Traits<'a> {
    #[inline(always)]
    pub(super) fn note(&mut self, key: &[u8], value: &'a [u8], ends: &Ends) {
        let text = match value {
            [b'"', text @ .., b'"'] if !text.is_empty() => Some(text),
            _ => None,
        };
        match key {
            b"stream" => self.streams = value.starts_with(b"true"),
            b"tools" => self.preamble[0] = value,
            b"system" | b"instructions" => self.preamble[1] = value,
            b"messages" | b"input" => {
                (self.prompt, self.turn_ends) = (value, Ends::from_slice(ends))
            }
            b"previous_response_id" => self.previous_response = text,
            b"background" => self.is_background = !matches!(value, [b'f' | b'n', ..]),
            b"request_id" => self.has_request_id = true,
            b"prompt_cache_key" => self.cache_key = text,
            b"include_reasoning" => self.hides_reasoning = value.starts_with(b"false"),
            b"user" => self.user = text,
            b"metadata" => self.metadata = Some(value),
            b"model" => {}
            _ if value.starts_with(b"null") => {}
            b"text" | b"input_ids" | b"inputs" if !self.prompt.is_empty() => {}
            // The last three are SGLang's and TGI's. The Responses API has objects under the
            // first two, which are no prompts.
            b"prompt" | b"text" | b"input_ids" | b"inputs" => {
                if matches!(value, [b'"' | b'[', ..]) {
                    (self.prompt, self.turn_ends) = (value, Ends::from_slice(ends));
                }
            }
            b"cache_salt" | b"extra_key" | b"lora" | b"lora_path" => self.partition(key, value),
            _ => {
                let field = ROUTER_FIELDS.iter().find(|name| name.as_bytes() == key);
                self.router_field = self.router_field.or(field.copied());
            }
        }
    }

    /// Notes a field by which engines keep a prompt apart from equal ones.
    #[cold]
    fn partition(&mut self, key: &[u8], value: &[u8]) {
        let value = stable_hash(&value[..value.len().min(MAX_PARTITION_BYTES)]);
        self.cache_partition ^= stir(stable_hash(key) ^ value);
    }

    /// The preamble as engines cache it. They skip the first block of Claude Code's system prompt,
    /// which differs in every request.
    pub(crate) fn cached_preamble(&self) -> [&'a [u8]; 2] {
        let [tools, system] = self.preamble;
        let rest = system.starts_with(b"[").then(|| {
            let start = &system[..system.len().min(128)];
            let block = &system[memchr::memmem::find(start, b"\"x-anthropic-billing-header")?..];
            Some(&block[memchr::memchr(b'}', block)?..])
        });
        [tools, rest.flatten().unwrap_or(system)]
    }

    /// Of all that goes into the model's context.
    pub(crate) fn prompt_bytes(&self) -> usize {
        self.prompt.len() + self.preamble[0].len() + self.preamble[1].len()
    }

    pub(crate) fn session(&self) -> Option<&'a [u8]> {
        self.cache_key.or(self.user)
    }
}
