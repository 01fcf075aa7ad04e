//! Who changed what, and when. Each entry is written in its change's own transaction.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::db::args;
use super::error::Result;
use super::page::invalid_cursor;
use super::time::Time;
use super::{Page, Store};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// Rises by one with each change.
    pub id: i64,
    pub time: Time,
    /// What the caller gave as `X-Otela-Actor`, or `admin`.
    pub actor: String,
    /// The caller's address. A command that has opened the store itself has none.
    pub address: Option<String>,
    /// Such as `key.create`.
    pub action: String,
    pub subject: String,
    /// The fields that were given.
    pub change: BTreeMap<String, Value>,
}

impl Store {
    /// The newest first.
    pub(crate) async fn audit(&self, page: &Page) -> Result<(Vec<AuditEntry>, Option<String>)> {
        let before = match page.after.as_str() {
            "" => i64::MAX,
            cursor => cursor.parse().map_err(|_| invalid_cursor())?,
        };
        let sql = "SELECT revision, time, actor, address, action, subject, change FROM audit \
            WHERE revision < $1 AND LOWER(actor || ' ' || action || ' ' || subject) LIKE LOWER($2) ESCAPE '!' \
            ORDER BY revision DESC LIMIT $3";
        let rows: Vec<(_, _, _, String, _, _, String)> = self
            .reader()
            .await?
            .rows(sql, args![before, &page.pattern("%"), page.one_more()])
            .await?;
        let entries =
            rows.into_iter()
                .map(|(id, time, actor, address, action, subject, change)| {
                    Ok(AuditEntry {
                        id,
                        time: Time(time),
                        actor,
                        address: Some(address).filter(|it| !it.is_empty()),
                        action,
                        subject,
                        change: serde_json::from_str(&change)?,
                    })
                });
        Ok(page.cut(entries.collect::<Result<_>>()?, |it| it.id.to_string()))
    }
}
