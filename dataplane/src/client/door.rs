//! Which connections are served, and what the others are told.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use crate::caps::{Cap, Pass};
use crate::http::{Framing, RequestHead};
use crate::https;
use crate::route::{Need, Refusal};
use crate::shard::Shard;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Why a connection gets no answer but to health checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bar {
    Beyond(Cap),
    OutOfFiles,
    Unencrypted,
}

/// Counts a new connection.
pub(super) fn admit(shard: &Shard, addr: SocketAddr) -> Result<Pass, Bar> {
    let (shared, ip) = (&shard.shared, addr.ip());
    let is_exempt = ip.is_loopback() || shared.config.trusted_proxies.contains(ip);
    let pass = shared.caps.admit((!is_exempt).then_some(ip));
    pass.map_err(Bar::Beyond)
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
        self.warn();
        shard
            .shared
            .control
            .counters()
            .count_refusal(self.words().1);
        if socket.set_nonblocking(true).is_err() {
            return;
        }
        // Bytes that are left unread would make the close a reset.
        let mut start = [0; 8 << 10];
        let speaks_tls = match socket.read(&mut start) {
            Ok(1..) => https::is_hello(start[0]),
            _ => shard.shared.https.is_some(),
        };
        let (status, _, error, hint) = self.words();
        let body = serde_json::json!({ "error": error, "hint": hint }).to_string();
        let reply = format!(
            "HTTP/1.1 {status} \r\nContent-Type: application/json; charset=utf-8\r\n\
             Content-Length: {}\r\nRetry-After: 1\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        let _ = socket.write(match speaks_tls {
            true => https::NO_HANDSHAKE,
            false => reply.as_bytes(),
        });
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
