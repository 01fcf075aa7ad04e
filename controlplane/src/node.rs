//! The handle through which the API and the engine monitors read and change a running node.
//!
//! Changes go into [`Local`]. The mesh's driver turns that and the table into the data plane's view
//! and then into a [`Status`], so whatever a status shows is already in force.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use libp2p::{Multiaddr, PeerId};
use otela_common::{ControlSide, Ticket};
use tokio::sync::{mpsc, oneshot, watch};

use crate::Config;
use crate::local::Local;
use crate::net::{Listening, Path};
use crate::query::Asker;
use crate::store::Head;
use crate::table::{Known, Record, RecordTooLarge};

const CATCH_UP_WAIT: Duration = Duration::from_secs(2);
const EDIT_WAIT: Duration = Duration::from_secs(2);
const FAREWELL_WAIT: Duration = Duration::from_secs(1);

/// What the mesh's driver is asked to do.
#[derive(Debug)]
pub(crate) enum Command {
    OpenLink(PeerId, UnixStream),
    AskDialBack(PeerId, Ticket),
    OpenQuery(PeerId, oneshot::Sender<Asker>),
    /// Tries for a direct connection to a relayed peer, and reports what fails.
    Redial(PeerId, mpsc::Sender<String>),
    /// Someone reads the table.
    Polled,
    /// The data plane routes a client's request.
    Dispatching,
    /// What the bootstrap source with this number resolves to.
    Bootstraps(usize, Vec<Multiaddr>),
    Stop,
}

/// The mesh as this node sees it.
#[derive(Debug)]
pub(crate) struct Status {
    /// The last edit that is in force.
    pub(crate) revision: u64,
    pub(crate) own: Known,
    /// Every other node that is listed or connected, by peer ID.
    pub(crate) rows: Vec<Row>,
    /// The rows are the whole table, and follow its changes.
    pub(crate) has_table: bool,
    /// The node has caught up, and is not leaving.
    pub(crate) ready: bool,
    /// Some bootstrap has not been tried to the end yet.
    pub(crate) joining: bool,
    pub(crate) bootstrap_connected: bool,
    pub(crate) bootstraps_missing: bool,
    /// The node has left, and all its peers know.
    pub(crate) said_goodbye: bool,
    /// It relays circuits that a drain waits for.
    pub(crate) has_circuits: bool,
}

/// Another node.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) node: Known,
    /// The path and far address of our own connection to it.
    pub(crate) connection: Option<(Path, Multiaddr)>,
    /// It has not left, and it answers us or, except on a head, holds a lease and was not lost.
    pub(crate) alive: bool,
    pub(crate) last_seen: SystemTime,
    pub(crate) trust: u8,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) id: PeerId,
    pub(crate) config: Arc<Config>,
    pub(crate) listening: Arc<Listening>,
    /// For the routing counters. Only the driver publishes.
    pub(crate) side: ControlSide,
    pub(crate) local: watch::Sender<Local>,
    /// A clone of this is a change feed. It also fires every few seconds with no change.
    pub(crate) status: watch::Receiver<Arc<Status>>,
    pub(crate) commands: mpsc::Sender<Command>,
}

impl Status {
    pub(crate) fn new(own: Known) -> Self {
        Self {
            revision: 0,
            own,
            rows: Vec::new(),
            has_table: false,
            ready: false,
            joining: true,
            bootstrap_connected: false,
            bootstraps_missing: false,
            said_goodbye: false,
            has_circuits: false,
        }
    }

    /// `ready`, `draining` or `joining`.
    pub(crate) fn phase(&self) -> &'static str {
        match (self.ready, self.own.left) {
            (true, _) => "ready",
            (_, true) => "draining",
            (_, false) => "joining",
        }
    }

    pub(crate) fn row(&self, peer: PeerId) -> Option<&Row> {
        let at = self.rows.binary_search_by_key(&peer, |row| row.node.id);
        at.ok().map(|at| &self.rows[at])
    }
}

impl Row {
    pub(crate) fn path(&self) -> Option<Path> {
        self.connection.as_ref().map(|(path, _)| *path)
    }
}

impl Node {
    pub(crate) fn status(&self) -> Arc<Status> {
        Arc::clone(&self.status.borrow())
    }

    /// `None` on a node without a store.
    pub(crate) fn store_head(&self) -> Option<&Arc<Head>> {
        self.config.store.as_ref()?.head()
    }

    /// Whether it knows nothing of its store yet, so that it would refuse every key.
    pub(crate) fn lacks_keys(&self) -> bool {
        self.store_head().is_some_and(|head| !head.has_loaded())
    }

    /// The status with the whole table. A worker fetches that first, and follows it for some minutes.
    pub(crate) async fn table(&self) -> Arc<Status> {
        self.command(Command::Polled);
        self.wait_for(CATCH_UP_WAIT, |it| it.has_table).await
    }

    /// Makes a change in one swap, and returns once it is in force. On an error nothing changes.
    pub(crate) async fn edit<T, E: From<RecordTooLarge>>(
        &self,
        change: impl FnOnce(&mut Local) -> Result<T, E>,
    ) -> Result<T, E> {
        let record = Record::clone(&self.status().own.record);
        let mut outcome = None;
        self.local.send_if_modified(|local| {
            let mut edited = local.clone();
            edited.revision += 1;
            let changed = change(&mut edited).and_then(|value| {
                edited.describe(record).check()?;
                *local = edited;
                Ok((value, local.revision))
            });
            outcome.insert(changed).is_ok()
        });
        let (value, revision) = outcome.expect("the closure has run")?;
        self.wait_for(EDIT_WAIT, |it| it.revision >= revision).await;
        Ok(value)
    }

    /// Leaves the mesh for the rest of this process's life.
    pub(crate) async fn leave(&self) {
        self.local.send_modify(|local| local.leaving = true);
        self.wait_for(FAREWELL_WAIT, |it| it.said_goodbye).await;
    }

    /// The first status that passes the test, or the latest when patience runs out.
    pub(crate) async fn wait_for(
        &self,
        patience: Duration,
        test: impl Fn(&Status) -> bool,
    ) -> Arc<Status> {
        let mut feed = self.status.clone();
        let _ = tokio::time::timeout(patience, feed.wait_for(|status| test(status))).await;
        self.status()
    }

    /// Opens a query stream to a peer.
    pub(crate) async fn ask(&self, peer: PeerId) -> io::Result<Asker> {
        let (sender, opened) = oneshot::channel();
        self.command(Command::OpenQuery(peer, sender));
        let cause = "it is not connected, or its release answers no queries";
        opened.await.map_err(|_| io::Error::other(cause))
    }

    /// Dropped if the driver is too far behind. A socket in it then closes, which tells its owner.
    pub(crate) fn command(&self, command: Command) {
        let _ = self.commands.try_send(command);
    }
}
