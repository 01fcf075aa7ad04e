//! Teams. The record of one that is deleted stays, since usage names it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::db::{Arg, Conn, args};
use super::error::{Result, StoreError};
use super::records::{self, Actor, Change, KEY, Record, TEAM};
use super::terms::{TeamTerms, patched};
use super::{Page, Store, random, tallies};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Team {
    pub id: String,
    #[serde(flatten)]
    #[schema(inline)]
    pub terms: TeamTerms,
}

impl Store {
    pub(crate) async fn create_team(&self, actor: &Actor, terms: TeamTerms) -> Result<Team> {
        terms.check()?;
        let (said, id) = (json!(terms), random::id()?);
        let record = Record::new(TEAM, &id, &terms.name, &terms)?;
        self.save_team(self.change().await?, record, actor, "team.create", said)
            .await
    }

    pub(crate) async fn team(&self, which: &str) -> Result<Team> {
        show(&records::find_live(&mut self.reader().await?, TEAM, which).await?)
    }

    pub(crate) async fn teams(&self, page: &Page) -> Result<(Vec<Team>, Option<String>)> {
        let (records, next) = page.of_live(&mut self.reader().await?, TEAM).await?;
        Ok((records.iter().map(show).collect::<Result<_>>()?, next))
    }

    pub(crate) async fn update_team(
        &self,
        actor: &Actor,
        which: &str,
        patch: Map<String, Value>,
    ) -> Result<Team> {
        self.write_usage().await;
        let mut change = self.change().await?;
        let Team { id, terms: before } =
            show(&records::find_live(&mut change.conn, TEAM, which).await?)?;
        let terms = patched(&before, &patch)?;
        terms.check()?;
        let record = Record::new(TEAM, &id, &terms.name, &terms)?;
        tallies::seed(
            &mut change,
            &record,
            before.token_budget,
            terms.token_budget,
        )
        .await?;
        self.save_team(change, record, actor, "team.update", patch.into())
            .await
    }

    /// A model that was private to it stays private.
    pub(crate) async fn delete_team(&self, actor: &Actor, which: &str) -> Result<Team> {
        let mut change = self.change().await?;
        let record = records::find_live(&mut change.conn, TEAM, which).await?;
        let condition = "kind = $1 AND team_id = $2 AND live = 1 LIMIT 1";
        if let Some(key) = records::select(&mut change.conn, condition, args![KEY, &record.id])
            .await?
            .pop()
        {
            let error = format!("this team has keys, such as {:?}", key.name);
            return Err(StoreError::conflict(
                error,
                "revoke them, or move them to another team",
            ));
        }
        let team = show(&record)?;
        let entry = actor.did("team.delete", &team.terms.name, json!({"id": team.id}));
        self.commit(change, vec![record.ended()], entry).await?;
        Ok(team)
    }

    async fn save_team(
        &self,
        mut change: Change<'_>,
        record: Record,
        actor: &Actor,
        action: &str,
        mut said: Value,
    ) -> Result<Team> {
        change.check_name(&record).await?;
        let team = show(&record)?;
        said["id"] = json!(team.id);
        let entry = actor.did(action, &team.terms.name, said);
        self.commit(change, vec![record], entry).await?;
        Ok(team)
    }
}

fn show(record: &Record) -> Result<Team> {
    Ok(Team {
        id: record.id.clone(),
        terms: record.read()?,
    })
}

/// The team that a request's `field` names. A deleted one goes only by its ID.
pub(super) async fn named(conn: &mut Conn<'_>, field: &'static str, which: &str) -> Result<Record> {
    match records::find(conn, TEAM, which).await {
        Ok(team) if team.is_live || team.id == which => Ok(team),
        Ok(_) | Err(StoreError::Unknown(_)) => Err(unknown(field)),
        failed => failed,
    }
}

pub(super) fn unknown(field: &'static str) -> StoreError {
    let remedy = "there is no such team; make it with `otela teams create` or POST /v1/admin/teams";
    StoreError::Invalid(field, remedy.to_owned())
}

/// The names of these teams, by ID. A deleted team has none: another may have taken it, and would
/// get the deleted team's rights when a reply is sent back.
pub(super) async fn names(
    conn: &mut Conn<'_>,
    mut ids: Vec<String>,
) -> Result<HashMap<String, String>> {
    ids.retain(|id| !id.is_empty());
    ids.sort_unstable();
    ids.dedup();
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let list = conn.placeholders(1, ids.len());
    let sql =
        format!("SELECT id, name FROM records WHERE kind = '{TEAM}' AND live = 1 AND id IN {list}");
    let args = Vec::from_iter(ids.iter().map(Arg::from));
    Ok(HashMap::from_iter(
        conn.rows::<(String, String)>(&sql, args).await?,
    ))
}
