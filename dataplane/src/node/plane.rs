//! Starts and stops the data plane's threads.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use otela_common::{DataSide, Inbox};

use super::config::Config;
use super::wiring::Wiring;
use crate::auth::RateTable;
use crate::dispatch::prefix::PrefixIndex;
use crate::ingress::{Caps, Https};
use crate::message::body::Budget;
use crate::rt::{self, Driver};
use crate::serve::AccessLog;
use crate::state::{Drain, Limits};
use crate::transport::link::Tls;
use crate::worker::Ledger;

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

/// The running data plane. Dropping it stops the threads and cuts whatever is open.
pub struct DataPlane {
    wiring: Arc<Wiring>,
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
        let (addr, listeners) = rt::bind(config.listen, inboxes.len())
            .map_err(|error| StartError::Listen(config.listen, error))?;
        let access_log = config.access_log.as_ref().map(|path| {
            AccessLog::open(path, control.clone())
                .map_err(|error| StartError::AccessLog(path.display().to_string(), error))
        });
        let https = config.tls.as_ref().map(Https::start).transpose();
        rt::map_large_blocks();
        let bells = control.clone();
        let mut plane = Self {
            addr,
            driver: config.driver,
            threads: Vec::new(),
            wiring: Arc::new(Wiring {
                control,
                rates: config.auth.rate_limit.map(RateTable::new).map(Arc::new),
                access_log: access_log.transpose()?.map(Arc::new),
                started: Instant::now(),
                queue: Arc::default(),
                prefixes: Arc::new(PrefixIndex::new(
                    config.prefix_key.clone().unwrap_or_default(),
                )),
                follower_waits: Arc::default(),
                threads: inboxes.len(),
                owners: Arc::default(),
                failing_clients: Arc::default(),
                ledger: Arc::new(Ledger::new(inboxes.len(), config.prefix_key.clone())),
                tls: Arc::new(Tls::new(&config.keypair).map_err(StartError::Certificate)?),
                https: https.map_err(StartError::Https)?.map(Arc::new),
                caps: Caps::new(
                    config.max_connections,
                    config.max_connections_per_address,
                    rt::file_limit(),
                    inboxes.len(),
                ),
                budget: Budget::new(config.limits.max_buffered_bytes, move || bells.wake_cores()),
                drain: Arc::new(Drain::new(inboxes.len())),
                config,
            }),
        };
        for (listener, inbox) in listeners.into_iter().zip(inboxes) {
            plane.driver = plane.start_thread(listener, inbox)?;
        }
        Ok(plane)
    }

    fn start_thread(&mut self, listener: TcpListener, inbox: Inbox) -> Result<Driver, StartError> {
        let (index, wiring) = (self.threads.len(), Arc::clone(&self.wiring));
        let wanted = wiring.config.driver;
        let (report, started) = mpsc::sync_channel(1);
        let run = move || match rt::Runtime::new(wanted) {
            Ok(mut runtime) => {
                let _ = report.send(Ok(runtime.driver()));
                let ingress = wiring.for_thread(index);
                let served = runtime.run(super::thread::serve(ingress, listener, inbox));
                if let Err(error) = served.flatten() {
                    tracing::error!("A data-plane thread failed: {error}");
                }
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
    /// Open streams go on. A node that has dispatched closes its HTTP port, so that a proxy in
    /// front moves on; any other still answers health and the API.
    pub fn drain(&self) {
        self.wiring.drain.begin();
        self.wiring.control.wake_cores();
    }

    /// After [`drain`](Self::drain): asks dispatchers to resume its open streams elsewhere. Those
    /// that cannot move go on. Repeatable.
    pub fn hand_back(&self) {
        if !self.wiring.drain.hands_back.swap(true, Ordering::SeqCst) {
            self.wiring.control.wake_cores();
        }
    }

    /// Has a drain close the HTTP port, even if the node never dispatches.
    pub fn close_port_on_drain(&self) {
        self.wiring.drain.closes_port.store(true, Ordering::Relaxed);
    }

    /// Reads the HTTPS certificate again, and opens the access log anew.
    pub fn reload(&self) {
        self.wiring.https.iter().for_each(|https| https.reload());
        self.wiring.access_log.iter().for_each(|log| log.reopen());
    }

    /// After [`drain`](Self::drain): whether every forwarded reply has been delivered.
    pub fn is_drained(&self) -> bool {
        self.wiring.drain.is_done()
    }

    /// Whether a thread has died. The process should then exit.
    pub fn has_failed(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Drop for DataPlane {
    fn drop(&mut self) {
        self.wiring.drain.is_stopping.store(true, Ordering::SeqCst);
        self.wiring.control.wake_cores();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        self.wiring.access_log.iter().for_each(|log| log.close());
    }
}
