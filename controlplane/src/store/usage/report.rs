//! Sums usage over a range of time, from the coarsest rows that fit into it.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{FromRow, Row};
use utoipa::ToSchema;

use super::Counts;
use crate::store::db::{Arg, Conn};
use crate::store::error::{Result, StoreError};
use crate::store::records::{self, KEY, TEAM};
use crate::store::time::{Grain, Time};

const MAX_ROWS: usize = 500_000;
/// SQLite sorts the hourly rows that it groups in this process's memory, and cannot be stopped.
const MAX_SORTED: usize = 2_000_000;

/// What rows can be told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Dimension {
    Key,
    Team,
    Model,
    Worker,
    Site,
    Day,
    Hour,
}

#[derive(Debug, Default)]
pub(crate) struct Question {
    pub(crate) group_by: Vec<Dimension>,
    /// Every hour counts that has a part from then on.
    pub(crate) from: Option<Time>,
    /// And a part before then.
    pub(crate) to: Option<Time>,
    /// A name or an ID.
    pub(crate) key: Option<String>,
    pub(crate) team: Option<String>,
    /// Only so many rows, those with the most tokens first.
    pub(crate) top: Option<u32>,
}

/// It has the fields that were asked for. One is empty for requests that had no such thing.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// In UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hour: Option<String>,
    #[serde(flatten)]
    #[schema(inline)]
    pub counts: Counts,
}

impl Dimension {
    /// The fields that it gives a row. The first is its name.
    pub(crate) fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Key => &["key", "key_id"],
            Self::Team => &["team", "team_id"],
            Self::Model => &["model"],
            Self::Worker => &["worker"],
            Self::Site => &["site"],
            Self::Day => &["day"],
            Self::Hour => &["hour"],
        }
    }

    fn sql(self) -> &'static str {
        match self {
            Self::Key => "key_id",
            Self::Team => "team_id",
            Self::Day => "start - start % 86400",
            Self::Hour => "start",
            other => other.fields()[0],
        }
    }
}

impl UsageRow {
    /// In the order of [`Dimension::fields`].
    pub fn texts(&self, dimension: Dimension) -> Vec<&str> {
        let texts = match dimension {
            Dimension::Key => vec![&self.key, &self.key_id],
            Dimension::Team => vec![&self.team, &self.team_id],
            Dimension::Model => vec![&self.model],
            Dimension::Worker => vec![&self.worker],
            Dimension::Site => vec![&self.site],
            Dimension::Day => vec![&self.day],
            Dimension::Hour => vec![&self.hour],
        };
        texts
            .into_iter()
            .map(|it| it.as_deref().unwrap_or_default())
            .collect()
    }
}

/// The query names its columns as a row's fields, and has only those that were asked for.
impl FromRow<'_, AnyRow> for UsageRow {
    fn from_row(row: &AnyRow) -> sqlx::Result<Self> {
        let text = |name: &str| row.try_get(name).ok();
        let time = |name: &str| row.try_get(name).ok().map(Time);
        let mut counts = [0; 5];
        for (count, name) in counts.iter_mut().zip(Counts::NAMES) {
            *count = row.try_get::<i64, _>(name)? as u64;
        }
        Ok(Self {
            key: text("key"),
            key_id: text("key_id"),
            team: text("team"),
            team_id: text("team_id"),
            model: text("model"),
            worker: text("worker"),
            site: text("site"),
            day: time("day").map(|it| it.date().to_string()),
            hour: time("hour").map(|it| it.to_string()),
            counts: Counts::of(counts),
        })
    }
}

impl Question {
    pub(in crate::store) async fn answer(&self, conn: &mut Conn<'_>) -> Result<Vec<UsageRow>> {
        let mut filters = Vec::new();
        for (kind, which) in [(KEY, &self.key), (TEAM, &self.team)] {
            if let Some(which) = which {
                let id = match records::find(conn, kind, which).await {
                    // A token of `security.auth_url` has no record, and a slash in its ID.
                    Err(StoreError::Unknown(KEY)) if which.contains('/') => which.clone(),
                    found => found?.id,
                };
                filters.push((kind, id));
            }
        }
        self.sum(conn, filters).await
    }

    /// `filters` are kinds of records, each with an ID.
    pub(in crate::store) async fn sum(
        &self,
        conn: &mut Conn<'_>,
        filters: Vec<(&str, String)>,
    ) -> Result<Vec<UsageRow>> {
        let conditions = (1..)
            .zip(&filters)
            .map(|(at, (kind, _))| format!(" AND {kind}_id = ${at}"));
        let Some(parts) = self.parts(&String::from_iter(conditions)) else {
            return Ok(Vec::new());
        };
        let args = Vec::from_iter(filters.iter().map(|(_, id)| Arg::from(id)));
        if conn.is_sqlite() && self.group_by.len() > 1 && self.group_by.contains(&Dimension::Hour) {
            let beyond = format!("SELECT start FROM ({parts}) parts LIMIT 1 OFFSET {MAX_SORTED}");
            if conn.row::<(i64,)>(&beyond, args.clone()).await?.is_some() {
                let remedy = format!(
                    "that range has over {MAX_SORTED} hourly sums; group by day, or ask for a shorter time"
                );
                return Err(StoreError::Invalid("group_by", remedy));
            }
        }
        let mut rows: Vec<UsageRow> = conn.rows(&self.sql(&parts), args).await?;
        if rows.len() > MAX_ROWS {
            let remedy =
                format!("that is over {MAX_ROWS} rows; group by less, or ask for a shorter time");
            return Err(StoreError::Invalid("group_by", remedy));
        }
        // Here, since the two databases order text differently.
        rows.sort_by_cached_key(|row| {
            Vec::from_iter(
                self.group_by
                    .iter()
                    .flat_map(|it| row.texts(*it))
                    .map(str::to_owned),
            )
        });
        if self.top.is_some() {
            let tokens = |it: Counts| it.prompt_tokens.saturating_add(it.completion_tokens);
            rows.sort_by_key(|row| Reverse(tokens(row.counts)));
        }
        Ok(rows)
    }

    /// SQL for the rows that are to be summed. `None` if the range is empty.
    fn parts(&self, filters: &str) -> Option<String> {
        let has = |dimension| self.group_by.contains(&dimension);
        let coarsest = match (has(Dimension::Hour), has(Dimension::Day)) {
            (true, _) => Grain::Hour,
            (_, true) => Grain::Day,
            _ => Grain::Month,
        };
        let by_worker = u8::from(has(Dimension::Worker) || has(Dimension::Site));
        let from = Grain::Hour.floor(self.from.unwrap_or_default().0);
        let to = Grain::Hour.ceil(self.to.unwrap_or(Time::LAST).0);
        let parts = coarsest
            .cover(from, to)
            .into_iter()
            .map(|(grain, from, to)| {
                format!(
                    "SELECT * FROM usage WHERE grain = '{}' AND by_worker = {by_worker} \
                 AND start >= {from} AND start < {to}{filters}",
                    <&str>::from(grain)
                )
            });
        Some(Vec::from_iter(parts).join(" UNION ALL ")).filter(|it| !it.is_empty())
    }

    fn sql(&self, parts: &str) -> String {
        let mut columns = Vec::from_iter(
            Counts::NAMES.map(|it| format!("CAST(COALESCE(SUM({it}), 0) AS BIGINT) AS {it}")),
        );
        let (mut groups, mut names, mut joins) = (Vec::new(), String::new(), String::new());
        for dimension in &self.group_by {
            let column = match dimension.fields() {
                [kind, id] => {
                    // A token of `security.auth_url` has no record.
                    names += &format!(r#", COALESCE({kind}s.name, sums.{id}) AS "{kind}""#);
                    joins += &format!(
                        " LEFT JOIN records {kind}s ON {kind}s.kind = '{kind}' AND {kind}s.id = sums.{id}"
                    );
                    *id
                }
                fields => fields[0],
            };
            columns.push(format!(r#"{} AS "{column}""#, dimension.sql()));
            groups.push(dimension.sql());
        }
        let grouping = match groups.is_empty() {
            true => String::new(),
            false => format!("GROUP BY {}", groups.join(", ")),
        };
        let order = (self.top).map_or(
            "",
            |_| "ORDER BY SUM(prompt_tokens + completion_tokens) DESC",
        );
        let sums = format!(
            "SELECT {} FROM ({parts}) parts {grouping} {order} LIMIT {}",
            columns.join(", "),
            self.top
                .map_or(usize::MAX, |it| it as usize)
                .min(MAX_ROWS + 1)
        );
        format!("SELECT sums.*{names} FROM ({sums}) sums{joins}")
    }
}

/// The tokens that a key or a team has used from the start of an hour on.
pub(in crate::store) async fn spent_since(
    conn: &mut Conn<'_>,
    kind: &str,
    id: &str,
    start: i64,
) -> Result<i64> {
    let question = Question {
        from: Some(Time(start)),
        ..Question::default()
    };
    let rows = question.sum(conn, vec![(kind, id.to_owned())]).await?;
    Ok(rows
        .iter()
        .map(|it| (it.counts.prompt_tokens + it.counts.completion_tokens) as i64)
        .sum())
}
