//! The store: what people have decided, and what was used. It is a SQLite file for one head, or a
//! PostgreSQL database that several share, and no other module knows which.
//!
//! A head follows it into [`Tenants`], which is all that requests read. A command opens it by itself,
//! so that it works while no head runs. Workers and relays never do.

#![allow(missing_docs, reason = "docs/teams.md describes the fields")]

mod audit;
mod database;
mod db;
mod error;
mod head;
mod import;
mod keys;
mod models;
mod page;
mod random;
mod records;
mod routing;
mod schema;
mod tallies;
mod teams;
mod terms;
mod time;
mod transfer;
mod usage;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use otela_common::PeerId;
use otela_common::tenants::Tenants;
use tokio::time::{sleep, timeout};

pub use self::audit::AuditEntry;
use self::database::Database;
pub use self::database::Location;
use self::db::Conn;
use self::error::Result;
pub use self::error::StoreError;
pub(crate) use self::head::Head;
pub use self::import::{FileKey, FileKeys};
pub use self::keys::BY_DIGEST;
pub(crate) use self::keys::Key;
pub use self::models::ModelRule;
pub(crate) use self::page::Page;
pub use self::random::api_key;
pub(crate) use self::records::Actor;
use self::records::{Change, Entry, KEY, Record};
pub(crate) use self::routing::StoredRouting;
pub use self::teams::Team;
pub use self::terms::{KeyTerms, TeamTerms};
pub use self::time::Time;
pub(crate) use self::usage::{Counts, Question};
pub use self::usage::{Dimension, UsageRow};

/// How long a command waits for the heads, one of which may have been killed.
const HEADS_PATIENCE: Duration = Duration::from_secs(2);
const HEADS_POLL: Duration = Duration::from_millis(25);
/// How long a call waits for this head's own usage to be written.
const USAGE_PATIENCE: Duration = Duration::from_secs(2);

/// An open store. Clones share it.
#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    /// `None` in a command.
    head: Option<Arc<Head>>,
}

impl Store {
    /// Opens it for a command. A SQLite file that is missing is made.
    pub async fn for_command(location: &Location) -> Result<Self> {
        let database = Arc::new(Database::open(location, false).await?);
        Ok(Self {
            database,
            head: None,
        })
    }

    /// Opens it for the head `id`, takes in its file of keys, and fills `tenants`. A database server
    /// that cannot be reached is no error. [`start`](crate::start) then keeps it running.
    pub async fn for_head(
        location: &Location,
        id: PeerId,
        tenants: Tenants,
        file: FileKeys,
    ) -> Result<Self> {
        let copy = location.open_copy().await?;
        let database = Arc::new(Database::open(location, true).await?);
        let head = Head::start(Arc::clone(&database), copy, (id, tenants), file).await?;
        Ok(Self {
            database,
            head: Some(Arc::new(head)),
        })
    }

    /// Takes in a file of keys. A head that fails to tries again by itself.
    pub async fn import(&self, file: FileKeys) -> Result<()> {
        match &self.head {
            Some(head) => head.import(file).await,
            None => import::import_if_same(self.database.writer().await?, &file).await,
        }
    }

    /// Whether its head has seen a key in it, even a revoked one.
    pub fn has_keys(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.has_keys())
    }

    /// Writes all of it to a new SQLite file.
    pub async fn back_up(&self, file: &Path) -> Result<()> {
        transfer::back_up(self.reader().await?, file).await
    }

    /// Fills it from such a file, if it is empty.
    pub async fn restore(&self, file: &Path) -> Result<()> {
        transfer::restore(file, self.database.restorer().await?).await
    }

    /// A command calls it last, so that SQLite leaves one whole file.
    pub async fn close(&self) {
        self.database.close().await;
    }

    pub(crate) fn head(&self) -> Option<&Arc<Head>> {
        self.head.as_ref()
    }

    pub(crate) async fn usage(&self, question: &Question) -> Result<Vec<UsageRow>> {
        self.write_usage().await;
        question.answer(&mut self.reader().await?).await
    }

    /// The same for the key with this ID alone.
    pub(crate) async fn usage_of(&self, id: &str, question: &Question) -> Result<Vec<UsageRow>> {
        self.write_usage().await;
        question
            .sum(&mut self.reader().await?, vec![(KEY, id.to_owned())])
            .await
    }

    /// So that what follows sees this head's own. A failure shows there.
    async fn write_usage(&self) {
        if let Some(head) = self.head.as_ref().filter(|head| head.is_up()) {
            let written = async {
                head.write_usage().await?;
                head.send_usage().await
            };
            let _ = timeout(USAGE_PATIENCE, written).await;
        }
    }

    async fn reader(&self) -> Result<Conn<'_>> {
        self.database.reader().await
    }

    async fn change(&self) -> Result<Change<'_>> {
        Change::begin(self.database.writer().await?).await
    }

    /// Returns once the change is in force on this head, or for a command on every head. It holds
    /// even if that fails, and is then taken up a little later.
    async fn commit(
        &self,
        change: Change<'_>,
        records: Vec<Record>,
        entry: Entry<'_>,
    ) -> Result<()> {
        let has_tallies = change.has_tallies;
        let revision = change.commit(records, entry).await?;
        let Some(head) = &self.head else {
            let _ = timeout(HEADS_PATIENCE, self.wait_for_heads(revision)).await;
            return Ok(());
        };
        if head.refresh().await.is_ok() && has_tallies {
            let _ = head.exchange().await;
        }
        Ok(())
    }

    async fn wait_for_heads(&self, revision: i64) -> Result<()> {
        let mut conn = self.reader().await?;
        while tallies::is_awaited(&mut conn, revision).await? {
            sleep(HEADS_POLL).await;
        }
        Ok(())
    }
}
