//! `/v1/admin/teams`.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::HttpMethod::{Delete, Get, Patch, Post};

use super::Paging;
use crate::api::operation::Operation;
use crate::api::refusal::Refusal;
use crate::api::request::{self, Body, Object, Parameters, Which};
use crate::store::{Actor, Store, Team, TeamTerms};

const ALL: &str = "/v1/admin/teams";
const ONE: &str = "/v1/admin/teams/{id}";
const UNKNOWN: &str = "No team has that ID or name";

#[derive(Serialize, ToSchema)]
struct Teams {
    teams: Vec<Team>,
    /// Null on the last page.
    next: Option<String>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::of_store(Post, ALL, create)
            .summary("Make a team, whose limits hold for its keys together")
            .body::<TeamTerms>()
            .reply::<Team>(200, "With its ID")
            .refusal(409, "The name is taken"),
        Operation::of_store(Get, ALL, list)
            .summary("The teams")
            .parameters::<Paging>()
            .reply::<Teams>(200, "One page"),
        Operation::of_store(Get, ONE, show)
            .summary("One team, by its ID or name")
            .reply::<Team>(200, "Its terms")
            .refusal(404, UNKNOWN),
        Operation::of_store(Patch, ONE, update)
            .summary("Change a team's name or limits; null clears a field")
            .body::<TeamTerms>()
            .reply::<Team>(200, "Its terms, now")
            .refusal(404, UNKNOWN)
            .refusal(409, "The name is taken"),
        Operation::of_store(Delete, ONE, delete)
            .summary("Delete a team; its usage stays")
            .reply::<Team>(200, "Its last terms")
            .refusal(404, UNKNOWN)
            .refusal(409, "It has keys that are not revoked"),
    ]
}

async fn create(
    State(store): State<Store>,
    actor: Actor,
    Body(terms): Body<TeamTerms>,
) -> Result<Json<Team>, Refusal> {
    Ok(Json(store.create_team(&actor, terms).await?))
}

async fn list(
    State(store): State<Store>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<Teams>, Refusal> {
    let (teams, next) = store.teams(&paging.page()?).await?;
    Ok(Json(Teams { teams, next }))
}

async fn show(State(store): State<Store>, Which(which): Which) -> Result<Json<Team>, Refusal> {
    Ok(Json(store.team(&which).await?))
}

async fn update(
    State(store): State<Store>,
    actor: Actor,
    Which(which): Which,
    Object(patch): Object,
) -> Result<Json<Team>, Refusal> {
    request::read::<TeamTerms>(patch.clone())?;
    Ok(Json(store.update_team(&actor, &which, patch).await?))
}

async fn delete(
    State(store): State<Store>,
    actor: Actor,
    Which(which): Which,
) -> Result<Json<Team>, Refusal> {
    Ok(Json(store.delete_team(&actor, &which).await?))
}
