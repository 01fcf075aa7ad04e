//! `/v1/admin/keys`.

use axum::Json;
use axum::extract::State;
use otela_common::scalars;
use serde::{Deserialize, Serialize};
use utoipa::openapi::HttpMethod::{Delete, Get, Patch, Post};
use utoipa::{IntoParams, ToSchema};

use super::Paging;
use crate::api::operation::Operation;
use crate::api::refusal::Refusal;
use crate::api::request::{self, Body, Object, Parameters, Which};
use crate::store::{Actor, Key, KeyTerms, Store};

const ALL: &str = "/v1/admin/keys";
const ONE: &str = "/v1/admin/keys/{id}";
const UNKNOWN: &str = "No key has that ID or name";

#[derive(Serialize, ToSchema)]
struct Keys {
    keys: Vec<Key>,
    /// Null on the last page.
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// Only the keys of the team with this name or ID.
    team: Option<String>,
    /// Only those that are revoked, or only those that are not.
    #[param(inline)]
    state: Option<KeyState>,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum KeyState {
    Live,
    Revoked,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rotation {
    /// How long the old secret goes on working.
    #[serde(default)]
    #[schema(required)]
    overlap: Option<Length>,
}

/// Seconds, or a time with its unit such as `24h`.
#[derive(Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "write a time such as 24h, or 0s to end the old secret now"
)]
enum Length {
    Seconds(u32),
    Text(String),
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::of_store(Post, ALL, create)
            .summary("Make an API key")
            .body::<KeyTerms>()
            .reply::<Key>(200, "With the key itself, which is never shown again")
            .refusal(409, "The name is taken"),
        Operation::of_store(Get, ALL, list)
            .summary("The API keys, also those that are revoked")
            .parameters::<Paging>()
            .parameters::<Filter>()
            .reply::<Keys>(200, "One page"),
        Operation::of_store(Get, ONE, show)
            .summary("One key, by its ID or name")
            .reply::<Key>(200, "Its terms")
            .refusal(404, UNKNOWN),
        Operation::of_store(Patch, ONE, update)
            .summary("Change a key's name, team or limits; null clears a field")
            .body::<KeyTerms>()
            .reply::<Key>(200, "Its terms, now")
            .refusal(404, UNKNOWN)
            .refusal(409, "It is revoked, or the name is taken"),
        Operation::of_store(Delete, ONE, revoke)
            .summary("Revoke a key for good, which also ends its open requests")
            .reply::<Key>(200, "Its last terms")
            .refusal(404, UNKNOWN),
        Operation::of_store(Post, "/v1/admin/keys/{id}/rotate", rotate)
            .summary("Give a key a new secret; its ID, limits and usage stay")
            .body::<Rotation>()
            .reply::<Key>(200, "With the new key, which is never shown again")
            .refusal(404, UNKNOWN)
            .refusal(409, "It is revoked, or has too many secrets"),
    ]
}

async fn create(
    State(store): State<Store>,
    actor: Actor,
    Body(terms): Body<KeyTerms>,
) -> Result<Json<Key>, Refusal> {
    Ok(Json(store.create_key(&actor, terms).await?))
}

async fn list(
    State(store): State<Store>,
    Parameters(mut query): Parameters<serde_json::Map<String, serde_json::Value>>,
) -> Result<Json<Keys>, Refusal> {
    let filter = ["team", "state"].map(|name| query.remove_entry(name));
    let Filter { team, state } = request::read(filter.into_iter().flatten().collect())?;
    let is_live = state.map(|it| it == KeyState::Live);
    let page = request::read::<Paging>(query)?.page()?;
    let (keys, next) = store.keys(&page, team.as_deref(), is_live).await?;
    Ok(Json(Keys { keys, next }))
}

async fn show(State(store): State<Store>, Which(which): Which) -> Result<Json<Key>, Refusal> {
    Ok(Json(store.key(&which).await?))
}

async fn update(
    State(store): State<Store>,
    actor: Actor,
    Which(which): Which,
    Object(patch): Object,
) -> Result<Json<Key>, Refusal> {
    request::read::<KeyTerms>(patch.clone())?;
    Ok(Json(store.update_key(&actor, &which, patch).await?))
}

async fn revoke(
    State(store): State<Store>,
    actor: Actor,
    Which(which): Which,
) -> Result<Json<Key>, Refusal> {
    Ok(Json(store.revoke_key(&actor, &which).await?))
}

async fn rotate(
    State(store): State<Store>,
    actor: Actor,
    Which(which): Which,
    Body(rotation): Body<Rotation>,
) -> Result<Json<Key>, Refusal> {
    let overlap = scalars::time(&match rotation.overlap {
        Some(Length::Seconds(seconds)) => format!("{seconds}s"),
        Some(Length::Text(text)) => text,
        None => String::new(),
    });
    let overlap = overlap.map_err(|remedy| Refusal::invalid("invalid overlap", remedy))?;
    Ok(Json(store.rotate_key(&actor, &which, overlap).await?))
}
