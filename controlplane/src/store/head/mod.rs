//! What a running head does with the store. It follows its changes, writes its usage, and exchanges
//! tallies, each in a loop of its own, so that none waits for another. No request waits for any.

mod copy;
mod exchange;
mod feed;
mod meter;
mod spent;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use data_encoding::HEXLOWER;
use otela_common::PeerId;
use otela_common::tenants::Tenants;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tracing::{debug, error, info, warn};

use self::exchange::{Exchange, News};
use self::feed::Feed;
use self::meter::Meter;
pub(crate) use self::meter::SiteOf;
use self::spent::Totals;
use super::database::Database;
use super::db::Db;
use super::error::{Result, StoreError};
use super::import::{self, FileKeys};
use super::random;
use super::records::{self, Changes, KEY, Position};
use super::routing::StoredRouting;
use super::usage::{self, Batch};
use crate::sync::lock;

const FOLLOW: Duration = Duration::from_millis(400);
const METER: Duration = Duration::from_millis(250);
const EXCHANGE: Duration = Duration::from_millis(200);
const KEEP: Duration = Duration::from_secs(1);
/// Heads that have not heard of each other for longer keep to their own parts of each limit.
const EXCHANGE_PATIENCE: Duration = Duration::from_secs(3);
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Head {
    pub(crate) tenants: Tenants,
    pub(crate) routing: watch::Sender<StoredRouting>,
    pub(crate) site_of: OnceLock<SiteOf>,
    database: Arc<Database>,
    /// Only of a shared database, and only if there is a folder for it.
    copy: Option<Db>,
    run: String,
    /// Its peer ID.
    id: String,
    follower: Mutex<Follower>,
    /// A file of keys that the store has yet to take in.
    file: Mutex<Option<FileKeys>>,
    news: std::sync::Mutex<News>,
    exchange: Mutex<Exchange>,
    meter: Mutex<Meter>,
    /// How many batches this run has written to the copy.
    kept: AtomicU64,
    /// The number of the last batch that the copy could not take.
    passed_by: AtomicI64,
    sender: Mutex<Sender>,
    has_loaded: AtomicBool,
    has_keys: AtomicBool,
    is_up: AtomicBool,
    has_unwritten_usage: AtomicBool,
}

#[derive(Default)]
struct Follower {
    feed: Feed,
    in_force: Position,
    copied: Position,
}

#[derive(Default)]
struct Sender {
    /// The last number that it has offered for a batch from the copy.
    sealed: i64,
    /// So many batches had been kept when it last sent all that there was.
    emptied_at: Option<u64>,
}

/// Logs a lasting failure once, and its end.
#[derive(Default)]
struct Trouble(Option<StoreError>);

impl Trouble {
    fn note(&mut self, what: &str, outcome: Result<()>) {
        match (&outcome, &self.0) {
            (Ok(()), Some(_)) => info!("This head can {what} again"),
            (Err(cause), known) if known.as_ref() != Some(cause) => {
                error!("This head cannot {what}: {cause}")
            }
            _ => {}
        }
        self.0 = outcome.err();
    }
}

impl Head {
    /// Returns with the store's records in force, or else those of its copy, or else with no key.
    pub(super) async fn start(
        database: Arc<Database>,
        copy: Option<Db>,
        (id, tenants): (PeerId, Tenants),
        file: FileKeys,
    ) -> Result<Self> {
        let (run, id) = (random::id()?, id.to_base58());
        let earlier = match &copy {
            Some(copy) => spent::earlier(copy, &id).await?,
            None => Vec::new(),
        };
        let head = Self {
            tenants,
            routing: watch::Sender::default(),
            site_of: OnceLock::new(),
            database,
            copy,
            follower: Mutex::default(),
            file: Mutex::new(Some(file)),
            news: std::sync::Mutex::default(),
            exchange: Mutex::new(Exchange::new(run.clone(), id.clone(), earlier)),
            run,
            id,
            meter: Mutex::default(),
            kept: AtomicU64::new(0),
            passed_by: AtomicI64::new(-1),
            sender: Mutex::default(),
            has_loaded: AtomicBool::new(false),
            has_keys: AtomicBool::new(false),
            is_up: AtomicBool::new(false),
            has_unwritten_usage: AtomicBool::new(false),
        };
        let loaded = async {
            head.take_in_file().await?;
            head.follow().await?;
            head.exchange().await
        };
        match loaded.await {
            Err(StoreError::Unavailable(cause))
                if head.database.is_shared() || head.has_loaded() =>
            {
                head.fall_back(&cause).await?
            }
            outcome => outcome?,
        }
        Ok(head)
    }

    async fn fall_back(&self, cause: &str) -> Result<()> {
        let last = match &self.copy {
            _ if self.has_loaded() => return Ok(()),
            Some(copy) => copy::read(copy).await?.map(|changes| (copy, changes)),
            None => None,
        };
        let Some((copy, last)) = last else {
            self.tenants.enforce();
            warn!(
                "The store is unavailable, and this head has no copy of it, so it serves only its admin until then: {cause}"
            );
            return Ok(());
        };
        warn!("The store is unavailable, so this head serves from its last copy: {cause}");
        self.put_in_force(&mut *self.follower.lock().await, last)?;
        self.file
            .lock()
            .await
            .iter()
            .for_each(|file| self.revoke_here(file));
        let totals = Totals::read(copy).await?;
        self.exchange.lock().await.resume(totals, &self.tenants);
        Ok(())
    }

    /// Whether it knows any state of the store.
    pub(crate) fn has_loaded(&self) -> bool {
        self.has_loaded.load(Relaxed)
    }

    pub(super) fn has_keys(&self) -> bool {
        self.has_keys.load(Relaxed)
    }

    /// Whether the last look at the store succeeded.
    pub(super) fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    /// Whether the last write of usage did too.
    pub(crate) fn is_well(&self) -> bool {
        self.is_up() && !self.has_unwritten_usage.load(Relaxed)
    }

    /// Never returns.
    pub(crate) async fn run(&self) {
        tokio::join!(
            repeat(FOLLOW, "follow the store", || self.refresh()),
            repeat(METER, "write usage", || self.write_usage()),
            repeat(METER, "send the usage that it keeps on disk", || self
                .send_usage()),
            repeat(EXCHANGE, "share limits with other heads", || self
                .exchange()),
            repeat(KEEP, "keep what is spent on disk", || self.keep_totals()),
        );
    }

    /// Call it once [`run`](Self::run) is dropped, and no request is open.
    pub(crate) async fn stop(&self) {
        let last_word = async {
            self.write_usage().await?;
            self.keep_totals().await?;
            self.send_usage().await?;
            let mut exchange = self.exchange.lock().await;
            exchange
                .tell(&mut self.database.background().await?, &self.tenants, false)
                .await
        };
        let outcome = timeout(STOP_PATIENCE, last_word).await;
        if let Err(cause) =
            outcome.unwrap_or_else(|_| Err(StoreError::unavailable("no answer in time")))
        {
            warn!("Stopping without a last word to the store: {cause}");
        }
        self.database.close().await;
        if let Some(copy) = &self.copy {
            copy.close().await;
        }
    }

    /// Tries at once, and again for as long as the store is unavailable.
    pub(super) async fn import(&self, file: FileKeys) -> Result<()> {
        *self.file.lock().await = Some(file);
        self.refresh().await
    }

    /// Puts every change in force, and into the copy.
    pub(super) async fn refresh(&self) -> Result<()> {
        let imported = self.take_in_file().await;
        let followed = self.follow().await;
        self.is_up.store(followed.is_ok(), Relaxed);
        followed?;
        let mut follower = self.follower.lock().await;
        if let Some(copy) = self
            .copy
            .as_ref()
            .filter(|_| follower.copied != follower.in_force)
        {
            follower.copied = copy::renew(copy, &self.database).await?;
        }
        imported
    }

    async fn take_in_file(&self) -> Result<()> {
        let mut pending = self.file.lock().await;
        let Some(file) = &*pending else { return Ok(()) };
        self.revoke_here(file);
        import::import(self.database.writer().await?, file).await?;
        *pending = None;
        Ok(())
    }

    /// What a file revokes does not wait for the store.
    fn revoke_here(&self, file: &FileKeys) {
        let mut ids = Vec::new();
        for entry in file.keys.iter().filter(|it| it.revoked_at.is_some()) {
            let digest = HEXLOWER.decode(entry.sha256.as_bytes()).ok();
            let holder = digest.and_then(|it| self.tenants.find(&it.try_into().ok()?));
            ids.extend(holder.map(|(key, _)| key.terms.id.clone()));
            ids.push(entry.id.clone());
        }
        self.tenants.remove_keys(&ids);
    }

    async fn follow(&self) -> Result<()> {
        let mut follower = self.follower.lock().await;
        let mut conn = self.database.background().await?;
        if let Some(changes) = records::changes(&mut conn, &follower.in_force).await? {
            self.put_in_force(&mut follower, changes)?;
        }
        self.is_up.store(true, Relaxed);
        Ok(())
    }

    fn put_in_force(&self, follower: &mut Follower, changes: Changes) -> Result<()> {
        let accounts = follower.feed.apply(&self.tenants, &changes)?;
        let keys = changes
            .records
            .iter()
            .filter(|it| it.kind == KEY && it.is_live)
            .count();
        match changes.is_whole {
            true if keys > 0 => info!("API keys in use: {keys}, from the store"),
            _ => debug!("Records read from the store: {}", changes.records.len()),
        }
        self.routing.send_if_modified(|routing| {
            let has_changed = *routing != follower.feed.routing;
            if has_changed {
                routing.clone_from(&follower.feed.routing);
            }
            has_changed
        });
        let mut news = lock(&self.news);
        news.revision = changes.to.revision;
        news.accounts.extend(accounts);
        self.has_keys
            .fetch_or(changes.records.iter().any(|it| it.kind == KEY), Relaxed);
        follower.in_force = changes.to;
        self.has_loaded.store(true, Relaxed);
        Ok(())
    }

    pub(super) async fn exchange(&self) -> Result<()> {
        let mut exchange = self.exchange.lock().await;
        exchange.note(lock(&self.news).take());
        if !exchange.is_due() {
            return Ok(());
        }
        let patience = if exchange.has_begun() {
            EXCHANGE_PATIENCE
        } else {
            Duration::MAX
        };
        let round = async {
            exchange
                .run(&mut self.database.background().await?, &self.tenants)
                .await
        };
        let outcome = timeout(patience, round).await;
        let outcome = outcome.unwrap_or_else(|_| Err(StoreError::unavailable("no answer in time")));
        outcome.inspect_err(|_| exchange.lose_touch(&self.tenants))
    }

    async fn keep_totals(&self) -> Result<()> {
        let Some(copy) = &self.copy else {
            return Ok(());
        };
        let unsaved = self.exchange.lock().await.take_unsaved(&self.tenants);
        match unsaved {
            Some(unsaved) => unsaved.write(copy, &self.run, &self.id).await,
            None => Ok(()),
        }
    }

    /// Makes what has been used outlast this process: in the copy, or without one in the store.
    pub(super) async fn write_usage(&self) -> Result<()> {
        let mut meter = self.meter.lock().await;
        let dropped = meter.add(self.tenants.take_usage(), self.site_of.get());
        if dropped > 0 {
            error!("The usage of {dropped} requests is lost, since none has been written for long");
        }
        while let Some(batch) = meter.batch(&self.run) {
            let written = self.write_batch(batch).await;
            self.has_unwritten_usage.store(written.is_err(), Relaxed);
            written?;
            meter.written();
            self.kept.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    /// A batch that the copy cannot take, as on a full disk, goes straight to the store. It may be
    /// there even if that fails, so it is not offered to the copy again.
    async fn write_batch(&self, batch: &Batch) -> Result<()> {
        let Some(copy) = &self.copy else {
            return batch.write(&mut self.database.background().await?).await;
        };
        if self.passed_by.load(Relaxed) != batch.number {
            let Err(cause) = batch.keep(&mut copy.connect().await?).await else {
                return Ok(());
            };
            if batch.is_in(&mut copy.connect().await?).await? {
                return Ok(());
            }
            if self.passed_by.swap(batch.number, Relaxed) + 1 != batch.number {
                warn!("This head cannot keep usage on disk, so it sends it at once: {cause}");
            }
        }
        // The batches from the copy have numbers of their own.
        let direct = Batch {
            run: format!("{}-direct", batch.run),
            ..batch.clone()
        };
        direct.write(&mut self.database.background().await?).await
    }

    /// Moves the copy's usage to the store, with what earlier runs have left there.
    pub(super) async fn send_usage(&self) -> Result<()> {
        let Some(copy) = &self.copy else {
            return Ok(());
        };
        let mut sender = self.sender.lock().await;
        let kept = self.kept.load(Relaxed);
        while sender.emptied_at != Some(kept) {
            let mut conn = self.database.background().await?;
            sender.sealed += 1;
            let Some(batch) =
                usage::seal(&mut copy.connect().await?, &self.run, sender.sealed).await?
            else {
                sender.emptied_at = Some(kept);
                break;
            };
            batch.write(&mut conn).await?;
            usage::sent(&mut copy.connect().await?, &batch).await?;
            // Under a steady load the copy is never found empty.
            if batch.took_all(&self.run, sender.sealed) {
                sender.emptied_at = Some(kept);
            }
        }
        Ok(())
    }
}

async fn repeat<F: Future<Output = Result<()>>>(pause: Duration, what: &str, work: impl Fn() -> F) {
    let mut trouble = Trouble::default();
    loop {
        sleep(pause).await;
        trouble.note(what, work().await);
    }
}
