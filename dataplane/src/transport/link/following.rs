//! The workers whose caches one thread follows. Every link to one is sent the wish anew.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::{PeerLoad, SECOND};

use super::frame::Wish;
use super::session::Session;

/// A worker that gives no link is dialled again after a pause that doubles up to this.
const LONGEST_PAUSE: u64 = 64 * SECOND;

/// One worker that is followed.
pub(super) struct Followed {
    pub(super) load: Arc<PeerLoad>,
    most_hashes: u32,
    dial_at: u64,
    pause: u64,
}

impl Followed {
    /// `link` is the one that is open to it, here and below.
    pub(super) fn begin(load: &Arc<PeerLoad>, most_hashes: u32, link: Option<&Session>) -> Self {
        let followed = Self {
            load: Arc::clone(load),
            most_hashes,
            dial_at: 0,
            pause: SECOND,
        };
        link.inspect(|link| followed.ask(link));
        followed
    }

    /// Asks anew if the policy has changed between one that reads prompts and one that does not.
    pub(super) fn update(&mut self, most_hashes: u32, link: Option<&Session>) {
        let before = std::mem::replace(&mut self.most_hashes, most_hashes);
        if let Some(link) = link.filter(|_| (before == 0) != (most_hashes == 0)) {
            self.ask(link);
        }
    }

    pub(super) fn ask(&self, link: &Session) {
        link.follow(Some(Wish::of(&self.load, self.most_hashes)));
    }

    /// Returns whether to dial it now.
    pub(super) fn review(&mut self, link: Option<&Session>, now: u64) -> bool {
        let following = &self.load.following;
        if !following.is_current.load(Relaxed) {
            following.owes_since(now);
        } else if link.is_some() {
            self.pause = SECOND;
        }
        let is_due = link.is_none() && now >= self.dial_at;
        if is_due {
            (self.dial_at, self.pause) = (now + self.pause, (2 * self.pause).min(LONGEST_PAUSE));
        }
        is_due
    }

    pub(super) fn end(&self, link: Option<&Session>) {
        link.inspect(|link| link.follow(None));
        self.load.forget_ranks();
    }
}
