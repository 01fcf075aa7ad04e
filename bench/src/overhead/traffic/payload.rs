//! The bytes of requests, replies and events. Each carries numbers that let the far end check it.

use std::sync::LazyLock;
use std::time::Instant;

use memchr::memmem;

use crate::overhead::plan::Work;

pub(crate) const MODEL: &str = "llama";
pub(super) const EVENT_BYTES: usize = 120;
pub(super) const DONE: &[u8] = b"data: [DONE]\n\n";

const DIGITS: usize = 12;
const MARK: &str = " order:";
/// Prose with line breaks and quotes, so that a JSON scanner meets escapes about as often as in real prompts.
const PROSE: &str = r#"The tide tables were wrong again, so the harbour master wrote \"check the moon\" on the door. Nobody in the town could say who had printed them, or why they were only ever wrong on market days.\n"#;
const REPLY_START: &str = r#"{"id":"chatcmpl-"#;
const EVENT_START: &str = r#"data: {"object":"chunk","choices":[{"index":0,"delta":{"content":""#;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) fn now_micros() -> u64 {
    EPOCH.elapsed().as_micros() as u64
}

fn put(bytes: &mut [u8], numbers: &[u64]) {
    for (field, mut number) in bytes.chunks_mut(DIGITS).zip(numbers.iter().copied()) {
        for digit in field.iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
    }
}

fn get(bytes: &[u8], field: usize) -> Option<u64> {
    str::from_utf8(bytes.get(field * DIGITS..)?.get(..DIGITS)?)
        .ok()?
        .parse()
        .ok()
}

/// A whole HTTP request whose id can be changed in place.
pub(super) struct Request {
    pub(super) bytes: Vec<u8>,
    id_at: usize,
}

impl Request {
    /// `model` comes after `messages`, so a router has to get through the whole prompt to find it.
    pub(super) fn new(work: &Work, extra_headers: &str) -> Self {
        let start = r#"{"messages":[{"role":"user","content":""#;
        let end = format!(
            r#""}}],"stream":{},"model":"{MODEL}"}}"#,
            work.event_interval.is_some()
        );
        let prompt_bytes = work.body_bytes - start.len() - MARK.len() - 3 * DIGITS - end.len();
        let prompt =
            PROSE.repeat(prompt_bytes / PROSE.len()) + &"x".repeat(prompt_bytes % PROSE.len());
        let mut text = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             {extra_headers}Content-Length: {}\r\n\r\n{start}{prompt}{MARK}",
            work.body_bytes
        );
        let id_at = text.len();
        let interval = work.event_interval.unwrap_or_default().as_micros();
        text += &format!(
            "{:0DIGITS$}{interval:0DIGITS$}{prompt_bytes:0DIGITS$}{end}",
            0
        );
        Self {
            bytes: text.into_bytes(),
            id_at,
        }
    }

    pub(super) fn set_id(&mut self, id: u64) {
        put(&mut self.bytes[self.id_at..], &[id]);
    }
}

/// What a request asks of the backend. It travels inside the prompt, which every router leaves alone.
pub(super) struct Order {
    pub(super) id: u64,
    /// Zero asks for a plain reply.
    pub(super) event_interval_micros: u64,
}

impl Order {
    /// `None` unless the whole prompt arrived.
    pub(super) fn find(body: &[u8]) -> Option<Self> {
        let at = memmem::rfind(body, MARK.as_bytes())?;
        let fields = &body[at + MARK.len()..];
        (at as u64 >= get(fields, 2)?).then_some(Self {
            id: get(fields, 0)?,
            event_interval_micros: get(fields, 1)?,
        })
    }
}

/// Appends the answer to request `id`: about 500 bytes.
pub(super) fn write_reply(out: &mut Vec<u8>, id: u64) {
    let id_at = out.len() + REPLY_START.len();
    out.extend_from_slice(REPLY.as_bytes());
    put(&mut out[id_at..], &[id]);
}

pub(super) static REPLY: LazyLock<String> = LazyLock::new(|| {
    let rest = format!(
        r#"","object":"chat.completion","created":1700000000,"model":"{MODEL}","choices":[{{"index":0,"message":{{"role":"assistant","content":"{PROSE}"}},"logprobs":null,"finish_reason":"stop"}}],"usage":{{"prompt_tokens":200,"completion_tokens":40,"total_tokens":240}}}}"#
    );
    [REPLY_START, &"0".repeat(DIGITS), &rest].concat()
});

/// One event of a stream. The last is sent at time zero.
#[derive(Debug, PartialEq)]
pub(super) struct Event {
    pub(super) stream: u64,
    pub(super) sequence: u64,
    pub(super) sent_micros: u64,
}

impl Event {
    pub(super) fn encode(&self) -> [u8; EVENT_BYTES] {
        const END: &[u8] = b"\"}}]}\n\n";
        let mut bytes = [b'.'; EVENT_BYTES];
        bytes[..EVENT_START.len()].copy_from_slice(EVENT_START.as_bytes());
        put(
            &mut bytes[EVENT_START.len()..],
            &[self.stream, self.sequence, self.sent_micros],
        );
        bytes[EVENT_BYTES - END.len()..].copy_from_slice(END);
        bytes
    }

    /// `None` unless every byte is as the backend wrote it.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let fields = bytes.get(EVENT_START.len()..)?;
        let event = Self {
            stream: get(fields, 0)?,
            sequence: get(fields, 1)?,
            sent_micros: get(fields, 2)?,
        };
        (event.encode() == bytes).then_some(event)
    }
}
