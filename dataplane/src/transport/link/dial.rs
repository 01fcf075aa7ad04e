//! Opens a link by racing every way to the peer: its addresses, a dial-back and the mesh.

use std::cell::{Cell, RefCell};
use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use otela_common::{Call, Peer, PeerId, Ticket};

use super::tls::{Tls, Wire};
use crate::rt::{self, Signal, Socket};
use crate::state::State;

pub(crate) const MAX_ADDRESSES: usize = 8;
/// Time to connect and shake hands. A relay circuit may have to be set up first.
pub(crate) const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const DIRECT_DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// Within a site, a round trip takes far less than this.
pub(super) const DISTANT: Duration = Duration::from_millis(10);
/// The other ways start after this long, or as soon as every address has failed.
const DIRECT_HEAD_START: Duration = Duration::from_millis(100);
const LISTING_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// A ticket's upper bits name the thread that waits for it. The others cannot be guessed.
const TICKET_THREAD_SHIFT: u32 = 48;

pub(super) fn thread_of(ticket: Ticket) -> usize {
    (ticket.0 >> TICKET_THREAD_SHIFT) as usize
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Address(SocketAddr),
    DialBack,
    Mesh,
}

/// What the links that this node opens run over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkTransport {
    /// TCP where either end can dial the other, and the mesh until then or otherwise.
    Auto,
    /// Only TCP.
    Direct,
    /// Only the mesh.
    Mesh,
}

/// What one thread needs to open the connection of a link, at either end.
pub(crate) struct Dialer {
    pub(super) state: Rc<State>,
    pub(crate) tls: Arc<Tls>,
    /// The dial-backs that this thread waits for.
    pub(super) expected: RefCell<HashMap<Ticket, Weak<Expected>>>,
    /// The dial-backs that this thread is making.
    pub(super) dialling_back: Cell<usize>,
}

impl Dialer {
    pub(crate) fn new(state: Rc<State>, tls: Arc<Tls>) -> Rc<Self> {
        Rc::new(Self {
            state,
            tls,
            expected: RefCell::default(),
            dialling_back: Cell::new(0),
        })
    }
}

/// One race.
#[derive(Default)]
pub(super) struct Dial {
    /// A link is up, or no way that is worth waiting for is left.
    pub(super) settled: Signal,
    /// Some way was not tried, for lack of a descriptor.
    pub(super) lacked_files: Cell<bool>,
    has_direct: Signal,
    /// TCP has connected to an address, though the handshake may not be done.
    has_connected: Cell<bool>,
    addresses_failed: Signal,
    addresses_left: Cell<usize>,
    awaited_left: Cell<usize>,
}

/// A dialled-back connection that is waited for.
#[derive(Default)]
pub(super) struct Expected {
    pub(super) arrived: Signal,
    pub(super) socket: RefCell<Option<Socket>>,
}

/// Each link that comes up goes to `install`, with whether it is direct.
pub(super) fn start(
    dialer: &Rc<Dialer>,
    peer: &Arc<Peer>,
    transport: LinkTransport,
    install: impl Fn(Wire, bool) + Clone + 'static,
) -> Rc<Dial> {
    let dial = Rc::new(Dial::default());
    let enter = |way, is_awaited: bool| {
        dial.awaited_left.update(|n| n + usize::from(is_awaited));
        let (dialer, dial, peer) = (Rc::clone(dialer), Rc::clone(&dial), peer.id);
        let install = install.clone();
        rt::spawn(async move { dial.race(&dialer, peer, way, is_awaited, install).await });
    };
    if transport != LinkTransport::Mesh {
        for addr in peer.direct.iter().take(MAX_ADDRESSES) {
            dial.addresses_left.update(|n| n + 1);
            enter(Way::Address(*addr), true);
        }
        // A dial-back is asked for over the mesh, so it cannot succeed where a mesh link fails.
        enter(Way::DialBack, transport == LinkTransport::Direct);
    }
    if transport != LinkTransport::Direct {
        enter(Way::Mesh, true);
    }
    dial
}

impl Dial {
    /// The mesh is connected already, so to a distant peer it is a round trip ahead of TCP. It
    /// carries the first requests there, and the direct link takes those after them.
    async fn head_start(&self, way: Way) {
        rt::sleep(DISTANT).await;
        if self.has_connected.get() || !matches!(way, Way::Mesh) {
            rt::sleep(DIRECT_HEAD_START - DISTANT).await;
        }
    }

    async fn race(
        &self,
        dialer: &Rc<Dialer>,
        peer: PeerId,
        way: Way,
        is_awaited: bool,
        install: impl Fn(Wire, bool),
    ) {
        let attempt = async {
            let is_address = matches!(way, Way::Address(_));
            if !is_address && self.addresses_left.get() > 0 {
                rt::unless(self.addresses_failed.wait(), self.head_start(way)).await;
            }
            let socket = way.connect(dialer, peer).await?;
            self.has_connected.update(|so| so || is_address);
            dialer.tls.connect(socket, peer).await
        };
        let stop = rt::unless(self.has_direct.wait(), hopeless(dialer, peer, way));
        match rt::unless(stop, attempt).await {
            Some(Ok(wire)) => {
                let is_direct = !matches!(way, Way::Mesh);
                install(wire, is_direct);
                if is_direct {
                    self.has_direct.fire();
                }
                return self.settled.fire();
            }
            Some(Err(error)) => {
                tracing::debug!("No link to {peer} by {way:?}: {error}");
                self.lacked_files
                    .update(|so| so || rt::is_out_of_files(&error));
            }
            None => {}
        }
        if matches!(way, Way::Address(_)) {
            if !self.has_direct.has_fired() && !self.lacked_files.get() {
                dialer.state.control.observer().failed(peer);
            }
            count_down(&self.addresses_left, &self.addresses_failed);
        }
        if is_awaited {
            count_down(&self.awaited_left, &self.settled);
        }
    }
}

fn count_down(left: &Cell<usize>, at_zero: &Signal) {
    left.update(|n| n - 1);
    if left.get() == 0 {
        at_zero.fire();
    }
}

/// Ends when time is up, or the control plane has lost the peer other than by our own pause.
fn hopeless(dialer: &Dialer, peer: PeerId, way: Way) -> impl Future {
    let patience = match way {
        Way::Mesh => DIAL_TIMEOUT,
        _ => DIRECT_DIAL_TIMEOUT,
    };
    rt::unless(rt::sleep(patience), async move {
        while dialer.state.snapshot().peers.contains_key(&peer) || rt::resumed_at().is_some() {
            rt::sleep(LISTING_CHECK_INTERVAL).await;
        }
    })
}

impl Way {
    async fn connect(self, dialer: &Dialer, peer: PeerId) -> io::Result<Socket> {
        let ask = |call| match dialer.state.control.call(call) {
            true => Ok(()),
            false => Err(io::Error::other("the control plane is not keeping up")),
        };
        match self {
            Self::Address(addr) => Socket::connect(addr).await,
            Self::Mesh => {
                let (ours, theirs) = UnixStream::pair()?;
                theirs.set_nonblocking(true)?;
                ask(Call::OpenMeshLink(peer, theirs))?;
                Socket::adopt(ours)
            }
            Self::DialBack => {
                let mut random = [0; 8];
                let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
                (source.fill(&mut random[2..])).map_err(|_| io::Error::other("no randomness"))?;
                let thread = (dialer.state.thread as u64) << TICKET_THREAD_SHIFT;
                let ticket = Ticket(thread | u64::from_be_bytes(random));
                let expected = Rc::new(Expected::default());
                (dialer.expected.borrow_mut()).insert(ticket, Rc::downgrade(&expected));
                ask(Call::AskDialBack(peer, ticket))?;
                expected.arrived.wait().await;
                let socket = expected.socket.take();
                socket.ok_or_else(|| io::ErrorKind::NotConnected.into())
            }
        }
    }
}
