//! Finds the worker that made a stored response, when another head carried it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use otela_common::Candidate;

use crate::buf::Buf;
use crate::link::Terms;
use crate::responses::{Owner, ResponseKey};
use crate::route::{Refusal, peer, wait_for_table};
use crate::rt::{self, Signal};
use crate::shard::Shard;

/// Enough to open a link over the mesh first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn owner(
    shard: &Rc<Shard>,
    service: &str,
    key: ResponseKey,
) -> Result<Owner, Refusal> {
    if let Some(owner) = shard.shared.owners.get(key) {
        return Ok(owner);
    }
    wait_for_table(shard, |_| false).await;
    let workers = match shard.current().snapshot.services.get(service) {
        Some(service) => [
            &service.everyone.connected[..],
            &service.everyone.connecting,
        ]
        .concat(),
        None => return Err(Refusal::unknown_response()),
    };
    if !shard.budgets.questions.spend(workers.len() as f64) {
        return Err(Refusal::too_many_searches());
    }
    let search = Rc::new((Signal::default(), Cell::new(workers.len())));
    for worker in workers {
        let (shard, search) = (Rc::clone(shard), Rc::clone(&search));
        rt::spawn(async move {
            let (is_over, unanswered) = &*search;
            let answer =
                rt::unless(rt::sleep(ANSWER_TIMEOUT), has_made(&shard, &worker, key)).await;
            unanswered.update(|count| count - 1);
            if answer == Some(true) && !is_over.has_fired() {
                shard.shared.owners.set(key, Owner::with_key(worker.key));
            }
            if answer == Some(true) || unanswered.get() == 0 {
                is_over.fire();
            }
        });
    }
    if search.1.get() > 0 {
        search.0.wait().await;
    }
    shard
        .shared
        .owners
        .get(key)
        .ok_or_else(Refusal::unknown_response)
}

async fn has_made(shard: &Rc<Shard>, worker: &Candidate, key: ResponseKey) -> bool {
    if worker.peer.is_self {
        return shard.shared.ledger.responses.get(key).is_some();
    }
    let head = format!("GET /v1/_responses/{:016x} HTTP/1.1\r\n\r\n", key.0);
    let head = Buf::copy_of(head.as_bytes());
    let answer = peer::ask(shard, &worker.peer, head, b"", b"", Terms::default()).await;
    answer.is_ok_and(|(reply, _)| reply.status == 200)
}
