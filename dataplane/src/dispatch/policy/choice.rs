//! What a policy is, and what it decides from.

use std::sync::atomic::AtomicUsize;

use otela_common::{Candidate, stable_hash};

use crate::dispatch::prefix::{PrefixIndex, Prompt};
use crate::message::marks::Scope;
use crate::message::scan::{self, Traits};

/// Larger pools are sampled, so that a pick costs the same at any size. The best of 64 is nearly
/// always among the best few per cent.
pub(super) const MAX_COMPARED: usize = 64;

pub(crate) struct Policy {
    pub(crate) pick: Box<dyn Fn(Choice<'_>) -> usize>,
    pub(crate) reads: Reads,
}

/// What a policy needs to know of the request, which takes time to work out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reads {
    Nothing,
    Session,
    /// The prompt, and the session too.
    Prompt,
}

/// The request, as far as the policy [reads](Reads) it.
#[derive(Default)]
pub(crate) struct Subject {
    /// A hash of its session's name, the same on every head.
    pub(crate) session: Option<u64>,
    pub(crate) prompt: Option<Box<Prompt>>,
}

impl Subject {
    /// Whether the policy has found anything that ties it to a cache.
    pub(crate) fn is_known(&self) -> bool {
        self.prompt.is_some() || self.session.is_some()
    }

    /// Brings it up to date for another pick.
    pub(crate) fn read(
        &mut self,
        reads: Reads,
        traits: &Traits<'_>,
        session_header: Option<&[u8]>,
        scope: Scope<'_>,
        prefixes: &PrefixIndex,
    ) {
        if reads != Reads::Nothing {
            let named = session_header.or(traits.session()).map(stable_hash);
            self.session = named.or_else(|| user_in(traits.metadata?));
        }
        if reads == Reads::Prompt && !traits.prompt.is_empty() {
            let new = || Box::new(prefixes.prompt(scope, traits));
            prefixes.look_up(self.prompt.get_or_insert_with(new));
        }
    }
}

/// The hash of `metadata.user_id`, the Messages API's `user`. Claude Code puts its session there.
fn user_in(metadata: &[u8]) -> Option<u64> {
    let (found, _) = scan::find(&["user_id".to_owned()], b"", metadata, "");
    let user = found[0].as_str().filter(|user| !user.is_empty())?;
    Some(stable_hash(user.as_bytes()))
}

/// What a policy decides from.
pub(crate) struct Choice<'a> {
    /// Never empty, and sorted by key.
    pub(crate) candidates: &'a [Candidate],
    pub(crate) subject: &'a Subject,
    /// A counter of this identity group's own, shared by all cores.
    pub(crate) turn: &'a AtomicUsize,
    /// In ticks.
    pub(crate) now: u64,
    pub(crate) random: &'a mut fastrand::Rng,
}

impl Choice<'_> {
    /// Every place, or [`MAX_COMPARED`] of them. A random start spreads ties, so that cores and
    /// heads do not all choose the same worker.
    pub(super) fn sample(&mut self) -> impl Iterator<Item = usize> + Clone + use<> {
        let count = self.candidates.len();
        let start = self.random.usize(..count);
        (start..count).chain(0..start).take(MAX_COMPARED)
    }

    /// Two places at random, which differ if they can.
    pub(super) fn two(&mut self) -> [usize; 2] {
        let count = self.candidates.len();
        let first = self.random.usize(..count);
        [first, (first + self.random.usize(1..count.max(2))) % count]
    }
}
