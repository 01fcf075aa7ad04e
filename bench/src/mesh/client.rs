//! What a trial asks a head.

use std::time::Duration;

use otela_controlplane::api::{Record, Table};
use serde_json::json;

use crate::error::{Context, Result};
use crate::local::Client;

pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(5);
/// For a table of up to a thousand workers.
pub(super) const TABLE_PAUSE: Duration = Duration::from_millis(100);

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

    pub(super) async fn table(self) -> Result<Vec<Record>> {
        let table = self.get("/v1/dnt/table").await?;
        let Table(rows) = serde_json::from_slice(&table).context("cannot read a head's table")?;
        Ok(rows.into_values().collect())
    }

    pub(super) async fn lists(self, id: &str) -> Result<bool> {
        Ok(self.table().await?.iter().any(|row| row.id == id))
    }
}
