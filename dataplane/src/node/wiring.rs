//! Builds each thread's layers from the bottom up, and hands each what it needs.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use otela_common::{DataSide, ticks};

use super::config::Config;
use crate::auth::{Auth, RateTable};
use crate::dispatch::machine::Budgets;
use crate::dispatch::prefix::PrefixIndex;
use crate::dispatch::queue::{self, Queue, Waiters};
use crate::dispatch::{Current, Dispatcher, FailingClients, Follower};
use crate::ingress::{Caps, Connections, Https, Ingress};
use crate::message::body::Budget;
use crate::message::http;
use crate::serve::{AccessLog, Server, UsageLog};
use crate::state::{Drain, Owners, State};
use crate::transport::LoadSink;
use crate::transport::link::{Dialer, Links, Tls};
use crate::worker::{Ledger, Reporter, Worker};

/// The parts that are made once for all threads. No layer sees it.
pub(super) struct Wiring {
    pub(super) config: Config,
    pub(super) control: DataSide,
    pub(super) drain: Arc<Drain>,
    pub(super) budget: Arc<Budget>,
    pub(super) tls: Arc<Tls>,
    pub(super) rates: Option<Arc<RateTable>>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) queue: Arc<Queue>,
    pub(super) prefixes: Arc<PrefixIndex>,
    pub(super) follower_waits: Arc<AtomicU64>,
    pub(super) threads: usize,
    pub(super) owners: Arc<Owners>,
    pub(super) failing_clients: Arc<FailingClients>,
    pub(super) access_log: Option<Arc<AccessLog>>,
    pub(super) started: Instant,
    pub(super) caps: Arc<Caps>,
    pub(super) https: Option<Arc<Https>>,
}

impl Wiring {
    /// Returns the top layer, which holds the others.
    pub(super) fn for_thread(&self, thread: usize) -> Rc<Ingress> {
        let config = &self.config;
        let state = State::new(
            thread,
            config.keypair.public().to_peer_id(),
            self.control.clone(),
            config.limits.clone(),
            Arc::clone(&self.budget),
            Arc::clone(&self.drain),
        );
        // A report of a free slot wakes the queue, which the layers that hear reports cannot name.
        let waiters = Waiters::new(Rc::clone(&state), Arc::clone(&self.queue));
        let (woken, prefixes) = (Rc::clone(&waiters), Arc::clone(&self.prefixes));
        let control = self.control.clone();
        let load_sink = LoadSink::new(
            move || queue::wake_fronts(&woken),
            move |worker, prompt| {
                prefixes.hear((worker.key, &worker.load), prompt, ticks(Instant::now()));
                control.counters().prompts_heard.fetch_add(1, Relaxed);
            },
        );
        let dialer = Dialer::new(Rc::clone(&state), Arc::clone(&self.tls));
        let links = Links::new(
            Rc::clone(&dialer),
            config.link_transport,
            config.link_idle_timeout,
            load_sink.clone(),
        );
        let auth = Auth::new(Rc::clone(&state), config.auth.clone(), self.rates.clone());
        let reporter = Reporter::new(Rc::clone(&state), Arc::clone(&self.ledger), load_sink);
        let worker = Rc::new(Worker {
            state: Rc::clone(&state),
            auth: Rc::clone(&auth),
            reporter: Rc::clone(&reporter),
            idle_sockets: Rc::default(),
            surveys: Default::default(),
        });
        let dispatcher = Rc::new(Dispatcher {
            state: Rc::clone(&state),
            auth: Rc::clone(&auth),
            links,
            worker: Rc::clone(&worker),
            waiters,
            budgets: Budgets::default(),
            prefixes: Arc::clone(&self.prefixes),
            follower: Follower::new(
                self.threads,
                config.link_idle_timeout,
                Arc::clone(&self.follower_waits),
            ),
            owners: Arc::clone(&self.owners),
            failing_clients: Arc::clone(&self.failing_clients),
            current: RefCell::new(Current::load(&state, None)),
            timing_headers: config.timing_headers,
            has_access_log: self.access_log.is_some(),
        });
        let server = Server {
            state: Rc::clone(&state),
            auth: Rc::clone(&auth),
            dispatcher,
            worker,
            access_log: self.access_log.clone(),
            usage: UsageLog::new(Rc::clone(&state), config.auth.tenants.clone()),
            timing_headers: config.timing_headers,
            started: self.started,
        };
        Rc::new(Ingress {
            state,
            auth,
            server,
            dialer,
            reporter,
            caps: Arc::clone(&self.caps),
            https: self.https.clone(),
            trusted_proxies: config.trusted_proxies.clone(),
            reply_fields: http::standing_fields(&config.commit),
            clients: Connections::default(),
            links: RefCell::default(),
        })
    }
}
