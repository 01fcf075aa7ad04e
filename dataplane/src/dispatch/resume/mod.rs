//! `routing.resume`: a stream that outlives its worker.
//!
//! The reply that a dispatch has begun gets a source of its own, so the layers above see one
//! ordinary reply. `stream` watches the leg and moves when it must, `legs` dispatches the request
//! again, and `message/splice` decides what the bytes are.

mod legs;
mod stream;

use std::rc::Rc;

use otela_common::dialect::Api;
use otela_common::dialect::resume::Obstacle;

use self::legs::Legs;
use self::stream::Stream;
use super::driver::{self, Outcome};
use super::in_flight::InFlight;
use super::metrics::RequestMetrics;
use super::target::Target;
use crate::message::http::Framing;
use crate::rt::Deadline;
use crate::worker::{Reply, Source};

/// As [`driver::dispatch`], and a stream that it returns may go on at other workers.
pub(crate) async fn dispatch(
    target: &Target<'_>,
    metrics: &mut Option<RequestMetrics>,
    deadline: &mut Deadline,
) -> Outcome {
    let resumes = target.traits().streams
        && target.dispatcher.current().snapshot.routing.resume
        && target.call.api().is_some_and(Api::generates);
    if resumes {
        target.call.request.header.wants_plain_reply.set(true);
    }
    let mut outcome = driver::dispatch(target, metrics, deadline).await;
    if resumes && let Ok((reply, in_flight)) = &mut outcome {
        make_resumable(target, reply, in_flight, metrics.as_mut());
    }
    outcome
}

/// Has `reply` go on elsewhere if its worker fails it, and `in_flight` follow it there.
#[inline(never)]
fn make_resumable(
    target: &Target<'_>,
    reply: &mut Reply,
    in_flight: &mut InFlight,
    metrics: Option<&mut RequestMetrics>,
) {
    let (Some(metrics), Some(api)) = (metrics, target.call.api()) else {
        return;
    };
    if in_flight.watch.status() != 200 || reply.has_ended() {
        return;
    }
    let record = Rc::clone(metrics.resumption.insert(Rc::default()));
    let has_length = matches!(reply.header.framing, Framing::Length(_));
    if has_length || !reply.header.is_plain_stream() {
        return record.note(Obstacle::Format);
    } else if target.is_background() {
        return record.note(Obstacle::Stored);
    } else if !in_flight.is_chosen_by_model {
        return record.note(Obstacle::Model);
    }
    let Some((first, source)) = reply.take_body(in_flight.budget()) else {
        return;
    };
    let legs = Legs::new(target, api, metrics.for_further_legs(), record);
    let mut stream = Box::new(Stream::new(legs, source, in_flight));
    let first = stream.take(first);
    in_flight.watch_anew(&reply.header, first.as_ref());
    reply.set_body(first, Source::Resumable(stream));
}
