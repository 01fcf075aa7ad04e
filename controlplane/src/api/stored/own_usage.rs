//! `GET /v1/usage`: what a client's own key has used, and what is left of its limits.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use otela_common::api::Access;
use otela_common::tenants::{Account, Key, Quota, Tenants, TokenBudget};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use utoipa::openapi::HttpMethod::Get;
use utoipa::{IntoParams, ToSchema};

use super::{no_store, usage};
use crate::api::authority::bearer;
use crate::api::operation::Operation;
use crate::api::refusal::Refusal;
use crate::api::request::Parameters;
use crate::store::{Counts, Dimension, Store, Time, UsageRow};
use crate::sync::lock;

const MAX_CALLS: usize = 32;
const MAX_CALLS_OF_A_KEY: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

/// The ID of the key of each call that is open.
static CALLS: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// Clients leave one of the store's three readers to the admin.
static READERS: Semaphore = Semaphore::const_new(2);

/// A call's place among [`CALLS`], so that one key cannot shut out the others.
struct Place<'a>(&'a str);

impl<'a> Place<'a> {
    fn take(key: &'a str) -> Option<Self> {
        let mut calls = lock(&CALLS);
        let its = calls.iter().filter(|it| *it == key).count();
        (calls.len() < MAX_CALLS && its < MAX_CALLS_OF_A_KEY).then(|| {
            calls.push(key.to_owned());
            Self(key)
        })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut calls = lock(&CALLS);
        if let Some(at) = calls.iter().position(|it| it == self.0) {
            calls.swap_remove(at);
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Asked {
    /// Either of model and day, or both with a comma. It is model unless it is given.
    group_by: Option<String>,
    /// The start of the range, which is taken back to a whole hour.
    #[param(value_type = Option<String>)]
    from: Option<Time>,
    /// Its end, which is not part of it, and is taken on to a whole hour.
    #[param(value_type = Option<String>)]
    to: Option<Time>,
}

#[derive(Serialize, ToSchema)]
struct OwnUsage {
    /// Its name.
    key: String,
    key_id: String,
    team: Option<String>,
    expires_at: Option<Time>,
    /// Those that it may ask for; null for all.
    models: Option<Vec<String>>,
    #[serde(flatten)]
    #[schema(inline)]
    total: Counts,
    rows: Vec<UsageRow>,
    limits: Remaining,
    /// These hold too, for its team's keys together.
    team_limits: Option<Remaining>,
}

/// On all heads together. What has no limit is null.
#[derive(Serialize, ToSchema)]
struct Remaining {
    rate: Option<f64>,
    burst: Option<u32>,
    /// Of the burst.
    remaining_requests: Option<u32>,
    concurrency: Option<u32>,
    open_requests: u32,
    token_budget: Option<TokenBudget>,
    /// Neither spent, nor set aside for open requests.
    remaining_tokens: Option<u64>,
    /// When the budget starts again.
    resets_at: Option<Time>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::of_store(Get, "/v1/usage", report)
            .summary("What the caller's key has used, and what is left of its limits")
            .access(Access::Key)
            .parameters::<Asked>()
            .reply::<OwnUsage>(200, "Asking costs nothing of them"),
    ]
}

async fn report(
    State(store): State<Store>,
    (uri, headers): (Uri, HeaderMap),
    asked: Result<Parameters<Asked>, Refusal>,
) -> Result<Json<OwnUsage>, Refusal> {
    let key = caller(&store.head().ok_or_else(no_store)?.tenants, &headers)?;
    let Parameters(Asked { group_by, from, to }) = asked?;
    let mut question = usage::question(&uri, &[Dimension::Model, Dimension::Day], from, to)?;
    question
        .group_by
        .extend(group_by.is_none().then_some(Dimension::Model));
    let _place = Place::take(&key.terms.id).ok_or_else(|| {
        Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too many calls for usage are open",
            "try again in a second",
        )
    })?;
    let read = async {
        let _reader = READERS.acquire().await;
        store.usage_of(&key.terms.id, &question).await.ok()
    };
    // The cause is the operator's business.
    let rows = (tokio::time::timeout(PATIENCE, read).await.ok().flatten()).ok_or_else(|| {
        Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "usage cannot be read just now",
            "try again later",
        )
    })?;
    let mut total = Counts::default();
    rows.iter().for_each(|row| total.add(row.counts));
    let mut limits = key
        .accounts()
        .map(|(account, quota)| remaining(account, quota));
    Ok(Json(OwnUsage {
        key: key.terms.name.clone(),
        key_id: key.terms.id.clone(),
        team: key.team.as_ref().map(|team| team.terms.name.clone()),
        expires_at: key.terms.expires_at.map(|second| Time(second as i64)),
        models: key.models.clone(),
        total,
        rows,
        limits: limits.next().expect("a key has an account"),
        team_limits: limits.next(),
    }))
}

fn caller(tenants: &Tenants, headers: &HeaderMap) -> Result<Arc<Key>, Refusal> {
    let in_header = headers.get("x-api-key").and_then(|it| it.to_str().ok());
    let tokens = [bearer(headers), in_header].into_iter().flatten();
    let mut found = tokens.filter_map(|token| tenants.find(&Sha256::digest(token.trim()).into()));
    let valid = found.find(|(_, end)| end.is_none_or(|end| end as i64 > Time::now().0));
    valid.map(|(key, _)| key).ok_or_else(|| {
        let hint = "send the key as Authorization: Bearer; the admin reads /v1/admin/usage";
        Refusal::new(StatusCode::UNAUTHORIZED, "invalid or missing API key", hint)
    })
}

fn remaining(account: &Account, quota: Quota) -> Remaining {
    let now = Time::now().0;
    let left = account.left(quota, otela_common::ticks(Instant::now()), now as u64);
    Remaining {
        rate: quota.rate.map(|it| it.per_second),
        burst: quota.rate.map(|it| it.burst),
        remaining_requests: left.requests.map(|(count, _)| count),
        concurrency: quota.concurrency,
        open_requests: left.open,
        token_budget: quota.token_budget,
        remaining_tokens: left.tokens.map(|(count, _)| count),
        resets_at: left
            .tokens
            .map(|(_, wait)| Time(now + wait.as_secs() as i64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_has_its_share_of_calls_leaves_room_for_another() {
        let mut open = Vec::from_iter(std::iter::from_fn(|| Place::take("eager")));
        assert_eq!(open.len(), 4);
        assert!(Place::take("other").is_some());
        open.pop();
        assert!(Place::take("eager").is_some());
    }
}
