//! What the driver does when the swarm or a session reports something.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use libp2p::swarm::{ConnectionId, SwarmEvent};
use libp2p::{Multiaddr, Stream, relay};
use otela_common::{Handover, Ticket};
use tokio::sync::mpsc;
use tracing::{debug, info, warn};

use super::behaviour::BehaviourEvent;
use super::clock::Clock;
use super::dialer::Lane;
use super::driver::Driver;
use super::session::{self, Session};
use super::streams::Opened;
use super::survey::Peer;
use super::{explain, link, view};
use crate::Role;
use crate::net::Path;
use crate::table::{Frame, Message, SessionId};

/// Well above one for each core of a dispatcher.
const MAX_LINKS: usize = 1024;
const HUNG_UP: &str = "it closed the connection";

impl Driver {
    pub(super) fn handle_swarm(&mut self, event: SwarmEvent<BehaviourEvent>, now: Instant) {
        match event {
            SwarmEvent::ConnectionEstablished {
                peer_id,
                connection_id: id,
                endpoint,
                ..
            } => {
                let lane = self.dials.get(&id).map(|key| key.lane);
                let bootstrap = lane == Some(Lane::Bootstrap) || self.targets.is_bootstrap(peer_id);
                if lane.is_some() && !endpoint.is_relayed() {
                    self.proven_path = Path::of(endpoint.get_remote_address());
                }
                self.connections
                    .insert(id, peer_id, &endpoint, bootstrap, now);
            }
            SwarmEvent::ConnectionClosed { connection_id, .. } => {
                if let Some(id) = self.connections.session_of(connection_id) {
                    self.close(id, Some(HUNG_UP), now);
                }
            }
            SwarmEvent::OutgoingConnectionError {
                connection_id,
                error,
                peer_id,
            } => {
                let cause = explain::dial_failure(&error);
                self.tell_redials(peer_id, &cause);
                self.end_dial(connection_id, Some(&cause), now);
            }
            SwarmEvent::ListenerClosed {
                listener_id,
                reason,
                addresses,
            } => {
                match (self.reservations.handle_ended(listener_id, now), reason) {
                    (Some(relay), Err(error)) => {
                        let cause = explain::cause(&error);
                        warn!("No reservation on relay {relay}: {cause}. Asking again");
                    }
                    // One without an address was a reservation that has been given up.
                    (None, Err(error)) if !addresses.is_empty() => {
                        warn!("A mesh port closed: {}", explain::cause(&error))
                    }
                    _ => {}
                }
                self.refresh_soon();
            }
            SwarmEvent::Behaviour(event) => self.handle_behaviour(event, now),
            _ => {}
        }
    }

    fn handle_behaviour(&mut self, event: BehaviourEvent, now: Instant) {
        match event {
            BehaviourEvent::Streams((connection, opened)) => {
                let Some(id) = self.connections.session_of(connection) else {
                    return;
                };
                match opened {
                    Opened::Session { stream, by_us } => self.start_session(id, stream, by_us, now),
                    Opened::Link(stream, socket) => self.start_link(id, stream, socket),
                    Opened::Query(stream, asker) => self.start_query(id, stream, asker),
                    Opened::NoSession(cause) => self.close(id, Some(&cause), now),
                }
            }
            BehaviourEvent::RelayClient(relay::client::Event::ReservationReqAccepted {
                relay_peer_id,
                ..
            }) if self.reservations.handle_granted(relay_peer_id) => {
                info!("Reachable through relay {relay_peer_id}");
                self.refresh_soon();
            }
            BehaviourEvent::RelayServer(event) => {
                self.relayed.handle_event(&event);
                if self.replica.own().left {
                    self.refresh_soon();
                }
            }
            BehaviourEvent::HolePunching(event) => {
                if let Err(error) = event.result {
                    debug!("Staying on the relay to {}: {error}", event.remote_peer_id);
                    self.tell_redials(Some(event.remote_peer_id), &error.to_string());
                }
            }
            _ => {}
        }
    }

    fn start_session(&mut self, id: SessionId, stream: Stream, opened_by_us: bool, now: Instant) {
        let unstarted = self
            .connections
            .get_mut(id)
            .filter(|it| it.frames.is_none());
        let Some(connection) = unstarted else {
            return;
        };
        let (sender, frames) = mpsc::channel(1);
        connection.frames = Some(sender);
        let session = Session {
            id,
            opened_by_us,
            pulse: Arc::clone(&connection.pulse),
            events: self.session_events.clone(),
        };
        connection.session_task.spawn(session.run(stream, frames));
        let route = &connection.route;
        self.replica
            .handle_open(id, connection.peer, route.bootstrap, now);
        if !route.dialled && matches!(route.path, Path::Tcp | Path::Quic) {
            self.replica
                .send(id, Message::SeenAt(route.remote.to_vec()));
        }
        let clock = Message::Clock(Clock::read().unix_seconds);
        self.replica.send(id, clock);
    }

    fn start_link(&mut self, id: SessionId, stream: Stream, socket: Option<UnixStream>) {
        let Some(connection) = self.connections.get_mut(id) else {
            return;
        };
        if connection.open_links() >= MAX_LINKS {
            return;
        }
        let socket = socket.or_else(|| {
            let (ours, theirs) = link::socket_pair().ok()?;
            self.side
                .hand_over(Handover::MeshLink(connection.peer, theirs));
            Some(ours)
        });
        if let Some(socket) = socket {
            let pulse = Arc::clone(&connection.pulse);
            connection
                .link_tasks
                .spawn(link::carry(stream, socket, pulse));
        }
    }

    pub(super) fn handle_session(&mut self, id: SessionId, event: session::Event, now: Instant) {
        match event {
            session::Event::Frame(frame) => self.handle_frame(id, frame, now),
            session::Event::Writable => {
                if let Some(connection) = self.connections.get_mut(id) {
                    connection.writing = false;
                }
                self.write(id, now);
            }
            session::Event::Ended(error) => match error.kind() {
                ErrorKind::UnexpectedEof | ErrorKind::WriteZero | ErrorKind::ConnectionReset => {
                    self.close(id, Some(HUNG_UP), now);
                }
                _ => self.close(id, Some(&explain::cause(&error)), now),
            },
        }
    }

    fn handle_frame(&mut self, id: SessionId, frame: Frame, now: Instant) {
        for message in frame.into_messages() {
            match message {
                Message::DialBack(ticket) => self.dial_back(id, Ticket(ticket), now),
                Message::Clock(seconds) => self.handle_clock(id, seconds, now),
                Message::SeenAt(addr) => self.handle_seen_at(id, addr),
                message => {
                    if let Err(fault) = self.replica.handle_message(id, message, now) {
                        return self.close(id, Some(&fault.to_string()), now);
                    }
                }
            }
        }
        self.greet(id, now);
    }

    /// A dial has succeeded only when the peer has said who it is.
    fn greet(&mut self, id: SessionId, now: Instant) {
        let ungreeted = self.connections.get_mut(id).filter(|it| !it.greeted);
        let Some((connection, peer)) = ungreeted.zip(self.replica.firsthand(id)) else {
            return;
        };
        connection.greeted = true;
        if !peer.left && !self.replica.own().left {
            let (role, path) = (peer.record.role, connection.route.path);
            info!("Connected to {role} {} over {path}", peer.id);
        }
        let connection = connection.id;
        self.end_dial(connection, None, now);
    }

    fn handle_clock(&mut self, id: SessionId, unix_seconds: u64, at: Instant) {
        let Some(connection) = self.connections.get_mut(id) else {
            return;
        };
        let clock = Clock { unix_seconds, at };
        // Once for a connection, so that a peer cannot fill the log.
        if connection.route.clock.replace(clock).is_none()
            && let Some(difference) = clock.difference_from(Clock::read())
        {
            warn!(
                "The clock of {} is {difference} this machine's. The mesh works regardless, but \
                 logs will not line up; check NTP on both",
                connection.peer
            );
        }
        self.refresh_soon();
    }

    fn handle_seen_at(&mut self, id: SessionId, addr: Vec<u8>) {
        let dialled = self
            .connections
            .get_mut(id)
            .is_some_and(|it| it.route.dialled);
        if let Some(addr) = Multiaddr::try_from(addr)
            .ok()
            .filter(|addr| dialled && addr.len() < 64)
        {
            self.swarm.behaviour_mut().streams.suggest_addr(addr);
        }
    }

    /// The addresses are ours to choose: the asker only names a ticket.
    fn dial_back(&mut self, id: SessionId, ticket: Ticket, now: Instant) {
        let asker = self.connections.get_mut(id).zip(self.replica.firsthand(id));
        if let Some((connection, peer)) = asker {
            let addrs = view::http_addrs(&peer.record, &connection.route, &mut self.names, now);
            if !addrs.is_empty() {
                self.side
                    .hand_over(Handover::DialBack(peer.id, ticket, addrs));
            }
        }
    }

    /// `cause` is `None` when this node has no more use for a working connection.
    pub(super) fn close(&mut self, id: SessionId, cause: Option<&str>, now: Instant) {
        let Some(mut connection) = self.connections.remove(id) else {
            return;
        };
        self.swarm.close_connection(connection.id);
        connection.let_links_finish();
        self.end_dial(connection.id, cause, now);
        let last_one = !self.connections.iter().any(|it| it.peer == connection.peer);
        if let Some(peer) = self.replica.firsthand(id).filter(|_| last_one) {
            match cause {
                _ if peer.left => info!("The {} {} has left", peer.record.role, peer.id),
                Some(cause) => warn!("Lost {} {}: {cause}", peer.record.role, peer.id),
                None => {}
            }
        }
        if last_one {
            self.relayed.forget(&connection.peer);
        }
        self.replica.handle_close(id, cause.is_some() && last_one);
        self.refresh_soon();
    }

    pub(super) fn end_dial(&mut self, id: ConnectionId, failure: Option<&str>, now: Instant) {
        let Some(key) = self.dials.remove(&id) else {
            return;
        };
        self.refresh_soon();
        let mut is_news = self.dialer.handle_end(key, failure, now);
        if let Some(cause) = failure.filter(|_| key.lane == Lane::Bootstrap) {
            is_news &= self.targets.handle_failure(key.peer, cause);
        }
        let Some(cause) = failure.filter(|_| is_news) else {
            return;
        };
        let peer = key
            .peer
            .map_or("the local node".into(), |id| id.to_base58());
        let known = key.peer.and_then(|id| self.peers.get(&id));
        let is_our_relay = |it: &Peer| {
            it.node.record.role == Role::Relay && it.route().is_some_and(|route| route.bootstrap)
        };
        match key.lane {
            _ if known.is_some_and(|known| known.route().is_some()) => {
                debug!("No further connection to {peer}: {cause}");
            }
            Lane::Bootstrap => warn!("Cannot join through {peer}: {cause}. Trying again"),
            Lane::Head if self.peers.values().any(is_our_relay) => {
                info!("Head {peer} will have to come through our relay: {cause}");
            }
            Lane::Head => warn!("Cannot reach head {peer} directly: {cause}. Trying again"),
            Lane::Other => info!("Cannot reach {peer} directly: {cause}"),
            Lane::Circuit(relay) => info!("Cannot reach {peer} through relay {relay}: {cause}"),
        }
    }
}
