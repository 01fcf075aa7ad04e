//! This node's copy of the table, and the sessions that keep it in step with its peers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libp2p::Stream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::clock::Clock;
use super::connections::{Connection, Connections};
use super::session::{Event, Session};
use super::survey::{Survey, survey};
use crate::net::Path;
use crate::table::{
    Fault, Frame, MAX_ANNEX_BYTES, MAX_ANNEX_GROUPS, Message, Record, Replica, SessionId, Standings,
};

const QUEUE_LENGTH: usize = 256;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Sessions {
    replica: Replica,
    standings: Standings,
    running: HashMap<SessionId, Running>,
    reports: mpsc::Sender<(SessionId, Event)>,
    events: mpsc::Receiver<(SessionId, Event)>,
    /// Our wall clock, as peers were last told it.
    clock: Clock,
    /// The last lasting problem that was logged, and when.
    complaint: Option<(String, Instant)>,
}

struct Running {
    frames: mpsc::Sender<Frame>,
    /// A frame is being written. One at a time keeps the backlog in the table, where it coalesces.
    writing: bool,
    _task: JoinSet<()>,
}

impl Sessions {
    pub(super) fn new(replica: Replica, standings: Standings) -> Self {
        let (reports, events) = mpsc::channel(QUEUE_LENGTH);
        Self {
            replica,
            standings,
            running: HashMap::new(),
            reports,
            events,
            clock: Clock::read(),
            complaint: None,
        }
    }

    pub(super) fn table(&self) -> &Replica {
        &self.replica
    }

    /// A connection has one session. Any further stream is dropped.
    pub(super) fn start(
        &mut self,
        connection: &Connection,
        stream: Stream,
        opened_by_us: bool,
        now: Instant,
    ) {
        let (route, id) = (&connection.route, connection.route.session);
        if self.running.contains_key(&id) {
            return;
        }
        let (frames, to_write) = mpsc::channel(1);
        let session = Session {
            id,
            opened_by_us,
            pulse: Arc::clone(&connection.pulse),
            events: self.reports.clone(),
        };
        let running = Running {
            frames,
            writing: false,
            _task: JoinSet::from_iter([session.run(stream, to_write)]),
        };
        self.running.insert(id, running);
        (self.replica).handle_open(id, connection.peer, route.bootstrap, now);
        if !route.dialled && matches!(route.path, Path::Tcp | Path::Quic) {
            self.send(id, Message::SeenAt(route.remote.to_vec()));
        }
        self.send(id, Message::Clock(Clock::read().unix_seconds));
    }

    /// `lost` is false when this node chose to close a working connection.
    pub(super) fn end(&mut self, id: SessionId, lost: bool) {
        self.running.remove(&id);
        self.replica.handle_close(id, lost);
    }

    pub(super) async fn next_event(&mut self) -> Option<(SessionId, Event)> {
        self.events.recv().await
    }

    /// Returns the messages that are not about the table.
    pub(super) fn handle_frame(
        &mut self,
        id: SessionId,
        frame: Frame,
        now: Instant,
    ) -> Result<Vec<Message>, Fault> {
        let mut others = Vec::new();
        for message in frame.into_messages() {
            match message {
                Message::DialBack(_) | Message::Clock(_) | Message::SeenAt(_) => {
                    others.push(message)
                }
                _ => self.replica.handle_message(id, message, now)?,
            }
        }
        Ok(others)
    }

    pub(super) fn handle_writable(&mut self, id: SessionId, now: Instant) {
        self.running.entry(id).and_modify(|it| it.writing = false);
        self.write(id, now);
    }

    pub(super) fn handle_tick(&mut self, now: Instant) {
        self.replica.handle_tick(now);
        let clock = Clock::read();
        if clock.difference_from(self.clock).is_some() {
            self.clock = clock;
            for id in self.running.keys() {
                self.replica.send(*id, Message::Clock(clock.unix_seconds));
            }
        }
        if self.replica.take_rival_seen() {
            let id = self.replica.own().id;
            let text = format!(
                "Another process is serving as {id}, and peers cannot tell the two apart. \
                 Stop one, or give each its own --config-dir or --seed"
            );
            self.complain(text, now);
        }
    }

    pub(super) fn send(&mut self, to: SessionId, message: Message) {
        self.replica.send(to, message);
    }

    pub(super) fn flush(&mut self, now: Instant) {
        while let Some(id) = self.replica.poll_ready() {
            self.write(id, now);
        }
    }

    fn write(&mut self, id: SessionId, now: Instant) {
        if let Some(session) = self.running.get_mut(&id).filter(|it| !it.writing)
            && let Some(frame) = self.replica.poll_frame(id, now)
        {
            session.writing = session.frames.try_send(frame).is_ok();
        }
    }

    /// Tells the peers what this node is, and whether it follows the whole table.
    pub(super) fn announce(
        &mut self,
        record: Record,
        following: bool,
        leaving: bool,
        now: Instant,
    ) {
        self.replica.follow(following);
        if leaving {
            self.replica.leave(now);
        } else if let Err(error) = self.replica.set_record(record, now) {
            self.complain(format!("Not published: {error}"), now);
        } else if let count @ 1.. = self.replica.left_out() {
            let text = format!(
                "{count} of this node's models are not offered, adapters first: a node publishes \
                 at most {MAX_ANNEX_GROUPS} names, in {} KiB; spread them over more workers",
                MAX_ANNEX_BYTES / 1024
            );
            self.complain(text, now);
        } else if self.replica.take_annex_refused() {
            let text = "The workers' long model lists exceed what this node holds, so some workers \
                        are offered only with the models that fit in their records";
            self.complain(text.to_owned(), now);
        }
    }

    /// Whether anything but a renewal has happened since the last call or survey.
    pub(super) fn take_changed(&mut self) -> bool {
        self.replica.take_changed()
    }

    /// The admitted peers, and this node's own trust level.
    pub(super) fn survey(&mut self, connections: &Connections, now: Instant) -> (Survey, u8) {
        self.replica.take_changed();
        let routes = connections.iter().filter_map(|connection| {
            let route = &connection.route;
            Some((route.clone(), self.replica.firsthand(route.session)?))
        });
        let standings = &mut self.standings;
        // A hub that asks less than we do passes on the records of nodes that we would refuse.
        let routes = Vec::from_iter(routes.filter(|(_, said)| standings.of(said).admitted));
        let listings = self.replica.listings(now);
        let listings = listings.filter(|listing| standings.of(&listing.node).admitted);
        let mut peers = survey(listings, routes.into_iter());
        for peer in peers.values_mut() {
            peer.trust = standings.of(&peer.node).trust;
        }
        standings.sweep();
        (peers, standings.of(&self.replica.own()).trust)
    }

    /// Logs a lasting problem, once a minute at most.
    fn complain(&mut self, text: String, now: Instant) {
        let is_recent =
            |(last, at): &(String, Instant)| *last == text && now < *at + COMPLAINT_INTERVAL;
        if !self.complaint.as_ref().is_some_and(is_recent) {
            tracing::error!("{text}");
            self.complaint = Some((text, now));
        }
    }
}
