//! Puts libp2p's nested errors into plain words.

use std::error::Error;
use std::io::{self, ErrorKind};

use libp2p::multiaddr::Protocol;
use libp2p::swarm::DialError;
use libp2p::{Multiaddr, PeerId, TransportError};
use tracing::warn;

pub(super) const SILENCE: &str = "no answer; the host is down, or a firewall drops the packets";
pub(super) const HUNG_UP: &str = "it closed the connection";
const ADDRESSES_NAMED: usize = 4;

/// The innermost cause, which is the only one that says anything.
pub(super) fn cause(error: &(dyn Error + 'static)) -> String {
    let mut innermost = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    match innermost.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::ConnectionRefused) => "connection refused; nothing listens there".into(),
        Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
            "this machine has no route to that address".into()
        }
        Some(ErrorKind::TimedOut) => SILENCE.into(),
        _ => innermost.to_string(),
    }
}

pub(super) fn session_end(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::WriteZero | ErrorKind::ConnectionReset => {
            HUNG_UP.into()
        }
        _ => cause(error),
    }
}

/// A listener is a port, or a reservation on `relay`. One with neither was a reservation that has been given up.
pub(super) fn log_closed_listener(relay: Option<PeerId>, addrs: &[Multiaddr], error: &io::Error) {
    let cause = cause(error);
    match relay {
        Some(relay) => warn!("No reservation on relay {relay}: {cause}. Asking again"),
        None if addrs.is_empty() => {}
        None => warn!("A mesh port closed: {cause}"),
    }
}

pub(super) fn dial_failure(error: &DialError) -> String {
    match error {
        DialError::WrongPeerId { obtained, address } => format!(
            "the node at {} is {obtained}; its key or seed has changed, or the address is another node's",
            without_peer(address)
        ),
        DialError::LocalPeerId { .. } => format!("the node at that address {}", crate::SAME_KEY),
        DialError::NoAddresses => "it has no address".to_owned(),
        DialError::Transport(failures) => {
            let each = failures.iter().take(ADDRESSES_NAMED).map(|(addr, error)| {
                let reason = match error {
                    TransportError::Other(error) => cause(error),
                    TransportError::MultiaddrNotSupported(_) => {
                        "only /tcp, /udp/PORT/quic-v1, /ws and /wss can be dialled".to_owned()
                    }
                };
                format!("{}: {reason}", without_peer(addr))
            });
            each.collect::<Vec<_>>().join("; ")
        }
        other => cause(other),
    }
}

pub(super) fn without_peer(addr: &Multiaddr) -> Multiaddr {
    let mut addr = addr.clone();
    if matches!(addr.iter().last(), Some(Protocol::P2p(_))) {
        addr.pop();
    }
    addr
}
