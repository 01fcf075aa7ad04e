//! Usage on its way into the database, in batches that count once however often they are written.
//!
//! A run of a head numbers its batches, and writes the next only when it knows that the last is in.
//! With a shared database it first writes them to its copy, whose table of usage holds what has not
//! been sent. From there they leave through the outbox, so a killed head's are sent by its next run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::Counts;
use crate::store::db::{Arg, Conn, args};
use crate::store::error::Result;
use crate::store::time::Grain;

/// Adds to a row of usage that is there already.
pub(in crate::store) const ADD: &str = "ON CONFLICT (grain, by_worker, start, key_id, team_id, model, worker, site) \
    DO UPDATE SET requests = usage.requests + excluded.requests, \
    estimated_requests = usage.estimated_requests + excluded.estimated_requests, \
    prompt_tokens = usage.prompt_tokens + excluded.prompt_tokens, \
    cached_tokens = usage.cached_tokens + excluded.cached_tokens, \
    completion_tokens = usage.completion_tokens + excluded.completion_tokens";

/// The rows in one batch from the copy.
const MAX_SEALED: usize = 5000;

/// Whose usage a row sums, and when. What is unknown is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::store) struct Whose {
    pub(in crate::store) start: i64,
    pub(in crate::store) key_id: String,
    pub(in crate::store) team_id: String,
    pub(in crate::store) model: String,
    pub(in crate::store) worker: String,
    pub(in crate::store) site: String,
}

/// By the hour.
pub(in crate::store) type Sums = BTreeMap<Whose, Counts>;

#[derive(Clone, Debug)]
pub(in crate::store) struct Batch {
    pub(in crate::store) run: String,
    pub(in crate::store) number: i64,
    pub(in crate::store) hours: Vec<(Whose, Counts)>,
}

impl Batch {
    /// Adds it to the store's usage, unless it is in already.
    pub(in crate::store) async fn write(&self, conn: &mut Conn<'_>) -> Result<()> {
        // Every head locks rows in this order, so none can wait for another in a circle.
        let mut sums = BTreeMap::<_, Counts>::new();
        for (whose, counts) in &self.hours {
            for &grain in Grain::VARIANTS {
                let detailed = Whose {
                    start: grain.floor(whose.start),
                    ..whose.clone()
                };
                let plain = Whose {
                    worker: String::new(),
                    site: String::new(),
                    ..detailed.clone()
                };
                sums.entry((grain, true, detailed))
                    .or_default()
                    .add(*counts);
                sums.entry((grain, false, plain)).or_default().add(*counts);
            }
        }
        let rows = sums
            .iter()
            .map(|((grain, by_worker, whose), counts)| row(*grain, *by_worker, whose, *counts));
        let rows = Vec::from_iter(rows);
        self.add_once(conn, rows).await
    }

    /// Adds it to what a copy has yet to send.
    pub(in crate::store) async fn keep(&self, copy: &mut Conn<'_>) -> Result<()> {
        let rows = self
            .hours
            .iter()
            .map(|(whose, counts)| row(Grain::Hour, true, whose, *counts));
        let rows = Vec::from_iter(rows);
        self.add_once(copy, rows).await
    }

    /// Whether that database or copy has it.
    pub(in crate::store) async fn is_in(&self, conn: &mut Conn<'_>) -> Result<bool> {
        let sql = "SELECT number FROM batches WHERE run = $1 AND number >= $2";
        let found: Option<(i64,)> = conn.row(sql, args![&self.run, self.number]).await?;
        Ok(found.is_some())
    }

    /// Whether [`seal`] has made it just now, under this number, of all that there was.
    pub(in crate::store) fn took_all(&self, run: &str, number: i64) -> bool {
        self.run == run && self.number == number && self.hours.len() < MAX_SEALED
    }

    async fn add_once(&self, conn: &mut Conn<'_>, rows: Vec<Vec<Arg>>) -> Result<()> {
        conn.begin().await?;
        let claim = "INSERT INTO batches VALUES ($1, $2) ON CONFLICT (run) \
            DO UPDATE SET number = excluded.number WHERE batches.number < excluded.number";
        if conn.execute(claim, args![&self.run, self.number]).await? > 0 {
            conn.insert("usage", rows, ADD).await?;
        }
        conn.commit().await
    }
}

fn row(grain: Grain, by_worker: bool, whose: &Whose, counts: Counts) -> Vec<Arg> {
    let mut row = args![
        <&str>::from(grain),
        i64::from(by_worker),
        whose.start,
        &whose.key_id,
        &whose.team_id,
        &whose.model,
        &whose.worker,
        &whose.site
    ];
    row.extend(
        counts
            .values()
            .map(|it| Arg::Number(it.try_into().unwrap_or(i64::MAX))),
    );
    row
}

/// The batch in a copy's outbox. If there is none, the oldest unsent usage becomes batch `number` of `run`.
pub(in crate::store) async fn seal(
    copy: &mut Conn<'_>,
    run: &str,
    number: i64,
) -> Result<Option<Batch>> {
    copy.begin().await?;
    let waiting: Option<(_, _, String)> = copy
        .row("SELECT run, number, body FROM outbox", args![])
        .await?;
    if let Some((run, number, body)) = waiting {
        copy.commit().await?;
        return Ok(Some(Batch {
            run,
            number,
            hours: serde_json::from_str(&body)?,
        }));
    }
    let key = "grain, by_worker, start, key_id, team_id, model, worker, site";
    let take = format!(
        "DELETE FROM usage WHERE ({key}) IN (SELECT {key} FROM usage LIMIT {MAX_SEALED}) \
         RETURNING start, key_id, team_id, model, worker, site, {}",
        Counts::NAMES.join(", ")
    );
    let rows: Vec<(_, _, _, _, _, _, _, _, _, _, _)> = copy.rows(&take, args![]).await?;
    let hours = Vec::from_iter(rows.into_iter().map(
        |(start, key_id, team_id, model, worker, site, a, b, c, d, e)| {
            (
                Whose {
                    start,
                    key_id,
                    team_id,
                    model,
                    worker,
                    site,
                },
                Counts::of([a, b, c, d, e].map(i64::cast_unsigned)),
            )
        },
    ));
    if !hours.is_empty() {
        let row = args![run, number, &serde_json::to_string(&hours)?];
        copy.insert("outbox", vec![row], "").await?;
    }
    copy.commit().await?;
    Ok((!hours.is_empty()).then(|| Batch {
        run: run.to_owned(),
        number,
        hours,
    }))
}

pub(in crate::store) async fn sent(copy: &mut Conn<'_>, batch: &Batch) -> Result<()> {
    let sql = "DELETE FROM outbox WHERE run = $1 AND number = $2";
    copy.execute(sql, args![&batch.run, batch.number])
        .await
        .map(drop)
}
