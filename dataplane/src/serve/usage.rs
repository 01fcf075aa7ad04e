//! One thread's sums of what keys have used, until they are handed to the control plane.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use otela_common::tenants::{Counts, Key, Tenants, UsageRecord};
use otela_common::{GroupLoad, Peer};

use crate::rt;
use crate::state::State;

/// What a killed head loses here.
const HANDOVER_DELAY: Duration = Duration::from_millis(100);

/// Whose a request was, and where it ran.
#[derive(Clone)]
pub(super) struct Payer {
    pub(super) key: Arc<Key>,
    pub(super) group: Option<Arc<CachePadded<GroupLoad>>>,
    pub(super) worker: Option<Arc<Peer>>,
}

/// The addresses of a payer's parts, which stay taken while it is kept.
type PayerId = (usize, usize, usize);

pub(crate) struct UsageLog {
    state: Rc<State>,
    tenants: Tenants,
    sums: RefCell<HashMap<PayerId, (Payer, Counts)>>,
}

fn address<T>(part: Option<&Arc<T>>) -> usize {
    part.map_or(0, |it| Arc::as_ptr(it).addr())
}

impl UsageLog {
    pub(crate) fn new(state: Rc<State>, tenants: Tenants) -> Rc<Self> {
        Rc::new(Self {
            state,
            tenants,
            sums: RefCell::default(),
        })
    }

    pub(super) fn add(self: &Rc<Self>, payer: &Payer, tokens: Counts) {
        let mut sums = self.sums.borrow_mut();
        if sums.is_empty() {
            // A drain waits for the handover.
            let (log, work) = (Rc::clone(self), self.state.begin_work());
            rt::spawn(async move {
                rt::sleep(HANDOVER_DELAY).await;
                log.hand_over();
                drop(work);
            });
        }
        let Payer { key, group, worker } = payer;
        let place = (
            address(Some(key)),
            address(group.as_ref()),
            address(worker.as_ref()),
        );
        let first = || (payer.clone(), Counts::default());
        sums.entry(place).or_insert_with(first).1.add(tokens);
    }

    fn hand_over(&self) {
        let at = rt::unix_time().as_secs();
        let record = |(Payer { key, group, worker }, tokens)| {
            let group = group.as_ref().map_or("", |group| &group.name);
            UsageRecord {
                at,
                key: key.terms.id.clone(),
                team: key.terms.team.clone(),
                model: group.strip_prefix("model=").unwrap_or(group).to_owned(),
                worker: worker.map(|peer| peer.id),
                tokens,
            }
        };
        (self.tenants).record(self.sums.take().into_values().map(record).collect());
    }
}
