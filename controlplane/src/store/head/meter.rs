//! Sums what requests have used by the hour, until it is written.

use std::collections::HashMap;

use otela_common::PeerId;
use otela_common::tenants::UsageRecord;

use crate::store::time::Grain;
use crate::store::usage::{Batch, Counts, Sums, Whose};

/// While nothing can be written. Beyond it, new sums lose their worker, and at twice as many they are dropped.
const MAX_SUMS: usize = 250_000;
const MAX_SITES: usize = 65_536;
/// An engine may report any number, and no sum may overflow its column.
const MAX_COUNT: u64 = 1 << 36;

/// Where a worker runs, if it is known.
pub(crate) type SiteOf = Box<dyn Fn(PeerId) -> Option<String> + Send + Sync>;

#[derive(Default)]
pub(super) struct Meter {
    sums: Sums,
    /// It may be in the database already, so it is written again exactly as it is.
    batch: Option<Batch>,
    number: i64,
    /// A worker's last requests may end after it has left.
    sites: HashMap<PeerId, String>,
}

impl Meter {
    /// Returns how many requests it had no room for.
    pub(super) fn add(&mut self, records: Vec<UsageRecord>, site_of: Option<&SiteOf>) -> u64 {
        let mut dropped = 0;
        for record in records {
            let mut whose = Whose {
                start: Grain::Hour.floor(record.at as i64),
                key_id: cut(&record.key, 128),
                team_id: record.team.unwrap_or_default(),
                model: cut(&record.model, 256),
                ..Whose::default()
            };
            if let Some(worker) = record.worker.filter(|_| self.sums.len() < MAX_SUMS) {
                (whose.worker, whose.site) = (worker.to_base58(), self.site(worker, site_of));
            }
            let counts = Counts::of(record.tokens.values().map(|it| it.min(MAX_COUNT)));
            match self.sums.len() < 2 * MAX_SUMS || self.sums.contains_key(&whose) {
                true => self.sums.entry(whose).or_default().add(counts),
                false => dropped += record.tokens.requests,
            }
        }
        dropped
    }

    fn site(&mut self, worker: PeerId, site_of: Option<&SiteOf>) -> String {
        if let Some(site) = site_of.and_then(|site_of| site_of(worker)) {
            if self.sites.len() >= MAX_SITES {
                self.sites.clear();
            }
            self.sites.insert(worker, cut(&site, 64));
        }
        self.sites.get(&worker).cloned().unwrap_or_default()
    }

    /// What is to be written next. It stays the same until [`written`](Self::written).
    pub(super) fn batch(&mut self, run: &str) -> Option<&Batch> {
        if self.batch.is_none() && !self.sums.is_empty() {
            self.number += 1;
            let hours = std::mem::take(&mut self.sums).into_iter().collect();
            self.batch = Some(Batch {
                run: run.to_owned(),
                number: self.number,
                hours,
            });
        }
        self.batch.as_ref()
    }

    pub(super) fn written(&mut self) {
        self.batch = None;
    }
}

/// PostgreSQL indexes about 2,700 bytes of a row.
fn cut(text: &str, most: usize) -> String {
    text.chars()
        .take(most)
        .map(|it| if it.is_control() { ' ' } else { it })
        .collect()
}
