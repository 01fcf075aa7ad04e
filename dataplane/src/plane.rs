//! Starts and stops the data plane's threads.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use otela_common::{DataSide, Inbox};

use crate::access_log::AccessLog;
use crate::body::Budget;
use crate::caps::Caps;
use crate::config::{Config, Driver, Limits};
use crate::guard::RateTable;
use crate::https::Https;
use crate::link::Tls;
use crate::prefix::PrefixIndex;
use crate::queue::Queue;
use crate::responses::Owners;
use crate::shard::Shard;
use crate::worker::Ledger;
use crate::{http, listen, rt, upkeep};

/// Why the data plane did not start. Nothing is left running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The HTTP port could not be bound.
    #[error("cannot listen for HTTP on {0}: {1}; choose another --port or --bind")]
    Listen(SocketAddr, io::Error),
    /// io_uring was demanded, and the kernel refuses it.
    #[error("io_uring is not available here: {0}; set dataplane.driver to auto or epoll")]
    IoUring(io::Error),
    /// The node's key cannot sign a link certificate.
    #[error("cannot make a link certificate from the node's key: {0}")]
    Certificate(String),
    /// The certificate or the key for HTTPS cannot be used.
    #[error("{0}")]
    Https(String),
    /// The access log cannot be opened.
    #[error("observability.access_log: cannot open {0}: {1}")]
    AccessLog(String, io::Error),
    /// A thread or its event loop could not be made.
    #[error("cannot start a data-plane thread: {0}")]
    Thread(io::Error),
}

/// What the threads share.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) control: DataSide,
    pub(crate) tls: Tls,
    pub(crate) https: Option<Https>,
    pub(crate) caps: Arc<Caps>,
    /// Set if addresses have a rate limit.
    pub(crate) rates: Option<RateTable>,
    pub(crate) access_log: Option<AccessLog>,
    pub(crate) started: Instant,
    pub(crate) budget: Arc<Budget>,
    pub(crate) queue: Queue,
    pub(crate) prefixes: PrefixIndex,
    /// Which worker made each stored response.
    pub(crate) owners: Owners,
    pub(crate) ledger: Ledger,
    /// The header lines that every reply carries.
    pub(crate) reply_fields: Vec<u8>,
    /// For each thread, what a drain has to wait for.
    pub(crate) open_work: Box<[CachePadded<AtomicUsize>]>,
    /// Whether it has ever sent a request to a worker, as a head does.
    pub(crate) has_dispatched: AtomicBool,
    pub(crate) draining: AtomicBool,
    pub(crate) stopping: AtomicBool,
}

/// The running data plane. Dropping it stops the threads and cuts whatever is open.
pub struct DataPlane {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    addr: SocketAddr,
    driver: Driver,
}

impl DataPlane {
    /// Binds the HTTP port and starts a thread for each inbox. It serves when this returns.
    pub fn start(
        mut config: Config,
        control: DataSide,
        inboxes: Vec<Inbox>,
    ) -> Result<Self, StartError> {
        let limits = &mut config.limits;
        limits.max_header_bytes = limits.max_header_bytes.min(Limits::MAX_HEADER_BYTES);
        let (addr, listeners) = listen::bind(config.listen, inboxes.len())
            .map_err(|error| StartError::Listen(config.listen, error))?;
        let access_log = config.access_log.as_ref().map(|path| {
            AccessLog::open(path, control.clone())
                .map_err(|error| StartError::AccessLog(path.display().to_string(), error))
        });
        rt::map_large_blocks();
        let bells = control.clone();
        let mut plane = Self {
            addr,
            driver: config.driver,
            threads: Vec::new(),
            shared: Arc::new(Shared {
                control,
                rates: config.guarding.rate_limit.map(RateTable::new),
                access_log: access_log.transpose()?,
                started: Instant::now(),
                queue: Queue::default(),
                prefixes: PrefixIndex::default(),
                owners: Owners::default(),
                ledger: Ledger::new(inboxes.len()),
                tls: Tls::new(&config.keypair).map_err(StartError::Certificate)?,
                https: config.tls.as_ref().map(Https::start).transpose()?,
                caps: Caps::new(
                    config.max_connections,
                    config.max_connections_per_address,
                    rt::file_limit(),
                    inboxes.len(),
                ),
                budget: Budget::new(config.limits.max_buffered_bytes, move || bells.wake_cores()),
                reply_fields: http::standing_fields(&config.commit),
                open_work: inboxes.iter().map(|_| CachePadded::default()).collect(),
                has_dispatched: AtomicBool::new(false),
                draining: AtomicBool::new(false),
                stopping: AtomicBool::new(false),
                config,
            }),
        };
        for (listener, inbox) in listeners.into_iter().zip(inboxes) {
            plane.driver = plane.start_thread(listener, inbox)?;
        }
        Ok(plane)
    }

    fn start_thread(&mut self, listener: TcpListener, inbox: Inbox) -> Result<Driver, StartError> {
        let (index, shared) = (self.threads.len(), Arc::clone(&self.shared));
        let wanted = shared.config.driver;
        let (report, started) = mpsc::sync_channel(1);
        let run = move || match rt::Runtime::new(wanted) {
            Ok(mut runtime) => {
                let _ = report.send(Ok(runtime.driver()));
                runtime.run(upkeep::run(Shard::new(index, shared), listener, inbox));
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name(format!("otela-data-{index}"));
        self.threads
            .push(thread.spawn(run).map_err(StartError::Thread)?);
        let started = started.recv().map_err(io::Error::other).flatten();
        started.map_err(match wanted {
            Driver::IoUring => StartError::IoUring,
            _ => StartError::Thread,
        })
    }

    /// The address that HTTP is served on.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// The driver in use; never [`Driver::Auto`].
    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// Refuses new requests for forwarding from now on, and tells peers to stop using their links.
    /// Open streams go on. A node that has dispatched closes its HTTP port, so that a proxy in front
    /// moves on; any other still answers health and the API.
    pub fn drain(&self) {
        self.shared.draining.store(true, Ordering::SeqCst);
        self.shared.control.wake_cores();
    }

    /// Reads the HTTPS certificate again, and opens the access log anew.
    pub fn reload(&self) {
        self.shared.https.iter().for_each(Https::reload);
        self.shared.access_log.iter().for_each(AccessLog::reopen);
    }

    /// After [`drain`](Self::drain): whether every forwarded reply has been delivered.
    pub fn is_drained(&self) -> bool {
        let mut open = self.shared.open_work.iter();
        open.all(|count| count.load(Ordering::SeqCst) == 0)
    }

    /// Whether a thread has died. The process should then exit.
    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for DataPlane {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        self.shared.control.wake_cores();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        self.shared.access_log.iter().for_each(AccessLog::close);
    }
}
