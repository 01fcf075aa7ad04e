//! The teams and keys of a run with a store, and the check of their usage.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::books::{Account, Books, Usage};
use super::cast::Part;
use super::judge::Offence;
use super::ledger::Ledger;
use super::stage::Stage;
use crate::error::{Context, Result};
use crate::local::{Client, until};

const TEAMS: usize = 3;
const POLL: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
pub(super) struct Key {
    pub(super) name: String,
    #[serde(rename = "key")]
    pub(super) text: String,
}

pub(super) struct Tenants {
    /// One for each client, and a last one for all requests that are left early, whose cost is estimated.
    keys: Vec<Key>,
    pub(super) books: RefCell<Books>,
}

impl Tenants {
    /// Every limit is counted, and only a head that counts wrongly reaches one.
    pub(super) async fn create(stage: &Stage<'_>) -> Result<Self> {
        let (head, clients) = (Client(stage.addr(Part::Head(0))), stage.size().clients);
        let is_ready = async || Ok(head.get("/v1/ready").await.is_ok());
        until("the first head has reached its store", POLL, is_ready).await?;
        // The database may have had earlier runs.
        let run = format!("chaos-{:08x}", fastrand::u32(..));
        let terms = |name: String, concurrency: usize| {
            json!({"name": format!("{run}-{name}"), "rate": 10_000, "concurrency": concurrency,
                "token_budget": {"tokens": 1_000_000_000_000_u64, "per": "day"}})
        };
        for team in 0..TEAMS {
            let terms = terms(format!("team-{team}"), 4 * clients);
            head.post("/v1/admin/teams", terms.to_string()).await?;
        }
        let mut keys = Vec::new();
        for n in 0..=clients {
            let mut terms = terms(n.to_string(), if n < clients { 16 } else { 4 * clients });
            terms["team"] = format!("{run}-team-{}", n % TEAMS).into();
            let made = head.post("/v1/admin/keys", terms.to_string()).await?;
            keys.push(serde_json::from_slice(&made).context("cannot read a new key")?);
        }
        let books = RefCell::default();
        Ok(Self { keys, books })
    }

    pub(super) fn key(&self, client: usize, is_leaving: bool) -> &Key {
        match is_leaving {
            true => &self.keys[self.keys.len() - 1],
            false => &self.keys[client],
        }
    }

    /// Waits until the store agrees with what the clients saw, and returns the report's part.
    pub(super) async fn audit(
        &self,
        stage: &Stage<'_>,
        ledger: &Ledger,
        patience: Duration,
    ) -> Result<String> {
        (self.books.borrow_mut()).settle(Duration::MAX, &ledger.outages());
        let start = Instant::now();
        loop {
            let stored = self.stored(stage).await?;
            let errors = self.books.borrow().errors(&stored);
            if errors.is_empty() || start.elapsed() > patience {
                for error in errors {
                    ledger.accuse(Offence::WrongUsage, ledger.now(), &error);
                }
                return Ok(self.books.borrow().summary(&stored));
            }
            sleep(POLL).await;
        }
    }

    async fn stored(&self, stage: &Stage<'_>) -> Result<BTreeMap<Account, Usage>> {
        const DOING: &str = "cannot read the usage";
        let report = stage.get(Part::Head(0), "/v1/admin/usage?group_by=key,model");
        let report: Value = serde_json::from_slice(&report.await?).context(DOING)?;
        let mut stored = BTreeMap::new();
        for row in report["rows"].as_array().context(DOING)? {
            let [key, model] = ["key", "model"].map(|it| row[it].as_str().unwrap_or_default());
            if self.keys.iter().any(|it| it.name == key) {
                let usage = Usage::deserialize(row).context(DOING)?;
                stored.insert((key.to_owned(), model.to_owned()), usage);
            }
        }
        Ok(stored)
    }
}
