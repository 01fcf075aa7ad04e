//! Has an engine count the answer that it is to go on with, and lowers the request's limits by that.

use std::rc::Rc;
use std::time::Duration;

use otela_common::Engine;
use otela_common::dialect::resume::{LIMITS, TOKENIZE_PATH, Tally};
use serde_json::Value;

use super::context::{Worker, read_whole};
use crate::message::body::{Body, Edits};
use crate::message::scan;
use crate::message::{Fault, Request, Subpath};
use crate::rt;
use crate::transport::engine::{self, Outgoing};
use crate::transport::link::SendOptions;

/// It has the count in a leg's reply.
pub(crate) const COUNT_FIELD: &str = "X-Otela-Tally";
/// After this long, the head's guess stands.
const PATIENCE: Duration = Duration::from_secs(3);

/// Adds to `edits` what takes the tally out of `request` and applies it. Returns the engine's count.
/// A text can crash a tokenizer, so a call that fails is a failure of the leg.
pub(super) async fn apply(
    worker: &Worker,
    (request, options): (&Request, SendOptions),
    engine: &Engine,
    edits: &mut Edits,
) -> Result<Option<u64>, Fault> {
    let body = &**request.body;
    let Some((tally, model)) = take_out(body, edits) else {
        return Ok(None);
    };
    let mut count = None;
    if options.may_count {
        let asking = ask(worker, (request, options), engine, tally.tokenizing(&model));
        let reply = rt::unless(rt::sleep(PATIENCE), asking).await.transpose()?;
        count = reply.flatten().and_then(|it| tally.count_in(&it));
    }
    lower_limits(body, tally.used(count) - tally.least, edits);
    Ok(count)
}

/// Returns the tally, and the model as the engine names it.
fn take_out(body: &[u8], edits: &mut Edits) -> Option<(Tally, Value)> {
    let [place, model] = scan::object([Tally::MEMBER, "model"], body)?.values;
    let place = place?;
    let tally = serde_json::from_slice(&body[place.clone()]).ok()?;
    let comma = body[..place.start].iter().rposition(|it| *it == b',')?;
    edits.replace(comma..place.end, "");
    let model = model.and_then(|it| serde_json::from_slice(edits.text_at(body, it)).ok());
    Some((tally, model.unwrap_or_default()))
}

fn lower_limits(body: &[u8], by: u64, edits: &mut Edits) {
    let Some(limits) = scan::object(LIMITS.map(|(name, _)| name), body) else {
        return;
    };
    for (place, (_, lowest)) in limits.values.into_iter().zip(LIMITS) {
        if let Some(place) = place
            && let Ok(tokens) = serde_json::from_slice::<u64>(&body[place.clone()])
        {
            edits.replace(place, tokens.saturating_sub(by).max(lowest).to_string());
        }
    }
}

async fn ask(
    worker: &Worker,
    (leg, options): (&Request, SendOptions),
    engine: &Engine,
    body: Vec<u8>,
) -> Result<Option<Vec<u8>>, Fault> {
    let (state, service) = (&worker.state, &engine.service);
    let Ok(body) = Body::whole(body, &state.budget) else {
        return Ok(None);
    };
    let request = leg.with_body(Rc::new(body));
    let path = Subpath::new(TOKENIZE_PATH);
    let header = request.header_for_engine(service, path, None, request.body.len());
    let edits = Edits::default();
    let outgoing = Outgoing::new(&request, &header, &edits);
    let called = engine::call::<()>(
        &state.control,
        &worker.idle_sockets,
        service,
        outgoing,
        options.at_most_once,
    );
    Ok(read_whole(&mut *called.await?.1).await)
}
