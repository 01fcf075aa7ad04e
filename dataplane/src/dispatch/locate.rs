//! Finds the worker that made a stored response, when another head carried it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use otela_common::{Peer, Snapshot};

use super::context::Dispatcher;
use crate::message::body::Edited;
use crate::message::{LLM, Refusal, ResponseKey};
use crate::rt::{self, Buf, Signal};
use crate::state::Owner;
use crate::transport::link::SendOptions;

/// Enough to open a link over the mesh first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// One question to all the workers.
struct Search {
    is_over: Signal,
    unanswered: Cell<usize>,
    /// A worker that could have made the response is out of reach.
    missed_any: Cell<bool>,
}

pub(super) async fn owner(
    dispatcher: &Rc<Dispatcher>,
    service: &str,
    key: ResponseKey,
) -> Result<Owner, Refusal> {
    if service != LLM {
        let is_known = |snapshot: &Snapshot| {
            snapshot.services.contains_key(service) || snapshot.withdrawn.service(service).is_some()
        };
        dispatcher.state.wait_for_table(is_known).await;
        if !is_known(&dispatcher.state.snapshot()) {
            return Err(Refusal::unknown_response());
        }
    }
    if let Some(owner) = dispatcher.owners.get(key) {
        return Ok(owner);
    }
    dispatcher.state.wait_for_table(|_| false).await;
    let (workers, any_is_lost) = {
        let snapshot = &dispatcher.state.snapshot();
        let services = snapshot.services.get(service).into_iter();
        let pools = services.chain(&snapshot.standby).map(|it| &it.everyone);
        let workers = pools.flat_map(|pool| pool.connected.iter().chain(&pool.connecting));
        (Vec::from_iter(workers.cloned()), !snapshot.lost.is_empty())
    };
    if !dispatcher.budgets.lookups.spend(workers.len() as f64) {
        return Err(Refusal::too_many_searches());
    }
    let search = Rc::new(Search {
        is_over: Signal::default(),
        unanswered: Cell::new(workers.len()),
        missed_any: Cell::new(any_is_lost),
    });
    for worker in workers {
        let (dispatcher, search) = (Rc::clone(dispatcher), Rc::clone(&search));
        rt::spawn(async move {
            let answer = has_made(&dispatcher, &worker.peer, key).await;
            search.unanswered.update(|count| count - 1);
            search.missed_any.update(|any| any || answer.is_none());
            if answer == Some(true) && !search.is_over.has_fired() {
                dispatcher.owners.set(key, Owner::with_key(worker.key));
            }
            if answer == Some(true) || search.unanswered.get() == 0 {
                search.is_over.fire();
            }
        });
    }
    if search.unanswered.get() > 0 {
        search.is_over.wait().await;
    }
    match dispatcher.owners.get(key) {
        Some(owner) => Ok(owner),
        None if search.missed_any.get() => Err(Refusal::owner_away()),
        None => Err(Refusal::unknown_response()),
    }
}

/// `None` if the worker cannot be asked.
pub(super) async fn has_made(
    dispatcher: &Rc<Dispatcher>,
    worker: &Arc<Peer>,
    key: ResponseKey,
) -> Option<bool> {
    if worker.is_self {
        return Some(dispatcher.worker.has_made(key));
    }
    let header = format!("GET /v1/_responses/{:016x} HTTP/1.1\r\n\r\n", key.0);
    let header = Buf::copy_of(header.as_bytes());
    let asking = (dispatcher.links).ask(
        worker,
        header,
        Edited::default(),
        b"",
        SendOptions::default(),
    );
    let answer = rt::unless(rt::sleep(ANSWER_TIMEOUT), asking).await?;
    answer.ok().map(|(reply, _)| reply.status == 200)
}
