//! Which connections are served, and what the others are told.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use super::caps::{Cap, Permit};
use super::context::Ingress;
use super::{http2, https};
use crate::message::Refusal;
use crate::message::http::put_length;
use crate::{rt, serve};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How long a connection beyond a cap has, to ask and to read the answer.
const WAITING_TURN: Duration = Duration::from_secs(3);
/// The same once another connection has found no room to wait.
const SHORT_TURN: Duration = Duration::from_millis(25);

/// Why a connection gets no answer but to health checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Beyond(Cap),
    OutOfFiles,
    Unencrypted,
}

/// Counts a new connection. In a full node it gets the place of one that has had a short turn: it
/// may be a health check, which only reading it can tell.
pub(super) async fn take_permit(ingress: &Ingress, addr: SocketAddr) -> Result<Permit, Rejection> {
    let mut give_up = None;
    loop {
        match count(ingress, addr) {
            Err(Cap::Total)
                if Instant::now() < *give_up.get_or_insert(Instant::now() + 4 * SHORT_TURN) =>
            {
                rt::pause().await;
            }
            permit => return permit.map_err(Rejection::Beyond),
        }
    }
}

/// Counts a connection or an HTTP/2 stream. Fails if there is not even room to wait.
pub(super) fn count(ingress: &Ingress, addr: SocketAddr) -> Result<Permit, Cap> {
    let ip = addr.ip();
    let is_exempt = ip.is_loopback() || ingress.trusted_proxies.contains(ip);
    let peers = ingress.state.snapshot().peers.len();
    ingress.caps.admit((!is_exempt).then_some(ip), peers)
}

/// Ends when a connection beyond a cap has had its turn. Returns whether that was cut short.
pub(super) async fn turn_ends(ingress: &Ingress) -> bool {
    let (began, knocks) = (Instant::now(), ingress.caps.knocks());
    while began.elapsed() < WAITING_TURN {
        rt::sleep(SHORT_TURN).await;
        if ingress.caps.knocks() != knocks {
            return true;
        }
    }
    false
}

impl Rejection {
    pub(super) fn of(
        ingress: &Ingress,
        permit: &Permit,
        addr: SocketAddr,
        is_tls: bool,
    ) -> Option<Self> {
        let needs_tls = ingress.https.is_some() && !addr.ip().is_loopback();
        let unencrypted = (needs_tls && !is_tls).then_some(Self::Unencrypted);
        permit.beyond.map(Self::Beyond).or(unencrypted)
    }

    /// The status, the code, the error and the hint.
    fn words(self) -> (u16, &'static str, &'static str, &'static str) {
        match self {
            Self::Beyond(Cap::Total) => (
                503,
                "too_many_connections",
                "the node has too many connections",
                "the limit is security.max_connections",
            ),
            Self::Beyond(Cap::PerAddress) => (
                429,
                "too_many_connections",
                "too many connections from this address",
                "the limit is security.max_connections_per_address",
            ),
            Self::OutOfFiles => (
                503,
                "too_many_connections",
                "the node has too many connections",
                "it has reached its limit of open files",
            ),
            Self::Unencrypted => (
                403,
                "https_required",
                "this node requires HTTPS",
                "use https:// with the same port",
            ),
        }
    }

    pub(super) fn refusal(self) -> Refusal {
        self.warn();
        let (status, code, error, hint) = self.words();
        let refusal = Refusal::new(status, code, error, hint);
        match self {
            Self::Unencrypted => refusal,
            _ => refusal.retry_after("1"),
        }
    }

    /// Answers and closes at once, for when there is no room to wait for the request.
    pub(crate) fn turn_away(self, ingress: &Ingress, mut socket: TcpStream) {
        if socket.set_nonblocking(true).is_err() {
            return;
        }
        // Bytes that are left unread would make the close a reset.
        let mut start = [0; 8 << 10];
        let length = socket.read(&mut start).unwrap_or_default();
        let _ = socket.write(&self.answer_unread(ingress, &start[..length]));
    }

    /// Counts the refusal of a request that is not read, and returns its status.
    pub(super) fn note(self, ingress: &Ingress) -> u16 {
        self.warn();
        let (status, code, ..) = self.words();
        ingress.state.control.counters().count_refusal(code);
        status
    }

    /// The same, but returns the whole answer to a connection that has sent `start`.
    pub(super) fn answer_unread(self, ingress: &Ingress, start: &[u8]) -> Vec<u8> {
        self.note(ingress);
        if (start.first().copied()).map_or(ingress.https.is_some(), https::is_hello) {
            return https::NO_HANDSHAKE.to_vec();
        }
        if http2::is_preface(start) {
            let (.., error, hint) = self.words();
            return http2::refusal(&format!("{error}; {hint}"));
        }
        let (mut header, body) = self.refusal().into_parts(serve::unread_error_style(start));
        put_length(&mut header.text, body.len() as u64);
        [&header.text[..], b"Connection: close\r\n\r\n", &body].concat()
    }

    fn warn(self) {
        thread_local! {
            static WARNED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
        }
        let (_, _, error, hint) = self.words();
        let is_due = (WARNED_AT.get()).is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if matches!(self, Self::Beyond(_)) && is_due {
            WARNED_AT.set(Some(Instant::now()));
            tracing::warn!("Refusing connections: {error}; {hint}");
        }
    }
}
