//! `otela audit`.

use anyhow::Result;
use serde_json::Value;

use super::client::{self, Missing};
use super::print::{self, text};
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
        let row = |entry: &Value| COLUMNS.map(|column| text(&entry[column]));
        print::list(entries, args.json, COLUMNS, row)
    })
}
