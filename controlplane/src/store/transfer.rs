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
    let poured = async {
        match schema::is_behind(&db).await? {
            true => pour_migrated(&db, to).await,
            false => pour(&mut db.connect().await?, to).await,
        }
    };
    let outcome = poured.await;
    db.close().await;
    outcome
}

/// An earlier release's file is migrated as a copy, so that it stays a way back to that release.
async fn pour_migrated(older: &Db, to: Conn<'_>) -> Result<()> {
    let no_room = |cause: &dyn ToString| {
        let error = "a copy of the backup cannot be made, to migrate it".to_owned();
        let hint = format!("{}; name a folder with room as TMPDIR", cause.to_string());
        StoreError::Conflict(error, hint)
    };
    let copy = tempfile::NamedTempFile::new().map_err(|cause| no_room(&cause))?;
    // It takes along what is still in a stopped head's log.
    let (sql, path) = ("VACUUM INTO $1", copy.path().to_string_lossy());
    let copied = older.connect().await?.execute(sql, args![&*path]).await;
    copied.map_err(|cause| no_room(&cause))?;
    let db = Db::new(&Db::url_of(copy.path())?, 1)?;
    let poured = async {
        schema::migrate(&db).await?;
        pour(&mut db.connect().await?, to).await
    };
    let outcome = poured.await;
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

#[cfg(test)]
mod tests {
    use super::*;

    const TODAYS_BACKUP: &[u8] = include_bytes!("../../../tests/promises/samples/store.db");

    #[tokio::test]
    async fn a_later_release_migrates_todays_backup_as_it_restores_it_and_leaves_the_file() {
        schema::LATER.set(&[(
            "later",
            "ALTER TABLE records ADD COLUMN added TEXT NOT NULL DEFAULT '';
             UPDATE records SET added = kind",
        )]);
        let folder = tempfile::tempdir().unwrap();
        let backup = folder.path().join("backup.db");
        std::fs::write(&backup, TODAYS_BACKUP).unwrap();
        let store = schema::open_file(&folder.path().join("store.db"), 1).await;
        let store = store.unwrap();
        restore(&backup, store.connect().await.unwrap())
            .await
            .unwrap();

        let sql = "SELECT COUNT(*), SUM(added = kind) FROM records";
        let mut conn = store.connect().await.unwrap();
        let (all, migrated): (i64, i64) = conn.row(sql, args![]).await.unwrap().unwrap();
        assert!(all > 0 && migrated == all, "{migrated} of {all}");
        assert!(std::fs::read(&backup).unwrap() == TODAYS_BACKUP);
    }
}
