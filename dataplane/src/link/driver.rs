//! Runs a session over its connection. Frames that are ready together leave in one write.

use std::future::poll_fn;
use std::io::{self, BufRead};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use otela_common::{Carrier, PeerId, PeerLoad, Report, ticks};

use super::frame::{Decoder, Frame, Violation};
use super::liveness::{Liveness, TICK, Verdict};
use super::requests;
use super::session::{Role, Session};
use super::tls::Wire;
use crate::fault::Fault;
use crate::rt::{self, Deadline};
use crate::shard::Shard;
use crate::worker::Audience;

/// A worker checks this often that the dispatcher of an idle link is still there.
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(300);

/// Returns when the link has closed, having failed the streams that were left. Only a dispatcher
/// keeps track of whether it `is_direct`.
pub(super) async fn run(shard: Rc<Shard>, session: Rc<Session>, wire: Wire, is_direct: bool) {
    let opened_at = Instant::now();
    let is_worker = session.role == Role::Worker;
    let observer = shard.shared.control.observer();
    let _observed = Carrier::tcp(wire.socket.fd()).and_then(|tcp| observer.opened(wire.peer, tcp));
    let mut driver = Driver {
        dispatcher: is_worker.then(|| Audience::join(&shard, wire.peer, Some(Rc::clone(&session)))),
        worker: Subscription {
            load: None,
            is_direct,
        },
        shard,
        session,
        wire,
        decoder: Decoder::default(),
        liveness: Liveness::default(),
        timer: Deadline::after(TICK),
        is_idle: false,
        write_error: None,
    };
    let outcome = match driver.receive() {
        Ok(()) => poll_fn(|cx| driver.poll(cx)).await,
        failed => failed,
    };
    let peer = driver.wire.peer;
    let is_violation = |error: &io::Error| error.get_ref().is_some_and(|e| e.is::<Violation>());
    match outcome {
        Err(error) if is_violation(&error) => {
            tracing::warn!("Closed the link with {peer}: {error}");
        }
        Err(error) if driver.session.has_streams() => {
            tracing::warn!("The link with {peer} broke with requests open: {error}");
        }
        Err(error) => tracing::debug!("The link with {peer} ended: {error}"),
        Ok(()) => tracing::debug!("Closed the link with {peer}"),
    }
    let was_paused = !is_worker && rt::resumed_at().is_some_and(|at| at > opened_at);
    driver.session.close(match was_paused {
        true => Fault::Paused,
        false => Fault::LinkLost,
    });
}

/// The worker's load, which this link keeps current for as long as it lives.
struct Subscription {
    load: Option<Arc<PeerLoad>>,
    is_direct: bool,
}

impl Subscription {
    fn hear(&mut self, shard: &Shard, worker: PeerId, report: Report) {
        let snapshot = &shard.current().snapshot;
        let Some(load) = snapshot.peers.get(&worker).map(|peer| &peer.load) else {
            return;
        };
        // A worker that dropped out of the table for a while has a new record.
        if !self
            .load
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(known, load))
        {
            load.link_opened(self.is_direct);
            *self = Self {
                load: Some(Arc::clone(load)),
                is_direct: self.is_direct,
            };
        }
        shard.hear(load, report, ticks(Instant::now()));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.load
            .as_ref()
            .inspect(|load| load.link_closed(self.is_direct));
    }
}

struct Driver {
    shard: Rc<Shard>,
    session: Rc<Session>,
    /// The other end, if this one is the worker.
    dispatcher: Option<Rc<Audience>>,
    worker: Subscription,
    wire: Wire,
    decoder: Decoder,
    liveness: Liveness,
    /// The next tick, or the end of the idle time.
    timer: Deadline,
    is_idle: bool,
    /// Set once a write has failed. Replies that came before that are still read.
    write_error: Option<io::Error>,
}

impl Driver {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while let Poll::Ready(count) = self.wire.socket.poll_fill(cx) {
                if count? == 0 {
                    return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
                }
                self.liveness.heard();
                self.receive()?;
            }
            if self.write_error.is_some() {
                ready!(self.timer.poll(cx));
                return Poll::Ready(self.write_error.take().map_or(Ok(()), Err));
            }
            let is_flushed = match self.poll_send(cx) {
                Poll::Ready(Err(error)) => {
                    self.write_error = Some(error);
                    self.session.retire();
                    self.timer.set(TICK);
                    continue;
                }
                sent => sent.is_ready(),
            };
            let is_spent = !self.session.takes_streams() && !self.session.has_streams();
            // The dispatcher closes, because only it knows that every reply has arrived.
            if is_spent && is_flushed && self.session.role == Role::Dispatcher {
                return Poll::Ready(Ok(()));
            }
            if self.is_idle && (is_spent || self.session.has_streams()) {
                self.stay_awake();
            }
            self.session.watch(cx);
            ready!(self.timer.poll(cx));
            self.on_timer()?;
        }
    }

    /// Decrypts what has arrived, and gives its frames to the session.
    fn receive(&mut self) -> io::Result<()> {
        let Wire { socket, tls, peer } = &mut self.wire;
        loop {
            let state = tls.process_new_packets().map_err(io::Error::other)?;
            let mut unread = state.plaintext_bytes_to_read();
            while unread > 0 {
                let mut reader = tls.reader();
                let plain = reader.fill_buf()?;
                let fed = self.decoder.feed(plain, |id, frame| {
                    let took_streams = self.session.takes_streams();
                    match (self.session.receive(id, frame)?, &self.dispatcher, frame) {
                        (Some(opened), Some(dispatcher), _) => {
                            requests::spawn(
                                &self.shard,
                                &self.session,
                                (*peer, dispatcher),
                                opened,
                            );
                        }
                        (_, None, Frame::Load(report)) => {
                            self.worker.hear(&self.shard, *peer, report)
                        }
                        (_, None, Frame::Refusal(grounds)) if took_streams => {
                            tracing::warn!("{peer} refused a link: {grounds}");
                        }
                        _ => {}
                    }
                    Ok(())
                });
                fed.map_err(io::Error::other)?;
                let count = plain.len();
                reader.consume(count);
                unread -= count;
            }
            if state.peer_has_closed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if socket.input.is_empty() {
                return Ok(());
            }
            let used = tls.read_tls(&mut &socket.input[..])?;
            socket.input.consume(used);
        }
    }

    /// Ready when the kernel has every frame.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Wire { socket, tls, .. } = &mut self.wire;
        loop {
            ready!(socket.poll_flush(cx))?;
            let frames = self.session.take_output();
            if frames.is_empty() && !tls.wants_write() {
                return Poll::Ready(Ok(()));
            }
            socket.start_write(rt::seal(tls, &frames)?);
        }
    }

    fn stay_awake(&mut self) {
        self.is_idle = false;
        self.timer.set(TICK);
    }

    fn on_timer(&mut self) -> io::Result<()> {
        let session = Rc::clone(&self.session);
        session.release_spare_memory();
        if self.is_idle {
            self.stay_awake();
            match session.role {
                Role::Dispatcher => session.retire(),
                Role::Worker => {
                    self.liveness.probe();
                    session.ping();
                }
            }
        } else if session.has_streams() || !session.takes_streams() || self.liveness.awaits_pong() {
            self.timer.set(TICK);
            return self.check_liveness();
        } else {
            self.is_idle = true;
            self.liveness.heard();
            self.timer.set(match session.role {
                Role::Dispatcher => self.shard.shared.config.link_idle_timeout,
                Role::Worker => IDLE_PROBE_INTERVAL,
            });
        }
        Ok(())
    }

    fn check_liveness(&mut self) -> io::Result<()> {
        let session = &self.session;
        // A worker does not follow the table, so it learns nothing from a dispatcher's absence.
        let is_listed = session.role == Role::Worker
            || (self.shard.current().snapshot.peers).contains_key(&self.wire.peer);
        match self.liveness.tick(is_listed) {
            Verdict::Alive => {}
            Verdict::Ping => session.ping(),
            Verdict::Suspect if session.role == Role::Dispatcher => session.abandon_uncommitted(),
            Verdict::Suspect if session.has_streams() => {}
            Verdict::Suspect | Verdict::Dead => return Err(io::ErrorKind::TimedOut.into()),
        }
        Ok(())
    }
}
