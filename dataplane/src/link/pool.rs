//! One thread's links.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use otela_common::{Peer, PeerId, Ticket};

use super::dial::{self, Dial, Expected};
use super::driver;
use super::session::{Role, Session};
use super::tls::Wire;
use crate::config::LinkTransport;
use crate::fault::Fault;
use crate::rt;
use crate::shard::Shard;

/// A link over the mesh tries this often to become a direct one, while it is used.
const UPGRADE_INTERVAL: Duration = Duration::from_secs(60);
const REDIAL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Links {
    outbound: RefCell<HashMap<PeerId, Outbound>>,
    inbound: RefCell<Vec<Weak<Session>>>,
    /// The dial-backs that this thread waits for.
    pub(super) expected: RefCell<HashMap<Ticket, Weak<Expected>>>,
    /// The dial-backs that this thread is making.
    pub(super) dialling_back: Cell<usize>,
}

#[derive(Default)]
struct Outbound {
    session: Option<Rc<Session>>,
    opened_at: Option<Instant>,
    /// Set while `session` runs over the mesh: when to try for a direct link again.
    upgrade_at: Option<Instant>,
    dial: Option<Rc<Dial>>,
}

impl Outbound {
    fn usable(&self) -> Option<&Rc<Session>> {
        self.session.as_ref().filter(|s| s.takes_streams())
    }

    fn dialling(&self) -> Option<&Rc<Dial>> {
        self.dial.as_ref().filter(|d| !d.settled.has_fired())
    }
}

/// A link to `peer` that takes streams, opened now if there is none.
pub(crate) async fn to_peer(shard: &Rc<Shard>, peer: &Arc<Peer>) -> Result<Rc<Session>, Fault> {
    loop {
        let dial = match link_or_dial(shard, peer) {
            Ok(session) => return Ok(session),
            Err(dial) => dial,
        };
        dial.settled.wait().await;
        let usable = |link: &Outbound| link.usable().cloned();
        if let Some(session) = shard.links.outbound.borrow().get(&peer.id).and_then(usable) {
            return Ok(session);
        }
        if dial.lacked_files.get() {
            return Err(Fault::OutOfFiles);
        }
        // After a pause of our own, the mesh takes a moment to find its peers again.
        if rt::resumed_at().is_none() {
            return Err(Fault::Unreachable);
        }
        Box::pin(rt::sleep(REDIAL_INTERVAL)).await;
    }
}

fn link_or_dial(shard: &Rc<Shard>, peer: &Arc<Peer>) -> Result<Rc<Session>, Rc<Dial>> {
    let transport = shard.shared.config.link_transport;
    let mut outbound = shard.links.outbound.borrow_mut();
    let link = outbound.entry(peer.id).or_default();
    // The worker may have hung up on our silence, and a request that meets that counts as sent.
    if rt::resumed_at().is_some_and(|at| Some(at) > link.opened_at) {
        link.session.take().inspect(|session| session.retire());
    }
    if let Some(session) = link.usable().cloned() {
        if transport == LinkTransport::Auto
            && let Some(at) = link.upgrade_at.as_mut().filter(|at| **at <= Instant::now())
        {
            *at = Instant::now() + UPGRADE_INTERVAL;
            dial::start(shard, peer, LinkTransport::Direct);
        }
        return Ok(session);
    }
    let dial = link.dialling().cloned();
    let dial = dial.unwrap_or_else(|| dial::start(shard, peer, transport));
    Err(Rc::clone(link.dial.insert(dial)))
}

/// Puts a new link to use, unless there is one as good. A direct link replaces one over the mesh.
pub(super) fn install(shard: &Rc<Shard>, wire: Wire, is_direct: bool) {
    let mut outbound = shard.links.outbound.borrow_mut();
    let link = outbound.entry(wire.peer).or_default();
    if let Some(current) = link.usable() {
        if !is_direct || link.upgrade_at.is_none() {
            return;
        }
        current.retire();
    }
    let way = if is_direct { "direct" } else { "mesh" };
    tracing::debug!("Opened a {way} link to {}", wire.peer);
    let session = Session::new(Role::Dispatcher);
    link.session = Some(Rc::clone(&session));
    link.opened_at = Some(Instant::now());
    link.upgrade_at = (!is_direct).then(|| Instant::now() + UPGRADE_INTERVAL);
    rt::spawn(driver::run(Rc::clone(shard), session, wire, is_direct));
}

impl Links {
    pub(super) fn add_inbound(&self, session: &Rc<Session>) {
        self.inbound.borrow_mut().push(Rc::downgrade(session));
    }

    pub(crate) fn send_dispatchers_away(&self) {
        for session in self.inbound.take().iter().filter_map(Weak::upgrade) {
            session.retire();
        }
    }

    pub(crate) fn forget_closed(&self) {
        let is_live = |link: &Outbound| link.usable().is_some() || link.dialling().is_some();
        self.outbound.borrow_mut().retain(|_, link| is_live(link));
        self.inbound.borrow_mut().retain(|s| s.strong_count() > 0);
        let mut expected = self.expected.borrow_mut();
        expected.retain(|_, waiting| waiting.strong_count() > 0);
    }
}
