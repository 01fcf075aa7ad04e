//! Chooses among this node's own engines, and calls one.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::{Engine, IdentityGroup, Tier};
use smallvec::SmallVec;

use super::dispatch::is_repeatable;
use super::permit;
use super::refusal::Refusal;
use super::request::{Request, Trace};
use super::table::Rest;
use crate::engine;
use crate::fault::Fault;
use crate::http::ReplyHead;
use crate::link::Terms;
use crate::relay::Source;
use crate::responses::Owner;
use crate::scan::Value;
use crate::shard::Shard;
use crate::worker::{Job, Order};

type Engines = SmallVec<[Arc<Engine>; 2]>;

/// What a request for `/v1/_service` has come with: its group, if a dispatcher chose one.
pub(super) fn order_of<'a>(shard: &Shard, request: &'a Request) -> (&'a [u8], Order) {
    match &request.trace {
        Trace::Dispatched {
            group,
            terms,
            dispatcher,
        } => (
            group,
            Order {
                terms: *terms,
                dispatcher: Some(Rc::clone(dispatcher)),
            },
        ),
        Trace::Entered { .. } => {
            let at_most_once = shard.current().snapshot.routing.sends_once();
            let terms = Terms {
                at_most_once,
                ..Terms::default()
            };
            (
                request.confined_to().unwrap_or_default(),
                Order {
                    terms,
                    dispatcher: None,
                },
            )
        }
    }
}

pub(super) async fn call(
    shard: &Rc<Shard>,
    request: &Request,
    name: &str,
    rest: Rest<'_>,
    group: &[u8],
    order: Order,
) -> Result<(ReplyHead, Source), Refusal> {
    permit::admit_to_engine(shard, request).await?;
    if request.tenant().is_some()
        && let Some(named) = request.names_response(rest)
        && shard.shared.ledger.responses.get(named).is_none()
    {
        return Err(Refusal::unknown_response());
    }
    let mut engines = choose(shard, request, name, rest, group)?
        .into_iter()
        .peekable();
    while let Some(engine) = engines.next() {
        let job = Job::admit(
            shard,
            &engine,
            order.clone(),
            request.body.len(),
            request.response_finder(rest),
        )?;
        let head = request.head_for_engine(shard, &engine.service, rest);
        let outgoing = request.outgoing(&head);
        let at_most_once = order.terms.at_most_once || !is_repeatable(&request.head, name, rest);
        match engine::call(shard, &engine.service, outgoing, at_most_once).await {
            Ok((reply, mut exchange)) => {
                exchange.job = Some(job);
                return Ok((reply, Source::Engine(exchange)));
            }
            // A dispatcher tries each worker once, so the worker tries its other engines.
            Err(Fault::EngineDown) if engines.peek().is_some() => {}
            Err(fault) => return Err(fault.into()),
        }
    }
    Err(Fault::NoService.into())
}

/// The engines that could take the request, the freest first.
fn choose(
    shard: &Shard,
    request: &Request,
    name: &str,
    rest: Rest<'_>,
    group: &[u8],
) -> Result<Engines, Refusal> {
    let snapshot = &shard.current().snapshot;
    if snapshot.draining {
        return Err(Fault::Draining.into());
    }
    let named = snapshot
        .local
        .iter()
        .filter(|engine| engine.service.name == name);
    let mut engines: Engines = named.cloned().collect();
    let owner = || {
        shard
            .shared
            .ledger
            .responses
            .get(request.names_response(rest)?)
    };
    if engines.len() > 1
        && let Some(owner) = owner()
    {
        engines.retain(|engine| Owner::with_key(engine.key) == owner);
    } else if !group.is_empty() {
        // The dispatcher has matched the request already, so its body is not scanned again.
        engines.retain(|engine| {
            engine
                .service
                .groups
                .iter()
                .any(|own| own.as_bytes() == group)
        });
    } else if engines.len() > 1 {
        keep_best_matches(&mut engines, request, rest)?;
    }
    shard.random.borrow_mut().shuffle(&mut engines);
    engines.sort_by_cached_key(|engine| {
        let (running, limit) = (engine.running.load(Relaxed), engine.service.max_concurrency);
        (limit > 0 && running >= limit, running)
    });
    Ok(engines)
}

fn keep_best_matches(
    engines: &mut Engines,
    request: &Request,
    rest: Rest<'_>,
) -> Result<(), Refusal> {
    let mut keys: Vec<String> = (engines.iter().flat_map(|engine| groups(engine)))
        .filter_map(|group| match group {
            IdentityGroup::Exact(key, _) | IdentityGroup::Wildcard(key) => Some(key.to_owned()),
            IdentityGroup::All => None,
        })
        .collect();
    keys.sort();
    keys.dedup();
    let (values, _) = request.scan(&keys, rest);
    let tier = |engine: &Engine| best_tier(engine, &keys, &values);
    let best = engines.iter().filter_map(|engine| tier(engine)).min();
    let best = best.ok_or_else(Refusal::ambiguous_service)?;
    engines.retain(|engine| tier(engine) == Some(best));
    Ok(())
}

fn groups(engine: &Engine) -> impl Iterator<Item = IdentityGroup<'_>> {
    engine
        .service
        .groups
        .iter()
        .filter_map(|text| IdentityGroup::parse(text))
}

fn best_tier(engine: &Engine, keys: &[String], values: &[Value]) -> Option<Tier> {
    let value = |key| Some(&values[keys.iter().position(|known| known == key)?]);
    let tiers = groups(engine).filter_map(|group| match group {
        IdentityGroup::Exact(key, wanted) => {
            (value(key)?.as_str()? == wanted).then_some(Tier::Exact)
        }
        IdentityGroup::Wildcard(key) => (*value(key)? != Value::Absent).then_some(Tier::Wildcard),
        IdentityGroup::All => Some(Tier::CatchAll),
    });
    tiers.min()
}
