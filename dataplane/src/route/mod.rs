//! Takes a request that has been read whole to wherever it is answered, and brings the reply back.

mod deliver;
mod dispatch;
mod hints;
mod inference;
mod journal;
mod local;
mod models;
mod need;
mod peer;
mod permit;
mod refusal;
mod request;
mod table;
#[cfg(test)]
mod tests;

use std::future::{Future, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Instant;

use deliver::{Guards, deliver, reply_or_fault};
pub use dispatch::explain;
use dispatch::{CANDIDATE_CHECK_INTERVAL, CANDIDATE_PATIENCE, Target};
pub(crate) use dispatch::{Constraints, Selector};
pub use inference::EngineRoutes;
pub(crate) use need::Need;
use otela_common::{Origin, Snapshot};
pub(crate) use refusal::{Refusal, Style};
pub(crate) use request::{Request, Trace};
use table::{LLM, Rest, Route};

use crate::body::BodyError;
use crate::buf::Buf;
use crate::engine;
use crate::fault::Fault;
use crate::guard::Pass;
use crate::http::{Known, ReplyHead, put_field};
use crate::relay::{Caller, Reply, Source};
use crate::rt::{self, Deadline};
use crate::shard::{Shard, Work};

const JSON: &str = "application/json; charset=utf-8";

/// A request that was refused before its body was read comes with that `refusal`.
pub(crate) async fn serve<C: Caller>(
    shard: &Rc<Shard>,
    mut request: Box<Request>,
    refusal: Option<Refusal>,
    work: Option<Work>,
    caller: &mut C,
    deadline: &mut Deadline,
) {
    let mut guards = Guards::new(shard, Some(&request), work);
    let arrived = C::IS_DISPATCHER.then(Instant::now);
    let answered = match refusal {
        Some(refusal) => Err(refusal),
        None => {
            let mut answering = pin!(answer(shard, &request, &mut guards, deadline));
            poll_fn(|cx| match answering.as_mut().poll(cx) {
                Poll::Ready(answered) => Poll::Ready(answered),
                Poll::Pending if request.body.poll_evicted(cx).is_ready() => {
                    Poll::Ready(Err(BodyError::OverBudget.into()))
                }
                Poll::Pending => caller.poll_gone(cx).map(|()| Err(Fault::Cancelled.into())),
            })
            .await
        }
    };
    if let Err(refusal) = &answered
        && refusal.fault() != Some(Fault::Cancelled)
        && !C::IS_DISPATCHER
        && guards.metrics.is_none()
        && Need::of(&request.head) == Need::Forwarding
    {
        shard
            .shared
            .control
            .counters()
            .turned_away
            .fetch_add(1, Relaxed);
    }
    let style = || Style::of(request.head.target());
    let mut reply =
        answered.or_else(|refusal| reply_or_fault::<C>(shard, &mut guards, refusal, style()));
    match (&mut reply, arrived) {
        (Ok(reply), None) => request.put_id(&mut reply.head.text),
        (Ok(reply), Some(arrived)) => {
            let mut digits = itoa::Buffer::new();
            let held = digits.format(arrived.elapsed().as_micros());
            put_field(&mut reply.head.text, "X-Otela-Held", held.as_bytes());
        }
        (Err(_), _) => {}
    }
    guards.pass = request.trace.swap_pass(Pass::Anonymous);
    // From here on there is no retry, so a long reply does not hold its request's body.
    drop(request);
    let idle_limit = shard.limits().stream_idle_timeout;
    deliver(shard, reply, &mut guards, caller, deadline, idle_limit).await;
}

/// Answers a request that could not be read.
pub(crate) async fn refuse<C: Caller>(
    shard: &Shard,
    (refusal, style): (Refusal, Style),
    caller: &mut C,
    deadline: &mut Deadline,
) {
    let mut guards = Guards::new(shard, None, None);
    let reply = reply_or_fault::<C>(shard, &mut guards, refusal, style);
    deliver(
        shard,
        reply,
        &mut guards,
        caller,
        deadline,
        shard.limits().body_timeout,
    )
    .await;
}

async fn answer(
    shard: &Rc<Shard>,
    request: &Request,
    guards: &mut Guards,
    deadline: &mut Deadline,
) -> Result<Reply, Refusal> {
    let (route, origin) = resolve(shard, request)?;
    if route.is_forwarded() && guards.work.is_none() {
        return Err(Fault::Draining.into());
    }
    if let Some((service, rest)) = route.for_engine(request.head.method()) {
        permit::confine(&shard.shared.config.guarding, request, service, rest)?;
    }
    if let Route::Service { name, rest } = route {
        shard.note_dispatching();
        let target = Target {
            shard,
            request,
            service: name,
            rest,
        };
        let (reply, in_flight) = dispatch::dispatch(&target, &mut guards.metrics, deadline).await?;
        guards.in_flight = Some(in_flight);
        return Ok(reply);
    }
    deadline.set(shard.limits().first_byte_timeout);
    let answering = answer_once(shard, request, route, origin, guards);
    let answered = deadline.within(pin!(answering)).await;
    answered.unwrap_or_else(|| Err(Fault::Stalled.into()))
}

/// The route that this node takes, and whom it takes the request to be from.
fn resolve<'a>(shard: &Shard, request: &'a Request) -> Result<(Route<'a>, Origin), Refusal> {
    let (method, mut origin) = (request.head.method(), request.origin);
    let mut route = Route::of(method, request.head.target())?;
    if let Route::Peer { id, service, rest } = route
        && id == shard.own_name
        && matches!(origin, Origin::Http(_))
    {
        origin = Origin::Mesh(shard.own_id);
        route = match service {
            Some(name) => Route::Local { name, rest },
            None if rest.0.starts_with('/') => Route::of(method, rest.0)?,
            None => Route::Api(rest),
        };
    }
    if let Route::Models { rest, .. } = route
        && request.named_group().is_some()
        && request.key().is_none_or(|key| key.terms.models.is_empty())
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
    shard: &Rc<Shard>,
    request: &Request,
    route: Route<'_>,
    origin: Origin,
    guards: &mut Guards,
) -> Result<Reply, Refusal> {
    let (begun, service) = match route {
        Route::Preflight => return Ok(Reply::whole(ReplyHead::new(200, None, 0), Buf::default())),
        Route::Health => return Ok(json_reply(br#"{"status":"ok"}"#)),
        Route::HasMade(key) => {
            let engine = shard.shared.ledger.responses.get(key);
            return engine
                .map(|_| json_reply(b"{}"))
                .ok_or_else(Refusal::unknown_response);
        }
        Route::Models { id, .. } => {
            return Box::pin(models::answer(shard, request.key(), id)).await;
        }
        Route::Local { name, rest } | Route::Service { name, rest } => {
            if request.head.field(Known::Trust).is_some() {
                permit::check_trust(request, shard.current().snapshot.peers.get(&shard.own_id))?;
            }
            let (group, order) = local::order_of(shard, request);
            if let Some(journal) = &mut guards.journal {
                journal.called_engine = Some(Instant::now());
            }
            (
                local::call(shard, request, name, rest, group, order).await?,
                Some(name),
            )
        }
        Route::Peer { id, service, rest } => {
            let (begun, in_flight) =
                Box::pin(peer::forward(shard, request, id, service, rest)).await?;
            guards.in_flight = in_flight;
            guards.work.take_if(|_| guards.in_flight.is_none());
            (begun, service)
        }
        Route::Api(rest) => {
            permit::admit_to_api(shard, request, rest)?;
            // A drain does not wait for the API, some of whose replies never end.
            guards.work = None;
            (
                Box::pin(call_api(shard, request, origin, rest)).await?,
                None,
            )
        }
    };
    // A worker holds too, or a long prefill would count as a stalled stream.
    Ok(Reply::start(begun, service == Some(LLM)).await?)
}

async fn call_api(
    shard: &Shard,
    request: &Request,
    origin: Origin,
    rest: Rest<'_>,
) -> Result<(ReplyHead, Source), Fault> {
    let head = request.head_for_api(rest);
    engine::call_api(shard, origin, request.outgoing(&head)).await
}

/// A node that has not been dispatching must fetch the table first.
async fn wait_for_table(shard: &Shard, is_enough: impl Fn(&Snapshot) -> bool) {
    shard.note_dispatching();
    let give_up = Instant::now() + CANDIDATE_PATIENCE;
    let must_wait = |snapshot: &Snapshot| snapshot.catching_up && !is_enough(snapshot);
    while must_wait(&shard.current().snapshot) && Instant::now() < give_up {
        rt::sleep(CANDIDATE_CHECK_INTERVAL).await;
    }
}

fn json_reply(body: &[u8]) -> Reply {
    Reply::whole(
        ReplyHead::new(200, Some(JSON), body.len()),
        Buf::copy_of(body),
    )
}
