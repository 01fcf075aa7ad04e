//! A request for an engine, and what follows from its path.

use otela_common::dialect::Api;

use super::inference;
use super::principal::Principal;
use crate::message::marks::Scope;
use crate::message::scan::Findings;
use crate::message::{IdFinder, LLM, Request, ResponseKey, Subpath, is_generated_id};

/// A request, its sender, and the service and path that it is for.
#[derive(Clone, Copy)]
pub(crate) struct EngineCall<'a> {
    pub(crate) request: &'a Request,
    pub(crate) principal: &'a Principal,
    pub(crate) service: &'a str,
    pub(crate) rest: Subpath<'a>,
}

impl<'a> EngineCall<'a> {
    /// What it has under each of `keys`, and what else its body says.
    pub(crate) fn scan(&self, keys: &[String]) -> Findings<'a> {
        let mut findings = Findings::default();
        self.scan_into(&mut findings, keys);
        findings
    }

    /// The same, into findings that are empty.
    pub(crate) fn scan_into(&self, findings: &mut Findings<'a>, keys: &[String]) {
        let Request { header, body, .. } = self.request;
        (self.principal).scan(findings, keys, header, (body, self.rest.query()));
    }

    /// Whose prefixes it can share, when it is dispatched under `model`.
    pub(crate) fn cache_scope<'m>(&'m self, model: Option<&'m str>) -> Scope<'m> {
        Scope {
            service: self.service,
            model: model.unwrap_or_default(),
            team: self.principal.cache_scope(),
        }
    }

    /// `None` for another service than `llm`.
    pub(crate) fn api(&self) -> Option<Api> {
        (self.service == LLM).then(|| Api::of(self.request.header.method(), self.rest.path()))
    }

    /// Whether it asks for text, in one of the APIs or on an engine's own route.
    pub(crate) fn generates(&self) -> bool {
        let is_native = || inference::generates_natively(self.rest.path());
        (self.api()).is_some_and(|api| api.generates() || api == Api::Other && is_native())
    }

    /// Whether running it twice costs only time. An LLM engine also stores files, starts jobs and
    /// loads adapters. Of other services we know nothing, and `routing.retry_after_send` decides.
    pub(crate) fn is_repeatable(&self) -> bool {
        match self.request.header.method() {
            _ if self.service != LLM => true,
            b"POST" => inference::only_infers(self.rest.path()),
            method => matches!(method, b"GET" | b"HEAD"),
        }
    }

    /// Set if it makes a stored response, video or image.
    pub(crate) fn response_finder(&self) -> Option<Box<IdFinder>> {
        let is_media = self.after_media().is_some();
        let makes_one = is_media || self.rest.after_responses() == Some("");
        (makes_one && self.request.header.method() == b"POST")
            .then(|| IdFinder::new(self.principal.tenant, is_media))
    }

    /// Other services than `llm` may mean anything by these paths.
    fn after_media(&self) -> Option<&'a str> {
        self.rest.after_media().filter(|_| self.service == LLM)
    }

    /// The stored response, video or image that it reads, cancels, deletes or continues.
    pub(crate) fn names_response(&self) -> Option<ResponseKey> {
        if let Some(id) = self.after_media() {
            let names_one = !id.is_empty() && self.request.header.method() != b"POST";
            return names_one
                .then(|| ResponseKey::of_media(id.as_bytes()).within(self.principal.tenant));
        }
        Some(ResponseKey::of(self.response_id()?).within(self.principal.tenant))
    }

    /// The ID of that response, if it is a name that a client chose.
    pub(crate) fn response_name(&self) -> Option<&'a [u8]> {
        self.response_id().filter(|id| !is_generated_id(id))
    }

    /// Whether it reads, cancels or deletes a response. That needs no slot, or a worker that is
    /// full of background responses could not be asked for them.
    pub(crate) fn reads_response(&self) -> bool {
        self.id_in_path().is_some() && self.api() == Some(Api::Stored)
    }

    /// Whether it asks an LLM engine for a new response.
    pub(crate) fn makes_response(&self) -> bool {
        self.api() == Some(Api::Responses) && self.rest.after_responses().is_some()
    }

    fn response_id(&self) -> Option<&'a [u8]> {
        self.rest.after_responses()?;
        let previous = || self.request.previous_response();
        (self.id_in_path()).or_else(|| previous().filter(|id| self.may_be_id(id)))
    }

    /// A `POST` to a name with nothing after it is for a route, such as `compact`.
    pub(super) fn id_in_path(&self) -> Option<&'a [u8]> {
        let id = self.rest.after_responses()?.as_bytes();
        let is_route = !is_generated_id(id) && self.api() != Some(Api::Stored);
        (!id.is_empty() && !is_route && self.may_be_id(id)).then_some(id)
    }

    pub(super) fn may_be_id(&self, id: &[u8]) -> bool {
        self.service == LLM || is_generated_id(id)
    }
}
