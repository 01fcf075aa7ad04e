//! Routing parameters and drains that hold on every head.
//!
//! Each is a record of its own, so a change leaves the others alone. An entry of a map is named
//! `MAP.ENTRY`. What the names and values mean is the API's business.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Store;
use super::db::args;
use super::error::{Result, StoreError};
use super::records::{self, Actor, ROUTING, Record};

const MAX_SETTINGS: usize = 16_384;

/// By name, each with the revision that set it. Null takes a setting back.
pub(crate) type StoredRouting = BTreeMap<String, (i64, Value)>;

impl Store {
    /// Whether the database has that setting now. What a head has read may be out of date.
    pub(crate) async fn has_routing(&self, name: &str) -> Result<bool> {
        let (mut conn, condition) = (self.reader().await?, "kind = $1 AND id = $2 AND live = 1");
        let found = records::select(&mut conn, condition, args![ROUTING, name]).await?;
        Ok(!found.is_empty())
    }

    /// Null for a map takes back each of its entries that `settings` does not give.
    pub(crate) async fn set_routing(
        &self,
        actor: &Actor,
        (action, subject): (&str, &str),
        settings: BTreeMap<String, Value>,
    ) -> Result<()> {
        let mut change = self.change().await?;
        let stored =
            records::select(&mut change.conn, "kind = $1 AND live = 1", args![ROUTING]).await?;
        let is_cleared = |record: &Record| {
            let map = record.id.split_once('.').map(|(map, _)| map);
            map.is_some_and(|map| settings.get(map) == Some(&Value::Null))
        };
        let others = stored
            .into_iter()
            .filter(|it| !settings.contains_key(&it.id));
        let (cleared, kept): (Vec<_>, Vec<_>) = others.partition(is_cleared);
        if kept.len() + settings.values().filter(|it| !it.is_null()).count() > MAX_SETTINGS {
            let error = format!("at most {MAX_SETTINGS} weights, drains and groups can be stored");
            return Err(StoreError::conflict(error, "null removes an entry, or all"));
        }
        let mut records = Vec::from_iter(cleared.into_iter().map(Record::ended));
        for (name, value) in &settings {
            let is_live = !value.is_null();
            records.push(Record {
                is_live,
                ..Record::new(ROUTING, name, "", value)?
            });
        }
        let entry = actor.did(action, subject, Value::from_iter(settings));
        self.commit(change, records, entry).await
    }
}
