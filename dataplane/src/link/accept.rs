//! The worker's end: links that arrive, and the requests on them.

use std::future::{Future, poll_fn};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use otela_common::{Handover, Origin, PeerId, Reach, Snapshot, Ticket};

use super::dial::{self, DIAL_TIMEOUT, MAX_ADDRESSES};
use super::driver;
use super::session::{Opened, Role, Session};
use super::stream::Stream;
use super::tls::Wire;
use crate::body::Body;
use crate::buf::Buf;
use crate::fault::Fault;
use crate::http::Framing;
use crate::relay::Pipe;
use crate::route::{self, Refusal, Request, Style, Trace};
use crate::rt::{self, Deadline, Socket};
use crate::shard::Shard;
use crate::worker::Audience;

const TLS_HANDSHAKE_RECORD: u8 = 22;
/// What a worker says first when it dials back. The ticket follows, as a big-endian `u64`.
const DIAL_BACK_PREAMBLE: &[u8] = b"\0otela-dial-back/1\n";
const MAX_DIAL_BACKS: usize = 1024;
const ADMISSION_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Whether a connection that starts with this byte is a link. No HTTP request does.
pub(crate) fn is_link(first_byte: u8) -> bool {
    first_byte == TLS_HANDSHAKE_RECORD || first_byte == DIAL_BACK_PREAMBLE[0]
}

/// Takes over a connection to the HTTP port whose first bytes are in `socket.input`.
pub(crate) fn spawn_accepted(shard: Rc<Shard>, socket: Socket) {
    if socket.input.first() == Some(&TLS_HANDSHAKE_RECORD) {
        spawn_worker_end(shard, None, async { Ok(socket) });
    } else {
        rt::spawn(async move {
            rt::unless(rt::sleep(DIAL_TIMEOUT), pass_to_asker(&shard, socket)).await;
        });
    }
}

/// Gives a dialled-back connection to the thread that asked for it.
async fn pass_to_asker(shard: &Shard, mut socket: Socket) -> Option<()> {
    while socket.input.len() < DIAL_BACK_PREAMBLE.len() + size_of::<Ticket>() {
        socket.fill().await.ok()?;
    }
    let ticket = socket.input.strip_prefix(DIAL_BACK_PREAMBLE)?;
    let ticket = Ticket(u64::from_be_bytes(ticket.try_into().ok()?));
    let handover = Handover::DialledBack(ticket, socket.detach().ok()?);
    (shard.shared.control).hand_to(dial::thread_of(ticket), handover);
    Some(())
}

pub(crate) fn take_handover(shard: &Rc<Shard>, handover: Handover) {
    match handover {
        Handover::MeshLink(peer, socket) => {
            spawn_worker_end(Rc::clone(shard), Some(peer), async {
                Socket::adopt(socket)
            });
        }
        Handover::DialBack(peer, ticket, addrs) => {
            for addr in addrs.into_iter().take(MAX_ADDRESSES) {
                if let Some(turn) = DialBackTurn::take(shard) {
                    spawn_worker_end(Rc::clone(shard), Some(peer), turn.dial(addr, ticket));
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
struct DialBackTurn(Rc<Shard>);

impl DialBackTurn {
    fn take(shard: &Rc<Shard>) -> Option<Self> {
        let count = &shard.links.dialling_back;
        (count.get() < MAX_DIAL_BACKS).then(|| {
            count.update(|n| n + 1);
            Self(Rc::clone(shard))
        })
    }

    async fn dial(self, addr: SocketAddr, ticket: Ticket) -> io::Result<Socket> {
        let mut socket = Socket::connect(addr).await?;
        let mut greeting = Buf::default();
        greeting.put_all(&[DIAL_BACK_PREAMBLE, &ticket.0.to_be_bytes()]);
        socket.write_all(greeting).await?;
        Ok(socket)
    }
}

impl Drop for DialBackTurn {
    fn drop(&mut self) {
        self.0.links.dialling_back.update(|n| n - 1);
    }
}

fn spawn_worker_end(
    shard: Rc<Shard>,
    dispatcher: Option<PeerId>,
    socket: impl Future<Output = io::Result<Socket>> + 'static,
) {
    rt::spawn(async move {
        let tls = &shard.shared.tls;
        let handshake = Box::pin(async {
            let wire = tls.accept(socket.await?, dispatcher).await?;
            until_admitted(&shard, wire.peer).await;
            io::Result::Ok(wire)
        });
        match rt::unless(rt::sleep(DIAL_TIMEOUT), handshake).await {
            Some(Ok(wire)) => rt::spawn(serve_link(Rc::clone(&shard), wire)),
            Some(Err(error)) => tracing::debug!("A link was not accepted: {error}"),
            None => tracing::debug!("A link was not accepted: too slow, or not from a member"),
        }
    });
}

/// In a closed mesh, only a peer that the control plane has admitted gets a link. The peer may learn
/// of that a moment before this thread does, and before the first snapshot nothing is known.
async fn until_admitted(shard: &Shard, peer: PeerId) {
    let is_admitted = |snapshot: &Snapshot| {
        let reach = snapshot.peers.get(&peer).map(|peer| peer.reach);
        snapshot.generation > 0 && (!snapshot.closed || reach == Some(Reach::Connected))
    };
    while !is_admitted(&shard.current().snapshot) {
        rt::sleep(ADMISSION_CHECK_INTERVAL).await;
    }
}

async fn serve_link(shard: Rc<Shard>, wire: Wire) {
    // Replies count as delivered only when the dispatcher has closed the link.
    let _work = shard.begin_work();
    let session = Session::new(Role::Worker);
    match shard.is_draining() {
        true => session.retire(),
        false => shard.links.add_inbound(&session),
    }
    driver::run(shard, session, wire, false).await;
}

pub(super) fn spawn_request(
    shard: &Rc<Shard>,
    session: &Rc<Session>,
    (from, dispatcher): (PeerId, &Rc<Audience>),
    opened: Opened,
) {
    let (shard, mut stream) = (Rc::clone(shard), Stream::new(Rc::clone(session), opened.id));
    let (work, dispatcher) = (shard.admit(), Rc::clone(dispatcher));
    rt::spawn(async move {
        let mut deadline = Deadline::after(shard.limits().stream_idle_timeout);
        let body = match read_body(&shard, &mut stream, opened.head.framing, &mut deadline).await {
            Ok(body) => body,
            Err(refusal) => {
                let reply = (refusal, Style::Plain);
                return route::refuse(&shard, reply, &mut stream, &mut deadline).await;
            }
        };
        let request = Request {
            head: opened.head,
            body: Rc::new(body),
            origin: Origin::Mesh(from),
            trace: Trace::Dispatched {
                group: opened.group,
                terms: opened.terms,
                dispatcher,
            },
        };
        route::serve(&shard, request, work, &mut stream, &mut deadline).await;
    });
}

async fn read_body(
    shard: &Shard,
    stream: &mut Stream,
    framing: Option<Framing>,
    deadline: &mut Deadline,
) -> Result<Body, Refusal> {
    let length = match framing {
        None => 0,
        Some(Framing::Length(length)) => length,
        Some(_) => return Err(Fault::Broken.into()),
    };
    let (limits, budget) = (shard.limits(), &shard.shared.budget);
    Body::check_announced(length, limits.max_request_bytes, budget)?;
    let length = length as usize;
    stream.expect(length);
    let mut body = Body::default();
    while body.len() < length {
        let piece = poll_fn(|cx| {
            let piece = stream.poll_recv(cx);
            deadline.bound(cx, piece)
        });
        let piece = piece.await.unwrap_or(Err(Fault::Stalled))?;
        if body.is_empty() {
            body.bytes = piece.data;
        } else {
            body.bytes.put(&piece.data);
            deadline.set(limits.stream_idle_timeout);
        }
        if body.len() > length || (piece.end && body.len() < length) {
            return Err(Fault::Broken.into());
        }
        body.settle(limits.max_request_bytes, budget)?;
    }
    Ok(body)
}
