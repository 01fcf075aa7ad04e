//! Chooses among this node's own engines, and calls one.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::dialect::{Api, Cause, Failure, context_for};
use otela_common::{Call, Engine, IdentityGroup, Tier};
use smallvec::SmallVec;

use super::context::Worker;
use super::followers::note_prompt;
use super::isolation::keep_apart;
use super::job::{Job, JobSpec, Source};
use super::rename::rename;
use super::stored::Making;
use super::tally::{self, COUNT_FIELD};
use crate::auth::{self, EngineCall};
use crate::message::body::{Edited, Edits};
use crate::message::http::{ReplyHeader, put_field, with_field};
use crate::message::scan::{self, Object, Value};
use crate::message::{Fault, LLM, Refusal};
use crate::state::Owner;
use crate::transport::engine::{self, Exchange, Outgoing};

type Engines = SmallVec<[Arc<Engine>; 2]>;

/// `group` is the identity group that the request was matched to, and is empty if it was not.
pub(crate) async fn call_engine(
    worker: &Rc<Worker>,
    call: &EngineCall<'_>,
    group: &[u8],
    mut spec: JobSpec,
) -> Result<(ReplyHeader, Source), Refusal> {
    let (request, principal) = (call.request, call.principal);
    if let Err(denial) = auth::admit_to_engine(&worker.auth, request, principal).await {
        // A dispatcher that does not know the reason would take it for a failure of this worker.
        return Err(
            match request.entry.is_none() && !spec.options.knows_denials {
                true => Refusal::denied(denial),
                false => Fault::Denied(denial).into(),
            },
        );
    }
    let mut name = None;
    if let Some(tenant) = principal.tenant
        && let Some(key) = call.names_response()
    {
        if !worker.has_made(key) {
            return Err(Refusal::unknown_response());
        }
        name = call.response_name().map(|name| (name, tenant));
    }
    let mut engines = choose(worker, call, group)?;
    let mut number = None;
    if let Some(rank) = spec.options.rank {
        (spec.options.rank, number) = prefer_rank(worker, &mut engines, rank).unzip();
    }
    while let Some(engine) = engines.pop() {
        // Only the first engine is the rank's.
        let (rank, number) = (spec.options.rank, number.take().flatten());
        let note = |spec: &JobSpec, is_retracted| {
            if let Some(cost) = spec.options.cost
                && let Some(rank) =
                    rank.or_else(|| worker.reporter.ledger.ranks.only_one_of(engine.key))
            {
                note_prompt(worker, (call, group), (spec, cost, rank), is_retracted);
            }
        };
        if let Some((name, tenant)) = name
            && !(worker.reporter.ledger.names).belongs_to(&engine, name, tenant)
        {
            return Err(Refusal::unknown_response());
        }
        let admit = || Job::admit(&worker.reporter, &engine, spec.clone(), request.body.len());
        let mut job = (!call.reads_response()).then(admit).transpose()?;
        spec.options.rank = None;
        if let (Some(job), Some(finder)) = (&mut job, call.response_finder()) {
            match Box::pin(Making::begin(worker, &engine, call, finder)).await {
                Err(refusal) if refusal.fault().is_some() && !engines.is_empty() => continue,
                making => job.making = Some(making?),
            }
        }
        let wallet = auth::client_wallet(&worker.auth, request, principal);
        let Edited { bytes, mut edits } = request.body.edited();
        if !engine.service.sent_as.is_empty() || engine.has_tagged_model {
            rename(&mut edits, bytes, &engine, group);
        }
        if let Some((scope, api)) = principal.cache.and_then(|it| Some((it, call.api()?))) {
            keep_apart(&mut edits, bytes, api, scope, &engine);
        }
        if let Some(number) = number.filter(|_| call.rest.path() == "/generate") {
            name_rank(&mut edits, bytes, number);
        }
        let mut count = None;
        if spec.options.has_tally {
            let leg = (request, spec.options);
            match Box::pin(tally::apply(worker, leg, &engine, &mut edits)).await {
                Err(Fault::EngineDown) if !engines.is_empty() => continue,
                counted => count = counted?,
            }
        }
        let length = edits.length(bytes);
        let mut header = request.header_for_engine(&engine.service, call.rest, wallet, length);
        if let Some(number) = number {
            header = with_field(&header, "X-Data-Parallel-Rank", number);
        }
        note(&spec, false);
        let outgoing = Outgoing::new(request, &header, &edits);
        let at_most_once = spec.options.at_most_once || !call.is_repeatable();
        match engine::call(
            &worker.state.control,
            &worker.idle_sockets,
            &engine.service,
            outgoing,
            at_most_once,
        )
        .await
        {
            Ok((mut reply, mut exchange)) => {
                if reply.status >= 400 && call.service == LLM && request.header.method() == b"POST"
                {
                    let cause = Box::pin(cause_of(reply.status, &mut exchange)).await?;
                    note(&spec, true);
                    if cause == Cause::Unsupported {
                        doubt_models(worker, &engine);
                    }
                    engines.retain(|other| may_do_better(other, &engine, cause, group));
                    if !engines.is_empty() && call.is_repeatable() {
                        continue;
                    }
                }
                if let Some(count) = count {
                    put_field(&mut reply.text, COUNT_FIELD, count.to_string().as_bytes());
                }
                if reply.is_redirect() {
                    reply.redirect(|to| path_at(&engine.service.authority, to));
                }
                if let Some(job) = &mut job {
                    job.begin_reply(call.api(), &reply);
                } else if request.header.method() == b"DELETE"
                    && (200..300).contains(&reply.status)
                    && let Some(name) = call.response_name()
                {
                    worker.reporter.ledger.names.forget(&engine, name);
                }
                exchange.sink = job;
                return Ok((reply, Source::Engine(exchange)));
            }
            // It was there for the count, and may have died of that.
            Err(Fault::EngineDown) if spec.options.may_count => return Err(Fault::Broken.into()),
            // A dispatcher tries each worker once, so the worker tries its other engines.
            Err(Fault::EngineDown) if !engines.is_empty() => {}
            Err(fault) => return Err(fault.into()),
        }
    }
    Err(Fault::NoService.into())
}

/// Puts the engine of `rank` where it is tried first, if it can take the request. Returns the rank
/// then, with its number in that engine.
#[cold]
fn prefer_rank(worker: &Worker, engines: &mut Engines, rank: u8) -> Option<(u8, Option<u32>)> {
    let (key, number) = worker.reporter.ledger.ranks.place(rank)?;
    let at = engines.iter().position(|engine| engine.key == key)?;
    let (running, limit) = (&engines[at].running, engines[at].service.max_concurrency);
    (limit == 0 || running.load(Relaxed) < limit).then(|| {
        engines[at..].rotate_left(1);
        (rank, number)
    })
}

/// SGLang's own route ignores the header.
#[cold]
fn name_rank(edits: &mut Edits, body: &[u8], number: u32) {
    if let Some(Object { values: [old], end }) = scan::object(["routed_dp_rank"], body) {
        edits.set("routed_dp_rank", old, end, &number.to_string());
    }
}

/// The path of `url`, if it names the engine by the `Host` that it was sent, which no client knows.
fn path_at(authority: &str, url: &str) -> Option<String> {
    let path = url.split_once("://")?.1.strip_prefix(authority)?;
    (path.starts_with('/') && !path.starts_with("//")).then(|| path.to_owned())
}

async fn cause_of(status: u16, exchange: &mut Exchange<Job>) -> Result<Cause, Fault> {
    let body = exchange.peek(Failure::READ_BYTES).await?;
    Ok(Failure::of(status, &body).cause)
}

/// Has the engine's models listed again. Until that begins, further doubts cost nothing.
fn doubt_models(worker: &Worker, engine: &Engine) {
    let lacks_model = &engine.service.signs.lacks_model;
    if !lacks_model.swap(true, Relaxed) {
        worker.state.control.call(Call::ListModels);
    }
}

/// Whether `other` may take what `refuser` has refused, and so has not begun.
fn may_do_better(other: &Engine, refuser: &Engine, cause: Cause, group: &[u8]) -> bool {
    match (cause, context(other, group)) {
        (Cause::Unsupported, _) | (Cause::TooLong, 0) => true,
        (Cause::TooLong, tokens) => tokens > context(refuser, group),
        _ => false,
    }
}

/// Zero if it is not known.
fn context(engine: &Engine, group: &[u8]) -> u32 {
    engine.contexts.get(group).copied().unwrap_or(0)
}

/// The engines that could take the request, the best last: free ones, then the least busy. Some
/// cut a long prompt and say nothing, so it rather waits for one whose context seems to hold it.
fn choose(worker: &Worker, call: &EngineCall<'_>, group: &[u8]) -> Result<Engines, Refusal> {
    let snapshot = &worker.state.snapshot();
    if snapshot.draining {
        return Err(Fault::Draining.into());
    }
    let named = snapshot
        .local
        .iter()
        .filter(|engine| engine.service.name == call.service);
    let mut engines: Engines = named.cloned().collect();
    let owner = || worker.reporter.ledger.responses.get(call.names_response()?);
    if engines.len() > 1
        && let Some(owner) = owner()
    {
        engines.retain(|engine| Owner::with_key(engine.key) == owner);
    } else if !group.is_empty() {
        // The dispatcher has matched the request already, so its body is not scanned again.
        engines.retain(|engine| engine.contexts.contains_key(group));
    } else if engines.len() > 1 {
        keep_best_matches(&mut engines, call)?;
    }
    if engines.len() < 2 {
        return Ok(engines);
    }
    let longest = engines.iter().map(|engine| context(engine, group)).max();
    if call.api().is_some_and(Api::generates) {
        let wanted = context_for(call.request.body.len(), longest.unwrap_or(0));
        engines.retain(|engine| !(1..wanted).contains(&context(engine, group)));
    }
    worker.state.random.borrow_mut().shuffle(&mut engines);
    engines.sort_by_cached_key(|engine| {
        let (running, limit) = (engine.running.load(Relaxed), engine.service.max_concurrency);
        Reverse((limit > 0 && running >= limit, running))
    });
    Ok(engines)
}

fn keep_best_matches(engines: &mut Engines, call: &EngineCall<'_>) -> Result<(), Refusal> {
    let mut keys: Vec<String> = (engines.iter().flat_map(|engine| groups(engine)))
        .filter_map(|group| match group {
            IdentityGroup::Exact(key, _) | IdentityGroup::Wildcard(key) => Some(key.to_owned()),
            IdentityGroup::All => None,
        })
        .collect();
    keys.sort();
    keys.dedup();
    let (values, _) = call.scan(&keys);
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
