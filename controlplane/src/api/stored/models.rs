//! `/v1/admin/models`: aliases, fallbacks and private models.

use axum::Json;
use axum::extract::State;
use otela_common::tenants::ModelTerms;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::HttpMethod::{Delete, Get, Put};

use super::Paging;
use crate::api::operation::Operation;
use crate::api::refusal::Refusal;
use crate::api::request::{Body, Parameters, Which};
use crate::store::{Actor, ModelRule, Store};

/// A model's name may have slashes.
const ONE: &str = "/v1/admin/models/{*alias}";
const UNKNOWN: &str = "Nothing is said of that name";

#[derive(Serialize, ToSchema)]
struct ModelRules {
    models: Vec<ModelRule>,
    /// Null on the last page.
    next: Option<String>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::of_store(Get, "/v1/admin/models", list)
            .summary("The aliases and the private models")
            .parameters::<Paging>()
            .reply::<ModelRules>(200, "One page"),
        Operation::of_store(Put, ONE, put)
            .summary("Set the targets, fallbacks and teams of an alias or a private model")
            .body::<ModelTerms>()
            .reply::<ModelRule>(200, "In place of all that was said before"),
        Operation::of_store(Get, ONE, show)
            .summary("The targets, fallbacks and teams of an alias or a private model")
            .reply::<ModelRule>(200, "Its rules")
            .refusal(404, UNKNOWN),
        Operation::of_store(Delete, ONE, delete)
            .summary("Remove an alias, or make a private model public")
            .reply::<ModelRule>(200, "Its last rules")
            .refusal(404, UNKNOWN),
    ]
}

async fn list(
    State(store): State<Store>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<ModelRules>, Refusal> {
    let (models, next) = store.models(&paging.page()?).await?;
    Ok(Json(ModelRules { models, next }))
}

async fn put(
    State(store): State<Store>,
    actor: Actor,
    Which(name): Which,
    Body(terms): Body<ModelTerms>,
) -> Result<Json<ModelRule>, Refusal> {
    Ok(Json(store.put_model(&actor, &name, terms).await?))
}

async fn show(State(store): State<Store>, Which(name): Which) -> Result<Json<ModelRule>, Refusal> {
    Ok(Json(store.model(&name).await?))
}

async fn delete(
    State(store): State<Store>,
    actor: Actor,
    Which(name): Which,
) -> Result<Json<ModelRule>, Refusal> {
    Ok(Json(store.delete_model(&actor, &name).await?))
}
