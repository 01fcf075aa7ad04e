//! The highest version of each other node's record, for as long as it may matter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libp2p::PeerId;

use super::budget::Budget;
use super::lease::{LEASE, Lease};
use super::record::Content;

/// Bounds what made-up authors can cost. Peers on our own connections are routed to regardless.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// Counted for each entry beside its JSON.
const ENTRY_BYTES: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Store {
    entries: BTreeMap<PeerId, Entry>,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) lease: Lease,
    pub(super) content: Arc<Content>,
    /// After this it is unlisted, and kept for one more lease only to refuse its copies.
    pub(super) expires: Instant,
    /// Our own connection to the author broke, and no later version has come since.
    pub(super) lost: bool,
    /// The expiry has been reported.
    lapsed: bool,
    budget: Budget,
}

/// What to do with a version, decided before its signature is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Accept,
    /// It is held or replaced already, by the same process. Hearing it again extends nothing.
    Known,
    /// Another process with that key holds a higher version, which the author must be told.
    Outranked,
    /// It is the leave of a process other than the listed one, or it is expired.
    Void,
    /// Its author publishes too often.
    TooFast,
}

impl Entry {
    pub(super) fn is_listed(&self, now: Instant) -> bool {
        !self.lease.left && now < self.expires
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.content.json.len()
    }
}

impl Store {
    pub(super) fn get(&self, author: &PeerId) -> Option<&Entry> {
        self.entries.get(author)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(super) fn judge(&self, lease: &Lease, lifetime: Duration, now: Instant) -> Verdict {
        let held = self.get(&lease.author);
        let same_process = held.is_some_and(|held| held.lease.incarnation == lease.incarnation);
        match held {
            Some(held) if same_process && held.lease.left => Verdict::Known,
            Some(held) if same_process && lease.rank() <= held.lease.rank() => Verdict::Known,
            Some(_) if lease.left && same_process => Verdict::Accept,
            Some(held) if lease.rank() <= held.lease.rank() => Verdict::Outranked,
            Some(held) if lease.left && held.is_listed(now) => Verdict::Void,
            _ if lifetime.is_zero() => Verdict::Void,
            Some(held) if !held.budget.allows(now) => Verdict::TooFast,
            _ => Verdict::Accept,
        }
    }

    /// Stores a verified version that [`Self::judge`] accepted. `false` means that there is no room.
    pub(super) fn insert(
        &mut self,
        lease: Lease,
        content: Arc<Content>,
        lifetime: Duration,
        now: Instant,
    ) -> bool {
        let held = self.get(&lease.author);
        let mut entry = Entry {
            lease,
            content,
            expires: now + lifetime,
            lost: false,
            lapsed: false,
            budget: held.map_or(Budget::for_reader(now), |held| held.budget),
        };
        let bytes = self.bytes + entry.bytes() - held.map_or(0, Entry::bytes);
        if bytes > MAX_BYTES {
            return false;
        }
        self.bytes = bytes;
        entry.budget.spend(now);
        self.entries.insert(entry.lease.author, entry);
        true
    }

    pub(super) fn mark_lost(&mut self, author: &PeerId, incarnation: u64) {
        if let Some(entry) = self.entries.get_mut(author) {
            entry.lost |= entry.lease.incarnation == incarnation;
        }
    }

    /// Forgets what no copy can outlive. Returns whether a listed record has expired.
    pub(super) fn sweep(&mut self, now: Instant) -> bool {
        let mut any_lapsed = false;
        self.entries.retain(|_, entry| {
            if now >= entry.expires && !entry.lapsed {
                entry.lapsed = true;
                any_lapsed |= !entry.lease.left;
            }
            let keep = now < entry.expires + LEASE;
            if !keep {
                self.bytes -= entry.bytes();
            }
            keep
        });
        any_lapsed
    }
}
