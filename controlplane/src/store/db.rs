//! Connections to SQLite or PostgreSQL, and the few places where their SQL differs.
//!
//! Columns are `TEXT` or `BIGINT`, and never null. The pool is not sqlx's, which retries a refused
//! connection until its time is up and then reports only that, and waits without end for a
//! connection that has gone silent.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use libp2p::futures::TryStreamExt;
use reqwest::Url;
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, ConnectOptions, Connection, Executor, FromRow, Row};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::{Result, StoreError};
use crate::sync::lock;

const PING_PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// For one statement.
const PATIENCE: Duration = Duration::from_secs(30);
const ROWS_AT_ONCE: usize = 200;
/// A statement with more parameters holds a list, so its text changes with the list's length. Each
/// connection would keep a hundred of those prepared, at both its ends, in many megabytes.
const MOST_PARAMETERS_KEPT: usize = 32;

const SQLITE_SESSION: &str = "PRAGMA busy_timeout = 20000; PRAGMA temp_store = MEMORY";
/// A head that is paused or cut off must not hold the others' locks.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '10s'";
/// The server goes on with a statement that its client has given up, and each would keep a connection.
const USUAL_LIMITS: &str = "SET statement_timeout = '30s'";
const IMPATIENT_LIMITS: &str = "SET statement_timeout = '30s'; SET lock_timeout = '2s'";
const NO_LIMITS: &str = "SET statement_timeout = 0";

/// The value of a parameter.
#[derive(Clone)]
pub(super) enum Arg {
    Text(String),
    Number(i64),
}

macro_rules! args {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::db::Arg::from($value)),*] };
}
pub(super) use args;

impl From<&str> for Arg {
    fn from(text: &str) -> Self {
        // PostgreSQL refuses a zero byte, and a worker may have put one in its label.
        Self::Text(text.replace('\0', "\u{FFFD}"))
    }
}

impl From<&String> for Arg {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<i64> for Arg {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

pub(super) struct Db {
    options: AnyConnectOptions,
    /// What PostgreSQL is told of them.
    time_limits: &'static str,
    idle: Mutex<Vec<AnyConnection>>,
    places: Semaphore,
}

/// Dropped in a statement or a transaction, it closes, which rolls that back.
pub(super) struct Conn<'a> {
    db: &'a Db,
    raw: Option<AnyConnection>,
    is_in_transaction: bool,
    _place: SemaphorePermit<'a>,
}

impl Db {
    /// It connects when it is first used, and has at most so many connections.
    pub(super) fn new(url: &Url, connections: usize) -> Result<Self> {
        sqlx::any::install_default_drivers();
        Ok(Self {
            options: AnyConnectOptions::from_url(url)?.disable_statement_logging(),
            time_limits: USUAL_LIMITS,
            idle: Mutex::default(),
            places: Semaphore::new(connections),
        })
    }

    /// For work that is soon tried again, and so should not wait for a lock.
    pub(super) fn impatient(self) -> Self {
        Self {
            time_limits: IMPATIENT_LIMITS,
            ..self
        }
    }

    /// The same database, with a connection of its own, on which a migration may take its time.
    pub(super) fn for_migration(&self) -> Self {
        Self {
            options: self.options.clone(),
            time_limits: NO_LIMITS,
            idle: Mutex::default(),
            places: Semaphore::new(1),
        }
    }

    /// The URL of a SQLite file.
    pub(super) fn url_of(file: &Path) -> Result<Url> {
        let url = std::path::absolute(file).ok().and_then(|path| {
            let path = Url::from_file_path(path).ok()?;
            format!("sqlite://{}", path.path()).parse().ok()
        });
        url.ok_or_else(|| StoreError::Unavailable(format!("{} is no path", file.display())))
    }

    pub(super) fn is_sqlite(&self) -> bool {
        self.options.database_url.scheme() == "sqlite"
    }

    pub(super) async fn connect(&self) -> Result<Conn<'_>> {
        let place = tokio::time::timeout(PATIENCE, self.places.acquire()).await;
        let place = place.ok().and_then(std::result::Result::ok);
        let place = place.ok_or_else(|| StoreError::unavailable("all connections are busy"))?;
        let raw = match self.reuse().await {
            Some(raw) => raw,
            None => self.open().await?,
        };
        Ok(Conn {
            db: self,
            raw: Some(raw),
            is_in_transaction: false,
            _place: place,
        })
    }

    async fn reuse(&self) -> Option<AnyConnection> {
        let mut raw = lock(&self.idle).pop()?;
        if self.is_sqlite() || within(PING_PATIENCE, raw.ping()).await.is_ok() {
            return Some(raw);
        }
        // The others lead to the same server.
        lock(&self.idle).clear();
        None
    }

    async fn open(&self) -> Result<AnyConnection> {
        let (patience, session) = match self.is_sqlite() {
            true => (PATIENCE, SQLITE_SESSION.to_owned()),
            false => (
                CONNECT_PATIENCE,
                format!("{POSTGRES_SESSION}; {}", self.time_limits),
            ),
        };
        let mut raw = within(patience, self.options.connect()).await?;
        within(patience, raw.execute(session.as_str())).await?;
        Ok(raw)
    }

    /// SQLite's last connection folds its log into the file as it closes.
    pub(super) async fn close(&self) {
        let idle = std::mem::take(&mut *lock(&self.idle));
        for raw in idle {
            let _ = within(PATIENCE, raw.close()).await;
        }
    }
}

impl Conn<'_> {
    pub(super) fn is_sqlite(&self) -> bool {
        self.db.is_sqlite()
    }

    /// SQL for the database's time in Unix seconds, since the heads' clocks may differ.
    pub(super) fn now(&self) -> &'static str {
        match self.is_sqlite() {
            true => "unixepoch()",
            false => "CAST(EXTRACT(EPOCH FROM now()) AS BIGINT)",
        }
    }

    /// The connection itself. It is not used again, unless it is put back.
    pub(super) fn take(&mut self) -> Result<AnyConnection> {
        (self.raw.take()).ok_or_else(|| StoreError::unavailable("the connection was lost"))
    }

    pub(super) async fn rows<T>(&mut self, sql: &str, args: Vec<Arg>) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow>,
    {
        let mut raw = self.take()?;
        let rows = within(PATIENCE, raw.fetch_all(bound(sql, args))).await?;
        self.raw = Some(raw);
        rows.iter().map(|row| Ok(T::from_row(row)?)).collect()
    }

    pub(super) async fn row<T>(&mut self, sql: &str, args: Vec<Arg>) -> Result<Option<T>>
    where
        T: for<'r> FromRow<'r, AnyRow>,
    {
        Ok(self.rows(sql, args).await?.into_iter().next())
    }

    /// Returns how many rows it has changed.
    pub(super) async fn execute(&mut self, sql: &str, args: Vec<Arg>) -> Result<u64> {
        self.run(bound(sql, args)).await
    }

    async fn run(&mut self, statement: Statement<'_>) -> Result<u64> {
        let mut raw = self.take()?;
        let done = within(PATIENCE, raw.execute(statement)).await?;
        self.raw = Some(raw);
        Ok(done.rows_affected())
    }

    /// Each row has all of the table's columns, in order. `conflict` ends the statement.
    pub(super) async fn insert(
        &mut self,
        table: &str,
        mut rows: Vec<Vec<Arg>>,
        conflict: &str,
    ) -> Result<()> {
        for chunk in rows.chunks_mut(ROWS_AT_ONCE) {
            let values = self.placeholders(chunk.len(), chunk[0].len());
            let args = Vec::from_iter(chunk.iter_mut().flat_map(std::mem::take));
            let sql = format!("INSERT INTO {table} VALUES {values} {conflict}");
            let statement = bound(&sql, args);
            // A table has only one statement of the full length, which a long list repeats.
            self.run(match chunk.len() {
                ROWS_AT_ONCE => statement.persistent(true),
                _ => statement,
            })
            .await?;
        }
        Ok(())
    }

    /// Rows of parameters, in brackets. SQLite takes quadratic time over numbered ones.
    pub(super) fn placeholders(&self, rows: usize, columns: usize) -> String {
        let one = |number: usize| match self.is_sqlite() {
            true => "?".to_owned(),
            false => format!("${}", number + 1),
        };
        let row = |at: usize| Vec::from_iter((at * columns..(at + 1) * columns).map(one)).join(",");
        format!("({})", Vec::from_iter((0..rows).map(row)).join("),("))
    }

    /// Copies a table of any size to another database. Call it in a transaction.
    pub(super) async fn pour(
        &mut self,
        table: &str,
        to: &mut Conn<'_>,
        conflict: &str,
    ) -> Result<()> {
        if !self.is_sqlite() {
            self.execute("SET LOCAL statement_timeout = 0", args![])
                .await?;
        }
        let (mut raw, sql) = (self.take()?, format!("SELECT * FROM {table}"));
        let (mut rows, mut chunk) = (raw.fetch(bound(&sql, args![])), Vec::new());
        while let Some(row) = within(PATIENCE, rows.try_next()).await? {
            chunk.push(values_of(&row)?);
            if chunk.len() == ROWS_AT_ONCE {
                to.insert(table, std::mem::take(&mut chunk), conflict)
                    .await?;
            }
        }
        drop(rows);
        self.raw = Some(raw);
        to.insert(table, chunk, conflict).await
    }

    /// Starts a transaction that writes.
    pub(super) async fn begin(&mut self) -> Result<()> {
        self.start("BEGIN IMMEDIATE", "BEGIN").await
    }

    /// Starts one that reads everything as it was at one moment.
    pub(super) async fn begin_snapshot(&mut self) -> Result<()> {
        self.start("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ")
            .await
    }

    async fn start(&mut self, sqlite: &str, postgres: &str) -> Result<()> {
        self.is_in_transaction = true;
        let sql = if self.is_sqlite() { sqlite } else { postgres };
        self.execute(sql, args![]).await.map(drop)
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        self.execute("COMMIT", args![]).await?;
        self.is_in_transaction = false;
        Ok(())
    }
}

impl Drop for Conn<'_> {
    fn drop(&mut self) {
        if let Some(raw) = self.raw.take().filter(|_| !self.is_in_transaction) {
            lock(&self.db.idle).push(raw);
        }
    }
}

type Statement<'a> = Query<'a, Any, AnyArguments<'a>>;

fn bound(sql: &str, args: Vec<Arg>) -> Statement<'_> {
    let query = sqlx::query(sql).persistent(args.len() <= MOST_PARAMETERS_KEPT);
    args.into_iter().fold(query, |query, arg| match arg {
        Arg::Text(text) => query.bind(text),
        Arg::Number(number) => query.bind(number),
    })
}

fn values_of(row: &AnyRow) -> Result<Vec<Arg>> {
    let value =
        |at: usize| (row.try_get(at).map(Arg::Number)).or_else(|_| row.try_get(at).map(Arg::Text));
    (0..row.len()).map(|at| Ok(value(at)?)).collect()
}

async fn within<T>(patience: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    let silent = |_| StoreError::Unavailable(format!("no answer within {patience:?}"));
    Ok(tokio::time::timeout(patience, work)
        .await
        .map_err(silent)??)
}
