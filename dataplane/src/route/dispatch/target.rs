//! The request that is being dispatched, and how often it may run.

use std::rc::Rc;

use super::constraints::number;
use crate::dispatch::machine::Repetition;
use crate::http::{Known, RequestHead};
use crate::route::table::{LLM, Rest};
use crate::route::{Refusal, Request, inference};
use crate::shard::Shard;

/// A request, and the service and path that it is for.
pub(in crate::route) struct Target<'a> {
    pub(in crate::route) shard: &'a Rc<Shard>,
    pub(in crate::route) request: &'a Request,
    pub(in crate::route) service: &'a str,
    pub(in crate::route) rest: Rest<'a>,
}

impl Target<'_> {
    pub(super) fn is_repeatable(&self) -> bool {
        is_repeatable(&self.request.head, self.service, self.rest)
    }

    pub(super) fn repetition(&self) -> Result<Repetition, Refusal> {
        let head = &self.request.head;
        let race = number(head, Known::Race).ok_or_else(Refusal::invalid_race)?;
        Ok(match head.method() {
            _ if !self.is_repeatable() => Repetition::Never,
            b"POST" | b"GET" if !head.is_websocket => Repetition::AtOnce { race },
            _ => Repetition::InTurn,
        })
    }
}

/// Whether running a request twice costs only time. An LLM engine also stores files, starts jobs
/// and loads adapters. Of other services we know nothing, and `routing.retry_after_send` decides.
pub(in crate::route) fn is_repeatable(head: &RequestHead, service: &str, rest: Rest<'_>) -> bool {
    match head.method() {
        _ if service != LLM => true,
        b"POST" => inference::only_infers(rest.path()),
        method => matches!(method, b"GET" | b"HEAD"),
    }
}
