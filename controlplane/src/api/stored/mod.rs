//! The routes that read and change the store. Their handlers know nothing of the node, so a command
//! can run them on a store that it has opened itself.

mod audit;
mod keys;
mod models;
mod own_usage;
mod spreadsheet;
mod teams;
mod usage;

use std::convert::Infallible;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Request, StatusCode};
use otela_common::Origin;
use serde::Deserialize;
use tower::ServiceExt;
use utoipa::IntoParams;

pub use self::usage::UsageReport;
use super::operation::Operation;
use super::refusal::Refusal;
use super::request;
use crate::store::{Actor, Page, Store, StoreError};

/// The header in which a caller says who it acts for. The audit takes its word for it.
pub const ACTOR_HEADER: &str = "x-otela-actor";
const MAX_ACTOR_CHARS: usize = 128;
pub(super) const NO_STORE: &str = "The store is unavailable, or this node has none";

pub(super) fn operations() -> Vec<Operation> {
    let lists = [
        audit::operations,
        keys::operations,
        models::operations,
        own_usage::operations,
        teams::operations,
        usage::operations,
    ];
    let all = lists.iter().flat_map(|list| list());
    all.map(|it| it.refusal(503, NO_STORE)).collect()
}

/// Answers a request for one of those routes, as a head would answer its admin.
pub async fn call_store(
    store: &Store,
    request: Request<String>,
) -> Result<reqwest::Response, axum::Error> {
    let mut router = Router::new();
    for operation in operations() {
        if let Some(handler) = operation.of_store {
            router = router.route(&operation.path, handler);
        }
    }
    let Ok(reply) = router.with_state(store.clone()).oneshot(request).await;
    let (parts, body) = reply.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await?;
    Ok(axum::http::Response::from_parts(parts, body).into())
}

pub(super) fn no_store() -> Refusal {
    let hint = "only a head has one, and it needs store.url or a store.dir that it can write";
    Refusal::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "this node has no store",
        hint,
    )
}

impl From<StoreError> for Refusal {
    fn from(cause: StoreError) -> Self {
        let (text, unavailable) = (cause.to_string(), StatusCode::SERVICE_UNAVAILABLE);
        match cause {
            StoreError::Unavailable(_) => {
                let hint = "heads serve from their last copy meanwhile; try again when it is back";
                Self::new(unavailable, text, hint)
            }
            StoreError::Newer { .. } => {
                Self::new(unavailable, text, "call a head of the later release")
            }
            StoreError::Invalid(field, remedy) => Self::invalid(format!("invalid {field}"), remedy),
            StoreError::Unknown(kind) => {
                let hint = format!("`otela {kind}s list` and GET /v1/admin/{kind}s show them");
                Self::new(StatusCode::NOT_FOUND, text, hint)
            }
            StoreError::Conflict(error, hint) => Self::new(StatusCode::CONFLICT, error, hint),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Actor {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let given = parts.headers.get(ACTOR_HEADER).filter(|it| !it.is_empty());
        let name = given.map_or("admin".into(), |it| String::from_utf8_lossy(it.as_bytes()));
        Ok(Self {
            name: name.chars().take(MAX_ACTOR_CHARS).collect(),
            address: match parts.extensions.get() {
                Some(Origin::Http(addr)) => addr.ip().to_canonical().to_string(),
                _ => String::new(),
            },
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    /// The most entries on a page; 100 unless it is given.
    #[serde(default, deserialize_with = "request::whole")]
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// Only the entries with this in their name, in any case, or whose ID begins with it; in the audit,
    /// those with it in their actor, action or subject. Keys, teams and models then come by name.
    search: Option<String>,
}

impl Paging {
    fn page(self) -> Result<Page, Refusal> {
        Ok(Page {
            after: self.after.unwrap_or_default(),
            limit: request::limit(self.limit)?,
            search: self.search,
        })
    }
}
