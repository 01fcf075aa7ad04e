//! A link's connection that the worker opens, because its dispatcher cannot reach it.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use otela_common::{Handover, PeerId, Ticket};

use super::dial::{self, Dialer};
use crate::rt::{Buf, Socket};

/// What a worker says first when it dials back. The ticket follows, as a big-endian `u64`.
const DIAL_BACK_PREAMBLE: &[u8] = b"\0otela-dial-back/1\n";

const MAX_DIAL_BACKS: usize = 1024;

/// Whether a connection that starts with this byte was dialled back. No HTTP request does.
pub(crate) fn is_dial_back(first_byte: u8) -> bool {
    first_byte == DIAL_BACK_PREAMBLE[0]
}

pub(super) fn greeting(ticket: Ticket) -> Buf {
    let mut greeting = Buf::default();
    greeting.put_all(&[DIAL_BACK_PREAMBLE, &ticket.0.to_be_bytes()]);
    greeting
}

pub(super) fn ticket_in(greeting: &[u8]) -> Option<Ticket> {
    let ticket = greeting.strip_prefix(DIAL_BACK_PREAMBLE)?;
    Some(Ticket(u64::from_be_bytes(ticket.try_into().ok()?)))
}

/// Gives a dialled-back connection to the thread that asked for it.
pub(crate) async fn pass_to_asker(dialer: &Dialer, mut socket: Socket) -> Option<()> {
    while socket.input.len() < DIAL_BACK_PREAMBLE.len() + size_of::<Ticket>() {
        socket.fill().await.ok()?;
    }
    let ticket = ticket_in(&socket.input)?;
    let handover = Handover::DialledBack(ticket, socket.detach().ok()?);
    (dialer.state.control).hand_to(dial::thread_of(ticket), handover);
    Some(())
}

/// Ends the wait for a connection that has been passed to this thread.
pub(crate) fn take_dialled_back(
    dialer: &Dialer,
    ticket: Ticket,
    socket: impl Into<std::os::fd::OwnedFd>,
) {
    let expected = dialer.expected.borrow_mut().remove(&ticket);
    if let Some(expected) = expected.and_then(|waiting| waiting.upgrade()) {
        expected.socket.replace(Socket::adopt(socket.into()).ok());
        expected.arrived.fire();
    }
}

/// One of the dial-backs that a thread may be making at once.
pub(crate) struct DialBackTurn {
    dialer: Rc<Dialer>,
    /// Set until the dial has succeeded, so that a timeout counts as a failure too.
    unreached: Option<PeerId>,
}

impl DialBackTurn {
    pub(crate) fn take(dialer: &Rc<Dialer>, peer: PeerId) -> Option<Self> {
        let count = &dialer.dialling_back;
        (count.get() < MAX_DIAL_BACKS).then(|| {
            count.update(|n| n + 1);
            Self {
                dialer: Rc::clone(dialer),
                unreached: Some(peer),
            }
        })
    }

    pub(crate) async fn dial(mut self, addr: SocketAddr, ticket: Ticket) -> io::Result<Socket> {
        let mut socket = Socket::connect(addr).await?;
        socket.write_all(greeting(ticket)).await?;
        self.unreached = None;
        Ok(socket)
    }
}

impl Drop for DialBackTurn {
    fn drop(&mut self) {
        self.dialer.dialling_back.update(|n| n - 1);
        if let Some(peer) = self.unreached {
            self.dialer.state.control.observer().failed(peer);
        }
    }
}
