//! The open connections, and the tasks that run on them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use libp2p::core::{ConnectedPoint, Endpoint};
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, PeerId};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::clock::Clock;
use super::explain::without_peer;
use crate::net::{Path, Pulse};
use crate::table::{Frame, SessionId};

/// What decisions need to know about a connection.
#[derive(Clone, Debug)]
pub(super) struct Route {
    pub(super) session: SessionId,
    pub(super) path: Path,
    /// The far end, without its peer ID.
    pub(super) remote: Multiaddr,
    /// This end asked for it. Both ends dial to punch a hole, and the circuit's dialler counts.
    pub(super) dialled: bool,
    /// It leads to a node that the operator named.
    pub(super) bootstrap: bool,
    pub(super) opened: Instant,
    /// Set on a circuit whose relay has left.
    pub(super) ending_since: Option<Instant>,
    /// The peer's, once it has told it.
    pub(super) clock: Option<Clock>,
}

/// Dropping it ends its tasks, and so closes the data plane's sockets.
pub(super) struct Connection {
    pub(super) id: ConnectionId,
    pub(super) peer: PeerId,
    pub(super) route: Route,
    pub(super) pulse: Arc<Pulse>,
    /// Set once the session's stream is open.
    pub(super) frames: Option<mpsc::Sender<Frame>>,
    /// A frame is being written. One at a time keeps the backlog in the table, where it coalesces.
    pub(super) writing: bool,
    /// The peer has said who it is, and that has been logged.
    pub(super) greeted: bool,
    /// When another connection took the place of this ending one.
    pub(super) replaced_at: Option<Instant>,
    pub(super) session_task: JoinSet<()>,
    pub(super) link_tasks: JoinSet<()>,
}

impl Connection {
    pub(super) fn open_links(&mut self) -> usize {
        while self.link_tasks.try_join_next().is_some() {}
        self.link_tasks.len()
    }

    /// Gives its links a moment to pass on what arrived before the close. After a pause of this
    /// node, that can be the ends of whole replies.
    pub(super) fn let_links_finish(&mut self) {
        const PATIENCE: Duration = Duration::from_millis(250);
        let mut tasks = std::mem::take(&mut self.link_tasks);
        if !tasks.is_empty() {
            let finished = async move { while tasks.join_next().await.is_some() {} };
            tokio::spawn(tokio::time::timeout(PATIENCE, finished));
        }
    }
}

#[derive(Default)]
pub(super) struct Connections {
    by_session: BTreeMap<SessionId, Connection>,
    sessions: HashMap<ConnectionId, SessionId>,
    count: u64,
}

impl Connections {
    pub(super) fn insert(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        endpoint: &ConnectedPoint,
        bootstrap: bool,
        now: Instant,
    ) {
        self.count += 1;
        let session = SessionId(self.count);
        // A listener's own address tells the path, and for a circuit it is all that there is.
        let (path, remote) = match endpoint {
            ConnectedPoint::Listener { local_addr, .. } if endpoint.is_relayed() => {
                (Path::of(local_addr), local_addr)
            }
            ConnectedPoint::Listener {
                local_addr,
                send_back_addr,
            } => (Path::of(local_addr), send_back_addr),
            ConnectedPoint::Dialer { address, .. } => (Path::of(address), address),
        };
        let route = Route {
            session,
            path,
            remote: without_peer(remote),
            dialled: matches!(
                endpoint,
                ConnectedPoint::Dialer {
                    role_override: Endpoint::Dialer,
                    ..
                }
            ),
            bootstrap,
            opened: now,
            ending_since: None,
            clock: None,
        };
        let connection = Connection {
            id,
            peer,
            route,
            pulse: Pulse::new(),
            frames: None,
            writing: false,
            greeted: false,
            replaced_at: None,
            session_task: JoinSet::new(),
            link_tasks: JoinSet::new(),
        };
        self.sessions.insert(id, session);
        self.by_session.insert(session, connection);
    }

    pub(super) fn session_of(&self, id: ConnectionId) -> Option<SessionId> {
        self.sessions.get(&id).copied()
    }

    pub(super) fn get_mut(&mut self, session: SessionId) -> Option<&mut Connection> {
        self.by_session.get_mut(&session)
    }

    pub(super) fn remove(&mut self, session: SessionId) -> Option<Connection> {
        let connection = self.by_session.remove(&session)?;
        self.sessions.remove(&connection.id);
        Some(connection)
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.by_session.values()
    }

    /// Oldest first.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.by_session.values_mut()
    }

    /// Whether a link is open on this connection, or on a circuit that may run inside it.
    pub(super) fn carries_links(&mut self, session: SessionId) -> bool {
        let mut relays = Vec::new();
        let is_ending = |it: &Connection| it.route.ending_since.is_some();
        let outer_is_ending = self.by_session.get(&session).is_some_and(is_ending);
        // A circuit is younger than the connection that it runs in, and ends with it.
        for (id, connection) in self.by_session.range_mut(session..) {
            let is_inside = relays.contains(&connection.route.path)
                && (is_ending(connection) || !outer_is_ending);
            if *id == session || is_inside {
                if connection.open_links() > 0 {
                    return true;
                }
                relays.push(Path::Relay(connection.peer));
            }
        }
        false
    }

    pub(super) fn open_links(&mut self) -> usize {
        let connections = self.by_session.values_mut();
        connections.map(Connection::open_links).sum()
    }
}
