//! The task that owns the swarm and the mesh's parts. It passes each event to the part that it
//! concerns, and in a *refresh* brings all that follows from them up to date.

use std::sync::Arc;
use std::time::{Duration, Instant};

use libp2p::futures::StreamExt;
use libp2p::swarm::SwarmEvent;
use libp2p::{Multiaddr, PeerId, Swarm, relay};
use otela_common::{ControlSide, Ticket};
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, sleep_until};
use tracing::{debug, info, warn};

use super::base_record::base_record;
use super::behaviour::{self, Behaviour, BehaviourEvent};
use super::clock::Clock;
use super::connections::Connections;
use super::dialling::Dialling;
use super::drain::{self, Relaying};
use super::explain::{self, HUNG_UP};
use super::listen::listen;
use super::liveness::Liveness;
use super::pace::Pace;
use super::pruning;
use super::publisher::{Findings, Publisher};
use super::reservations::Reservations;
use super::session::Event;
use super::sessions::Sessions;
use super::streams::{Open, Opened};
use super::survey::Survey;
use crate::local::Local;
use crate::net::{Listening, Permits};
use crate::node::{Command, Node, Status};
use crate::query::{Asker, Responder};
use crate::table::{Frame, Known, Message, Record, Replica, SessionId, Standings};
use crate::{Config, StartError};

const TICK: Duration = Duration::from_secs(1);
/// How long a worker follows the table after it was last polled, or dials after it last dispatched.
const INTEREST: Duration = Duration::from_secs(300);
const LAST_BYTES: Duration = Duration::from_secs(2);
const QUEUE_LENGTH: usize = 1024;

pub(crate) struct Driver {
    config: Arc<Config>,
    side: ControlSide,
    swarm: Swarm<Behaviour>,
    connections: Connections,
    sessions: Sessions,
    liveness: Liveness,
    dialling: Dialling,
    reservations: Reservations,
    relaying: Relaying,
    responder: Responder,
    publisher: Publisher,
    /// As of the last refresh.
    peers: Survey,
    /// The parts of our record that are fixed at start-up.
    pub(super) base_record: Record,
    local: watch::Receiver<Local>,
    commands: mpsc::Receiver<Command>,
    polled_until: Instant,
    dispatching_until: Instant,
    pace: Pace,
}

impl Driver {
    /// Binds the ports and publishes the first view.
    pub(crate) fn new(
        config: Config,
        side: ControlSide,
        permits: &Permits,
    ) -> Result<(Self, Node), StartError> {
        let (config, now) = (Arc::new(config), Instant::now());
        let unusable = |cause: &dyn std::error::Error| StartError::Unusable(cause.to_string());
        let swarm = behaviour::swarm(&config, permits, side.observer().clone());
        let mut swarm = swarm.map_err(|cause| unusable(&cause))?;
        let (listening, listeners) = listen(&mut swarm, &config)?;
        for addr in &listening.advertised {
            swarm.add_external_address(addr.clone());
            swarm.behaviour_mut().streams.suggest_addr(addr.clone());
        }

        let base_record = base_record(&config, &listening);
        let local = Local::new(&config);
        let record = local.describe(base_record.clone());
        let replica = Replica::new(config.keypair.clone(), fastrand::u64(..), record, now)
            .map_err(|cause| unusable(&cause))?;
        let local = watch::Sender::new(local);
        let status = watch::Sender::new(Arc::new(Status::new(replica.own())));
        let (command_sender, commands) = mpsc::channel(QUEUE_LENGTH);
        let node = Node {
            id: *swarm.local_peer_id(),
            config: Arc::clone(&config),
            listening: Arc::new(listening),
            side: side.clone(),
            local: local.clone(),
            status: status.subscribe(),
            commands: command_sender,
        };
        let mut driver = Self {
            connections: Connections::default(),
            sessions: Sessions::new(replica, Standings::new(&config.security)),
            liveness: Liveness::new(now),
            dialling: Dialling::new(&config),
            reservations: Reservations::default(),
            relaying: Relaying::new(listeners),
            responder: Responder::new(Arc::clone(&config), local.subscribe()),
            publisher: Publisher::new(Arc::clone(&config), side.clone(), status, now),
            config,
            side,
            swarm,
            peers: Survey::new(),
            base_record,
            local: local.subscribe(),
            commands,
            polled_until: now,
            dispatching_until: now,
            pace: Pace::new(now),
        };
        driver.refresh(now);
        Ok((driver, node))
    }

    /// libp2p dials from the listening port, as hole punching needs, only once it has found the
    /// interface behind a wildcard address. So the first dial waits for that.
    async fn wait_for_interface(&mut self, addr: &Multiaddr) {
        let found = async {
            while !self.swarm.listeners().any(|listener| listener == addr) {
                let event = self.swarm.select_next_some().await;
                self.handle_swarm(event, Instant::now());
            }
        };
        let _ = tokio::time::timeout(TICK, found).await;
    }

    pub(crate) async fn run(mut self, listening: Arc<Listening>) {
        if let Some(addr) = listening.local.first() {
            self.wait_for_interface(addr).await;
        }
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stopping = None;
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.handle_swarm(event, Instant::now()),
                Some((id, event)) = self.sessions.next_event() => {
                    self.handle_session(id, event, Instant::now());
                }
                Some(command) = self.commands.recv() => match command {
                    Command::Stop => {
                        stopping = Some(Instant::now() + LAST_BYTES);
                        tick = tokio::time::interval(Duration::from_millis(10));
                    }
                    command => self.handle_command(command, Instant::now()),
                },
                Ok(()) = self.local.changed() => self.refresh_soon(),
                Some(()) = self.publisher.next_lookup() => self.refresh_soon(),
                _ = tick.tick() => self.handle_tick(Instant::now()),
                () = sleep_until(self.pace.next.into()) => {}
            }
            let now = Instant::now();
            self.liveness.handle_turn(now);
            if self.sessions.take_changed() {
                self.refresh_soon();
            }
            if self.pace.take_due(now) {
                self.refresh(now);
            }
            self.sessions.flush(now);
            if stopping.is_some_and(|limit| now >= limit || self.connections.open_links() == 0) {
                return self.close_all().await;
            }
        }
    }

    fn refresh_soon(&mut self) {
        self.pace.hurry();
    }

    fn refresh(&mut self, now: Instant) {
        let (local, role) = (
            self.local.borrow_and_update().clone(),
            self.base_record.role,
        );
        let dispatching = self.config.always_dispatches() || now < self.dispatching_until;
        let following = dispatching || self.base_record.is_hub() || now < self.polled_until;
        let (table, swarm) = (self.sessions.table(), &mut self.swarm);
        if local.leaving && !table.own().left {
            self.relaying.stop(swarm, role, &self.connections);
        }
        let (connections, reservations) = (&mut self.connections, &mut self.reservations);
        drain::note_departures(connections, table, swarm.behaviour_mut(), reservations, now);
        let record = Arc::new(local.describe(self.base_record.clone()));
        let announced = Record {
            relays: reservations.granted().map(PeerId::to_base58).collect(),
            ..Record::clone(&record)
        };
        (self.sessions).announce(announced, following, local.leaving, now);

        let own_trust;
        (self.peers, own_trust) = self.sessions.survey(connections, now);
        let (table, peers) = (self.sessions.table(), &self.peers);
        let (own, is_recovering) = (table.own(), self.liveness.is_recovering(now));
        let outlook = (self.dialling).dial(swarm, &own, peers, dispatching, is_recovering, now);
        if self.config.needs_relay()
            && !local.leaving
            && let Some((relay, addr)) = reservations.choose(role, peers, now)
            && let Ok(listener) = swarm.listen_on(addr)
        {
            reservations.handle_asked(relay, listener);
        }
        let found = Findings {
            local: &local,
            own: Known { record, ..own },
            own_trust,
            table,
            peers,
            outlook: &outlook,
            dispatching,
            following,
            has_circuits: self.relaying.has_awaited_circuits(peers),
        };
        self.publisher.publish(&found, now);

        self.pace.handle_refresh(now, outlook.next_dial);
        self.prune(dispatching, now);
    }

    /// Closes connections that never spoke, those that have been replaced, and those that were
    /// dialled for dispatching that is over.
    fn prune(&mut self, dispatching: bool, now: Instant) {
        while let Some(id) = self.liveness.poll_mute(now) {
            self.close(id, Some("it connected but never said who it is"), now);
        }
        let ended =
            drain::leave_ending_circuits(&mut self.connections, &self.peers, &self.side, now);
        let (peers, own_id) = (&self.peers, *self.swarm.local_peer_id());
        let mut needless = pruning::replaced(peers, &self.relaying, own_id, now);
        if !dispatching {
            needless.extend(pruning::unused(
                peers,
                &self.relaying,
                &self.reservations,
                &self.side,
            ));
        }
        for (ids, cause) in [(ended, Some("its relay has stopped")), (needless, None)] {
            for id in ids {
                if !self.connections.carries_links(id) {
                    self.close(id, cause, now);
                }
            }
        }
    }

    fn handle_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::OpenLink(peer, socket) => self.open(peer, Open::Link(socket)),
            Command::OpenQuery(peer, asker) => self.open(peer, Open::Query(asker)),
            Command::Redial(peer, failures) => {
                (self.dialling).redial(&mut self.swarm, &self.peers, peer, failures)
            }
            Command::AskDialBack(peer, Ticket(ticket)) => {
                if let Some(id) = self.session_with(peer) {
                    self.sessions.send(id, Message::DialBack(ticket));
                }
            }
            Command::Polled | Command::Dispatching => {
                let until = match command {
                    Command::Polled => &mut self.polled_until,
                    _ => &mut self.dispatching_until,
                };
                if std::mem::replace(until, now + INTEREST) <= now {
                    self.refresh_soon();
                }
            }
            Command::Bootstraps(source, addrs) => {
                let own_id = *self.swarm.local_peer_id();
                self.dialling.set_source(source, addrs, own_id);
                self.refresh_soon();
            }
            Command::Stop => {}
        }
    }

    fn session_with(&self, peer: PeerId) -> Option<SessionId> {
        Some(self.peers.get(&peer)?.route()?.session)
    }

    fn open(&mut self, peer: PeerId, stream: Open) {
        let session = self.session_with(peer);
        if let Some(connection) = session.and_then(|id| self.connections.get_mut(id)) {
            let streams = &mut self.swarm.behaviour_mut().streams;
            streams.open(peer, connection.id, stream);
        }
    }

    fn handle_tick(&mut self, now: Instant) {
        self.sessions.handle_tick(now);
        let is_moving = self
            .connections
            .iter()
            .any(|it| it.route.ending_since.is_some());
        if !self.publisher.is_ready() || self.reservations.is_retrying() || is_moving {
            self.refresh_soon();
        }
    }

    fn handle_swarm(&mut self, event: SwarmEvent<BehaviourEvent>, now: Instant) {
        match event {
            SwarmEvent::ConnectionEstablished {
                peer_id,
                connection_id: id,
                endpoint,
                ..
            } => {
                let bootstrap = self.dialling.handle_connected(id, peer_id, &endpoint);
                let id = (self.connections).insert(id, peer_id, &endpoint, bootstrap, now);
                self.liveness.await_greeting(id, now);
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
                self.dialling.tell_redials(peer_id, &cause);
                (self.dialling).handle_end(connection_id, Some(&cause), &self.peers, now);
                self.refresh_soon();
            }
            SwarmEvent::ListenerClosed {
                listener_id,
                reason,
                addresses,
            } => {
                let relay = self.reservations.handle_ended(listener_id, now);
                if let Err(error) = reason {
                    explain::log_closed_listener(relay, &addresses, &error);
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
                if let Some(id) = self.connections.session_of(connection) {
                    self.handle_stream(id, opened, now);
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
                self.relaying.handle_event(&event);
                if self.sessions.table().own().left {
                    self.refresh_soon();
                }
            }
            BehaviourEvent::HolePunching(event) => {
                if let Err(error) = event.result {
                    debug!("Staying on the relay to {}: {error}", event.remote_peer_id);
                    self.dialling
                        .tell_redials(Some(event.remote_peer_id), &error.to_string());
                }
            }
            _ => {}
        }
    }

    fn handle_stream(&mut self, id: SessionId, opened: Opened, now: Instant) {
        let Some(connection) = self.connections.get_mut(id) else {
            return;
        };
        match opened {
            Opened::Session { stream, by_us } => {
                self.sessions.start(connection, stream, by_us, now)
            }
            Opened::NoSession(cause) => self.close(id, Some(&cause), now),
            Opened::Link(stream, socket) => connection.start_link(stream, socket, &self.side),
            Opened::Query(stream, Some(asker)) => {
                let _ = asker.send(Asker::new(stream, Arc::clone(&connection.pulse)));
            }
            Opened::Query(stream, None) => {
                let peer = self.peers.get(&connection.peer);
                let attestation = peer.and_then(|it| it.node.record.vouched(it.trust));
                let is_served = (self.config.serves_wallet)(attestation.map(|it| it.wallet()));
                let refusal =
                    (!is_served).then_some("its access control refuses this node's wallet");
                if let Some(answering) = self.responder.serve(connection.peer, refusal, stream) {
                    connection.spawn(answering);
                }
            }
        }
    }

    fn handle_session(&mut self, id: SessionId, event: Event, now: Instant) {
        match event {
            Event::Frame(frame) => self.handle_frame(id, frame, now),
            Event::Writable => self.sessions.handle_writable(id, now),
            Event::Ended(error) => self.close(id, Some(&explain::session_end(&error)), now),
        }
    }

    fn handle_frame(&mut self, id: SessionId, frame: Frame, now: Instant) {
        let messages = match self.sessions.handle_frame(id, frame, now) {
            Ok(messages) => messages,
            Err(fault) => return self.close(id, Some(&fault.to_string()), now),
        };
        let table = self.sessions.table();
        let Some((connection, peer)) = self.connections.get_mut(id).zip(table.firsthand(id)) else {
            return;
        };
        let mut is_news = self.liveness.end_wait(id);
        if is_news {
            if !peer.left && !table.own().left {
                let (role, path) = (peer.record.role, connection.route.path);
                info!("Connected to {role} {} over {path}", peer.id);
            }
            (self.dialling).handle_end(connection.id, None, &self.peers, now);
        }
        for message in messages {
            match message {
                Message::DialBack(ticket) => {
                    (self.publisher).dial_back(&peer, &connection.route, Ticket(ticket), now);
                }
                Message::Clock(unix_seconds) => {
                    connection.handle_clock(Clock {
                        unix_seconds,
                        at: now,
                    });
                    is_news = true;
                }
                Message::SeenAt(addr) if connection.route.dialled && addr.len() < 64 => {
                    if let Ok(addr) = Multiaddr::try_from(addr) {
                        self.swarm.behaviour_mut().streams.suggest_addr(addr);
                    }
                }
                _ => {}
            }
        }
        if is_news {
            self.refresh_soon();
        }
    }

    /// `cause` is `None` when this node has no more use for a working connection.
    fn close(&mut self, id: SessionId, cause: Option<&str>, now: Instant) {
        let Some(mut connection) = self.connections.remove(id) else {
            return;
        };
        self.swarm.close_connection(connection.id);
        connection.let_links_finish();
        self.liveness.end_wait(id);
        (self.dialling).handle_end(connection.id, cause, &self.peers, now);
        let last_one = !self.connections.iter().any(|it| it.peer == connection.peer);
        if let Some(peer) = self.sessions.table().firsthand(id).filter(|_| last_one) {
            let (role, name) = (peer.record.role, peer.record.profile.name());
            match cause {
                _ if peer.left => info!(name, "The {role} {} has left", peer.id),
                Some(cause) => warn!(name, "Lost {role} {}: {cause}", peer.id),
                None => {}
            }
        }
        if last_one {
            self.relaying.forget(&connection.peer);
        }
        self.sessions.end(id, cause.is_some() && last_one);
        self.refresh_soon();
    }

    /// Closes in good order, so that peers hear of it now and not from our silence.
    async fn close_all(mut self) {
        for connection in self.connections.iter() {
            self.swarm.close_connection(connection.id);
        }
        let closed = async {
            while self.swarm.connected_peers().next().is_some() {
                self.swarm.next().await;
            }
        };
        let _ = tokio::time::timeout(TICK, closed).await;
    }
}
