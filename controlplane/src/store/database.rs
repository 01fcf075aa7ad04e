//! Finds the store's database, prepares it when it is first reached, and lends its connections.

use std::path::{Path, PathBuf};

use reqwest::Url;
use tokio::sync::OnceCell;
use tracing::{info, warn};

use super::db::{Conn, Db};
use super::error::{Result, StoreError};
use super::{records, schema, transfer};

const OWN_FILE: &str = "store.db";
const COPY_FILE: &str = "store-copy.db";

/// Where a store is.
#[derive(Clone)]
pub struct Location {
    /// That of a PostgreSQL database which heads share. It may hold a password.
    pub url: Option<Url>,
    /// It has the SQLite file, or with a URL the head's last copy.
    pub folder: Option<PathBuf>,
}

impl Location {
    /// Whether a store has been made there, or is named by a URL.
    pub fn exists(&self) -> bool {
        self.url.is_some() || self.existing(OWN_FILE).is_some()
    }

    fn existing(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(name)).filter(|file| file.exists())
    }

    pub(super) async fn open_copy(&self) -> Result<Option<Db>> {
        match self.folder.as_ref().filter(|_| self.url.is_some()) {
            Some(folder) => schema::open_file(&folder.join(COPY_FILE), 2)
                .await
                .map(Some),
            None => Ok(None),
        }
    }
}

/// Each kind of work has connections of its own, so that no report or flood of changes holds up a revocation.
pub(super) struct Database {
    writes: Db,
    reads: Db,
    background: Db,
    prepared: OnceCell<()>,
    /// The SQLite file that was the store before there was a URL.
    former: Option<PathBuf>,
    is_for_head: bool,
}

impl Database {
    /// A file is made and migrated at once. A server is not called yet.
    pub(super) async fn open(location: &Location, is_for_head: bool) -> Result<Self> {
        let url = match (&location.url, &location.folder) {
            (Some(url), _) => url.clone(),
            (None, Some(folder)) => {
                refuse_to_forget(location)?;
                let file = folder.join(OWN_FILE);
                schema::open_file(&file, 1).await?.close().await;
                Db::url_of(&file)?
            }
            (None, None) => return Err(StoreError::unavailable("it has no folder; set store.dir")),
        };
        Ok(Self {
            writes: Db::new(&url, 1)?,
            reads: Db::new(&url, 3)?,
            background: Db::new(&url, 3)?,
            prepared: OnceCell::new_with(location.url.is_none().then_some(())),
            former: location
                .url
                .as_ref()
                .and_then(|_| location.existing(OWN_FILE)),
            is_for_head,
        })
    }

    pub(super) fn is_shared(&self) -> bool {
        !self.writes.is_sqlite()
    }

    pub(super) async fn writer(&self) -> Result<Conn<'_>> {
        self.lend(&self.writes).await
    }

    pub(super) async fn reader(&self) -> Result<Conn<'_>> {
        self.lend(&self.reads).await
    }

    pub(super) async fn background(&self) -> Result<Conn<'_>> {
        self.lend(&self.background).await
    }

    async fn lend<'a>(&self, db: &'a Db) -> Result<Conn<'a>> {
        // Each caller finds out for itself that the server is down, and waits for no other's attempt.
        let conn = db.connect().await?;
        self.prepared.get_or_try_init(|| self.prepare(db)).await?;
        Ok(conn)
    }

    async fn prepare(&self, like: &Db) -> Result<()> {
        let db = like.another(1);
        schema::migrate(&db).await?;
        match &self.former {
            Some(file) => self.move_in(file, &db).await,
            None => Ok(()),
        }
    }

    /// The first head that finds a database empty brings its own store along.
    async fn move_in(&self, file: &Path, db: &Db) -> Result<()> {
        let (name, mut conn) = (file.display(), db.connect().await?);
        let has_records = transfer::revision_of(file).await? > 0;
        if records::position(&mut conn).await?.revision > 0 {
            if has_records && self.is_for_head {
                warn!(
                    "{name} is not used, since the database in store.url has records of its own; move it away"
                );
            }
            return Ok(());
        }
        if !self.is_for_head {
            let error = format!("{name} has not moved to the database in store.url yet");
            let hint = "start this folder's head with store.url first".to_owned();
            return if has_records {
                Err(StoreError::Conflict(error, hint))
            } else {
                Ok(())
            };
        }
        transfer::restore(file, conn).await?;
        let moved = file.with_added_extension("moved");
        std::fs::rename(file, &moved).map_err(StoreError::unavailable)?;
        info!(
            "Moved {name} to the database in store.url, and kept it as {}",
            moved.display()
        );
        Ok(())
    }

    pub(super) async fn close(&self) {
        for db in [&self.writes, &self.reads, &self.background] {
            db.close().await;
        }
    }
}

/// A new store would take in the file of keys again, with those that the shared one has revoked.
fn refuse_to_forget(location: &Location) -> Result<()> {
    match location.existing(COPY_FILE).filter(|_| !location.exists()) {
        Some(copy) => Err(StoreError::Conflict(
            "the head of this folder has used a shared store".to_owned(),
            format!(
                "set store.url, or to start an empty store remove {}",
                copy.display()
            ),
        )),
        None => Ok(()),
    }
}
