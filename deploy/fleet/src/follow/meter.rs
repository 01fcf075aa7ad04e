//! Learns what one replica of an entry serves: the requests that ended on its replicas, over the
//! time that those were busy. A replica is wholly busy with `requests_each` open requests, or
//! while the heads queue for it. So a light load gives an estimate, and a full one a measurement.

use std::collections::BTreeMap;

use crate::scale::Answers;

/// Evidence beyond so many busy seconds fades, so that the figure follows the requests' sizes.
const MEMORY: f64 = 600.0;
const LEAST_REQUESTS: f64 = 20.0;
/// The figure stays until the evidence is this far from it, so that noise moves no replica.
const BAND: f64 = 0.15;

#[derive(Clone, Default)]
pub(super) struct Meter {
    ended: f64,
    busy_seconds: f64,
    /// In requests a second.
    pub(super) capacity: Option<f64>,
}

impl Meter {
    pub(super) fn handle_sample(&mut self, ended: f64, busy_seconds: f64) {
        // A few long requests take more than the memory, and must not fade before they count.
        let is_ample = self.ended > 2.0 * LEAST_REQUESTS && self.busy_seconds > MEMORY;
        let kept = if is_ample { 0.9 } else { 1.0 };
        self.ended = self.ended * kept + ended;
        self.busy_seconds = self.busy_seconds * kept + busy_seconds;
        let seen = self.ended / self.busy_seconds.max(1.0);
        let is_news = self
            .capacity
            .is_none_or(|known| (seen / known - 1.0).abs() > BAND);
        if self.ended >= LEAST_REQUESTS && is_news {
            self.capacity = Some(seen);
        }
    }
}

/// The heads' requests to one job.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) running: f64,
    /// Since the answers before.
    pub(super) ended: f64,
}

/// By cluster and job, for those that are in both answers of some head.
pub(super) fn loads<'a>(answers: &'a Answers, earlier: &Answers) -> BTreeMap<(&'a str, u64), Load> {
    let mut loads = BTreeMap::<_, Load>::new();
    for (head, demand) in answers {
        let before = earlier.get(head).into_iter().flat_map(|it| &it.jobs);
        let before = BTreeMap::from_iter(before.map(|it| ((&it.cluster, it.job), it.ended)));
        for job in &demand.jobs {
            let before = before.get(&(&job.cluster, job.job));
            if let Some(ended) = before.and_then(|before| job.ended.checked_sub(*before)) {
                let load = loads.entry((job.cluster.as_str(), job.job)).or_default();
                load.running += f64::from(job.running);
                load.ended += f64::from(ended);
            }
        }
    }
    loads
}
