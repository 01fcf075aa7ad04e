//! `otela teams`.

use anyhow::Result;
use otela_controlplane::store::Team;
use reqwest::Method;
use serde::Serialize;

use super::client::{self, Missing};
use super::limits::{self, Changes, Limits, trimmed};
use super::print;
use crate::home::Home;
use crate::http::path;
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a team, whose limits hold for its keys together
    Create {
        /// A name for the team
        #[arg(long, value_parser = trimmed)]
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Print the teams' names and limits
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Print one team as JSON
    Show {
        /// The team's name or ID
        team: String,
    },
    /// Change a team's name or limits
    Update {
        /// The team's name or ID
        team: String,
        #[command(flatten)]
        update: Changes<Terms>,
    },
    /// Delete a team that has no keys left
    Delete {
        /// The team's name or ID
        team: String,
    },
}

#[derive(clap::Args, Serialize)]
struct Terms {
    #[command(flatten)]
    #[serde(flatten)]
    limits: Limits,
    /// Teams with the same cache group share the engines' prefix caches [default: a cache of its own]
    #[arg(long, value_name = "NAME")]
    cache_group: Option<String>,
}

pub(crate) fn run(home: &Home, Args { target, action }: Args) -> Result<()> {
    let missing = if matches!(action, Action::Create { .. }) {
        Missing::Make
    } else {
        Missing::Refuse
    };
    let one = |team: &str| path(&["admin", "teams", team], &[]);
    client::run(home, &target, missing, async |client| {
        let (method, path, body) = match action {
            Action::Create { name, terms } => (
                Method::POST,
                "admin/teams".to_owned(),
                Some(limits::fields(&terms, Some(&name), &[])?),
            ),
            Action::List { json } => {
                let by_name = [("search", Some(""))];
                let teams = client.list("teams", "teams", &by_name, usize::MAX).await?;
                return print::list(teams, json, ["id", "name", "limits"], row);
            }
            Action::Show { team } => (Method::GET, one(&team), None),
            Action::Update { team, update } => (Method::PATCH, one(&team), Some(update.fields()?)),
            Action::Delete { team } => (Method::DELETE, one(&team), None),
        };
        client.show(method, &path, body).await
    })
}

fn row(Team { id, terms }: Team) -> [String; 3] {
    let limits = limits::in_words(terms.as_key(), terms.cache_group);
    [id, terms.name, limits]
}
