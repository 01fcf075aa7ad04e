//! One thread's view of the API keys and the model rules, and a key's open requests.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Instant;

use foldhash::quality::RandomState;
use otela_common::tenants::{Key, Models, Tenants};
use otela_common::ticks;
use slab::Slab;

use crate::message::Refusal;
use crate::rt;

pub(super) type Digest = [u8; 32];

const RECENT_TOKENS: usize = 256;

/// What one thread has looked up since the keys last changed, and its requests that have a key.
pub(crate) struct Keys {
    tenants: Tenants,
    generation: Cell<u64>,
    /// Saves a digest for each request. Only tokens that were accepted are here.
    recent: RefCell<Vec<Option<Recent>>>,
    /// Secret, so a token is compared only with one that it almost surely equals, and the time
    /// taken says nothing about another.
    hasher: RandomState,
    /// `None` if there is no rule.
    models: RefCell<Option<Arc<Models>>>,
    waiting: RefCell<Slab<Waker>>,
    /// The generation at which those were last woken.
    woken_at: Cell<u64>,
}

#[derive(Clone)]
struct Recent {
    hash: u64,
    token: Box<[u8]>,
    key: Arc<Key>,
    until: Option<u64>,
}

impl Keys {
    pub(super) fn new(tenants: Tenants) -> Rc<Self> {
        Rc::new(Self {
            tenants,
            generation: Cell::new(0),
            recent: RefCell::default(),
            hasher: RandomState::default(),
            models: RefCell::default(),
            waiting: RefCell::default(),
            woken_at: Cell::new(0),
        })
    }

    #[inline]
    fn refresh(&self) {
        if self.generation.get() != self.tenants.generation() {
            self.forget();
        }
    }

    #[cold]
    fn forget(&self) {
        self.generation.set(self.tenants.generation());
        self.recent.borrow_mut().clear();
        *self.models.borrow_mut() = Some(self.tenants.models()).filter(|it| !it.is_empty());
    }

    /// The aliases and private models, if there are any.
    #[inline]
    pub(crate) fn models(&self) -> Option<Arc<Models>> {
        self.refresh();
        self.models.borrow().clone()
    }

    /// The key that `token` has lately been found to prove.
    pub(super) fn recall(&self, token: &[u8]) -> Option<Arc<Key>> {
        self.refresh();
        let (hash, all) = (self.hasher.hash_one(token), self.recent.borrow());
        let recent = all.get(hash as usize % RECENT_TOKENS)?.as_ref()?;
        (recent.hash == hash && *recent.token == *token && holds(recent.until))
            .then(|| Arc::clone(&recent.key))
    }

    /// The key that `token` proves. It must follow a [`recall`](Self::recall).
    pub(super) fn find(&self, token: &[u8], digest: &Digest) -> Result<Option<Arc<Key>>, Refusal> {
        let Some((key, until)) = self.tenants.find(digest) else {
            return Ok(None);
        };
        if !holds(until) {
            return Err(Refusal::expired_key());
        }
        let (hash, mut all) = (self.hasher.hash_one(token), self.recent.borrow_mut());
        all.resize(RECENT_TOKENS, None);
        all[hash as usize % RECENT_TOKENS] = Some(Recent {
            hash,
            token: token.into(),
            key: Arc::clone(&key),
            until,
        });
        Ok(Some(key))
    }

    /// Has each request look whether its key is revoked, if any key has changed since the last call.
    pub(crate) fn wake_after_change(&self) {
        self.refresh();
        if self.woken_at.replace(self.generation.get()) != self.generation.get() {
            (self.waiting.borrow().iter()).for_each(|(_, waker)| waker.wake_by_ref());
        }
    }
}

fn holds(until: Option<u64>) -> bool {
    until.is_none_or(|until| rt::unix_time().as_secs() < until)
}

/// One open request of a key. Dropping it releases the counts.
pub(crate) struct Lease {
    key: Arc<Key>,
    keys: Rc<Keys>,
    /// Its place among the waiting requests.
    waker: Cell<Option<usize>>,
}

impl Lease {
    pub(super) fn take(keys: &Rc<Keys>, key: Arc<Key>) -> Result<Rc<Self>, Refusal> {
        for (index, (account, quota)) in key.accounts().enumerate() {
            if let Err(excess) = account.enter(quota, || ticks(Instant::now())) {
                (key.accounts().take(index)).for_each(|(own, quota)| own.take_back(quota));
                return Err(Refusal::beyond_limit(&key, index, excess).of_key(&key));
            }
        }
        Ok(Rc::new(Self {
            key,
            keys: Rc::clone(keys),
            waker: Cell::new(None),
        }))
    }

    pub(crate) fn key(&self) -> &Arc<Key> {
        &self.key
    }

    /// If it is not, the task is woken within a second of any change to the keys.
    pub(crate) fn is_revoked(&self, cx: &Context<'_>) -> bool {
        if self.waker.get().is_none() {
            let place = self.keys.waiting.borrow_mut().insert(cx.waker().clone());
            self.waker.set(Some(place));
        }
        self.key.account.is_closed()
    }
}

impl Deref for Lease {
    type Target = Key;

    fn deref(&self) -> &Key {
        &self.key
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.key.accounts().for_each(|(account, _)| account.leave());
        if let Some(place) = self.waker.get() {
            self.keys.waiting.borrow_mut().remove(place);
        }
    }
}

/// One background response of a key. Dropping it releases the counts.
pub(crate) struct BackgroundLease(Arc<Key>);

impl BackgroundLease {
    pub(crate) fn take(key: &Arc<Key>) -> Self {
        for (account, _) in key.accounts() {
            account.background.fetch_add(1, Relaxed);
        }
        Self(Arc::clone(key))
    }
}

impl Drop for BackgroundLease {
    fn drop(&mut self) {
        for (account, _) in self.0.accounts() {
            account.background.fetch_sub(1, Relaxed);
        }
    }
}
