//! Takes a request that has been read whole to wherever it is answered, and starts its reply.

use std::cell::{Cell, LazyCell};
use std::future::{Future, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Instant;

use otela_common::tenants::Key;
use otela_common::{Origin, is_whole_peer_id};

use super::context::{Assignment, Incoming, Server};
use super::deliver::{Delivery, deliver, reply_or_fault};
use super::journal::Journal;
use super::meter::Meter;
use super::models::{self, json_reply};
use super::style::{dispatched_error_style, error_style, lead_back};
use super::table::Route;
use super::trace::Tracer;
use crate::auth::{self, Credential, EngineCall, Permission, Principal};
use crate::dispatch::{self, Target};
use crate::message::body::{BodyError, Edits};
use crate::message::http::{Known, ReplyHeader, put_field};
use crate::message::watch::ReplyWatch;
use crate::message::{Caller, Fault, LLM, Refusal, Style, Subpath, hints};
use crate::rt::{Buf, Deadline};
use crate::transport::engine::{self, Outgoing};
use crate::transport::link::SendOptions;
use crate::worker::{self, JobSpec, Reply, Source};

/// The start of the reply to a request for `route`, which is an error if the request was not
/// admitted. `permission` is that route's.
pub(crate) async fn respond<C: Caller>(
    server: &Server,
    incoming: &Incoming,
    route: Result<&Route<'_>, Refusal>,
    permission: Permission,
    delivery: &mut Delivery,
    caller: &mut C,
    deadline: &mut Deadline,
) -> Result<Box<Reply>, Fault> {
    let request = &incoming.request;
    let arrived = C::IS_DISPATCHER.then(Instant::now);
    let found = route.as_ref().ok().copied();
    if !C::IS_DISPATCHER && permission == Permission::Forwarding {
        delivery.tracer = Tracer::begin(incoming);
    }
    let answered = match route {
        Err(refusal) => Err(refusal),
        Ok(route) => {
            let (streams, lease) = (&Cell::new(false), incoming.principal.credential.lease());
            let mut answering = pin!(answer(server, incoming, route, streams, delivery, deadline));
            poll_fn(|cx| match answering.as_mut().poll(cx) {
                Poll::Ready(answered) => Poll::Ready(answered),
                Poll::Pending if request.body.poll_evicted(cx).is_ready() => {
                    Poll::Ready(Err(evicted(incoming, route)))
                }
                Poll::Pending if lease.is_some_and(|lease| lease.is_revoked(cx)) => {
                    Poll::Ready(Err(Refusal::bad_token()))
                }
                Poll::Pending => {
                    if streams.take() {
                        caller.expect_stream();
                    }
                    caller.poll_gone(cx).map(|()| Err(Fault::Cancelled.into()))
                }
            })
            .await
        }
    };
    if let Err(refusal) = &answered
        && refusal.fault() != Some(Fault::Cancelled)
        && !C::IS_DISPATCHER
        && delivery.metrics.is_none()
        && permission == Permission::Forwarding
    {
        server
            .state
            .control
            .counters()
            .turned_away
            .fetch_add(1, Relaxed);
    }
    let mut reply = answered.or_else(|refusal| {
        let refusal = refusal.of_request(request.id_text());
        let style = match C::IS_DISPATCHER {
            true => dispatched_error_style(&request.header, found),
            false => error_style(&request.header),
        };
        reply_or_fault::<C>(server, delivery, refusal, style)
    });
    if let Ok(Reply { header, .. }) = reply.as_deref_mut() {
        // One reading for both, or the engine's time could exceed the worker's.
        let now = LazyCell::new(Instant::now);
        match arrived {
            None => {
                request.put_reply_ids(&mut header.text);
                if let (true, Some(route)) = (header.is_redirect(), found) {
                    lead_back(header, &request.header, *route);
                }
            }
            Some(arrived) => {
                let mut digits = itoa::Buffer::new();
                let held = digits.format((*now - arrived).as_micros());
                put_field(&mut header.text, "X-Otela-Held", held.as_bytes());
            }
        }
        if let Some(journal) = &delivery.journal {
            journal.time_engine(header, *now);
        }
    }
    reply
}

/// For a request that gave way to another client's. An engine may have begun it.
fn evicted(incoming: &Incoming, route: &Route<'_>) -> Refusal {
    let call = route.for_engine(incoming.request.header.method());
    let call = call.map(|(service, rest)| incoming.call(service, rest));
    let refusal = Refusal::from(BodyError::OverBudget);
    match call.is_none_or(|call| call.is_repeatable()) {
        true => refusal,
        false => refusal.not_to_be_retried(),
    }
}

/// Answers a request that could not be read.
pub(crate) async fn refuse<C: Caller>(
    server: &Server,
    refusal: Refusal,
    style: Style,
    caller: &mut C,
    deadline: &mut Deadline,
) {
    let mut delivery = Delivery::new(server, None, None);
    let reply = reply_or_fault::<C>(server, &mut delivery, refusal, style);
    deliver(
        server,
        reply,
        &mut delivery,
        caller,
        deadline,
        server.state.limits.body_timeout,
    )
    .await;
}

/// `streams` is set if the request turns out to ask for a stream.
async fn answer(
    server: &Server,
    incoming: &Incoming,
    route: &Route<'_>,
    streams: &Cell<bool>,
    delivery: &mut Delivery,
    deadline: &mut Deadline,
) -> Result<Box<Reply>, Refusal> {
    let whole_id;
    let route = match *route {
        Route::Peer { id, service, rest }
            if !is_whole_peer_id(id.as_bytes())
                && matches!(incoming.request.origin, Origin::Http(_)) =>
        {
            let engine = route.for_engine(incoming.request.header.method());
            let (dispatcher, principal) = (&server.dispatcher, &incoming.principal);
            let finding = dispatch::peer_in_path(dispatcher, principal, engine.unzip().0, id);
            whole_id = Box::pin(finding).await?;
            let id = &whole_id;
            Route::Peer { id, service, rest }
        }
        route => route,
    };
    let (route, origin) = resolve(server, incoming, route)?;
    if route.is_forwarded() && delivery.work.is_none() {
        return Err(Fault::Draining.into());
    }
    let (request, config) = (&incoming.request, &server.auth.config);
    let (models, lease) = (
        server.auth.keys.models(),
        incoming.principal.credential.lease(),
    );
    // It may have been revoked while its body was read.
    if lease.is_some_and(|lease| lease.account.is_closed()) {
        return Err(Refusal::bad_token());
    }
    if let Route::Service { name, rest } = route {
        let call = incoming.call(name, rest);
        auth::confine(config, models.as_deref(), &call)?;
        let target = Target::new(&server.dispatcher, &call);
        auth::check_fields(config, &call, Some(target.traits()))?;
        if let Some(lease) = lease {
            delivery.meter = Meter::begin(&server.usage, lease.key(), &call, target.traits())?;
        }
        streams.set(target.traits().streams);
        server.state.note_dispatching();
        let metrics = &mut delivery.metrics;
        let (reply, in_flight) = match models.as_deref().filter(|_| name == LLM) {
            Some(models) => {
                Box::pin(dispatch::dispatch_by_rules(
                    &target, models, metrics, deadline,
                ))
                .await?
            }
            None => dispatch::dispatch(&target, metrics, deadline).await?,
        };
        delivery.in_flight = Some(in_flight);
        return Ok(reply);
    }
    if let Some((service, rest)) = route.for_engine(request.header.method()) {
        let call = incoming.call(service, rest);
        auth::confine(config, models.as_deref(), &call)?;
        auth::refuse_private_model(models.as_deref(), &call)?;
        auth::refuse_response_name(&call)?;
        auth::check_fields(config, &call, None)?;
        if let Some(lease) = lease {
            meter_directly(server, lease.key(), &call, delivery)?;
        }
        if let Some(journal) = &mut delivery.journal {
            journal.watch = ReplyWatch::new(call.api());
        }
    }
    deadline.set(server.state.limits.first_byte_timeout);
    let answering = answer_once(server, incoming, route, origin, delivery);
    let answered = deadline.within(pin!(answering)).await;
    answered.unwrap_or_else(|| Err(Fault::Stalled.into()))
}

/// For a request whose client chose the worker, and whose reply no dispatch follows.
fn meter_directly(
    server: &Server,
    key: &Arc<Key>,
    call: &EngineCall<'_>,
    delivery: &mut Delivery,
) -> Result<(), Refusal> {
    let (model, traits) = call.scan(&["model".to_owned()]);
    let Some(mut meter) = Meter::begin(&server.usage, key, call, &traits)? else {
        return Ok(());
    };
    if meter.is_reserved_for_background() {
        return Err(Refusal::unmetered_background());
    }
    let snapshot = server.state.snapshot();
    let served = snapshot.services.get(call.service).zip(model[0].as_str());
    let pool = served.and_then(|(service, model)| hints::pool_of(service, model));
    meter.payer.group = pool.map(|pool| Arc::clone(&pool.load));
    meter.payer.worker = snapshot.peers.get(&server.state.own_id).cloned();
    delivery.meter = Some(meter);
    (delivery.journal).get_or_insert_with(|| Box::new(Journal::only_watching()));
    Ok(())
}

/// The route that this node takes, and whom it takes the request to be from.
fn resolve<'a>(
    server: &Server,
    incoming: &Incoming,
    mut route: Route<'a>,
) -> Result<(Route<'a>, Origin), Refusal> {
    let Incoming {
        request, principal, ..
    } = incoming;
    let (method, mut origin) = (request.header.method(), request.origin);
    if let Route::Peer { id, service, rest } = route
        && id == server.state.own_name
        && matches!(origin, Origin::Http(_))
    {
        origin = Origin::Mesh(server.state.own_id);
        route = match service {
            Some(name) => Route::Local { name, rest },
            None if rest.as_str().starts_with('/') => Route::of(method, rest.as_str())?,
            None => Route::Api(rest),
        };
    }
    if let Route::Models { rest, .. } = route
        && principal.named_group(&request.header).is_some()
        && principal.key().is_none_or(|key| key.models.is_none())
        && !(server.auth.keys.models()).is_some_and(|it| principal.is_kept_from_any(&it))
    {
        route = Route::Service { name: LLM, rest };
    }
    match (route, origin) {
        (Route::Service { .. } | Route::Peer { .. } | Route::Models { .. }, Origin::Mesh(_)) => {
            Err(Refusal::forwarded_twice())
        }
        resolved => Ok(resolved),
    }
}

/// The routes that make no choice, and so no second attempt. The rare ones are boxed, so that their
/// size does not count for every connection.
async fn answer_once(
    server: &Server,
    incoming: &Incoming,
    route: Route<'_>,
    origin: Origin,
    delivery: &mut Delivery,
) -> Result<Box<Reply>, Refusal> {
    let Incoming {
        request, principal, ..
    } = incoming;
    let (begun, service) = match route {
        Route::Preflight => {
            return Ok(Reply::whole(ReplyHeader::new(200, None, 0), Buf::default()));
        }
        Route::Health => return Ok(json_reply(br#"{"status":"ok"}"#)),
        Route::HasMade(key) => {
            return server
                .worker
                .has_made(key)
                .then(|| json_reply(b"{}"))
                .ok_or_else(Refusal::unknown_response);
        }
        Route::Models { id, rest } => {
            return Box::pin(models::answer(server, incoming, id, rest.query())).await;
        }
        Route::Local { name, rest } | Route::Service { name, rest } => {
            if request.header.field(Known::Trust).is_some() {
                dispatch::check_trust(
                    &request.header,
                    server.state.snapshot().peers.get(&server.state.own_id),
                )?;
            }
            let (group, spec) = spec_of(server, incoming);
            let call = incoming.call(name, rest);
            if let Some(journal) = &mut delivery.journal {
                journal.called_engine = Some(Instant::now());
            }
            (
                worker::call_engine(&server.worker, &call, group, spec).await?,
                Some(name),
            )
        }
        Route::Peer { id, service, rest } => {
            let (begun, in_flight) = Box::pin(dispatch::forward(
                &server.dispatcher,
                request,
                principal,
                id,
                service,
                rest,
            ))
            .await?;
            delivery.in_flight = in_flight;
            delivery.work.take_if(|_| delivery.in_flight.is_none());
            (begun, service)
        }
        Route::Api(rest) => {
            admit_to_api(server, principal, rest)?;
            // A drain does not wait for the API, some of whose replies never end.
            delivery.work = None;
            (
                Box::pin(call_api(server, incoming, origin, rest)).await?,
                None,
            )
        }
    };
    // A worker holds too, or a long prefill would count as a stalled stream.
    let mut reply = Reply::new(begun);
    reply.start(service == Some(LLM)).await?;
    Ok(reply)
}

async fn call_api(
    server: &Server,
    incoming: &Incoming,
    origin: Origin,
    rest: Subpath<'_>,
) -> Result<(ReplyHeader, Source), Fault> {
    let header = incoming.request.header_for_api(rest);
    let edits = Edits::default();
    let outgoing = Outgoing::new(&incoming.request, &header, &edits);
    let (header, exchange) = engine::call_api(&server.state.control, origin, outgoing).await?;
    Ok((header, Source::Engine(exchange)))
}

/// The HTTP port has checked its own callers; this is for those who come over the mesh.
fn admit_to_api(server: &Server, principal: &Principal, rest: Subpath<'_>) -> Result<(), Refusal> {
    let config = &server.auth.config;
    let is_private = config.hides_api_from_mesh()
        && config.permission_for_api(rest.path()) == Permission::Reading;
    match is_private && !matches!(principal.credential, Credential::Admin) {
        true => Err(Refusal::private_api()),
        false => Ok(()),
    }
}

/// What a request for `/v1/_service` has come with: its group, if a dispatcher chose one.
fn spec_of<'a>(server: &Server, incoming: &'a Incoming) -> (&'a [u8], JobSpec) {
    if let Some(Assignment { group, spec }) = &incoming.assignment {
        return (group, spec.clone());
    }
    let options = SendOptions {
        at_most_once: server.state.snapshot().routing.sends_once(),
        ..SendOptions::default()
    };
    let group = incoming.principal.confined_to().unwrap_or_default();
    (
        group,
        JobSpec {
            options,
            dispatcher: None,
        },
    )
}
