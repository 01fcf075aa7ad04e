//! The request that is being dispatched, and how often it may run.

use std::rc::Rc;

use super::constraints::number;
use crate::dispatch::machine::Repetition;
use crate::http::{Known, RequestHead};
use crate::route::table::{LLM, Rest};
use crate::route::{Refusal, Request};
use crate::shard::Shard;

/// The routes of vLLM, SGLang, llama.cpp, Ollama and TGI that only infer or count tokens.
const INFERENCE: &[&str] = &[
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/embeddings",
    "/v1/audio/speech",
    "/v1/audio/speech/stream",
    "/v1/audio/transcriptions",
    "/v1/audio/translations",
    "/v1/chat/completions/batch",
    "/v1/chat/completions/input_tokens",
    "/v1/classify",
    "/v1/decisions",
    "/v1/detokenize",
    "/v1/images/edits",
    "/v1/images/generations",
    "/v1/images/variations",
    "/v1/messages/count_tokens",
    "/v1/moderations",
    "/v1/realtime",
    "/v1/rerank",
    "/v1/reranking",
    "/v1/responses/compact",
    "/v1/responses/input_tokens",
    "/v1/score",
    "/v1/tokenize",
    "/v1/videos/sync",
    "/v2/embed",
    "/v2/rerank",
    "/api/chat",
    "/api/embed",
    "/api/embeddings",
    "/api/generate",
    "/chat/completions",
    "/chat_tokenize",
    "/classify",
    "/completion",
    "/completions",
    "/detokenize",
    "/embed",
    "/embedding",
    "/embeddings",
    "/encode",
    "/generate",
    "/generate_stream",
    "/infill",
    "/pooling",
    "/rerank",
    "/reranking",
    "/score",
    "/tokenize",
];

/// A request, and the service and path that it is for.
pub(in crate::route) struct Target<'a> {
    pub(in crate::route) shard: &'a Rc<Shard>,
    pub(in crate::route) request: &'a Request,
    pub(in crate::route) service: &'a str,
    pub(in crate::route) rest: Rest<'a>,
}

impl Target<'_> {
    pub(super) fn is_repeatable(&self) -> bool {
        is_repeatable(&self.request.head, self.service, self.rest)
    }

    pub(super) fn repetition(&self) -> Result<Repetition, Refusal> {
        let head = &self.request.head;
        let race = number(head, Known::Race).ok_or_else(Refusal::invalid_race)?;
        Ok(match head.method() {
            _ if !self.is_repeatable() => Repetition::Never,
            b"POST" | b"GET" if !head.is_websocket => Repetition::AtOnce { race },
            _ => Repetition::InTurn,
        })
    }
}

/// Whether running a request twice costs only time. An LLM engine also stores files, starts jobs
/// and loads adapters. Of other services we know nothing, and `routing.retry_after_send` decides.
pub(in crate::route) fn is_repeatable(head: &RequestHead, service: &str, rest: Rest<'_>) -> bool {
    match head.method() {
        _ if service != LLM => true,
        b"POST" => INFERENCE.contains(&rest.path().trim_end_matches('/')),
        method => matches!(method, b"GET" | b"HEAD"),
    }
}
