//! `GET /v1/admin/audit`.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::HttpMethod::Get;

use super::Paging;
use crate::api::operation::Operation;
use crate::api::refusal::Refusal;
use crate::api::request::Parameters;
use crate::store::{AuditEntry, Store};

#[derive(Serialize, ToSchema)]
struct Audit {
    entries: Vec<AuditEntry>,
    /// Null on the last page.
    next: Option<String>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::of_store(Get, "/v1/admin/audit", list)
            .summary("Who changed what in the store, and when")
            .parameters::<Paging>()
            .reply::<Audit>(200, "One page, the newest first"),
    ]
}

async fn list(
    State(store): State<Store>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<Audit>, Refusal> {
    let (entries, next) = store.audit(&paging.page()?).await?;
    Ok(Json(Audit { entries, next }))
}
