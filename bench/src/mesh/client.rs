//! What a trial asks a head.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use crate::error::{Context, Result};
use crate::local::Client;

pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(5);
/// For a table of up to a thousand workers.
pub(super) const TABLE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub(super) struct Row {
    pub(super) id: String,
    pub(super) service: Option<Vec<serde::de::IgnoredAny>>,
    pub(super) relay_peer: Option<String>,
}

impl Row {
    pub(super) fn is_serving(&self) -> bool {
        self.service.as_ref().is_some_and(|it| !it.is_empty())
    }
}

impl Client {
    /// Whether a request for `model` is answered with success.
    pub(super) async fn complete(self, model: &str) -> bool {
        let body = json!({"model": model, "prompt": ""}).to_string();
        self.post("/v1/completions", body).await.is_ok()
    }

    /// Whether the head's data plane has a worker for `model`.
    pub(super) async fn routes(self, model: &str) -> Result<bool> {
        let list = self.get("/v1/models").await?;
        Ok(String::from_utf8_lossy(&list).contains(&json!(model).to_string()))
    }

    pub(super) async fn table(self) -> Result<Vec<Row>> {
        let table = self.get("/v1/dnt/table").await?;
        let rows: std::collections::HashMap<String, Row> =
            serde_json::from_slice(&table).context("cannot read a head's table")?;
        Ok(rows.into_values().collect())
    }

    pub(super) async fn lists(self, id: &str) -> Result<bool> {
        Ok(self.table().await?.iter().any(|row| row.id == id))
    }
}
