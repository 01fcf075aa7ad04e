//! Tells the other heads what this one has counted against each limit, and hears the same of them.
//!
//! Only what has changed is written or read. Without limits, all that is left is a sign of life.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use otela_common::tenants::{HeadCount, Tally, Tenants};

use super::spent::{ALL_RUNS, Earlier, Ledger, Others, Totals, Unsaved};
use crate::store::db::Conn;
use crate::store::error::Result;
use crate::store::tallies::{self, Beat, Run};
use crate::store::time::Time;

const BEAT: Duration = Duration::from_secs(tallies::LEASE_SECONDS as u64 / 3);
const PRUNE: Duration = Duration::from_secs(6 * 3600);

/// What the follower has to say to the exchange.
#[derive(Default)]
pub(super) struct News {
    /// The revision that is in force.
    pub(super) revision: i64,
    /// The keys and teams with limits that it has put since the last exchange.
    pub(super) accounts: Vec<String>,
}

impl News {
    pub(super) fn take(&mut self) -> Self {
        Self {
            revision: self.revision,
            accounts: std::mem::take(&mut self.accounts),
        }
    }
}

#[derive(Default)]
pub(super) struct Exchange {
    run: String,
    head: String,
    round: i64,
    /// The revision in force, and the one that the database knows of with when it was told.
    revision: i64,
    told: Option<(i64, Instant)>,
    pruned_at: Option<Instant>,
    has_limits: bool,
    /// Its own tallies as the database has them, while their accounts are active.
    written: HashMap<String, Tally>,
    runs: HashMap<String, Run>,
    others: Others,
    /// The live ones, with this one, when it last heard.
    heads: u32,
    ledger: Ledger,
    /// Until the store has been told of them.
    earlier: Earlier,
    /// The accounts whose figures are to be shared again.
    changed: HashSet<String>,
}

impl Exchange {
    pub(super) fn new(run: String, head: String, earlier: Earlier) -> Self {
        Self {
            run,
            head,
            earlier,
            heads: 1,
            ..Self::default()
        }
    }

    pub(super) fn note(&mut self, news: News) {
        self.revision = news.revision;
        self.has_limits |= !news.accounts.is_empty();
        // The tallies of others are new to any account, and are shared when they are read.
        let is_counted = |account: &String| self.others.contains_key(account);
        self.changed
            .extend(news.accounts.into_iter().filter(is_counted));
    }

    pub(super) fn is_due(&self) -> bool {
        self.has_limits || self.owes_beat()
    }

    /// The first one reads every tally, which may take long.
    pub(super) fn has_begun(&self) -> bool {
        self.pruned_at.is_some_and(|at| at.elapsed() < PRUNE)
    }

    fn owes_beat(&self) -> bool {
        self.told
            .is_none_or(|(revision, at)| revision != self.revision || at.elapsed() >= BEAT)
    }

    /// It may be cancelled at any point.
    pub(super) async fn run(&mut self, conn: &mut Conn<'_>, tenants: &Tenants) -> Result<()> {
        let is_fresh = !self.has_begun();
        if self.told.is_none() {
            tallies::take_over(conn, &self.head, &self.run).await?;
        }
        while let Some((run, spent)) = self.earlier.last() {
            tallies::make_up(conn, (run, &self.head), spent).await?;
            self.ledger.settled.extend(self.earlier.pop().unzip().0);
        }
        if is_fresh {
            tallies::prune(conn).await?;
            // Of the runs that have ended, what is left is read again.
            self.runs.retain(|_, run| run.is_live);
            self.others.retain(|_, by_run| {
                by_run.retain(|run, _| self.runs.contains_key(run));
                !by_run.is_empty()
            });
        }
        self.tell(conn, tenants, true).await?;
        self.listen(conn).await?;
        self.share(tenants);
        if is_fresh {
            self.pruned_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Starts from what the copy knows, until the first exchange takes its place.
    pub(super) fn resume(&mut self, totals: Totals, tenants: &Tenants) {
        self.heads = totals.heads;
        for tally in totals.tallies {
            self.changed.insert(tally.account.clone());
            self.others
                .insert(tally.account.clone(), [(ALL_RUNS.to_owned(), tally)].into());
        }
        self.share(tenants);
        self.lose_touch(tenants);
    }

    pub(super) fn take_unsaved(&mut self, tenants: &Tenants) -> Option<Unsaved> {
        self.ledger.note_own(&tenants.tallies(Time::now().0 as u64));
        self.ledger.take(self.heads, &self.others)
    }

    pub(super) fn lose_touch(&mut self, tenants: &Tenants) {
        let now = Time::now().0 as u64;
        tenants.lose_touch(now);
        self.ledger.note_own(&tenants.tallies(now));
        // The last write may or may not have arrived.
        self.written.clear();
        self.changed.extend(self.others.keys().cloned());
    }

    pub(super) async fn tell(
        &mut self,
        conn: &mut Conn<'_>,
        tenants: &Tenants,
        is_live: bool,
    ) -> Result<()> {
        let own = tenants.tallies(Time::now().0 as u64);
        self.ledger.note_own(&own);
        let is_new = |tally: &&Tally| self.written.get(&tally.account) != Some(*tally);
        let new = Vec::from_iter(own.iter().filter(is_new).cloned());
        if !new.is_empty() || self.owes_beat() || !is_live {
            self.round += i64::from(!new.is_empty());
            let Self {
                revision, round, ..
            } = *self;
            let beat = Beat {
                run: &self.run,
                head: &self.head,
                revision,
                round,
                is_live,
            };
            conn.begin().await?;
            tallies::write(conn, beat, &new).await?;
            conn.commit().await?;
            self.told = Some((revision, Instant::now()));
        }
        self.written = own.into_iter().map(|it| (it.account.clone(), it)).collect();
        Ok(())
    }

    async fn listen(&mut self, conn: &mut Conn<'_>) -> Result<()> {
        let runs: HashMap<_, _> =
            (tallies::other_runs(conn, &self.run).await?.into_iter()).collect();
        for (name, run) in &runs {
            let round = self.runs.get(name).map_or(0, |it| it.round);
            if run.round != round {
                // After a backup was restored, a run's rounds may have gone back.
                let after = if run.round > round { round } else { 0 };
                for tally in tallies::read(conn, name, after).await? {
                    self.changed.insert(tally.account.clone());
                    let of_account = self.others.entry(tally.account.clone()).or_default();
                    of_account.insert(name.clone(), tally);
                }
            }
        }
        for (name, before) in &self.runs {
            // A run may be pruned before this head has seen it end.
            if before.is_live != runs.get(name).is_some_and(|it| it.is_live) {
                let its = self
                    .others
                    .iter()
                    .filter(|(_, by_run)| by_run.contains_key(name));
                self.changed.extend(its.map(|(account, _)| account.clone()));
            }
        }
        self.heads = 1 + runs.values().filter(|run| run.is_live).count() as u32;
        self.runs = runs;
        Ok(())
    }

    fn share(&mut self, tenants: &Tenants) {
        let changed = std::mem::take(&mut self.changed);
        let named = changed
            .iter()
            .filter_map(|account| self.others.get(account));
        let others = Vec::from_iter(named.flatten().map(|(run, tally)| {
            match self.runs.get(run).is_some_and(|it| it.is_live) {
                true => tally.clone(),
                false => Tally {
                    open: 0,
                    reserved: 0,
                    ..tally.clone()
                },
            }
        }));
        self.ledger.note_others(&others);
        let mut live = self.runs.iter().filter(|(_, it)| it.is_live);
        let heads = HeadCount {
            others: self.heads.saturating_sub(1),
            is_first: live.all(|(run, _)| self.run < *run),
        };
        tenants.share(
            heads,
            &others,
            otela_common::ticks(Instant::now()),
            Time::now().0 as u64,
        );
    }
}
