//! What a method and a path ask for.

use otela_common::is_service_name;
use percent_encoding::percent_decode_str;

use super::refusal::{Refusal, Style};
use crate::responses::ResponseKey;

/// The service that is also served at the root.
pub(super) const LLM: &str = "llm";

/// First segments after `/v1/` that belong to an engine's inference API. An engine's other paths
/// are reached only by naming the service.
const ROOT_SEGMENTS: &[&str] = &[
    "chat",
    "completions",
    "embeddings",
    "responses",
    "messages",
    "audio",
    "images",
    "videos",
    "moderations",
    "realtime",
    "rerank",
    "reranking",
    "score",
    "classify",
    "decisions",
    "tokenize",
    "detokenize",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route<'a> {
    Preflight,
    Health,
    /// The mesh's models, or the one with this percent-encoded ID. `rest` is for a worker, if the
    /// client names one by its group.
    Models {
        id: Option<&'a str>,
        rest: Rest<'a>,
    },
    /// Any worker of the service.
    Service {
        name: &'a str,
        rest: Rest<'a>,
    },
    /// This node's own engine.
    Local {
        name: &'a str,
        rest: Rest<'a>,
    },
    /// One peer's engine, or without `service` its API.
    Peer {
        id: &'a str,
        service: Option<&'a str>,
        rest: Rest<'a>,
    },
    /// Asks whether this node's engines made a stored response.
    HasMade(ResponseKey),
    /// The control plane's API.
    Api(Rest<'a>),
}

/// What follows a route's prefix: a path, a query, both or neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rest<'a>(pub(super) &'a str);

impl<'a> Rest<'a> {
    /// The pieces of the target that is sent to `service` on a peer, or with `None` as it is.
    pub(super) fn target(self, service: Option<&'a str>) -> [&'a str; 4] {
        let slash = if self.0.starts_with('/') { "" } else { "/" };
        match service {
            Some(name) => ["/v1/_service/", name, slash, self.0],
            None => ["", "", slash, self.0],
        }
    }

    pub(super) fn query(self) -> &'a str {
        self.0.split_once('?').map_or("", |(_, query)| query)
    }

    /// The segment after `/v1/responses`, which is empty if there is none.
    pub(super) fn after_responses(self) -> Option<&'a str> {
        let rest = self.0.strip_prefix("/v1/responses")?;
        (rest.is_empty() || rest.starts_with(['/', '?'])).then(|| Self(rest).next().0)
    }

    /// The segment after `/v1/videos` or `/v1/images`, which is empty if there is none.
    pub(super) fn after_media(self) -> Option<&'a str> {
        let rest = (self.0.strip_prefix("/v1/videos")).or(self.0.strip_prefix("/v1/images"))?;
        (rest.is_empty() || rest.starts_with(['/', '?'])).then(|| Self(rest).next().0)
    }

    pub(super) fn path(self) -> &'a str {
        self.0.split_once('?').map_or(self.0, |(path, _)| path)
    }

    /// Splits off the first segment.
    fn next(self) -> (&'a str, Self) {
        let text = self.0.strip_prefix('/').unwrap_or(self.0);
        let end = text.bytes().position(|byte| matches!(byte, b'/' | b'?'));
        let (segment, rest) = text.split_at(end.unwrap_or(text.len()));
        (segment, Self(rest))
    }

    fn service(self) -> Result<(&'a str, Self), Refusal> {
        match self.next() {
            (name, rest) if is_service_name(name) => Ok((name, rest)),
            (name, _) => Err(Refusal::invalid_service(name)),
        }
    }
}

impl<'a> Route<'a> {
    pub(super) fn of(method: &[u8], target: &'a str) -> Result<Self, Refusal> {
        match method {
            b"OPTIONS" => return Ok(Self::Preflight),
            b"CONNECT" | b"TRACE" => return Err(Refusal::method_not_allowed()),
            _ => {}
        }
        let whole = Rest(target);
        if !target.starts_with('/') || climbs(whole.path()) {
            return Err(Refusal::invalid_path());
        }
        let ("v1", after_version) = whole.next() else {
            return Ok(Self::Api(whole));
        };
        let reads = matches!(method, b"GET" | b"HEAD");
        let llm = |rest: Rest<'a>| match rest.path().strip_prefix("/v1/models") {
            Some("" | "/") if reads => Self::Models { id: None, rest },
            Some(id) if reads && id.starts_with('/') => Self::Models {
                id: Some(&id[1..]),
                rest,
            },
            _ => Self::Service { name: LLM, rest },
        };
        Ok(match after_version.next() {
            ("service", rest) => match rest.service()? {
                (LLM, rest) => llm(rest),
                (name, rest) => Self::Service { name, rest },
            },
            ("_service", rest) => {
                let (name, rest) = rest.service()?;
                Self::Local { name, rest }
            }
            ("p2p", rest) => {
                let (id, rest) = rest.next();
                Self::Peer {
                    id,
                    service: None,
                    rest,
                }
            }
            ("p2p-service", rest) => {
                let (id, rest) = rest.next();
                let (name, rest) = rest.service()?;
                Self::Peer {
                    id,
                    service: Some(name),
                    rest,
                }
            }
            ("_responses", rest) if reads => match u64::from_str_radix(rest.next().0, 16) {
                Ok(key) => Self::HasMade(ResponseKey(key)),
                Err(_) => Self::Api(whole),
            },
            ("health", rest) if reads && rest.path().is_empty() => Self::Health,
            ("models", _) if reads => llm(whole),
            (segment, _) if ROOT_SEGMENTS.contains(&segment) => Self::Service {
                name: LLM,
                rest: whole,
            },
            _ => Self::Api(whole),
        })
    }

    /// Whether the request is work for an engine or a peer, which a draining node refuses.
    pub(super) fn is_forwarded(self) -> bool {
        matches!(
            self,
            Self::Service { .. } | Self::Local { .. } | Self::Peer { .. }
        )
    }
}

impl Style {
    /// OpenAI's clients call the root routes, and expect its errors there.
    pub(crate) fn of(target: &str) -> Self {
        let ("v1", rest) = Rest(target).next() else {
            return Self::Plain;
        };
        match rest.next().0 {
            segment if segment == "models" || ROOT_SEGMENTS.contains(&segment) => Self::OpenAi,
            _ => Self::Plain,
        }
    }
}

/// Whether a server could read a `..` segment in `path`, and so leave the prefix that we checked.
fn climbs(path: &str) -> bool {
    if memchr::memchr2(b'.', b'%', path.as_bytes()).is_none() {
        return false;
    }
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    // Some servers first cut off a segment's parameters, a fragment, or all behind a NUL.
    segments.any(|segment| {
        matches!(
            segment,
            [b'.', b'.'] | [b'.', b'.', b';' | b'#' | b'?' | 0, ..]
        )
    })
}
