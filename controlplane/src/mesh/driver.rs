//! The task that owns the swarm: it feeds events to the pure parts and carries out what they decide.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libp2p::futures::StreamExt;
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, PeerId, Swarm};
use otela_common::{ControlSide, Ticket};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, sleep_until};

use super::behaviour::{self, Behaviour};
use super::clock::Clock;
use super::connections::Connections;
use super::dialer::{Dialer, Key};
use super::listen::{Listeners, listen};
use super::names::Names;
use super::prune::Relayed;
use super::readiness::Readiness;
use super::reservations::Reservations;
use super::session;
use super::streams::Open;
use super::survey::Survey;
use super::targets::Targets;
use crate::local::Local;
use crate::net::{Listening, Path, Permits};
use crate::node::{Command, Node, Status};
use crate::query::Responder;
use crate::table::{Message, Record, Replica, SessionId, Standings};
use crate::{Config, Role, StartError};

const TICK: Duration = Duration::from_secs(1);
/// Refreshes that nothing asked for: they age listings, names and idle connections.
const ROUTINE_REFRESH: Duration = Duration::from_secs(5);
/// How long a worker follows the table after it was last polled, or dials after it last dispatched.
const INTEREST: Duration = Duration::from_secs(300);
const LAST_BYTES: Duration = Duration::from_secs(2);
/// With no turn of the loop for this long, peers may have hung up on our silence.
const STALL: Duration = Duration::from_secs(3);
/// How long those peers are then expected back.
const RETURN_AFTER_STALL: Duration = Duration::from_secs(3);
const QUEUE_LENGTH: usize = 1024;

pub(crate) struct Driver {
    pub(super) config: Arc<Config>,
    pub(super) side: ControlSide,
    pub(super) swarm: Swarm<Behaviour>,
    /// The mesh's ports.
    pub(super) listeners: Listeners,
    pub(super) replica: Replica,
    /// The parts of our record that are fixed at start-up.
    pub(super) base_record: Record,
    pub(super) connections: Connections,
    pub(super) peers: Survey,
    pub(super) standings: Standings,
    pub(super) source_count: usize,
    pub(super) targets: Targets,
    pub(super) dialer: Dialer,
    pub(super) dials: HashMap<ConnectionId, Key>,
    /// The transport of the last dial that worked.
    pub(super) proven_path: Path,
    pub(super) reservations: Reservations,
    pub(super) relayed: Relayed,
    pub(super) responder: Responder,
    pub(super) redials: Vec<(PeerId, mpsc::Sender<String>)>,
    pub(super) readiness: Readiness,
    pub(super) names: Names,
    pub(super) lookups: JoinSet<(String, Vec<IpAddr>)>,
    pub(super) local: watch::Receiver<Local>,
    pub(super) status: watch::Sender<Arc<Status>>,
    pub(super) session_events: mpsc::Sender<(SessionId, session::Event)>,
    pub(super) polled_until: Instant,
    pub(super) dispatching_until: Instant,
    /// Until then a lost connection is this node's own fault, and requests wait for its return.
    pub(super) recovering_until: Instant,
    pub(super) next_refresh: Instant,
    /// Refreshes are spaced by a multiple of their cost, so a storm of changes cannot hog the task.
    pub(super) earliest_refresh: Instant,
    /// Our wall clock, as peers were last told it.
    clock: Clock,
    /// The last lasting problem that was logged, and when.
    complaint: Option<(String, Instant)>,
    sessions: mpsc::Receiver<(SessionId, session::Event)>,
    commands: mpsc::Receiver<Command>,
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
        let (session_events, sessions) = mpsc::channel(QUEUE_LENGTH / 4);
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
            responder: Responder::new(Arc::clone(&config), local.subscribe()),
            redials: Vec::new(),
            source_count: config.sources().len(),
            standings: Standings::new(&config.security),
            config,
            side,
            swarm,
            listeners,
            replica,
            base_record,
            connections: Connections::default(),
            peers: Survey::new(),
            targets: Targets::default(),
            dialer: Dialer::new(fastrand::Rng::new()),
            dials: HashMap::new(),
            proven_path: Path::Tcp,
            reservations: Reservations::default(),
            relayed: Relayed::default(),
            readiness: Readiness::new(now),
            names: Names::default(),
            lookups: JoinSet::new(),
            local: local.subscribe(),
            status,
            session_events,
            polled_until: now,
            dispatching_until: now,
            recovering_until: now,
            next_refresh: now,
            earliest_refresh: now,
            clock: Clock::read(),
            complaint: None,
            sessions,
            commands,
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
        let (mut stopping, mut last_turn) = (None, Instant::now());
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.handle_swarm(event, Instant::now()),
                Some((id, event)) = self.sessions.recv() => {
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
                Some(Ok((name, ips))) = self.lookups.join_next() => {
                    self.names.handle_lookup(name, ips, Instant::now());
                    self.refresh_soon();
                }
                _ = tick.tick() => self.handle_tick(Instant::now()),
                () = sleep_until(self.next_refresh.into()) => {}
            }
            let now = Instant::now();
            if now > std::mem::replace(&mut last_turn, now) + STALL {
                self.recovering_until = now + RETURN_AFTER_STALL;
            }
            if self.replica.take_changed() {
                self.refresh_soon();
            }
            if now >= self.next_refresh {
                self.next_refresh = now + ROUTINE_REFRESH;
                self.refresh(now);
            }
            while let Some(id) = self.replica.poll_ready() {
                self.write(id, now);
            }
            if stopping.is_some_and(|limit| now >= limit || self.connections.open_links() == 0) {
                return self.close_all().await;
            }
        }
    }

    pub(super) fn refresh_soon(&mut self) {
        self.next_refresh = self.next_refresh.min(self.earliest_refresh);
    }

    /// A node with no engine of its own is there to dispatch, unless it is a relay.
    pub(super) fn always_dispatches(&self) -> bool {
        match self.base_record.role {
            Role::Head => true,
            Role::Relay => false,
            Role::Worker => self.config.services.is_empty(),
        }
    }

    /// Logs a lasting problem, once a minute at most.
    pub(super) fn complain(&mut self, text: String, now: Instant) {
        let is_recent = |(last, at): &(String, Instant)| *last == text && now < *at + 60 * TICK;
        if !self.complaint.as_ref().is_some_and(is_recent) {
            tracing::error!("{text}");
            self.complaint = Some((text, now));
        }
    }

    fn handle_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::OpenLink(peer, socket) => self.open(peer, Open::Link(socket)),
            Command::OpenQuery(peer, asker) => self.open(peer, Open::Query(asker)),
            Command::Redial(peer, failures) => self.redial(peer, failures),
            Command::AskDialBack(peer, Ticket(ticket)) => {
                if let Some(id) = self.session_with(peer) {
                    self.replica.send(id, Message::DialBack(ticket));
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
                self.targets.set_source(source, addrs, own_id);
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
        self.replica.handle_tick(now);
        let clock = Clock::read();
        if clock.difference_from(self.clock).is_some() {
            self.clock = clock;
            for connection in self.connections.iter() {
                let told = Message::Clock(clock.unix_seconds);
                self.replica.send(connection.route.session, told);
            }
        }
        if self.replica.take_rival_seen() {
            let id = self.swarm.local_peer_id();
            let text = format!(
                "Another process is serving as {id}, and peers cannot tell the two apart. \
                 Stop one, or give each its own --config-dir or --seed"
            );
            self.complain(text, now);
        }
        let is_moving = self
            .connections
            .iter()
            .any(|it| it.route.ending_since.is_some());
        if !self.readiness.is_ready() || self.reservations.is_retrying() || is_moving {
            self.refresh_soon();
        }
    }

    pub(super) fn write(&mut self, id: SessionId, now: Instant) {
        let idle = self.connections.get_mut(id).filter(|it| !it.writing);
        if let Some(connection) = idle
            && let Some(frames) = &connection.frames
            && let Some(frame) = self.replica.poll_frame(id, now)
        {
            connection.writing = frames.try_send(frame).is_ok();
        }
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

fn base_record(config: &Config, listening: &Listening) -> Record {
    let id = config.keypair.public().to_peer_id();
    let now = Clock::read().unix_seconds;
    Record {
        role: config.effective_role(),
        addrs: listening
            .advertised
            .iter()
            .map(ToString::to_string)
            .collect(),
        relaying: config.relays_circuits(),
        closes_circuits: true,
        public_addr: config.public_addr.clone(),
        tcp_port: listening.tcp_port,
        http_port: config.http_port,
        link_capacity: config.link_capacity,
        link_name: config.link_name.clone(),
        build_attestation: config.security.build.clone(),
        identity_attestation: config.security.attestation(id, now.cast_signed()),
        ..Record::default()
    }
}
