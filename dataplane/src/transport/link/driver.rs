//! Runs a session over its connection. Frames that are ready together leave in one write.

use std::future::poll_fn;
use std::io::{self, BufRead};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use otela_common::{Carrier, Report};

use super::frame::{Decoder, Frame, RankBytes, RefusalReason, Violation, Wish};
use super::liveness::{Liveness, TICK, Verdict};
use super::session::{Opened, Role, Session};
use super::tls::Wire;
use crate::message::Fault;
use crate::message::marks::SeenPrompt;
use crate::rt::{self, Buf, Deadline};
use crate::state::State;

/// What a link brings that its session does not deal with.
#[allow(clippy::large_enum_variant, reason = "it is passed, and never kept")]
pub(crate) enum LinkEvent<'a> {
    /// At a worker: a request, of which the sink must make a stream.
    Request(Opened),
    /// At a worker: whether and how the dispatcher follows its caches.
    Follow(Option<Wish>),
    /// At a dispatcher: the worker's load, that of its ranks, and a prompt that it was given.
    Load(Report),
    Ranks(&'a [RankBytes]),
    Prompt(SeenPrompt<'a>),
}

/// Returns when the link has closed, having failed the streams that were left. After `idle_time`
/// without a stream, a dispatcher closes the link, and a worker checks that it is still there.
pub(crate) async fn run(
    state: Rc<State>,
    session: Rc<Session>,
    wire: Wire,
    idle_time: Duration,
    sink: impl FnMut(LinkEvent<'_>),
) {
    let opened_at = Instant::now();
    let is_worker = session.role == Role::Worker;
    let observer = state.control.observer();
    let _observed = Carrier::tcp(wire.socket.fd()).and_then(|tcp| observer.opened(wire.peer, tcp));
    let mut driver = Driver {
        sink,
        idle_time,
        state,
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

struct Driver<S> {
    state: Rc<State>,
    session: Rc<Session>,
    sink: S,
    idle_time: Duration,
    wire: Wire,
    decoder: Decoder,
    liveness: Liveness,
    /// The next tick, or the end of the idle time.
    timer: Deadline,
    is_idle: bool,
    /// Set once a write has failed. Replies that came before that are still read.
    write_error: Option<io::Error>,
}

impl<S: FnMut(LinkEvent<'_>)> Driver<S> {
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
        let Wire {
            socket, tls, peer, ..
        } = &mut self.wire;
        loop {
            if !socket.input.is_empty() {
                let used = tls.read_tls(&mut &socket.input[..])?;
                socket.input.consume(used);
            }
            let state = tls.process_new_packets().map_err(io::Error::other)?;
            let mut unread = state.plaintext_bytes_to_read();
            while unread > 0 {
                let mut reader = tls.reader();
                let plain = reader.fill_buf()?;
                let fed = self.decoder.feed(plain, |id, frame| {
                    let took_streams = self.session.takes_streams();
                    match (self.session.receive(id, frame)?, self.session.role, frame) {
                        (Some(opened), ..) => (self.sink)(LinkEvent::Request(opened)),
                        (_, Role::Dispatcher, Frame::Load(report)) => {
                            (self.sink)(LinkEvent::Load(report))
                        }
                        (_, Role::Dispatcher, Frame::Ranks(ranks)) => {
                            (self.sink)(LinkEvent::Ranks(ranks))
                        }
                        (_, Role::Dispatcher, Frame::Prompt(prompt)) => {
                            (self.sink)(LinkEvent::Prompt(prompt))
                        }
                        (_, Role::Worker, Frame::Follow(wish)) => {
                            (self.sink)(LinkEvent::Follow(wish))
                        }
                        (_, Role::Dispatcher, Frame::Refusal(reason)) if took_streams => {
                            tracing::warn!("{peer} refused a link: {reason}");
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
            socket.start_sealed(tls, &frames)?;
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
            self.timer.set(self.idle_time);
        }
        Ok(())
    }

    fn check_liveness(&mut self) -> io::Result<()> {
        let session = &self.session;
        // A worker does not follow the table, so it learns nothing from a dispatcher's absence.
        let is_listed = session.role == Role::Worker
            || (self.state.snapshot().peers).contains_key(&self.wire.peer);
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

/// Tells a dispatcher why its link is not taken, and waits for it to close.
pub(crate) async fn refuse(mut wire: Wire, reason: RefusalReason) -> io::Result<()> {
    let mut frame = Buf::default();
    Frame::Refusal(reason).put(0, &mut frame);
    let socket = &mut wire.socket;
    socket.start_sealed(&mut wire.tls, &frame)?;
    poll_fn(|cx| socket.poll_flush(cx)).await?;
    // A close with bytes unread would be a reset, which can overtake the frame.
    loop {
        socket.input.consume(socket.input.len());
        socket.fill().await?;
    }
}
