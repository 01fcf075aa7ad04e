//! A head's last copy of a shared store: a SQLite file with the same schema.
//!
//! It follows the store by its own position, so heads that share a folder can share it too.

use crate::store::database::Database;
use crate::store::db::{Db, args};
use crate::store::error::Result;
use crate::store::records::{self, Changes, Position};

/// A row of its `runs`, which says that it has been filled. A store may be in use at revision zero.
const FILLED: &str = "filled";

/// All that it holds, or `None` if it has never been filled.
pub(super) async fn read(copy: &Db) -> Result<Option<Changes>> {
    let mut conn = copy.connect().await?;
    let mark = "SELECT run FROM runs WHERE run = $1";
    match conn.row::<(String,)>(mark, args![FILLED]).await? {
        Some(_) => records::changes(&mut conn, &Position::default()).await,
        None => Ok(None),
    }
}

/// Returns the position that it has afterwards.
pub(super) async fn renew(copy: &Db, database: &Database) -> Result<Position> {
    let from = records::position(&mut copy.connect().await?).await?;
    let Some(changes) = records::changes(&mut database.background().await?, &from).await? else {
        return Ok(from);
    };
    let mut conn = copy.connect().await?;
    conn.begin().await?;
    if records::position(&mut conn).await? != from {
        return Ok(from);
    }
    if changes.is_whole {
        conn.execute("DELETE FROM records", args![]).await?;
        let mark = vec![args![FILLED, "", 0, 0, 0]];
        conn.insert("runs", mark, "ON CONFLICT DO NOTHING").await?;
    }
    records::replace(&mut conn, &changes.records).await?;
    records::move_to(&mut conn, &changes.to).await?;
    conn.commit().await?;
    Ok(changes.to)
}
