//! Finds the store's database, prepares it when it is first reached, and lends its connections.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use reqwest::Url;
use tokio::sync::OnceCell;
use tracing::info;

use super::db::{Conn, Db};
use super::error::{Result, StoreError};
use super::records::{self, Position};
use super::{schema, transfer};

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

    /// Whether the head of the folder has been given a URL, which these settings may lack.
    pub fn has_copy(&self) -> bool {
        self.existing(COPY_FILE).is_some()
    }

    fn existing(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(name)).filter(|file| file.exists())
    }

    pub(super) async fn open_copy(&self) -> Result<Option<Db>> {
        let Some(file) = self.copy_file() else {
            return Ok(None);
        };
        match schema::open_file(&file, 2).await {
            Err(StoreError::Unavailable(cause)) => Err(StoreError::Conflict(
                format!("cannot open the last copy of the store: {cause}"),
                "if it is damaged, move it away, which loses only the usage that it had yet to send".to_owned(),
            )),
            outcome => outcome.map(Some),
        }
    }

    fn copy_file(&self) -> Option<PathBuf> {
        let folder = self.url.as_ref().and(self.folder.as_ref())?;
        Some(folder.join(COPY_FILE))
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
    copy: Option<PathBuf>,
    /// That of the shared store in which this process, or the copy, has seen records.
    secret: OnceLock<String>,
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
        let (copy, secret) = (location.copy_file(), OnceLock::new());
        if let Some(file) = copy.as_ref().filter(|it| it.exists()) {
            match transfer::position_of(file).await {
                Ok(last) if last.revision > 0 => drop(secret.set(last.secret)),
                // A command may be run by a user who cannot read it.
                Err(cause) if is_for_head => return Err(cause),
                _ => {}
            }
        }
        Ok(Self {
            writes: Db::new(&url, 1)?,
            reads: Db::new(&url, 3)?,
            background: Db::new(&url, 3)?.impatient(),
            prepared: OnceCell::new_with(location.url.is_none().then_some(())),
            former: location
                .url
                .as_ref()
                .and_then(|_| location.existing(OWN_FILE)),
            copy,
            secret,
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

    /// A writer also if the database is not the store that it was.
    pub(super) async fn restorer(&self) -> Result<Conn<'_>> {
        self.connect(&self.writes).await
    }

    async fn lend<'a>(&self, db: &'a Db) -> Result<Conn<'a>> {
        let mut conn = self.connect(db).await?;
        if self.is_shared() {
            self.recognize(records::position(&mut conn).await?)?;
        }
        Ok(conn)
    }

    /// An empty or a wrong database counts as an outage. Following it would wipe the copy, and the
    /// file of keys would bring back there what the store has revoked. A restore keeps the secret.
    fn recognize(&self, found: Position) -> Result<()> {
        let known = match found.revision {
            0 => self.secret.get(),
            _ => Some(self.secret.get_or_init(|| found.secret.clone())),
        };
        if known.is_none_or(|it| *it == found.secret) {
            return Ok(());
        }
        let remove = (self.copy.as_ref()).map(|it| format!(", remove {},", it.display()));
        Err(StoreError::Unavailable(format!(
            "the database in store.url is not the store that this head has used; correct store.url or run \
             `otela store restore`, or to use it as it is, stop the head{} and start it again",
            remove.unwrap_or_default()
        )))
    }

    async fn connect<'a>(&self, db: &'a Db) -> Result<Conn<'a>> {
        // Each caller finds out for itself that the server is down, and waits for no other's attempt.
        let conn = db.connect().await?;
        self.prepared.get_or_try_init(|| self.prepare(db)).await?;
        Ok(conn)
    }

    async fn prepare(&self, like: &Db) -> Result<()> {
        let db = like.for_migration();
        schema::migrate(&db).await?;
        match self.former.as_ref().filter(|file| file.exists()) {
            Some(file) => self.move_in(file, &db).await,
            None => Ok(()),
        }
    }

    /// The first head that finds a database empty brings its own store along. No file stays in use
    /// beside the database, and none is passed over whose revocations the database lacks.
    async fn move_in(&self, file: &Path, db: &Db) -> Result<()> {
        let (name, mut conn) = (file.display(), db.connect().await?);
        let own = transfer::position_of(file).await?;
        let shared = records::position(&mut conn).await?;
        let is_in = own == shared || records::has_passed(&mut conn, &own).await?;
        let is_needed = own.revision > 0 && !is_in;
        if is_needed && shared.revision > 0 {
            return Err(StoreError::Conflict(
                format!("{name} and the database in store.url each have records of their own"),
                "to keep the file's, start this head first on a new database; to drop them, with its revocations, move the file away".to_owned(),
            ));
        }
        if !self.is_for_head {
            let error = format!("{name} has not moved to the database in store.url yet");
            let hint = "start this folder's head with store.url first".to_owned();
            return match is_needed {
                true => Err(StoreError::Conflict(error, hint)),
                false => Ok(()),
            };
        }
        if !is_in && shared.revision == 0 {
            transfer::restore(file, conn).await?;
            info!("Moved {name} to the database in store.url");
        }
        let moved = file.with_added_extension("moved");
        std::fs::rename(file, &moved).map_err(StoreError::unavailable)?;
        info!(
            "{name} is no longer used, and is kept as {}",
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
                "give that head's --config or set store.url, or to start an empty store remove {}",
                copy.display()
            ),
        )),
        None => Ok(()),
    }
}
