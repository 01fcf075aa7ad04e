//! The worker's end: links that arrive, and whether they are taken.

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use otela_common::{Handover, PeerId, Reach, Snapshot, Ticket};
use rustls::Connection;

use super::dial::{self, DIAL_TIMEOUT, MAX_ADDRESSES};
use super::driver;
use super::frame::{Frame, Grounds};
use super::session::{Role, Session};
use super::tls::{self, Wire};
use crate::buf::Buf;
use crate::caps::Pass;
use crate::rt::{self, Socket};
use crate::shard::{Shard, Work};

/// What a worker says first when it dials back. The ticket follows, as a big-endian `u64`.
const DIAL_BACK_PREAMBLE: &[u8] = b"\0otela-dial-back/1\n";
const MAX_DIAL_BACKS: usize = 1024;
const ADMISSION_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// Well within the silence after which a dispatcher gives up, so that it hears the refusal.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(5);
/// How long a refused dispatcher has to read why, and to close.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(2);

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

/// Takes over a connection to the HTTP port whose first bytes are in `socket.input`.
pub(crate) fn spawn_dialled_back(shard: Rc<Shard>, socket: Socket, pass: Pass) {
    rt::spawn(async move {
        let _pass = pass;
        rt::unless(rt::sleep(DIAL_TIMEOUT), pass_to_asker(&shard, socket)).await;
    });
}

/// Takes over a connection to the HTTP port whose hello `tls` has read.
pub(crate) fn spawn_accepted(shard: Rc<Shard>, socket: Socket, tls: Connection, pass: Pass) {
    spawn_worker_end(shard, Some(pass), tls::handshake(socket, tls, None));
}

/// Gives a dialled-back connection to the thread that asked for it.
async fn pass_to_asker(shard: &Shard, mut socket: Socket) -> Option<()> {
    while socket.input.len() < DIAL_BACK_PREAMBLE.len() + size_of::<Ticket>() {
        socket.fill().await.ok()?;
    }
    let ticket = ticket_in(&socket.input)?;
    let handover = Handover::DialledBack(ticket, socket.detach().ok()?);
    (shard.shared.control).hand_to(dial::thread_of(ticket), handover);
    Some(())
}

pub(crate) fn take_handover(shard: &Rc<Shard>, handover: Handover) {
    match handover {
        Handover::MeshLink(peer, socket) => {
            spawn_for_peer(shard, peer, async { Socket::adopt(socket) });
        }
        Handover::DialBack(peer, ticket, addrs) => {
            for addr in addrs.into_iter().take(MAX_ADDRESSES) {
                if let Some(turn) = DialBackTurn::take(shard, peer) {
                    spawn_for_peer(shard, peer, turn.dial(addr, ticket));
                }
            }
        }
        Handover::DialledBack(ticket, socket) => {
            let expected = shard.links.expected.borrow_mut().remove(&ticket);
            if let Some(expected) = expected.and_then(|waiting| waiting.upgrade()) {
                expected.socket.replace(Socket::adopt(socket).ok());
                expected.arrived.fire();
            }
        }
    }
}

/// One of the dial-backs that a thread may be making at once.
struct DialBackTurn {
    shard: Rc<Shard>,
    /// Set until the dial has succeeded, so that a timeout counts as a failure too.
    unreached: Option<PeerId>,
}

impl DialBackTurn {
    fn take(shard: &Rc<Shard>, peer: PeerId) -> Option<Self> {
        let count = &shard.links.dialling_back;
        (count.get() < MAX_DIAL_BACKS).then(|| {
            count.update(|n| n + 1);
            Self {
                shard: Rc::clone(shard),
                unreached: Some(peer),
            }
        })
    }

    async fn dial(mut self, addr: SocketAddr, ticket: Ticket) -> io::Result<Socket> {
        let mut socket = Socket::connect(addr).await?;
        socket.write_all(greeting(ticket)).await?;
        self.unreached = None;
        Ok(socket)
    }
}

impl Drop for DialBackTurn {
    fn drop(&mut self) {
        self.shard.links.dialling_back.update(|n| n - 1);
        if let Some(peer) = self.unreached {
            self.shard.shared.control.observer().failed(peer);
        }
    }
}

fn spawn_for_peer(
    shard: &Rc<Shard>,
    dispatcher: PeerId,
    socket: impl Future<Output = io::Result<Socket>> + 'static,
) {
    let shared = Arc::clone(&shard.shared);
    let handshake = async move { shared.tls.accept(socket.await?, dispatcher).await };
    spawn_worker_end(Rc::clone(shard), None, handshake);
}

fn spawn_worker_end(
    shard: Rc<Shard>,
    pass: Option<Pass>,
    handshake: impl Future<Output = io::Result<Wire>> + 'static,
) {
    // A dispatcher sends as soon as its own side of the handshake is done. If this node exited then,
    // the dispatcher could not know that no engine has seen the request.
    let Some(work) = shard.admit() else {
        return;
    };
    let handshake = Box::pin(handshake);
    rt::spawn(async move {
        let wire = match rt::unless(rt::sleep(DIAL_TIMEOUT), handshake).await {
            Some(Ok(wire)) => wire,
            Some(Err(error)) => return tracing::debug!("A link was not accepted: {error}"),
            None => return tracing::debug!("A link was not accepted: too slow"),
        };
        let is_beyond_cap = pass.as_ref().is_some_and(|pass| pass.beyond.is_some());
        let admission = until_admitted(&shard, wire.peer, is_beyond_cap);
        let grounds = match rt::unless(rt::sleep(ADMISSION_PATIENCE), admission).await {
            // Anyone can make a key, so only a peer of the mesh is exempt from the caps.
            Some(is_member) => return spawn_link(shard, wire, work, pass.filter(|_| !is_member)),
            None if shard.current().snapshot.closed => Grounds::NotAMember,
            None if is_beyond_cap => Grounds::TooManyConnections,
            None => Grounds::Unknown,
        };
        tracing::debug!("Refused a link from {}: {grounds:?}", wire.peer);
        drop(work);
        let telling = Box::pin(refuse(wire, grounds));
        rt::unless(rt::sleep(REFUSAL_PATIENCE), telling).await;
    });
}

/// In a closed mesh or beyond a cap, only a peer that the control plane has admitted gets a link.
/// The peer may learn of that a moment before this thread does, and before the first snapshot
/// nothing is known. Returns whether it is such a member.
async fn until_admitted(shard: &Shard, peer: PeerId, is_beyond_cap: bool) -> bool {
    let admit = |snapshot: &Snapshot| {
        let is_member = snapshot.peers.get(&peer).map(|peer| peer.reach) == Some(Reach::Connected);
        let takes_anyone = snapshot.generation > 0 && !snapshot.closed && !is_beyond_cap;
        (is_member || takes_anyone).then_some(is_member)
    };
    loop {
        if let Some(is_member) = admit(&shard.current().snapshot) {
            return is_member;
        }
        rt::sleep(ADMISSION_CHECK_INTERVAL).await;
    }
}

async fn refuse(mut wire: Wire, grounds: Grounds) -> io::Result<()> {
    let mut frame = Buf::default();
    Frame::Refusal(grounds).put(0, &mut frame);
    let socket = &mut wire.socket;
    socket.write_all(rt::seal(&mut wire.tls, &frame)?).await?;
    // A close with bytes unread would be a reset, which can overtake the frame.
    loop {
        socket.input.consume(socket.input.len());
        socket.fill().await?;
    }
}

fn spawn_link(shard: Rc<Shard>, wire: Wire, work: Work, pass: Option<Pass>) {
    rt::spawn(async move {
        // Replies count as delivered only when the dispatcher has closed the link.
        let _held = (work, pass);
        let session = Session::new(Role::Worker);
        match shard.is_draining() {
            true => session.retire(),
            false => shard.links.add_inbound(&session),
        }
        driver::run(shard, session, wire, false).await;
    });
}
