//! The versions of the schema, and the way from each to the next.

use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::time::Duration;

use libp2p::futures::future::{self, BoxFuture};
use sqlx::error::BoxDynError;
use sqlx::migrate::{MigrateError, Migration, MigrationSource, MigrationType, Migrator};

use super::db::{Db, args};
use super::error::{Result, StoreError};
use super::random;

/// Oldest first, and numbered from 1. Each serves both databases.
const MIGRATIONS: [(&str, &str); 1] = [("start", include_str!("migrations/0001_start.sql"))];
/// Another head may be in the middle of a long one.
const PATIENCE: Duration = Duration::from_secs(600);

#[cfg(test)]
thread_local! {
    /// The migrations of a release that a test makes up.
    pub(super) static LATER: std::cell::Cell<&[(&str, &str)]> = const { std::cell::Cell::new(&[]) };
}

fn migrations() -> Vec<(&'static str, &'static str)> {
    let all = MIGRATIONS.iter();
    #[cfg(test)]
    let all = all.chain(LATER.get());
    all.copied().collect()
}

#[derive(Debug)]
struct Migrations {
    is_sqlite: bool,
}

impl MigrationSource<'static> for Migrations {
    fn resolve(self) -> BoxFuture<'static, std::result::Result<Vec<Migration>, BoxDynError>> {
        let clustered = if self.is_sqlite { "WITHOUT ROWID" } else { "" };
        let all = (1..).zip(migrations()).map(|(version, (name, sql))| {
            let sql = sql.replace("/* clustered */", clustered);
            Migration::new(
                version,
                name.into(),
                MigrationType::Simple,
                sql.into(),
                false,
            )
        });
        Box::pin(future::ready(Ok(all.collect())))
    }
}

pub(super) fn check(found: i64) -> Result<()> {
    match migrations().len() as i64 {
        known if found > known => Err(StoreError::Newer { found, known }),
        _ => Ok(()),
    }
}

pub(super) async fn is_behind(db: &Db) -> Result<bool> {
    let (mut conn, sql) = (
        db.connect().await?,
        "SELECT MAX(version) FROM _sqlx_migrations",
    );
    let found: Option<(i64,)> = conn.row(sql, args![]).await?;
    Ok(found.is_some_and(|(version,)| version < migrations().len() as i64))
}

/// Brings a database up to this release. One that is newer is left as it is.
pub(super) async fn migrate(db: &Db) -> Result<()> {
    let is_sqlite = db.is_sqlite();
    let migrator = Migrator::new(Migrations { is_sqlite }).await;
    let migrator = migrator.map_err(StoreError::unavailable)?;
    // Closing this connection releases the migrator's lock, also after an error.
    let mut raw = db.connect().await?.take()?;
    let outcome = tokio::time::timeout(PATIENCE, migrator.run_direct(&mut raw)).await;
    drop(raw);
    match outcome.map_err(StoreError::unavailable)? {
        Err(MigrateError::VersionMissing(found)) => check(found)?,
        outcome => outcome.map_err(StoreError::unavailable)?,
    }
    let row = args![1, 0, &random::id()?, &random::secret()?];
    let mut conn = db.connect().await?;
    conn.insert("store", vec![row], "ON CONFLICT DO NOTHING")
        .await
}

/// Makes a new file that only its owner can read. SQLite takes an empty one as a new database.
pub(super) fn create(file: &Path) -> std::io::Result<File> {
    let mut options = OpenOptions::new();
    options.append(true).create_new(true).mode(0o600).open(file)
}

/// Does so unless it exists. One that root makes goes to the folder's owner, whose head will open it.
fn provide(file: &Path) -> std::io::Result<()> {
    let made = match create(file) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(()),
        made => made?,
    };
    if let Some(Ok(folder)) = std::path::absolute(file)?.parent().map(Path::metadata)
        && made.metadata()?.uid() == 0
    {
        // A container's root may lack the right, and then keeps the file.
        let _ = fchown(&made, Some(folder.uid()), Some(folder.gid()));
    }
    Ok(())
}

/// Opens a SQLite file, which may be new, and migrates it.
pub(super) async fn open_file(file: &Path, connections: usize) -> Result<Db> {
    let named = |cause: &dyn ToString| {
        StoreError::Unavailable(format!("{}: {}", file.display(), cause.to_string()))
    };
    // sqlx takes no lock for SQLite, and a command may start together with its head. The lock is
    // on another file, since closing this one would release SQLite's own locks.
    let lock = file.with_added_extension("lock");
    let turn = provide(&lock).and_then(|()| File::options().append(true).open(&lock));
    let turn = turn.map_err(|cause| named(&cause))?;
    let turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await;
    let _turn = turn
        .map_err(|cause| named(&cause))?
        .map_err(|cause| named(&cause))?;
    provide(file).map_err(|cause| named(&cause))?;
    let db = Db::new(&Db::url_of(file)?, connections)?;
    let prepared = async {
        migrate(&db).await?;
        // Readers and the writer then do not wait for each other.
        let mut conn = db.connect().await?;
        conn.execute("PRAGMA journal_mode = WAL", args![]).await
    };
    match prepared.await {
        Err(StoreError::Unavailable(cause)) => Err(named(&cause)),
        outcome => outcome.map(|_| db),
    }
}
