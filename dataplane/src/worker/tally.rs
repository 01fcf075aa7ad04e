//! Has an engine count the answer that it is to go on with, and lowers the request's limits by that.

use std::rc::Rc;
use std::time::Duration;

use otela_common::Engine;
use otela_common::dialect::resume::{LIMITS, TOKENIZE_PATH, Tally};

use super::context::{Worker, read_whole};
use crate::message::body::{Body, Edits};
use crate::message::scan;
use crate::message::{Request, Subpath};
use crate::rt;
use crate::transport::engine::{self, Outgoing};

/// In a leg's request it announces the tally, and in its reply it has the count.
pub(crate) const COUNT_FIELD: &str = "X-Otela-Tally";
/// After this long, the head's guess stands.
const PATIENCE: Duration = Duration::from_secs(3);

/// Adds to `edits` what takes the tally out of `request` and applies it. Returns the engine's count.
pub(super) async fn apply(
    worker: &Worker,
    request: &Request,
    engine: &Engine,
    edits: &mut Edits,
) -> Option<u64> {
    let body = &**request.body;
    let [place, model] = scan::object([Tally::MEMBER, "model"], body)?.values;
    let place = place?;
    let tally: Tally = serde_json::from_slice(&body[place.clone()]).ok()?;
    let comma = body[..place.start].iter().rposition(|it| *it == b',')?;
    edits.replace(comma..place.end, "");

    let model = model.and_then(|it| serde_json::from_slice(edits.text_at(body, it)).ok());
    let asking = ask(
        worker,
        request,
        engine,
        tally.tokenizing(&model.unwrap_or_default()),
    );
    let reply = rt::unless(rt::sleep(PATIENCE), asking).await.flatten();
    let count = reply.and_then(|it| tally.count_in(&it));

    let more = tally.used(count) - tally.least;
    let places = scan::object(LIMITS.map(|(name, _)| name), body)?.values;
    for (place, (_, lowest)) in places.into_iter().zip(LIMITS) {
        if let Some(place) = place
            && let Ok(tokens) = serde_json::from_slice::<u64>(&body[place.clone()])
        {
            edits.replace(place, tokens.saturating_sub(more).max(lowest).to_string());
        }
    }
    count
}

async fn ask(worker: &Worker, leg: &Request, engine: &Engine, body: Vec<u8>) -> Option<Vec<u8>> {
    let (state, service) = (&worker.state, &engine.service);
    let request = leg.with_body(Rc::new(Body::whole(body, &state.budget).ok()?));
    let path = Subpath::new(TOKENIZE_PATH);
    let header = request.header_for_engine(service, path, None, request.body.len());
    let edits = Edits::default();
    let outgoing = Outgoing::new(&request, &header, &edits);
    let called = engine::call::<()>(
        &state.control,
        &worker.idle_sockets,
        service,
        outgoing,
        false,
    );
    read_whole(&mut *called.await.ok()?.1).await
}
