//! `POST /v1/admin/declare`: a fleet names the models that it starts when they are asked for.
//!
//! They go into this head's record, so every head learns of them. They lapse unless the call is
//! repeated, since nobody starts them once the fleet's watcher is gone.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::operation::Operation;
use super::refusal::Refusal;
use super::request::Body;
use crate::node::Node;

const MAX_FLEETS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Declaration {
    pub fleet: String,
    pub models: BTreeSet<String>,
    /// How long it holds.
    pub seconds: u32,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::post("/v1/admin/declare", declare)
            .summary("List a fleet's models, also while they have no worker")
            .admin()
            .for_heads()
            .body::<Declaration>()
            .reply::<Declaration>(200, "It replaces that fleet's last one")
            .refusal(400, "The names are too many or too long"),
    ]
}

async fn declare(
    State(node): State<Node>,
    Body(declaration): Body<Declaration>,
) -> Result<Json<Declaration>, Refusal> {
    let Declaration { fleet, models, .. } = &declaration;
    if (models.iter().chain([fleet])).any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
        let hint = format!("write 1 to {MAX_NAME_BYTES} bytes for each name");
        return Err(Refusal::invalid("invalid name", hint));
    }
    let now = Instant::now();
    let until = now + Duration::from_secs(declaration.seconds.into());
    let edited = node.edit(|local| {
        (local.declared).insert(fleet.clone(), (models.clone(), until));
        (local.declared).retain(|_, (models, until)| now < *until && !models.is_empty());
        if local.declared.len() > MAX_FLEETS {
            let hint = format!("a head keeps the models of {MAX_FLEETS} fleets");
            return Err(Refusal::invalid("too many fleets", hint));
        }
        Ok(())
    });
    edited.await?;
    Ok(Json(declaration))
}
