//! What a route demands of its caller.

use super::table::{Rest, Route};
use crate::http::RequestHead;

/// What a node that joins, and a browser that has yet to ask for the token, must be able to call.
const OPEN_PATHS: [&str; 2] = ["/v1/dnt/bootstraps", "/ui"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Nothing, and no limit applies: a load balancer must always get its answer.
    Health,
    Nothing,
    /// The admin token, unless anonymous callers are served. The API checks writes itself.
    Reading,
    /// A key.
    Forwarding,
    /// The admin token, on a node that forwards only for some.
    PeerApi,
}

impl Need {
    pub(crate) fn of(head: &RequestHead) -> Self {
        let method = head.method();
        match Route::of(method, head.target()) {
            Ok(Route::Health) => Self::Health,
            Ok(Route::Preflight) => Self::Nothing,
            Ok(Route::Api(rest)) => Self::of_api(rest),
            Ok(Route::HasMade(_)) => Self::Reading,
            Ok(route @ Route::Peer { .. }) if route.for_engine(method).is_none() => Self::PeerApi,
            Ok(_) | Err(_) => Self::Forwarding,
        }
    }

    pub(super) fn of_api(rest: Rest<'_>) -> Self {
        match rest.path() {
            "/v1/ready" => Self::Health,
            path if OPEN_PATHS.contains(&path) || path.starts_with("/ui/") => Self::Nothing,
            _ => Self::Reading,
        }
    }
}

impl<'a> Route<'a> {
    /// The service, and what its engine will be asked, if the request is for one.
    pub(super) fn for_engine(self, method: &[u8]) -> Option<(&'a str, Rest<'a>)> {
        match self {
            Self::Service { name, rest } | Self::Local { name, rest } => Some((name, rest)),
            Self::Peer { service, rest, .. } => match (service, Self::of(method, rest.0)) {
                (Some(name), _) => Some((name, rest)),
                (None, Ok(Self::Local { name, rest })) => Some((name, rest)),
                (None, _) => None,
            },
            _ => None,
        }
    }
}
