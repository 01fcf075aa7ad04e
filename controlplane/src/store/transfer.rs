//! Copies a whole store to a SQLite file, or from one. That is a backup, and the way to PostgreSQL.

use std::path::Path;

use super::db::{Conn, Db, args};
use super::error::{Result, StoreError};
use super::records::{self, Change, Position};
use super::{schema, usage};

/// Each with what is done about a row that the other side has.
const TABLES: [(&str, &str); 6] = [
    ("records", ""),
    ("audit", ""),
    ("usage", usage::ADD),
    ("batches", "ON CONFLICT DO NOTHING"),
    ("runs", "ON CONFLICT DO NOTHING"),
    ("tallies", "ON CONFLICT DO NOTHING"),
];

/// Writes the store as it is at one moment, while heads go on using it.
pub(super) async fn back_up(mut from: Conn<'_>, file: &Path) -> Result<()> {
    if file.symlink_metadata().is_ok() {
        return Err(StoreError::conflict(
            format!("{} exists", file.display()),
            "name a new file",
        ));
    }
    // Under its own name it is whole, or not there.
    let partial = file.with_added_extension("partial");
    let named = |cause| StoreError::Unavailable(format!("{}: {cause}", file.display()));
    let _ = std::fs::remove_file(&partial);
    schema::create(&partial).map_err(named)?;
    let db = Db::new(&Db::url_of(&partial)?, 1)?;
    let written = async {
        schema::migrate(&db).await?;
        pour(&mut from, db.connect().await?).await
    };
    let outcome = written.await;
    db.close().await;
    let outcome = outcome.and_then(|()| std::fs::rename(&partial, file).map_err(named));
    outcome.inspect_err(|_| drop(std::fs::remove_file(&partial)))
}

/// Fills a store that has never been changed. The file is only read.
pub(super) async fn restore(file: &Path, to: Conn<'_>) -> Result<()> {
    position_of(file).await?;
    let db = Db::new(&Db::url_of(file)?, 1)?;
    let outcome = pour(&mut db.connect().await?, to).await;
    db.close().await;
    outcome
}

pub(super) async fn position_of(file: &Path) -> Result<Position> {
    let db = Db::new(&Db::url_of(file)?, 1)?;
    let position = async { records::position(&mut db.connect().await?).await }.await;
    db.close().await;
    match position {
        Err(StoreError::Unavailable(cause)) => {
            let error = format!("{} cannot be read as a store", file.display());
            Err(StoreError::conflict(error, cause))
        }
        position => position,
    }
}

async fn pour(from: &mut Conn<'_>, to: Conn<'_>) -> Result<()> {
    let mut to = Change::begin(to).await?;
    from.begin_snapshot().await?;
    let position = records::position(from).await?;
    // Usage raises no revision, so only its secret shows that such a store is in already.
    if to.revision() > 1 || records::position(&mut to.conn).await?.secret == position.secret {
        let hint = "restore into a new database, or move store.db away, before a head starts on it";
        return Err(StoreError::conflict("the store is not empty", hint));
    }
    records::move_to(&mut to.conn, &position).await?;
    for (table, conflict) in TABLES {
        from.pour(table, &mut to.conn, conflict).await?;
    }
    from.commit().await?;
    // A head that still runs says so again.
    to.conn.execute("UPDATE runs SET seen = 0", args![]).await?;
    to.conn.commit().await
}
