//! Serves the dispatchers that follow this node's caches: it answers their wishes, and notes the
//! prompts that they are to hear of.

use std::num::NonZeroU32;
use std::rc::Rc;
use std::time::Duration;

use super::context::Worker;
use super::job::JobSpec;
use super::journal::Delivery;
use super::reports::{Subscriber, record_change};
use super::survey::survey_unless_fresh;
use crate::auth::{self, EngineCall};
use crate::message::marks::Marks;
use crate::rt;
use crate::transport::link::Wish;

/// A dispatcher holds requests back for the answer, so that does not wait long for an engine.
const SURVEY_PATIENCE: Duration = Duration::from_millis(500);
/// An answer can be long, so a link gets no more than one in this time.
const ANSWER_GAP: Duration = Duration::from_secs(1);

/// Takes a dispatcher's wish. With `None`, it follows no longer.
pub(crate) fn follow(worker: &Rc<Worker>, subscriber: &Rc<Subscriber>, wish: Option<Wish>) {
    subscriber.wish.set(Some(wish));
    if subscriber.is_being_answered.replace(true) {
        return;
    }
    let (worker, subscriber) = (Rc::clone(worker), Rc::clone(subscriber));
    rt::spawn(async move {
        while let Some(mut wish) = subscriber.wish.take() {
            if let Some(wish) = &mut wish {
                rt::unless(rt::sleep(SURVEY_PATIENCE), survey_unless_fresh(&worker)).await;
                if !auth::admits_dispatcher(&worker.auth, subscriber.dispatcher).await {
                    wish.most_hashes = 0;
                }
            }
            subscriber.answer(&worker.reporter, wish);
            rt::sleep(ANSWER_GAP).await;
        }
        subscriber.is_being_answered.set(false);
    });
}

/// Notes a prompt whose dispatcher keeps track of caches, or that its engine has refused it.
/// `rank` is where it went.
#[cold]
pub(super) fn note_prompt(
    worker: &Worker,
    (call, group): (&EngineCall<'_>, &[u8]),
    (spec, cost, rank): (&JobSpec, NonZeroU32, u8),
    is_retracted: bool,
) {
    let ledger = &worker.reporter.ledger;
    let (Some(key), Some(dispatcher)) = (&ledger.prefix_key, spec.dispatcher.as_deref()) else {
        return;
    };
    let (values, traits) = call.scan(&["model".to_owned()]);
    let matched = str::from_utf8(group).ok();
    let matched = matched.and_then(|it| it.strip_prefix("model=").filter(|it| *it != "*"));
    let scope = call.cache_scope(matched.or(values[0].as_str()));
    let marks = Marks::of(key, scope, &traits);
    let delivery = Delivery {
        origin: dispatcher.origin(),
        cost: cost.get().min(marks.total),
        rank,
        is_confined: spec.options.is_confined,
    };
    ledger.journal.add(&marks, delivery, is_retracted);
    record_change(&worker.reporter, Some(dispatcher), 0);
}
