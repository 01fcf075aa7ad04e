//! The only connection between the planes.
//!
//! Snapshots go down in one swap. Everything else is a short message, usually carrying one end of a
//! socket pair, so that neither runtime ever wakes a task of the other. No send waits: when a
//! queue is full the message is dropped, and the far end of its socket sees a close.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use arc_swap::ArcSwap;
use crossbeam_queue::ArrayQueue;

use crate::demand::UnservedList;
use crate::index::Indexer;
use crate::trace::{Ring, Trace};
use crate::{
    Demand, NodeCounters, Observer, PeerId, ServiceTotals, Snapshot, Telemetry, TokenCheck, View,
};

const QUEUE_LENGTH: usize = 1024;

/// Who sent an API request. It travels beside the request, so a caller cannot forge it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A client of the HTTP port, by its socket's address.
    Http(SocketAddr),
    /// An authenticated peer, over a link, or any caller of `/v1/p2p`. It may never write.
    Mesh(PeerId),
}

/// Names the core that waits for a dialled-back connection, and which of its waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

/// What the data plane asks of the control plane.
#[derive(Debug)]
pub enum Call {
    /// Serve the HTTP/1.1 request that arrives on this non-blocking socket.
    Api(Origin, UnixStream),
    /// Open a link stream to the peer over the mesh, and copy bytes between it and this non-blocking
    /// socket until either closes. On failure, just close the socket.
    OpenMeshLink(PeerId, UnixStream),
    /// Have the peer's control plane deliver [`Handover::DialBack`] with this ticket.
    AskDialBack(PeerId, Ticket),
    /// A local engine of this service refused a connection: check its health now.
    CheckService(String),
    /// A local engine may have dropped a model: read its list again.
    ListModels,
    /// Ask `security.auth_url` about a token.
    CheckToken(TokenCheck),
    /// This node routes requests, so it needs the table. Sent at most once a second by each core.
    Dispatching,
}

/// What a data-plane core is given.
#[derive(Debug)]
pub enum Handover {
    /// A link stream that the peer opened over the mesh, as one end of a non-blocking socket pair.
    MeshLink(PeerId, UnixStream),
    /// The peer asks to be dialled: its HTTP port is at one of these addresses.
    DialBack(PeerId, Ticket, Vec<SocketAddr>),
    /// A dialled-back connection that another core accepted.
    DialledBack(Ticket, TcpStream),
    /// A link over the mesh to one of these peers takes no new request, if it was dialled before
    /// that time. Its relay is stopping.
    RetireMeshLinks(Arc<[(PeerId, Instant)]>),
}

#[derive(Debug, Default)]
struct Shared {
    snapshot: ArcSwap<Snapshot>,
    generation: AtomicU64,
    cores: Vec<Mailbox>,
    unserved: Mutex<UnservedList>,
    observer: Observer,
    counters: NodeCounters,
}

#[derive(Debug)]
struct Mailbox {
    queue: Arc<ArrayQueue<Handover>>,
    bell: UnixStream,
    traces: Ring,
}

impl Mailbox {
    fn ring(&self) {
        // A full socket means that the core has a ring waiting already.
        let _ = (&self.bell).write(&[0]);
    }

    fn deliver(&self, handover: Handover) {
        if self.queue.push(handover).is_ok() {
            self.ring();
        }
    }
}

/// One core's receiving end.
#[derive(Debug)]
pub struct Inbox {
    /// The handovers that wait.
    pub queue: Arc<ArrayQueue<Handover>>,
    /// Non-blocking; readable after a handover or [`DataSide::wake_cores`].
    pub bell: UnixStream,
}

/// Makes the two ends for a node with `cores` data-plane threads, and an inbox for each of those.
pub fn bridge(own_id: PeerId, cores: usize) -> io::Result<(ControlSide, DataSide, Vec<Inbox>)> {
    let (mut mailboxes, mut inboxes) = (Vec::new(), Vec::new());
    for _ in 0..cores.max(1) {
        let queue = Arc::new(ArrayQueue::new(QUEUE_LENGTH));
        let (bell, rung) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        rung.set_nonblocking(true)?;
        inboxes.push(Inbox {
            queue: Arc::clone(&queue),
            bell: rung,
        });
        let traces = Ring::default();
        mailboxes.push(Mailbox {
            queue,
            bell,
            traces,
        });
    }
    let shared = Arc::new(Shared {
        cores: mailboxes,
        ..Shared::default()
    });
    let (sender, calls) = async_channel::bounded(QUEUE_LENGTH);
    let control = ControlSide {
        shared: Arc::clone(&shared),
        indexer: Arc::new(Mutex::new(Indexer::new(own_id, cores))),
        next_core: Arc::default(),
        calls,
    };
    let data = DataSide {
        shared,
        calls: sender,
    };
    Ok((control, data, inboxes))
}

/// The control plane's end.
#[derive(Clone, Debug)]
pub struct ControlSide {
    shared: Arc<Shared>,
    indexer: Arc<Mutex<Indexer>>,
    next_core: Arc<AtomicUsize>,
    calls: async_channel::Receiver<Call>,
}

impl ControlSide {
    /// Replaces what the data plane knows, in one swap. The cost is linear in the view.
    pub fn publish(&self, view: View) {
        let mut indexer = self.indexer();
        let snapshot = indexer.index(view);
        let generation = snapshot.generation;
        self.shared.snapshot.store(Arc::new(snapshot));
        self.shared.generation.store(generation, Ordering::Release);
    }

    /// The data plane's next call; `None` once it has stopped.
    pub async fn next_call(&self) -> Option<Call> {
        self.calls.recv().await.ok()
    }

    /// Gives a handover to the cores in turn.
    pub fn hand_over(&self, handover: Handover) {
        let cores = &self.shared.cores;
        cores[self.next_core.fetch_add(1, Ordering::Relaxed) % cores.len()].deliver(handover);
    }

    /// Gives every core a [`Handover::RetireMeshLinks`].
    pub fn retire_mesh_links(&self, links: &Arc<[(PeerId, Instant)]>) {
        for core in &self.shared.cores {
            core.deliver(Handover::RetireMeshLinks(Arc::clone(links)));
        }
    }

    /// The routing counters, by service name.
    pub fn service_totals(&self) -> Vec<(String, ServiceTotals)> {
        let indexer = self.indexer();
        let stats = indexer.stats.iter();
        stats.map(|(name, s)| (name.clone(), s.totals())).collect()
    }

    /// The counters that belong to no service.
    pub fn counters(&self) -> &NodeCounters {
        &self.shared.counters
    }

    /// What the data plane routes by now, with each peer's load and health.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.shared.snapshot.load_full()
    }

    /// How many requests this node has open on each peer.
    pub fn in_flight(&self) -> Vec<(PeerId, u32)> {
        let indexer = self.indexer();
        let loads = indexer.loads.iter();
        loads.map(|(id, load)| (*id, load.unfinished())).collect()
    }

    /// This node's open links to a peer: direct ones, and those over the mesh.
    pub fn links(&self, peer: &PeerId) -> [u32; 2] {
        self.indexer()
            .loads
            .get(peer)
            .map_or([0, 0], |load| load.links())
    }

    /// What the network does to each peer's traffic. It is renewed about once a second.
    pub fn telemetry(&self) -> Arc<Telemetry> {
        self.shared.observer.latest()
    }

    /// Where connections are noted for the telemetry.
    pub fn observer(&self) -> &Observer {
        &self.shared.observer
    }

    /// The requests that have ended since the last call, thread by thread.
    pub fn take_traces(&self) -> impl Iterator<Item = Trace> {
        self.shared.cores.iter().flat_map(|core| core.traces.take())
    }

    /// What clients are asking this node for.
    pub fn demand(&self) -> Demand {
        let groups = self.indexer().demand();
        let is_served = |service: &str, model: &str| {
            let mut served = groups
                .iter()
                .filter(|g| g.workers > 0 && g.service == service);
            served.any(|g| g.group.strip_prefix("model=") == Some(model))
        };
        let list = self.shared.unserved.lock();
        let unserved = list
            .unwrap_or_else(PoisonError::into_inner)
            .list(is_served, Instant::now());
        Demand { groups, unserved }
    }

    fn indexer(&self) -> MutexGuard<'_, Indexer> {
        self.indexer.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The data plane's end. Nothing here waits.
#[derive(Clone, Debug)]
pub struct DataSide {
    shared: Arc<Shared>,
    calls: async_channel::Sender<Call>,
}

impl DataSide {
    /// The latest snapshot's generation: one plain read, so a core can keep its own reference.
    pub fn generation(&self) -> u64 {
        self.shared.generation.load(Ordering::Acquire)
    }

    /// The latest snapshot.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.shared.snapshot.load_full()
    }

    /// The counters that belong to no service.
    pub fn counters(&self) -> &NodeCounters {
        &self.shared.counters
    }

    /// Queues a call. `false` means that the control plane is too far behind, or gone.
    pub fn call(&self, call: Call) -> bool {
        self.calls.try_send(call).is_ok()
    }

    /// Gives a handover to one core. It is dropped if there is no such core.
    pub fn hand_to(&self, core: usize, handover: Handover) {
        if let Some(mailbox) = self.shared.cores.get(core) {
            mailbox.deliver(handover);
        }
    }

    /// Leaves the trace of a request that has ended on this core.
    pub fn leave_trace(&self, core: usize, trace: Trace) {
        if let Some(mailbox) = self.shared.cores.get(core) {
            mailbox.traces.push(trace);
        }
    }

    /// Notes a request for a model that nobody serves, unless the list is in use just now.
    pub fn note_unserved(&self, service: &str, model: &str) {
        if let Ok(mut list) = self.shared.unserved.try_lock() {
            let declared = &self.shared.snapshot.load().expected.declared;
            list.note(service, model, declared, Instant::now());
        }
    }

    /// Where connections are noted for the telemetry.
    pub fn observer(&self) -> &Observer {
        &self.shared.observer
    }

    /// Rings one core's bell.
    pub fn wake_core(&self, core: usize) {
        self.shared
            .cores
            .get(core)
            .into_iter()
            .for_each(Mailbox::ring);
    }

    /// Rings every core's bell.
    pub fn wake_cores(&self) {
        self.shared.cores.iter().for_each(Mailbox::ring);
    }
}
