//! Where workers' reports of their load and their caches go.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::{Peer, PeerLoad, Report};

use crate::message::marks::SeenPrompt;

type PromptSink = dyn Fn(&Peer, SeenPrompt<'_>);

/// Takes in reports. It tells whoever made it when one shows that a slot has come free, and of the
/// prompts that workers were given.
#[derive(Clone)]
pub(crate) struct LoadSink {
    on_free_slot: Rc<dyn Fn()>,
    on_prompt: Rc<PromptSink>,
}

impl LoadSink {
    pub(crate) fn new(
        on_free_slot: impl Fn() + 'static,
        on_prompt: impl Fn(&Peer, SeenPrompt<'_>) + 'static,
    ) -> Self {
        Self {
            on_free_slot: Rc::new(on_free_slot),
            on_prompt: Rc::new(on_prompt),
        }
    }

    pub(crate) fn hear(&self, load: &PeerLoad, report: Report, now: u64) {
        let before = (load.running(), load.capacity());
        load.hear(report, now);
        let has_more_room = load.running() < before.0 || load.capacity() != before.1;
        if has_more_room && load.capacity().is_some() && !load.is_full() {
            (self.on_free_slot)();
        }
    }

    pub(crate) fn hear_prompt(&self, worker: &Peer, prompt: SeenPrompt<'_>) {
        let following = &worker.load.following;
        following.next.store(prompt.next, Relaxed);
        if prompt.hashes.is_empty() {
            following.is_current.store(true, Relaxed);
            following.asked_at.store(0, Relaxed);
        } else {
            (self.on_prompt)(worker, prompt);
        }
    }
}
