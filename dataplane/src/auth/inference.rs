//! What an LLM engine may be asked by anyone but the admin. Pure.
//!
//! Engines also have routes that delete models, load weights or list what others stored, and
//! fields that make them dial a host. A worker adds the engine's key, so they are stopped here.

use crate::message::http::{Known, RequestHeader};
use crate::message::scan::{self, Traits};
use crate::message::{Refusal, is_generated_id, is_plain_id};

/// The routes of vLLM, SGLang, llama.cpp, Ollama and TGI that infer or count tokens. A path must be
/// spelt as it is here, so it does not matter what an engine would make of another spelling.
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
    "/v1/videos",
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

/// The paths of an LLM engine that clients may call besides those that infer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EngineRoutes {
    /// These, and whatever lies below them. None ends in a slash.
    Also(Vec<String>),
    /// Every path.
    All,
}

impl Default for EngineRoutes {
    fn default() -> Self {
        Self::Also(Vec::new())
    }
}

impl EngineRoutes {
    fn allow(&self, path: &str) -> bool {
        let covers = |start: &String| {
            let rest = path.strip_prefix(start.as_str());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        match self {
            Self::Also(paths) => paths.iter().any(covers),
            Self::All => true,
        }
    }
}

/// `path` is the engine's.
pub(super) fn check_route(
    header: &RequestHeader,
    path: &str,
    further: &EngineRoutes,
) -> Result<(), Refusal> {
    let method = if header.is_websocket {
        b"POST"
    } else {
        header.method()
    };
    if !is_for_clients(method, path) && !further.allow(path) {
        return Err(Refusal::new(
            403,
            "route_not_allowed",
            "this route of the engine is not open to clients",
            "clients can infer and count tokens; the operator can list further paths in \
             security.engine_routes",
        ));
    }
    Ok(())
}

pub(super) fn check_fields(
    header: &RequestHeader,
    body: &[u8],
    traits: Option<&Traits<'_>>,
) -> Result<(), Refusal> {
    if let Some(name) = header.field(Known::ForRouter) {
        return Err(for_routers("header", &String::from_utf8_lossy(name)));
    }
    // Python reads JSON in UTF-16 and UTF-32 too, where no field would be found here.
    let is_padding = |byte: &&u8| matches!(byte, 0 | 0xFE | 0xFF) || byte.is_ascii_whitespace();
    if !scan::is_utf_8(body) && body.iter().find(|byte| !is_padding(byte)) == Some(&b'{') {
        let hint = "send JSON as UTF-8";
        return Err(Refusal::new(
            400,
            "invalid_body",
            "the body is not UTF-8",
            hint,
        ));
    }
    // Whatever the content type claims, since not every engine looks at that.
    let is_form = header
        .field(Known::ContentType)
        .is_some_and(scan::is_multipart);
    let router_field = match traits {
        Some(traits) if !is_form => traits.router_field,
        _ => scan::find(&[], b"", body, "").1.router_field,
    };
    match router_field {
        Some(name) => Err(for_routers("field", name)),
        None => Ok(()),
    }
}

/// vLLM and SGLang store a response under its `request_id`, in place of any that has that ID.
pub(super) fn check_chosen_id(body: &[u8]) -> Result<(), Refusal> {
    let (ids, _) = scan::find(&["request_id".to_owned()], b"", body, "");
    if ids
        .iter()
        .any(|id| id.as_str().is_some_and(|id| is_generated_id(id.as_bytes())))
    {
        let error = "the field request_id cannot start with resp_";
        let hint = "leave it out, and the engine names the response";
        return Err(Refusal::new(400, "field_not_allowed", error, hint));
    }
    Ok(())
}

fn for_routers(kind: &str, name: &str) -> Refusal {
    let error = format!("the {kind} {name} is meant for a router, and not for its clients");
    let hint = "leave it out; only the admin token may send it";
    Refusal::new(400, "field_not_allowed", error, hint)
}

/// Whether a `POST` to `path` leaves nothing running. That for a video starts a job.
pub(crate) fn only_infers(path: &str) -> bool {
    let path = path.strip_suffix('/').unwrap_or(path);
    INFERENCE.contains(&path) && path != "/v1/videos"
}

/// Whether `path` is one of the engines' own routes that generate text.
pub(super) fn generates_natively(path: &str) -> bool {
    let path = path.strip_suffix('/').unwrap_or(path);
    matches!(
        path,
        "/api/chat"
            | "/api/generate"
            | "/completion"
            | "/generate"
            | "/generate_stream"
            | "/infill"
            | "/v1/chat/completions/batch"
    )
}

/// SGLang also takes an adapter's name here, where no list of models would see it.
pub(super) fn check_adapter(body: &[u8]) -> Result<(), Refusal> {
    match scan::member(b"lora_path", body).map(<[u8]>::trim_ascii) {
        None | Some(b"null") => Ok(()),
        Some(_) => {
            let error = "the field lora_path is not open to this key";
            Err(Refusal::new(
                400,
                "field_not_allowed",
                error,
                "name the adapter as the model",
            ))
        }
    }
}

fn is_for_clients(method: &[u8], path: &str) -> bool {
    let path = path.strip_suffix('/').unwrap_or(path);
    if method == b"POST" && INFERENCE.contains(&path) {
        return true;
    }
    let mut segments = path.strip_prefix("/v1/").unwrap_or_default().splitn(3, '/');
    let [kind, id, action] = std::array::from_fn(|_| segments.next());
    match (method, kind.unwrap_or_default(), id, action) {
        (b"GET" | b"HEAD", "models", ..) | (b"GET", "audio", Some("voices"), None) => true,
        // Whose these are is checked by their ID. Nobody may list them.
        (b"GET" | b"DELETE", "responses" | "videos", Some(id), None)
        | (b"GET", "responses", Some(id), Some("input_items"))
        | (b"POST", "responses", Some(id), Some("cancel"))
        | (b"GET" | b"HEAD", "videos" | "images", Some(id), Some("content")) => {
            is_plain_id(id.as_bytes())
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_is_open_only_with_its_own_method_and_spelling() {
        let is_open = |line: &str| {
            let (method, path) = line.split_once(' ').unwrap();
            is_for_clients(method.as_bytes(), path)
        };
        for line in [
            "POST /v1/chat/completions/",
            "POST /api/generate",
            "GET /v1/models/a/b",
            "DELETE /v1/videos/7f-3",
            "GET /v1/videos/v_1/content",
            "POST /v1/responses/resp_1/cancel",
        ] {
            assert!(is_open(line), "{line}");
        }
        for line in [
            "GET /v1/chat/completions",
            "DELETE /v1/models/m",
            "GET /v1/videos",
            "GET /v1/videos/",
            "GET /v1/videos//",
            "GET /v1/videos/.",
            "GET /v1/videos/%2F",
            "GET /v1/videos/a;b",
            "POST /v1/videos/a/remix",
            "POST /v1/chat/completions/x",
            "POST //v1/chat/completions",
            "POST /v1/audio/voices",
            "POST ",
        ] {
            assert!(!is_open(line), "{line}");
        }
    }

    #[test]
    fn a_further_path_covers_whole_segments() {
        let routes = EngineRoutes::Also(vec!["/v1/files".to_owned()]);
        let paths = ["/v1/files", "/v1/files/a", "/v1/files2", "/v1"];
        assert_eq!(paths.map(|it| routes.allow(it)), [true, true, false, false]);
    }
}
