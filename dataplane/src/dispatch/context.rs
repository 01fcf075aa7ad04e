//! What one thread needs to dispatch requests.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use otela_common::{Snapshot, span};

use super::blame::FailingClients;
use super::machine::Budgets;
use super::policy::{self, Policy};
use super::prefix::PrefixIndex;
use super::queue::Waiters;
use crate::auth::{self, Auth, Principal};
use crate::message::http::put_field;
use crate::message::{Request, Subpath};
use crate::rt::Buf;
use crate::state::{Owners, State};
use crate::transport::link::Links;
use crate::worker::Worker;

/// A snapshot, with this thread's instance of the policy that it names.
pub(crate) struct Current {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) policy: Rc<Policy>,
    /// For traces.
    pub(super) policy_name: &'static str,
}

impl Current {
    /// A plugin keeps the state that it had `before` while only the mesh changes.
    pub(crate) fn load(state: &State, before: Option<&Self>) -> Rc<Self> {
        let snapshot = state.control.snapshot();
        let policy = match before.filter(|before| before.snapshot.routing == snapshot.routing) {
            Some(before) => Rc::clone(&before.policy),
            None => Rc::new(policy::for_routing(&snapshot.routing)),
        };
        let (routing, mut names) = (&snapshot.routing, policy::policy_names().into_iter());
        let policy_name = match routing.weighted {
            true => "weighted",
            false => names.find(|it| *it == routing.policy).unwrap_or("wasm"),
        };
        Rc::new(Self {
            snapshot,
            policy,
            policy_name,
        })
    }
}

/// One thread's part in following workers' caches.
pub(crate) struct Follower {
    pub(super) threads: u64,
    /// A pool is followed for this long after its last request.
    pub(super) duration: u64,
    /// When any thread last had a request wait, roughly, and the last such time that this one saw.
    pub(super) waits: Arc<AtomicU64>,
    pub(super) waits_seen: Cell<u64>,
    /// The most hashes that it has asked its own node for, while it follows that.
    pub(super) own: Cell<Option<u32>>,
}

impl Follower {
    pub(crate) fn new(threads: usize, duration: Duration, waits: Arc<AtomicU64>) -> Self {
        Self {
            threads: threads as u64,
            duration: span(duration),
            waits,
            waits_seen: Cell::new(0),
            own: Cell::new(None),
        }
    }
}

/// One thread as a sender of requests to workers.
pub(crate) struct Dispatcher {
    pub(crate) state: Rc<State>,
    pub(crate) auth: Rc<Auth>,
    pub(crate) links: Rc<Links>,
    /// For the requests that go to this node's own engines.
    pub(crate) worker: Rc<Worker>,
    pub(crate) waiters: Rc<Waiters>,
    pub(crate) budgets: Budgets,
    pub(crate) prefixes: Arc<PrefixIndex>,
    pub(crate) follower: Follower,
    /// Which worker made each stored response.
    pub(crate) owners: Arc<Owners>,
    pub(crate) failing_clients: Arc<FailingClients>,
    pub(crate) current: RefCell<Rc<Current>>,
    pub(crate) timing_headers: bool,
    pub(crate) has_access_log: bool,
}

impl Dispatcher {
    /// The latest snapshot and its policy. The borrow must end before the next call.
    pub(super) fn current(&self) -> Ref<'_, Rc<Current>> {
        if self.current.borrow().snapshot.generation < self.state.control.generation() {
            self.current
                .replace_with(|before| Current::load(&self.state, Some(before)));
        }
        self.current.borrow()
    }

    /// Called once a second.
    pub(crate) fn tidy(&self) {
        // An idle thread would otherwise keep an old snapshot alive.
        drop(self.current());
        self.budgets.count_second();
    }

    /// The header that `request` is sent to a peer with.
    pub(super) fn header_for_peer(
        &self,
        request: &Request,
        principal: &Principal,
        service: Option<&str>,
        rest: Subpath<'_>,
    ) -> Buf {
        let wallet = auth::client_wallet(&self.auth, request, principal);
        request.header_for_peer(service, rest, principal.tenant, wallet, |out| {
            principal.cache.inspect(|scope| scope.put(out));
            if self.timing_headers {
                put_field(out, "X-Otela-Timing", b"1");
            }
        })
    }
}
