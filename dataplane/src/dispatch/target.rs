//! The request that is being dispatched, and how often it may run.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use otela_common::span;

use super::blame::Client;
use super::constraints::number;
use super::context::Dispatcher;
use super::machine::{Further, Repetition};
use super::queue::Standing;
use crate::auth::{ClientId, EngineCall, PromptSize};
use crate::message::Refusal;
use crate::message::http::{Known, RequestHeader};
use crate::message::scan::{Findings, Traits, Value};

/// A request that is to be dispatched, with its body scanned.
pub(crate) struct Target<'a> {
    pub(super) dispatcher: &'a Rc<Dispatcher>,
    pub(super) call: &'a EngineCall<'a>,
    pub(super) scan: Scan<'a>,
    /// False if it has another model to go to, or a worker to stay with.
    pub(super) may_queue: bool,
    /// Set if it goes on with an answer that another worker began.
    pub(super) further: Option<&'a Further>,
}

/// What a request has under its service's keys, and what else its body says.
#[derive(Default)]
pub(super) struct Scan<'a> {
    /// `None` if the service was unknown.
    pub(super) keys: Option<Arc<[String]>>,
    findings: Findings<'a>,
}

impl<'a> Scan<'a> {
    /// It must be a new one.
    pub(super) fn fill(&mut self, call: &EngineCall<'a>, keys: Option<&Arc<[String]>>) {
        call.scan_into(&mut self.findings, keys.map_or(&[], |keys| keys));
        self.keys = keys.cloned();
    }

    pub(super) fn values(&self) -> &[Value] {
        &self.findings.0
    }

    pub(super) fn traits(&self) -> &Traits<'a> {
        &self.findings.1
    }
}

impl<'a> Target<'a> {
    #[inline]
    pub(crate) fn new(dispatcher: &'a Rc<Dispatcher>, call: &'a EngineCall<'a>) -> Self {
        let mut target = Self {
            dispatcher,
            call,
            scan: Scan::default(),
            may_queue: true,
            further: None,
        };
        let current = dispatcher.current();
        let service = current.snapshot.services.get(call.service);
        (target.scan).fill(call, service.map(|service| &service.keys));
        target
    }

    pub(super) fn further(
        dispatcher: &'a Rc<Dispatcher>,
        call: &'a EngineCall<'a>,
        further: &'a Further,
    ) -> Self {
        Self {
            may_queue: !further.is_urgent,
            further: Some(further),
            ..Self::new(dispatcher, call)
        }
    }

    pub(crate) fn traits(&self) -> &Traits<'a> {
        self.scan.traits()
    }

    pub(super) fn has_tally(&self) -> bool {
        self.further.is_some_and(|it| it.has_tally)
    }

    /// The model that it is routed by.
    pub(super) fn model(&self) -> Value {
        let mut keys = self.scan.keys.iter().flat_map(|keys| keys.iter());
        match keys.position(|key| key == "model") {
            Some(at) => self.scan.values()[at].clone(),
            None => self.call.scan(&["model".to_owned()]).0.remove(0),
        }
    }

    /// Its weight in the queue, where it waits from `now` for at most `patience`.
    pub(super) fn standing(&self, now: u64, patience: Duration) -> Standing {
        let EngineCall {
            request, principal, ..
        } = *self.call;
        let mut standing = Standing::of(principal.id(request.entry.as_ref()));
        (standing.arrived, standing.overdue) = (now, now + span(patience) / 10);
        standing.is_ahead = self.further.is_some();
        if let Some(key) = principal.key() {
            let cost = PromptSize::of(self.call).whole_cost(self.call);
            standing.cost = key.account.expected(cost);
            (standing.party, standing.priority) = (ClientId::Key(key.party), key.priority());
        }
        standing
    }

    pub(super) fn client(&self) -> Client {
        let entry = self.call.request.entry.as_ref();
        self.call.principal.id(entry).into()
    }

    pub(super) fn is_background(&self) -> bool {
        self.traits().is_background && self.call.makes_response()
    }

    pub(super) fn repetition(&self) -> Result<Repetition, Refusal> {
        let (header, traits) = (&self.call.request.header, self.traits());
        let race = number(header, Known::Race).ok_or_else(Refusal::invalid_race)?;
        Ok(match header.method() {
            _ if !self.call.is_repeatable() => Repetition::Never,
            // A copy that lost would run on, or be stored under the same name.
            _ if (traits.is_background || traits.has_request_id) && self.call.makes_response() => {
                Repetition::InTurn
            }
            b"POST" | b"GET" if !header.is_websocket => Repetition::AtOnce { race },
            _ => Repetition::InTurn,
        })
    }
}

/// The session that a request names, in our header or in a coding agent's.
pub(super) fn session_of(header: &RequestHeader) -> Option<&[u8]> {
    let named = |field| header.field(field).filter(|id| !id.is_empty());
    named(Known::SessionId).or_else(|| named(Known::AgentSession))
}
