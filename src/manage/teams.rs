//! `otela teams`.

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;
use serde_json::Value;

use super::client::{self, Missing};
use super::limits::{self, Changes, Limits, trimmed};
use super::print::{self, text};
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
                let mut teams = client.list("teams", "teams", &[], usize::MAX).await?;
                teams.sort_by_key(|team| text(&team["name"]));
                let row = |it: &Value| [text(&it["id"]), text(&it["name"]), limits::in_words(it)];
                return print::list(teams, json, ["id", "name", "limits"], row);
            }
            Action::Show { team } => (Method::GET, one(&team), None),
            Action::Update { team, update } => (Method::PATCH, one(&team), Some(update.fields()?)),
            Action::Delete { team } => (Method::DELETE, one(&team), None),
        };
        print::json(&client.call(method, &path, body).await?)
    })
}
