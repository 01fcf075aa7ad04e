//! Chooses among this node's own engines, and calls one.

use std::rc::Rc;
use std::sync::Arc;

use otela_common::{IdentityGroup, LocalService, Tier};
use smallvec::SmallVec;

use super::refusal::Refusal;
use super::request::{Request, Trace};
use super::table::Rest;
use crate::engine;
use crate::fault::Fault;
use crate::http::ReplyHead;
use crate::relay::Source;
use crate::scan::Value;
use crate::shard::Shard;

type Engines = SmallVec<[Arc<LocalService>; 2]>;

/// For `/v1/_service`.
pub(super) async fn forward(
    shard: &Rc<Shard>,
    request: &Request,
    name: &str,
    rest: Rest<'_>,
) -> Result<(ReplyHead, Source), Refusal> {
    let (group, at_most_once) = match &request.trace {
        Trace::Dispatched {
            group,
            at_most_once,
        } => (&group[..], *at_most_once),
        Trace::Entered { .. } => (&[][..], !shard.current().snapshot.routing.retry_after_send),
    };
    let engine = match group {
        [] => engine_for(shard, request, name, rest)?,
        group => engine_in_group(shard, name, group)?,
    };
    Ok(call(shard, request, &engine, rest, at_most_once).await?)
}

pub(super) async fn call(
    shard: &Rc<Shard>,
    request: &Request,
    engine: &LocalService,
    rest: Rest<'_>,
    at_most_once: bool,
) -> Result<(ReplyHead, Source), Fault> {
    let head = request.head_for_engine(engine, rest);
    engine::call(shard, engine, request.outgoing(&head), at_most_once).await
}

/// The dispatcher has matched the request already, so its body is not scanned again.
pub(super) fn engine_in_group(
    shard: &Shard,
    name: &str,
    group: &[u8],
) -> Result<Arc<LocalService>, Fault> {
    let mut engines = named(shard, name)?;
    engines.retain(|engine| engine.groups.iter().any(|own| own.as_bytes() == group));
    any_of(shard, engines).ok_or(Fault::NoService)
}

fn engine_for(
    shard: &Shard,
    request: &Request,
    name: &str,
    rest: Rest<'_>,
) -> Result<Arc<LocalService>, Refusal> {
    let mut engines = named(shard, name)?;
    if engines.len() > 1 {
        let mut keys: Vec<String> = (engines.iter().flat_map(|engine| groups(engine)))
            .filter_map(|group| match group {
                IdentityGroup::Exact(key, _) | IdentityGroup::Wildcard(key) => Some(key.to_owned()),
                IdentityGroup::All => None,
            })
            .collect();
        keys.sort();
        keys.dedup();
        let values = request.values(&keys, rest);
        let tier = |engine: &LocalService| best_tier(engine, &keys, &values);
        let best = engines.iter().filter_map(|engine| tier(engine)).min();
        let best = best.ok_or_else(Refusal::ambiguous_service)?;
        engines.retain(|engine| tier(engine) == Some(best));
    }
    Ok(any_of(shard, engines).ok_or(Fault::NoService)?)
}

fn named(shard: &Shard, name: &str) -> Result<Engines, Fault> {
    let snapshot = &shard.current().snapshot;
    if snapshot.draining {
        return Err(Fault::Draining);
    }
    let engines = snapshot.local.iter().filter(|engine| engine.name == name);
    Ok(engines.cloned().collect())
}

fn any_of(shard: &Shard, engines: Engines) -> Option<Arc<LocalService>> {
    shard.random.borrow_mut().choice(engines)
}

fn groups(engine: &LocalService) -> impl Iterator<Item = IdentityGroup<'_>> {
    engine
        .groups
        .iter()
        .filter_map(|text| IdentityGroup::parse(text))
}

fn best_tier(engine: &LocalService, keys: &[String], values: &[Value]) -> Option<Tier> {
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
