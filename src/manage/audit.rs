//! `otela audit`.

use anyhow::Result;
use otela_controlplane::store::AuditEntry;
use serde_json::json;

use super::client::{self, Missing};
use super::print;
use crate::home::Home;
use crate::target::Target;

const COLUMNS: [&str; 6] = ["time", "actor", "address", "action", "subject", "change"];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// How many of the latest changes to print
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    client::run(home, &args.target, Missing::Refuse, async |client| {
        let entries = client.list("audit", "entries", &[], args.limit).await?;
        print::list(entries, args.json, COLUMNS, row)
    })
}

fn row(it: AuditEntry) -> [String; 6] {
    let (time, change) = (it.time.to_string(), json!(it.change).to_string());
    let address = it.address.unwrap_or_default();
    [time, it.actor, address, it.action, it.subject, change]
}
