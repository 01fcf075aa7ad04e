//! Aliases, fallbacks and private models. A record's ID is the model's name, and its teams are IDs.

use otela_common::tenants::ModelTerms;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::db::Conn;
use super::error::Result;
use super::records::{self, Actor, MODEL, Record};
use super::terms::check_model;
use super::{Page, Store, teams};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelRule {
    pub name: String,
    #[serde(flatten)]
    #[schema(inline)]
    pub terms: ModelTerms,
}

impl Store {
    /// Replaces whatever was said of this name.
    pub(crate) async fn put_model(
        &self,
        actor: &Actor,
        name: &str,
        mut terms: ModelTerms,
    ) -> Result<ModelRule> {
        check_model(name, &terms)?;
        let (said, mut change) = (json!(terms), self.change().await?);
        for team in &mut terms.teams {
            *team = teams::named(&mut change.conn, "teams", team).await?.id;
        }
        let record = Record::new(MODEL, name, name, &terms)?;
        let shown = show(&mut change.conn, &record).await?;
        self.commit(change, vec![record], actor.did("model.put", name, said))
            .await?;
        Ok(shown)
    }

    pub(crate) async fn model(&self, name: &str) -> Result<ModelRule> {
        let mut conn = self.reader().await?;
        let record = records::find_live(&mut conn, MODEL, name).await?;
        show(&mut conn, &record).await
    }

    pub(crate) async fn models(&self, page: &Page) -> Result<(Vec<ModelRule>, Option<String>)> {
        let (mut conn, mut shown) = (self.reader().await?, Vec::new());
        let (records, next) = page.of_live(&mut conn, MODEL).await?;
        for record in &records {
            shown.push(show(&mut conn, record).await?);
        }
        Ok((shown, next))
    }

    pub(crate) async fn delete_model(&self, actor: &Actor, name: &str) -> Result<ModelRule> {
        let mut change = self.change().await?;
        let record = records::find_live(&mut change.conn, MODEL, name).await?;
        let shown = show(&mut change.conn, &record).await?;
        let entry = actor.did("model.delete", name, json!({}));
        self.commit(change, vec![record.ended()], entry).await?;
        Ok(shown)
    }
}

async fn show(conn: &mut Conn<'_>, record: &Record) -> Result<ModelRule> {
    let mut terms: ModelTerms = record.read()?;
    let names = teams::names(conn, terms.teams.clone()).await?;
    for team in &mut terms.teams {
        *team = names.get(team).unwrap_or(team).clone();
    }
    Ok(ModelRule {
        name: record.id.clone(),
        terms,
    })
}
