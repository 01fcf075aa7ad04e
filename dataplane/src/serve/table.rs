//! The URL table: what a method and a path ask for, and what that demands of the caller.

use percent_encoding::percent_decode_str;

use crate::auth::{self, AuthConfig, Permission};
use crate::message::{LLM, Refusal, ResponseKey, Subpath};

/// First segments after `/v1/` that belong to an engine's inference API. These, and the paths outside
/// `/v1/` that infer, are the root routes. An engine's other paths are reached by naming the service.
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
pub(crate) enum Route<'a> {
    Preflight,
    Health,
    /// The mesh's models, or the one with this percent-encoded ID. `rest` is for a worker, if the
    /// client names one by its group.
    Models {
        id: Option<&'a str>,
        rest: Subpath<'a>,
    },
    /// Any worker of the service.
    Service {
        name: &'a str,
        rest: Subpath<'a>,
    },
    /// This node's own engine.
    Local {
        name: &'a str,
        rest: Subpath<'a>,
    },
    /// One peer's engine, or without `service` its API.
    Peer {
        id: &'a str,
        service: Option<&'a str>,
        rest: Subpath<'a>,
    },
    /// Asks whether this node's engines made a stored response.
    HasMade(ResponseKey),
    /// The control plane's API.
    Api(Subpath<'a>),
}

impl<'a> Route<'a> {
    pub(crate) fn of(method: &[u8], target: &'a str) -> Result<Self, Refusal> {
        match method {
            b"OPTIONS" => return Ok(Self::Preflight),
            b"CONNECT" | b"TRACE" => return Err(Refusal::method_not_allowed()),
            _ => {}
        }
        let whole = Subpath::new(target);
        if !target.starts_with('/') || climbs(whole.path()) {
            return Err(Refusal::invalid_path());
        }
        // Some engines would answer a trailing slash with a redirect, and others with 404.
        let root = Self::Service {
            name: LLM,
            rest: whole.without_last_slash(),
        };
        let ("v1", after_version) = whole.next() else {
            return Ok(match method == b"POST" && auth::only_infers(whole.path()) {
                true => root,
                false => Self::Api(whole),
            });
        };
        let reads = matches!(method, b"GET" | b"HEAD");
        let llm = |rest: Subpath<'a>| match rest.path().strip_prefix("/v1/models") {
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
            (segment, _) if ROOT_SEGMENTS.contains(&segment) => root,
            _ => Self::Api(whole),
        })
    }

    /// Whether the request is work for an engine or a peer, which a draining node refuses.
    pub(crate) fn is_forwarded(self) -> bool {
        matches!(
            self,
            Self::Service { .. } | Self::Local { .. } | Self::Peer { .. }
        )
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

pub(super) fn is_root(target: &str) -> bool {
    let ("v1", rest) = Subpath::new(target).next() else {
        return auth::only_infers(Subpath::new(target).path());
    };
    rest.next().0 == "models" || ROOT_SEGMENTS.contains(&rest.next().0)
}

impl<'a> Route<'a> {
    /// The service, and what its engine will be asked, if the request is for one.
    pub(super) fn for_engine(self, method: &[u8]) -> Option<(&'a str, Subpath<'a>)> {
        match self {
            Self::Service { name, rest } | Self::Local { name, rest } => Some((name, rest)),
            Self::Peer { service, rest, .. } => match (service, Self::of(method, rest.as_str())) {
                (Some(name), _) => Some((name, rest)),
                (None, Ok(Self::Local { name, rest })) => Some((name, rest)),
                (None, _) => None,
            },
            _ => None,
        }
    }
}

/// What a request for `route` demands of its caller. One that has no route counts as forwarded.
pub(crate) fn permission_for(
    config: &AuthConfig,
    route: Option<Route<'_>>,
    method: &[u8],
) -> Permission {
    match route {
        Some(Route::Health) => Permission::Health,
        Some(Route::Preflight) => Permission::Nothing,
        Some(Route::Api(rest)) => config.permission_for_api(rest.path()),
        Some(Route::HasMade(_)) => Permission::Reading,
        Some(route @ Route::Peer { .. }) if route.for_engine(method).is_none() => {
            Permission::PeerApi
        }
        _ => Permission::Forwarding,
    }
}
