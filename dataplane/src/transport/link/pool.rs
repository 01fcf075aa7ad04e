//! One thread's links.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use otela_common::{Candidate, Peer, PeerId};

use super::dial::{self, DISTANT, Dial, Dialer, LinkTransport};
use super::driver::{self, LinkEvent};
use super::following::Followed;
use super::frame::SendOptions;
use super::session::{Role, Session};
use super::stream::Stream;
use super::subscription::Subscription;
use super::tls::Wire;
use crate::message::Fault;
use crate::message::body::Edited;
use crate::message::http::ReplyHeader;
use crate::rt::{self, Buf};
use crate::transport::load_sink::LoadSink;

/// A link over the mesh tries this often to become a direct one, while it is used.
const UPGRADE_INTERVAL: Duration = Duration::from_secs(60);
const REDIAL_INTERVAL: Duration = Duration::from_millis(100);
/// A link that no request waits for is dialled this often at most.
const PREPARE_INTERVAL: Duration = Duration::from_secs(10);
/// So many links are opened at a time for following alone.
const MAX_FOLLOW_DIALS: usize = 128;

/// The links that one thread has opened, one to each worker.
pub(crate) struct Links {
    dialer: Rc<Dialer>,
    transport: LinkTransport,
    idle_timeout: Duration,
    load_sink: LoadSink,
    outbound: RefCell<HashMap<PeerId, Outbound>>,
    followed: RefCell<HashMap<PeerId, Followed>>,
}

#[derive(Default)]
struct Outbound {
    session: Option<Rc<Session>>,
    dialled_at: Option<Instant>,
    opened_at: Option<Instant>,
    /// Set while `session` runs over the mesh: when to try for a direct link again.
    upgrade_at: Option<Instant>,
    dial: Option<Rc<Dial>>,
    prepared_at: Option<Instant>,
}

impl Outbound {
    fn usable(&self) -> Option<&Rc<Session>> {
        self.session.as_ref().filter(|s| s.takes_streams())
    }

    fn dialling(&self) -> Option<&Rc<Dial>> {
        self.dial.as_ref().filter(|d| !d.settled.has_fired())
    }

    fn was_just_prepared(&self, now: Instant) -> bool {
        (self.prepared_at).is_some_and(|at| now < at + PREPARE_INTERVAL)
    }
}

/// A link to `peer` that takes streams, once `dial` or a later one has opened it.
async fn to_peer(
    links: &Rc<Links>,
    peer: &Arc<Peer>,
    mut dial: Rc<Dial>,
) -> Result<Rc<Session>, Fault> {
    loop {
        dial.settled.wait().await;
        let usable = |link: &Outbound| link.usable().cloned();
        if let Some(session) = links.outbound.borrow().get(&peer.id).and_then(usable) {
            return Ok(session);
        }
        if dial.lacked_files.get() {
            return Err(Fault::OutOfFiles);
        }
        // After a pause of our own, the mesh takes a moment to find its peers again.
        if rt::resumed_at().is_none() {
            return Err(Fault::Unreachable);
        }
        rt::sleep(REDIAL_INTERVAL).await;
        dial = match link_or_dial(links, peer) {
            Ok(session) => return Ok(session),
            Err(dial) => dial,
        };
    }
}

fn link_or_dial(links: &Rc<Links>, peer: &Arc<Peer>) -> Result<Rc<Session>, Rc<Dial>> {
    let transport = links.transport;
    let mut outbound = links.outbound.borrow_mut();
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
            start_dial(links, peer, LinkTransport::Direct);
        }
        return Ok(session);
    }
    let dial = link.dialling().cloned();
    let dial = dial.unwrap_or_else(|| start_dial(links, peer, transport));
    Err(Rc::clone(link.dial.insert(dial)))
}

fn start_dial(links: &Rc<Links>, peer: &Arc<Peer>, transport: LinkTransport) -> Rc<Dial> {
    let (pool, dialled_at) = (Rc::clone(links), Instant::now());
    dial::start(&links.dialer, peer, transport, move |wire, is_direct| {
        install(&pool, wire, is_direct, dialled_at)
    })
}

/// Puts a new link to use, unless there is one as good. A direct link replaces one over the mesh.
fn install(links: &Rc<Links>, wire: Wire, is_direct: bool, dialled_at: Instant) {
    let mut outbound = links.outbound.borrow_mut();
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
    session.is_distant.set(wire.round_trip >= DISTANT);
    (links.followed.borrow().get(&wire.peer)).inspect(|followed| followed.ask(&session));
    link.session = Some(Rc::clone(&session));
    link.dialled_at = Some(dialled_at);
    link.opened_at = Some(Instant::now());
    link.upgrade_at = (!is_direct).then(|| Instant::now() + UPGRADE_INTERVAL);
    let (state, load_sink) = (Rc::clone(&links.dialer.state), links.load_sink.clone());
    let (worker, mut subscription) = (wire.peer, Subscription::new(is_direct));
    let heard = Rc::clone(&session);
    let sink = move |event: LinkEvent<'_>| {
        if heard.is_following.get() || !matches!(event, LinkEvent::Prompt(_)) {
            subscription.hear(&state.snapshot(), &load_sink, worker, event);
        }
    };
    let state = Rc::clone(&links.dialer.state);
    rt::spawn(driver::run(state, session, wire, links.idle_timeout, sink));
}

impl Links {
    pub(crate) fn new(
        dialer: Rc<Dialer>,
        transport: LinkTransport,
        idle_timeout: Duration,
        load_sink: LoadSink,
    ) -> Rc<Self> {
        Rc::new(Self {
            dialer,
            transport,
            idle_timeout,
            load_sink,
            outbound: RefCell::default(),
            followed: RefCell::default(),
        })
    }

    /// Sends a request to `peer`, and waits for its reply to begin.
    pub(crate) async fn ask(
        self: &Rc<Self>,
        peer: &Arc<Peer>,
        header: Buf,
        body: Edited<'_>,
        group: &[u8],
        options: SendOptions,
    ) -> Result<(ReplyHeader, Stream), Fault> {
        let session = match link_or_dial(self, peer) {
            Ok(session) => session,
            Err(dial) => Box::pin(to_peer(self, peer, dial)).await?,
        };
        let is_distant = session.is_distant.get();
        let mut stream = Stream::open(session, (&header, body.len()), group, options)?;
        if is_distant && !options.streams {
            stream.expect_whole_reply(&self.dialer.state.budget);
        }
        drop(header);
        let reply = stream.ask(body).await?;
        Ok((reply, stream))
    }

    /// Opens a link to each of these peers that has none, for requests that may come.
    pub(crate) fn prepare<'a>(self: &Rc<Self>, peers: impl Iterator<Item = &'a Arc<Peer>>) {
        let now = Instant::now();
        for peer in peers {
            let mut outbound = self.outbound.borrow_mut();
            let link = outbound.entry(peer.id).or_default();
            if link.usable().is_none() && !link.was_just_prepared(now) {
                link.prepared_at = Some(now);
                drop(outbound);
                drop(link_or_dial(self, peer));
            }
        }
    }

    /// Follows the caches of these workers and no others, and opens the links that this needs.
    pub(crate) fn follow(
        self: &Rc<Self>,
        workers: &HashMap<PeerId, &Candidate>,
        most_hashes: u32,
        now: u64,
    ) {
        let link_to = |id: &PeerId| self.outbound.borrow().get(id)?.usable().cloned();
        let mut followed = self.followed.borrow_mut();
        followed.retain(|id, it| {
            let is_same = |worker: &&Candidate| Arc::ptr_eq(&worker.peer.load, &it.load);
            let stays = workers.get(id).is_some_and(is_same);
            if !stays {
                it.end(link_to(id).as_deref());
            }
            stays
        });
        if workers.is_empty() {
            return;
        }
        let mut dials = (self.outbound.borrow().values())
            .filter_map(Outbound::dialling)
            .count();
        for (id, Candidate { peer, .. }) in workers {
            let link = link_to(id);
            let begin = || Followed::begin(&peer.load, most_hashes, link.as_deref());
            let it = followed.entry(*id).or_insert_with(begin);
            it.update(most_hashes, link.as_deref());
            if dials < MAX_FOLLOW_DIALS && it.review(link.as_deref(), now) {
                dials += usize::from(link_or_dial(self, peer).is_err());
            }
        }
    }

    /// Retires each peer's link, if it runs over the mesh and was dialled before that time.
    pub(crate) fn retire_over_mesh(&self, peers: &[(PeerId, Instant)]) {
        let outbound = self.outbound.borrow();
        for (peer, time) in peers {
            let is_meant = |it: &&Outbound| it.upgrade_at.is_some() && it.dialled_at < Some(*time);
            let link = outbound.get(peer).filter(is_meant);
            link.and_then(Outbound::usable).inspect(|it| it.retire());
        }
    }

    pub(crate) fn forget_closed(&self) {
        let now = Instant::now();
        let is_live = |link: &Outbound| {
            link.usable().is_some() || link.dialling().is_some() || link.was_just_prepared(now)
        };
        self.outbound.borrow_mut().retain(|_, link| is_live(link));

        let mut expected = self.dialer.expected.borrow_mut();
        expected.retain(|_, waiting| waiting.strong_count() > 0);
    }
}
