//! What is spent of each budget on all heads, as a head's copy keeps it for a restart in an outage.
//!
//! The copy also has each of this head's runs by itself. The next run that reaches the store writes
//! those there, since the store has missed what they spent in the outage.

use std::collections::{HashMap, HashSet};

use otela_common::tenants::Tally;

use crate::store::db::{Db, args};
use crate::store::error::Result;
use crate::store::tallies::{self, Beat};

/// The run in the copy that stands for all. It has the number of heads in place of a revision.
pub(super) const ALL_RUNS: &str = "all";

/// The other runs' tallies, by account and run.
pub(super) type Others = HashMap<String, HashMap<String, Tally>>;

/// The tallies of all runs together.
pub(super) struct Totals {
    pub(super) heads: u32,
    pub(super) tallies: Vec<Tally>,
}

/// This head's runs that have ended, with what each had spent.
pub(super) type Earlier = Vec<(String, Vec<Tally>)>;

/// What is to be written to the copy.
pub(super) struct Unsaved {
    pub(super) totals: Totals,
    /// This run's part of them.
    own: Vec<Tally>,
    /// The earlier runs that the store has in full by now.
    settled: Vec<String>,
}

/// Knows which totals the copy lacks.
#[derive(Default)]
pub(super) struct Ledger {
    /// This run's last tally of each account with a budget.
    own: HashMap<String, Tally>,
    unsaved: HashSet<String>,
    saved_heads: u32,
    pub(super) settled: Vec<String>,
}

impl Ledger {
    pub(super) fn note_own(&mut self, tallies: &[Tally]) {
        for tally in tallies.iter().filter(|it| it.spent > 0) {
            let before = self.own.insert(tally.account.clone(), tally.clone());
            if before.is_none_or(|it| (it.window, it.spent) != (tally.window, tally.spent)) {
                self.unsaved.insert(tally.account.clone());
            }
        }
    }

    pub(super) fn note_others(&mut self, tallies: &[Tally]) {
        let budgeted = tallies.iter().filter(|it| it.spent > 0);
        self.unsaved.extend(budgeted.map(|it| it.account.clone()));
    }

    /// The totals that have changed since the last call, each of its latest window.
    pub(super) fn take(&mut self, heads: u32, others: &Others) -> Option<Unsaved> {
        let has_other_heads = std::mem::replace(&mut self.saved_heads, heads) != heads;
        let own = Vec::from_iter(
            self.unsaved
                .iter()
                .filter_map(|it| self.own.get(it))
                .cloned(),
        );
        let tallies = Vec::from_iter(self.unsaved.drain().map(|account| {
            let theirs = others.get(&account).into_iter().flat_map(HashMap::values);
            let all = Vec::from_iter(theirs.chain(self.own.get(&account)));
            let window = all.iter().map(|it| it.window).max().unwrap_or(0);
            let spent = all
                .iter()
                .filter(|it| it.window == window)
                .map(|it| it.spent)
                .sum();
            Tally {
                account,
                window,
                spent,
                ..Tally::default()
            }
        }));
        let settled = std::mem::take(&mut self.settled);
        (has_other_heads || !tallies.is_empty() || !settled.is_empty()).then_some(Unsaved {
            totals: Totals { heads, tallies },
            own,
            settled,
        })
    }
}

impl Unsaved {
    pub(super) async fn write(&self, copy: &Db, run: &str, head: &str) -> Result<()> {
        let beat = Beat {
            run: ALL_RUNS,
            head: "",
            revision: self.totals.heads.into(),
            round: 1,
            is_live: false,
        };
        let mut conn = copy.connect().await?;
        conn.begin().await?;
        tallies::write(&mut conn, beat, &self.totals.tallies).await?;
        if !self.own.is_empty() {
            tallies::write(&mut conn, Beat { run, head, ..beat }, &self.own).await?;
        }
        for run in &self.settled {
            for table in ["tallies", "runs"] {
                let sql = format!("DELETE FROM {table} WHERE run = $1");
                conn.execute(&sql, args![run]).await?;
            }
        }
        conn.commit().await
    }
}

/// Those of other heads that share the folder are theirs to write.
pub(super) async fn earlier(copy: &Db, head: &str) -> Result<Earlier> {
    let (mut conn, mut earlier) = (copy.connect().await?, Earlier::new());
    let sql = "SELECT run FROM runs WHERE head = $1";
    for (run,) in conn.rows::<(String,)>(sql, args![head]).await? {
        let spent = tallies::read(&mut conn, &run, 0).await?;
        earlier.push((run, spent));
    }
    Ok(earlier)
}

impl Totals {
    pub(super) async fn read(copy: &Db) -> Result<Self> {
        let mut conn = copy.connect().await?;
        let heads: Option<(i64,)> = conn
            .row("SELECT revision FROM runs WHERE run = $1", args![ALL_RUNS])
            .await?;
        Ok(Self {
            heads: heads.map_or(1, |(count,)| count as u32),
            tallies: tallies::read(&mut conn, ALL_RUNS, 0).await?,
        })
    }
}
