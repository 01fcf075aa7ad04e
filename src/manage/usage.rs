//! `otela usage`.

use anyhow::{Context, Result};
use otela_controlplane::api::UsageReport;
use otela_controlplane::store::Dimension;
use reqwest::Method;

use super::client::{self, Client, Missing};
use super::print;
use crate::home::Home;
use crate::http::path;
use crate::runtime;
use crate::target::Target;

const KEY_VARIABLE: &str = "OTELA_API_KEY";
const COUNTS: [&str; 5] = ["requests", "estimated", "prompt", "cached", "completion"];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// Any of key, team, model, worker, site, day and hour, with commas [default: key]
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    group_by: Vec<String>,
    /// The start of the range: a date in UTC, or a time with its zone
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end of the range, which is not included
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only the key with this name or ID
    #[arg(long)]
    key: Option<String>,
    /// Only the team with this name or ID
    #[arg(long)]
    team: Option<String>,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// As a client: print the usage and the limits of the key in OTELA_API_KEY, as JSON
    #[arg(long, conflicts_with_all = ["key", "team", "csv"])]
    own: bool,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let group_by = match args.group_by.join(",") {
        given if !given.is_empty() => given,
        _ if args.own => "model".to_owned(),
        _ => "key".to_owned(),
    };
    let query = [
        ("group_by", Some(&*group_by)),
        ("from", args.from.as_deref()),
        ("to", args.to.as_deref()),
        ("key", args.key.as_deref()),
        ("team", args.team.as_deref()),
        ("format", args.csv.then_some("csv")),
    ];
    if args.own {
        let key = std::env::var(KEY_VARIABLE)
            .with_context(|| format!("put the key in {KEY_VARIABLE}"))?;
        let client = Client::Head(args.target.api(home)?.showing(key.trim()));
        return runtime::block_on(client.show(Method::GET, &path(&["usage"], &query), None));
    }
    client::run(home, &args.target, Missing::Refuse, async |client| {
        let reply = client
            .send(Method::GET, &path(&["admin", "usage"], &query), None)
            .await?;
        if args.csv {
            return print::bytes(&client::bytes(reply).await?);
        }
        if args.json {
            return print::json(&client::json(reply).await?);
        }
        let UsageReport { rows } = client::json(reply).await?;
        let groups = group_by.split(',').map(str::trim);
        let groups = groups.filter_map(|it| Some((it, it.parse::<Dimension>().ok()?)));
        let (titles, dimensions): (Vec<_>, Vec<_>) = groups.unzip();
        let rows = rows.iter().map(|row| {
            let names = dimensions.iter().map(|it| row.texts(*it)[0].to_owned());
            Vec::from_iter(names.chain(row.counts.values().map(|it| it.to_string())))
        });
        print::table(&[&titles[..], &COUNTS].concat(), titles.len(), rows)
    })
}
