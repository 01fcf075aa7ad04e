//! The worker's end: links that arrive, and whether they are taken.

use std::future::Future;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use otela_common::{Handover, PeerId, Reach, Snapshot};
use rustls::Connection;

use super::requests;
use crate::ingress::caps::Permit;
use crate::ingress::context::Ingress;
use crate::rt::{self, Socket};
use crate::state::Work;
use crate::transport::link::{
    self, DIAL_TIMEOUT, DialBackTurn, LinkEvent, MAX_ADDRESSES, RefusalReason, Role, Session, Wire,
};
use crate::worker::{self, Subscriber};

const ADMISSION_CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// Well within the silence after which a dispatcher gives up, so that it hears the refusal.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(5);
/// A worker checks this often that the dispatcher of an idle link is still there.
const IDLE_PROBE_INTERVAL: Duration = Duration::from_secs(300);
/// How long a refused dispatcher has to read why, and to close.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(2);

/// Takes over a connection to the HTTP port whose first bytes are in `socket.input`.
pub(crate) fn spawn_dialled_back(ingress: Rc<Ingress>, socket: Socket, permit: Permit) {
    rt::spawn(async move {
        let _pass = permit;
        rt::unless(
            rt::sleep(DIAL_TIMEOUT),
            link::pass_to_asker(&ingress.dialer, socket),
        )
        .await;
    });
}

/// Takes over a connection to the HTTP port whose hello `tls` has read.
pub(crate) fn spawn_accepted(
    ingress: Rc<Ingress>,
    socket: Socket,
    tls: Connection,
    permit: Permit,
) {
    spawn_worker_end(ingress, Some(permit), link::handshake(socket, tls, None));
}

pub(crate) fn take_handover(ingress: &Rc<Ingress>, handover: Handover) {
    match handover {
        Handover::MeshLink(peer, socket) => {
            spawn_for_peer(ingress, peer, async { Socket::adopt(socket) });
        }
        Handover::DialBack(peer, ticket, addrs) => {
            for addr in addrs.into_iter().take(MAX_ADDRESSES) {
                if let Some(turn) = DialBackTurn::take(&ingress.dialer, peer) {
                    spawn_for_peer(ingress, peer, turn.dial(addr, ticket));
                }
            }
        }
        Handover::DialledBack(ticket, socket) => {
            link::take_dialled_back(&ingress.dialer, ticket, socket)
        }
        Handover::RetireMeshLinks(links) => {
            ingress.server.dispatcher.links.retire_over_mesh(&links)
        }
    }
}

fn spawn_for_peer(
    ingress: &Rc<Ingress>,
    dispatcher: PeerId,
    socket: impl Future<Output = io::Result<Socket>> + 'static,
) {
    let tls = Arc::clone(&ingress.dialer.tls);
    let handshake = async move { tls.accept(socket.await?, dispatcher).await };
    spawn_worker_end(Rc::clone(ingress), None, handshake);
}

fn spawn_worker_end(
    ingress: Rc<Ingress>,
    permit: Option<Permit>,
    handshake: impl Future<Output = io::Result<Wire>> + 'static,
) {
    // A dispatcher sends as soon as its own side of the handshake is done. If this node exited
    // then, the dispatcher could not know that no engine has seen the request.
    let Some(work) = ingress.state.try_begin_work() else {
        return;
    };
    let handshake = Box::pin(handshake);
    rt::spawn(async move {
        let wire = match rt::unless(rt::sleep(DIAL_TIMEOUT), handshake).await {
            Some(Ok(wire)) => wire,
            Some(Err(error)) => return tracing::debug!("A link was not accepted: {error}"),
            None => return tracing::debug!("A link was not accepted: too slow"),
        };
        let is_beyond_cap = permit
            .as_ref()
            .is_some_and(|permit| permit.beyond.is_some());
        let admission = until_admitted(&ingress, wire.peer, is_beyond_cap);
        let reason = match rt::unless(rt::sleep(ADMISSION_PATIENCE), admission).await {
            // Anyone can make a key, so only a peer of the mesh is exempt from the caps.
            Some(is_member) => {
                return spawn_link(ingress, wire, work, permit.filter(|_| !is_member));
            }
            None if ingress.state.snapshot().closed => RefusalReason::NotAMember,
            None if is_beyond_cap => RefusalReason::TooManyConnections,
            None => RefusalReason::Unknown,
        };
        tracing::debug!("Refused a link from {}: {reason:?}", wire.peer);
        drop(work);
        let telling = Box::pin(link::refuse(wire, reason));
        rt::unless(rt::sleep(REFUSAL_PATIENCE), telling).await;
    });
}

/// In a closed mesh or beyond a cap, only a peer that the control plane has admitted gets a link.
/// The peer may learn of that a moment before this thread does, and before the first snapshot
/// nothing is known. Returns whether it is such a member.
async fn until_admitted(ingress: &Ingress, peer: PeerId, is_beyond_cap: bool) -> bool {
    let admit = |snapshot: &Snapshot| {
        let is_member = snapshot.peers.get(&peer).map(|peer| peer.reach) == Some(Reach::Connected);
        let takes_anyone = snapshot.generation > 0 && !snapshot.closed && !is_beyond_cap;
        (is_member || takes_anyone).then_some(is_member)
    };
    loop {
        if let Some(is_member) = admit(&ingress.state.snapshot()) {
            return is_member;
        }
        rt::sleep(ADMISSION_CHECK_INTERVAL).await;
    }
}

fn spawn_link(ingress: Rc<Ingress>, wire: Wire, work: Work, permit: Option<Permit>) {
    rt::spawn(async move {
        // Replies count as delivered only when the dispatcher has closed the link.
        let _held = (work, permit);
        let (session, peer) = (Session::new(Role::Worker), wire.peer);
        match ingress.state.is_draining() {
            true => session.retire(),
            false => ingress.links.borrow_mut().push(Rc::downgrade(&session)),
        }
        session.invite();
        let dispatcher = Subscriber::join(&ingress.reporter, peer, Some(Rc::clone(&session)));
        let sink = |event: LinkEvent<'_>| match event {
            LinkEvent::Request(opened) => {
                requests::spawn(&ingress, &session, (peer, &dispatcher), opened);
            }
            LinkEvent::Follow(wish) => worker::follow(&ingress.server.worker, &dispatcher, wish),
            _ => {}
        };
        let state = Rc::clone(&ingress.state);
        link::run(state, Rc::clone(&session), wire, IDLE_PROBE_INTERVAL, sink).await;
    });
}
