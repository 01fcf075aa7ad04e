//! What one thread needs to answer requests, and a request as it is handed in.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::access_log::AccessLog;
use super::usage::UsageLog;
use crate::auth::{Auth, EngineCall, Principal};
use crate::dispatch::Dispatcher;
use crate::message::scan::Text;
use crate::message::{Request, Subpath};
use crate::state::State;
use crate::worker::{JobSpec, Worker};

/// One thread as the answerer of requests that have been admitted.
pub(crate) struct Server {
    pub(crate) state: Rc<State>,
    pub(crate) auth: Rc<Auth>,
    pub(crate) dispatcher: Rc<Dispatcher>,
    pub(crate) worker: Rc<Worker>,
    pub(crate) access_log: Option<Arc<AccessLog>>,
    pub(crate) usage: Rc<UsageLog>,
    pub(crate) timing_headers: bool,
    /// When the node started.
    pub(crate) started: Instant,
}

/// A request, with what the layers that admit it have learnt.
pub(crate) struct Incoming {
    pub(crate) request: Request,
    pub(crate) principal: Principal,
    /// Set if it came over a link.
    pub(crate) assignment: Option<Assignment>,
}

impl Incoming {
    /// The request as one for this path of a service.
    pub(super) fn call<'a>(&'a self, service: &'a str, rest: Subpath<'a>) -> EngineCall<'a> {
        EngineCall {
            request: &self.request,
            principal: &self.principal,
            service,
            rest,
        }
    }
}

/// What a dispatcher has chosen this node for.
pub(crate) struct Assignment {
    /// The identity group that it matched; empty if none.
    pub(crate) group: Text,
    pub(crate) spec: JobSpec,
}
