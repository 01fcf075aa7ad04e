//! Decides whose caches this node follows: those of the workers in every pool that it has lately
//! chosen from by a prompt or a session. Each worker is followed by one thread.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use foldhash::HashMap;
use otela_common::{Candidate, Peer, Pool, SECOND, Snapshot, ticks};

use super::context::{Dispatcher, Follower};
use super::policy::Reads;
use super::prefix::INDEX_ENTRIES;
use crate::transport::link::Wish;
use crate::worker::{self, Subscriber};

/// How long a pool's first requests wait for its workers' answers. It is time to open a link
/// through a relay.
const PATIENCE: u64 = 3 * SECOND / 2;
/// However many requests wait, the threads are woken once in this time.
const WAKE_GAP: u64 = SECOND / 100;

fn follows(follower: &Follower, pool: &Pool, now: u64) -> bool {
    let wanted_at = pool.load.wanted_at.load(Relaxed);
    wanted_at > 0 && now < wanted_at + SECOND + follower.duration
}

/// Has `pool` followed. Returns whether that has only just begun, and answers are still to come.
pub(super) fn is_catching_up(dispatcher: &Dispatcher, pool: &Pool, now: u64) -> bool {
    let (follower, load) = (&dispatcher.follower, &pool.load);
    if !follows(follower, pool, now) {
        load.wanted_since.store(now, Relaxed);
        load.wanted_at.store(now, Relaxed);
    } else if now > load.wanted_at.load(Relaxed) + SECOND {
        load.wanted_at.store(now, Relaxed);
    }
    // A worker that has not answered before, as one of an older release, is not waited for again.
    // The time of each runs from now, so all are looked at.
    let is_awaited = |worker: &Candidate| {
        let following = &worker.peer.load.following;
        !following.is_current.load(Relaxed) && now < following.owes_since(now) + PATIENCE
    };
    let must_wait = now < load.wanted_since.load(Relaxed) + PATIENCE
        && (pool.connected.iter().chain(&pool.connecting))
            .filter(|it| is_awaited(it))
            .count()
            > 0;
    if must_wait && follower.waits.fetch_max(now / WAKE_GAP, Relaxed) < now / WAKE_GAP {
        dispatcher.state.control.wake_cores();
    }
    must_wait
}

/// Called whenever the thread is woken.
pub(crate) fn review_if_awaited(dispatcher: &Dispatcher) {
    let waits = dispatcher.follower.waits.load(Relaxed);
    if dispatcher.follower.waits_seen.replace(waits) != waits {
        review(dispatcher);
    }
}

/// Begins and ends following. It is also called once a second.
pub(crate) fn review(dispatcher: &Dispatcher) {
    let current = dispatcher.current().clone();
    let (follower, now) = (&dispatcher.follower, ticks(Instant::now()));
    let mut workers = HashMap::default();
    if current.policy.reads != Reads::Nothing {
        let pools = pools(&current.snapshot).filter(|pool| follows(follower, pool, now));
        let candidates = pools.flat_map(|pool| &pool.connected);
        workers.extend(candidates.map(|it| (it.peer.id, it)));
    }
    // Together they are not to tell more than the index holds.
    let share = (INDEX_ENTRIES / workers.len().max(1)).min(Wish::MOST_HASHES as usize);
    let most_hashes = share as u32 * u32::from(current.policy.reads == Reads::Prompt);
    workers.retain(|_, it| it.key % follower.threads == dispatcher.state.thread as u64);
    let own = workers.remove(&dispatcher.state.own_id);
    follow_own(dispatcher, own.map(|it| &*it.peer), most_hashes);
    dispatcher.links.follow(&workers, most_hashes, now);
}

fn follow_own(dispatcher: &Dispatcher, own: Option<&Peer>, most_hashes: u32) {
    let asked = own.map(|_| most_hashes.min(1));
    if dispatcher.follower.own.replace(asked) == asked {
        return;
    }
    let wish = own.map(|own| Wish::of(&own.load, most_hashes));
    let subscriber = Subscriber::own(&dispatcher.worker.reporter);
    worker::follow(&dispatcher.worker, &subscriber, wish);
}

fn pools(snapshot: &Snapshot) -> impl Iterator<Item = &Pool> {
    snapshot.services.values().flat_map(|service| {
        let by_key = service.by_key.iter();
        let keyed = by_key.flat_map(|it| it.exact.values().chain(&it.wildcard));
        keyed.chain(&service.catch_all)
    })
}
