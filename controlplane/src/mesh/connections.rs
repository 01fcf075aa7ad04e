//! The open connections, and the tasks that run on them.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libp2p::core::{ConnectedPoint, Endpoint};
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, PeerId, Stream};
use otela_common::{ControlSide, Handover};
use tokio::task::JoinSet;

use super::clock::Clock;
use super::explain::without_peer;
use super::link;
use crate::net::{Path, Pulse};
use crate::table::SessionId;

/// Well above one for each core of a dispatcher.
const MAX_LINKS: usize = 1024;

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
    /// When another connection took the place of this ending one.
    pub(super) replaced_at: Option<Instant>,
    link_tasks: JoinSet<()>,
}

impl Connection {
    /// `socket` is the data plane's, if this node opened the link.
    pub(super) fn start_link(
        &mut self,
        stream: Stream,
        socket: Option<UnixStream>,
        side: &ControlSide,
    ) {
        if self.open_links() >= MAX_LINKS {
            return;
        }
        let socket = socket.or_else(|| {
            let (ours, theirs) = link::socket_pair().ok()?;
            side.hand_over(Handover::MeshLink(self.peer, theirs));
            Some(ours)
        });
        if let Some(socket) = socket {
            self.spawn(link::carry(stream, socket, Arc::clone(&self.pulse)));
        }
    }

    /// Runs a task that counts as a link.
    pub(super) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        // Counting frees the tasks that have ended.
        self.open_links();
        self.link_tasks.spawn(task);
    }

    pub(super) fn handle_clock(&mut self, clock: Clock) {
        // Once for a connection, so that a peer cannot fill the log.
        if self.route.clock.replace(clock).is_none()
            && let Some(difference) = clock.difference_from(Clock::read())
        {
            tracing::warn!(
                "The clock of {} is {difference} this machine's. The mesh works regardless, but \
                 logs will not line up; check NTP on both",
                self.peer
            );
        }
    }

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
    ) -> SessionId {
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
            replaced_at: None,
            link_tasks: JoinSet::new(),
        };
        self.sessions.insert(id, session);
        self.by_session.insert(session, connection);
        session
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_ending_circuit_does_not_carry_the_links_of_its_successor() {
        let [head, relay, worker] = [(); 3].map(|()| PeerId::random());
        let (mut connections, now) = (Connections::default(), Instant::now());
        let mut open = |number, (through, peer)| {
            let endpoint = ConnectedPoint::Listener {
                local_addr: format!("/p2p/{through}/p2p-circuit").parse().unwrap(),
                send_back_addr: Multiaddr::empty(),
            };
            connections.insert(
                ConnectionId::new_unchecked(number),
                peer,
                &endpoint,
                false,
                now,
            )
        };
        let (outer, inner) = (open(1, (head, relay)), open(2, (relay, worker)));
        assert!(!connections.carries_links(outer));
        (connections.get_mut(inner).unwrap()).spawn(std::future::pending());
        assert!(connections.carries_links(outer));

        // The worker's circuit is not ending, so it runs in another connection with the relay.
        connections.get_mut(outer).unwrap().route.ending_since = Some(now);
        assert!(!connections.carries_links(outer));
        connections.get_mut(inner).unwrap().route.ending_since = Some(now);
        assert!(connections.carries_links(outer));
    }
}
