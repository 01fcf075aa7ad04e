//! How both planes tell the telemetry's thread whose each connection is. Nothing here waits.

use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use arc_swap::ArcSwap;
use crossbeam_queue::ArrayQueue;

use crate::{PeerId, Telemetry};

const QUEUE_LENGTH: usize = 4096;

/// Takes note of connections, and holds the latest figures. Without a reader it notes nothing.
#[derive(Clone, Debug)]
pub struct Observer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    sightings: ArrayQueue<Arc<Sighting>>,
    reader: OnceLock<Thread>,
    latest: ArcSwap<Telemetry>,
}

/// A connection with a peer, or an attempt at one.
#[derive(Debug)]
pub struct Sighting {
    /// The far end.
    pub peer: PeerId,
    /// What it runs over.
    pub carrier: Carrier,
    is_over: AtomicBool,
}

/// What a connection runs over.
#[derive(Debug)]
pub enum Carrier {
    /// A second descriptor of its socket, so that the figures can be read after its owner's close.
    Tcp(TcpStream),
    /// QUIC to this address.
    Quic(SocketAddr),
    /// A circuit through this relay.
    Relay(PeerId),
    /// A TCP dial that failed.
    Failed,
}

impl Carrier {
    /// `None` if `socket` is no IP socket, or the process is out of descriptors.
    pub fn tcp(socket: BorrowedFd<'_>) -> Option<Self> {
        let socket = TcpStream::from(socket.try_clone_to_owned().ok()?);
        socket.local_addr().is_ok().then_some(Self::Tcp(socket))
    }
}

impl Sighting {
    /// Whether its [`Observed`] has been dropped.
    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Acquire)
    }
}

/// Lives exactly as long as its connection: dropping it ends a TCP stream.
#[derive(Debug)]
pub struct Observed {
    sighting: Arc<Sighting>,
    reader: Thread,
}

impl Drop for Observed {
    fn drop(&mut self) {
        // The peer must not wait for the reader to close the second descriptor.
        if let Carrier::Tcp(socket) = &self.sighting.carrier {
            let _ = socket.shutdown(Shutdown::Write);
        }
        self.sighting.is_over.store(true, Ordering::Release);
        self.reader.unpark();
    }
}

impl Default for Observer {
    fn default() -> Self {
        Self(Arc::new(Shared {
            sightings: ArrayQueue::new(QUEUE_LENGTH),
            reader: OnceLock::new(),
            latest: ArcSwap::default(),
        }))
    }
}

impl Observer {
    /// Notes a connection on which `peer` has proved its identity. `None` if the reader is behind.
    pub fn opened(&self, peer: PeerId, carrier: Carrier) -> Option<Observed> {
        let reader = self.0.reader.get()?.clone();
        let sighting = Arc::new(Sighting {
            peer,
            carrier,
            is_over: AtomicBool::new(false),
        });
        self.0.sightings.push(Arc::clone(&sighting)).ok()?;
        reader.unpark();
        Some(Observed { sighting, reader })
    }

    /// Notes a TCP dial that gave no connection with `peer`.
    pub fn failed(&self, peer: PeerId) {
        self.opened(peer, Carrier::Failed);
    }

    /// The latest figures.
    pub fn latest(&self) -> Arc<Telemetry> {
        self.0.latest.load_full()
    }

    /// Names the one thread that reads the sightings. It is unparked when one begins or ends.
    pub fn set_reader(&self, reader: Thread) {
        let _ = self.0.reader.set(reader);
    }

    /// The oldest sighting that the reader has not taken.
    pub fn next_sighting(&self) -> Option<Arc<Sighting>> {
        self.0.sightings.pop()
    }

    /// Replaces the figures.
    pub fn publish(&self, telemetry: Telemetry) {
        self.0.latest.store(Arc::new(telemetry));
    }
}
