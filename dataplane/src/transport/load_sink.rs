//! Where workers' reports of their load go.

use std::rc::Rc;

use otela_common::{PeerLoad, Report};

/// Takes in reports, and tells whoever made it when one shows that a slot has come free.
#[derive(Clone)]
pub(crate) struct LoadSink(Rc<dyn Fn()>);

impl LoadSink {
    pub(crate) fn new(on_free_slot: impl Fn() + 'static) -> Self {
        Self(Rc::new(on_free_slot))
    }

    pub(crate) fn hear(&self, load: &PeerLoad, report: Report, now: u64) {
        let before = (load.running(), load.capacity());
        load.hear(report, now);
        let has_more_room = load.running() < before.0 || load.capacity() != before.1;
        if has_more_room && load.capacity().is_some() && !load.is_full() {
            (self.0)();
        }
    }
}
