//! The table of what people have decided, and how it is changed and followed.
//!
//! Every change is one transaction, which first raises the store's revision. That makes writers take
//! turns, so revisions are committed in order, and a reader asks only for those above its own.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::db::{Arg, Conn, args};
use super::error::{Result, StoreError};
use super::time::Time;
use super::{random, schema};

pub(super) const KEY: &str = "key";
pub(super) const TEAM: &str = "team";
pub(super) const MODEL: &str = "model";
pub(super) const ROUTING: &str = "routing";
/// Its one record has the digest and the path of the file of keys that was last taken in.
pub(super) const FILE: &str = "file";

const REPLACE: &str = "ON CONFLICT (kind, id) DO UPDATE SET name = excluded.name, \
    team_id = excluded.team_id, live = excluded.live, revision = excluded.revision, body = excluded.body";

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) kind: String,
    pub(super) id: String,
    pub(super) name: String,
    /// A key's team, or empty.
    pub(super) team_id: String,
    pub(super) is_live: bool,
    pub(super) revision: i64,
    pub(super) body: String,
}

/// One state of one store. The stamp tells it from the same revision after a backup was restored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) revision: i64,
    pub(super) stamp: String,
    pub(super) secret: String,
}

/// What leads from an earlier position to `to`.
pub(super) struct Changes {
    pub(super) to: Position,
    /// The records are all that are live, and take the place of whatever the reader has.
    pub(super) is_whole: bool,
    pub(super) records: Vec<Record>,
}

/// Who makes a change, for the audit.
#[derive(Clone, Debug)]
pub(crate) struct Actor {
    pub(crate) name: String,
    /// Empty for a command that has opened the store itself.
    pub(crate) address: String,
}

impl Record {
    pub(super) fn new(kind: &str, id: &str, name: &str, body: &impl Serialize) -> Result<Self> {
        Ok(Self {
            kind: kind.to_owned(),
            id: id.to_owned(),
            name: name.to_owned(),
            team_id: String::new(),
            is_live: true,
            revision: 0,
            body: serde_json::to_string(body)?,
        })
    }

    pub(super) fn ended(self) -> Self {
        Self {
            is_live: false,
            ..self
        }
    }

    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&self.body)?)
    }

    fn row(&self) -> Vec<Arg> {
        let live = i64::from(self.is_live);
        args![
            &self.kind,
            &self.id,
            &self.name,
            &self.team_id,
            live,
            self.revision,
            &self.body
        ]
    }
}

/// `condition` is SQL, and may end in an order and a limit.
pub(super) async fn select(
    conn: &mut Conn<'_>,
    condition: &str,
    args: Vec<Arg>,
) -> Result<Vec<Record>> {
    let sql = format!(
        "SELECT kind, id, name, team_id, live, revision, body FROM records WHERE {condition}"
    );
    let rows: Vec<(_, _, _, _, i64, _, _)> = conn.rows(&sql, args).await?;
    let records = rows
        .into_iter()
        .map(|(kind, id, name, team_id, live, revision, body)| Record {
            kind,
            id,
            name,
            team_id,
            is_live: live != 0,
            revision,
            body,
        });
    Ok(records.collect())
}

/// The record with this ID, or else the one with this name: a live one first, and then the latest.
pub(super) async fn find(conn: &mut Conn<'_>, kind: &'static str, which: &str) -> Result<Record> {
    let by_name = "kind = $1 AND name = $2 ORDER BY live DESC, revision DESC LIMIT 1";
    for condition in ["kind = $1 AND id = $2", by_name] {
        if let Some(record) = select(conn, condition, args![kind, which]).await?.pop() {
            return Ok(record);
        }
    }
    Err(StoreError::Unknown(kind))
}

pub(super) async fn find_live(
    conn: &mut Conn<'_>,
    kind: &'static str,
    which: &str,
) -> Result<Record> {
    let found = Some(find(conn, kind, which).await?);
    found
        .filter(|it| it.is_live)
        .ok_or(StoreError::Unknown(kind))
}

pub(super) async fn position(conn: &mut Conn<'_>) -> Result<Position> {
    let sql =
        "SELECT revision, stamp, secret, (SELECT MAX(version) FROM _sqlx_migrations) FROM store";
    let row = conn.row(sql, args![]).await?;
    let (revision, stamp, secret, version) =
        row.ok_or_else(|| StoreError::unavailable("it is being restored"))?;
    // A head of a later release may have migrated it meanwhile.
    schema::check(version)?;
    Ok(Position {
        revision,
        stamp,
        secret,
    })
}

/// Whether a change of this store has led to that position.
pub(super) async fn has_passed(conn: &mut Conn<'_>, at: &Position) -> Result<bool> {
    let sql = "SELECT revision FROM audit WHERE revision = $1 AND stamp = $2";
    let passed: Option<(i64,)> = conn.row(sql, args![at.revision, &at.stamp]).await?;
    Ok(passed.is_some())
}

/// `None` if nothing has changed, which costs one query of one row.
pub(super) async fn changes(conn: &mut Conn<'_>, from: &Position) -> Result<Option<Changes>> {
    let to = position(conn).await?;
    if to == *from {
        return Ok(None);
    }
    let is_whole = !has_passed(conn, from).await?;
    let records = match is_whole {
        true => live(conn).await?,
        false => select(conn, "revision > $1", args![from.revision]).await?,
    };
    Ok(Some(Changes {
        to,
        is_whole,
        records,
    }))
}

/// All that a head needs. A key that has ended is among them if there is one, to show that there were keys.
pub(super) async fn live(conn: &mut Conn<'_>) -> Result<Vec<Record>> {
    let mut records = select(conn, "live = 1", args![]).await?;
    if !records.iter().any(|it| it.kind == KEY) {
        records.extend(select(conn, "kind = $1 AND live = 0 LIMIT 1", args![KEY]).await?);
    }
    Ok(records)
}

/// Writes records with the revisions that they have.
pub(super) async fn replace(conn: &mut Conn<'_>, records: &[Record]) -> Result<()> {
    let rows = Vec::from_iter(records.iter().map(Record::row));
    conn.insert("records", rows, REPLACE).await
}

pub(super) async fn move_to(conn: &mut Conn<'_>, to: &Position) -> Result<()> {
    let sql = "UPDATE store SET revision = $1, stamp = $2, secret = $3";
    conn.execute(sql, args![to.revision, &to.stamp, &to.secret])
        .await
        .map(drop)
}

/// A change that has its turn. Nobody else writes until it is committed or dropped.
pub(super) struct Change<'a> {
    pub(super) conn: Conn<'a>,
    position: Position,
    /// It has also written what was spent of a new budget.
    pub(super) has_tallies: bool,
}

impl<'a> Change<'a> {
    pub(super) async fn begin(mut conn: Conn<'a>) -> Result<Self> {
        conn.begin().await?;
        let raise = "UPDATE store SET revision = revision + 1, stamp = $1";
        conn.execute(raise, args![&random::id()?]).await?;
        let position = position(&mut conn).await?;
        Ok(Self {
            conn,
            position,
            has_tallies: false,
        })
    }

    pub(super) fn revision(&self) -> i64 {
        self.position.revision
    }

    /// Refuses the name of another live record of the kind, and the ID of any other, which [`find`] would prefer.
    pub(super) async fn check_name(&mut self, record: &Record) -> Result<()> {
        let Record { kind, id, name, .. } = record;
        for has_it in ["name = $2 AND live = 1", "id = $2"] {
            let condition = format!("kind = $1 AND {has_it} AND id <> $3 LIMIT 1");
            if !select(&mut self.conn, &condition, args![kind, name, id])
                .await?
                .is_empty()
            {
                let error = format!("a {kind} is named {name:?} already");
                return Err(StoreError::conflict(error, "choose another name"));
            }
        }
        Ok(())
    }

    /// Writes the records, and the audit's entry. Returns the revision.
    pub(super) async fn commit(
        mut self,
        mut records: Vec<Record>,
        entry: Entry<'_>,
    ) -> Result<i64> {
        let Position {
            revision, stamp, ..
        } = &self.position;
        records.iter_mut().for_each(|it| it.revision = *revision);
        replace(&mut self.conn, &records).await?;
        let row = args![
            *revision,
            stamp,
            Time::now().0,
            &entry.actor.name,
            &entry.actor.address,
            entry.action,
            entry.subject,
            &entry.change.to_string()
        ];
        self.conn.insert("audit", vec![row], "").await?;
        self.conn.commit().await?;
        Ok(*revision)
    }
}

/// What the audit says of a change.
pub(super) struct Entry<'a> {
    actor: &'a Actor,
    action: &'a str,
    subject: &'a str,
    change: Value,
}

impl Actor {
    pub(super) fn did<'a>(&'a self, action: &'a str, subject: &'a str, change: Value) -> Entry<'a> {
        Entry {
            actor: self,
            action,
            subject,
            change,
        }
    }
}
