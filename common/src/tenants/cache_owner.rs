//! Whose prompts an engine holds that has one cache for all.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

// Scopes are odd, so none of these is one.
const UNKNOWN: u64 = 0;
const NOBODY: u64 = 2;
const SEVERAL: u64 = 4;

/// The one cache scope whose prompts an engine has had since it started, if there is only one.
#[derive(Debug, Default)]
pub struct CacheOwner(AtomicU64);

impl CacheOwner {
    /// The engine has had no prompt yet.
    pub fn clear(&self) {
        self.0.store(NOBODY, Relaxed);
    }

    /// Notes a prompt of `scope`, and returns whether it may read the cache. An engine that was in
    /// use before this worker started may hold anyone's, unless there is no other scope.
    pub fn claim(&self, scope: u64, is_the_only_one: bool) -> bool {
        let next = |owner| match owner {
            NOBODY => scope,
            UNKNOWN if is_the_only_one => scope,
            _ if owner == scope => scope,
            _ => SEVERAL,
        };
        let before = self
            .0
            .fetch_update(Relaxed, Relaxed, |owner| Some(next(owner)));
        before.is_ok_and(|owner| next(owner) != SEVERAL)
    }
}
