//! Which connections are served, and what the others are told.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use crate::caps::{Cap, Pass};
use crate::http::{Framing, RequestHead};
use crate::https;
use crate::route::{Need, Refusal};
use crate::rt;
use crate::shard::Shard;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How long a connection beyond a cap has, to ask and to read the answer.
const WAITING_TURN: Duration = Duration::from_secs(3);
/// The same once another connection has found no room to wait.
const SHORT_TURN: Duration = Duration::from_millis(25);

/// Why a connection gets no answer but to health checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bar {
    Beyond(Cap),
    OutOfFiles,
    Unencrypted,
}

/// Counts a new connection. In a full node it gets the place of one that has had a short turn: it
/// may be a health check, which only reading it can tell.
pub(super) async fn admit(shard: &Shard, addr: SocketAddr) -> Result<Pass, Bar> {
    let (shared, ip) = (&shard.shared, addr.ip());
    let is_exempt = ip.is_loopback() || shared.config.trusted_proxies.contains(ip);
    let mut give_up = None;
    loop {
        let peers = shard.current().snapshot.peers.len();
        match shared.caps.admit((!is_exempt).then_some(ip), peers) {
            Err(Cap::Total)
                if Instant::now() < *give_up.get_or_insert(Instant::now() + 4 * SHORT_TURN) =>
            {
                rt::pause().await;
            }
            pass => return pass.map_err(Bar::Beyond),
        }
    }
}

/// Ends when a connection beyond a cap has had its turn. Returns whether that was cut short.
pub(super) async fn turn_ends(shard: &Shard) -> bool {
    let (began, knocks) = (Instant::now(), shard.shared.caps.knocks());
    while began.elapsed() < WAITING_TURN {
        rt::sleep(SHORT_TURN).await;
        if shard.shared.caps.knocks() != knocks {
            return true;
        }
    }
    false
}

impl Bar {
    pub(super) fn of(shard: &Shard, pass: &Pass, addr: SocketAddr, is_tls: bool) -> Option<Self> {
        let needs_tls = shard.shared.https.is_some() && !addr.ip().is_loopback();
        let unencrypted = (needs_tls && !is_tls).then_some(Self::Unencrypted);
        pass.beyond.map(Self::Beyond).or(unencrypted)
    }

    /// A node must not look dead to its load balancer because it is full, or speaks HTTPS.
    pub(super) fn stops(head: &RequestHead) -> bool {
        let reads = matches!(head.method(), b"GET" | b"HEAD");
        let is_empty = matches!(head.framing, None | Some(Framing::Length(0)));
        !(reads && is_empty && Need::of(head) == Need::Health)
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
    pub(crate) fn turn_away(self, shard: &Shard, mut socket: TcpStream) {
        if socket.set_nonblocking(true).is_err() {
            return;
        }
        // Bytes that are left unread would make the close a reset.
        let mut start = [0; 8 << 10];
        let first_byte = matches!(socket.read(&mut start), Ok(1..)).then_some(start[0]);
        let _ = socket.write(&self.answer_unread(shard, first_byte));
    }

    /// Counts the refusal of a request that is not read, and returns the answer to it.
    pub(super) fn answer_unread(self, shard: &Shard, first_byte: Option<u8>) -> Vec<u8> {
        self.warn();
        let (status, code, error, hint) = self.words();
        shard.shared.control.counters().count_refusal(code);
        if first_byte.map_or(shard.shared.https.is_some(), https::is_hello) {
            return https::NO_HANDSHAKE.to_vec();
        }
        let body = serde_json::json!({ "error": error, "hint": hint }).to_string();
        let reply = format!(
            "HTTP/1.1 {status} \r\nContent-Type: application/json; charset=utf-8\r\n\
             Content-Length: {}\r\nRetry-After: 1\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        reply.into_bytes()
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
