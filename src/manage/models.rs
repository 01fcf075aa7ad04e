//! `otela models`: aliases, fallbacks and private models.

use anyhow::Result;
use otela_common::tenants::{ModelTerms, Target as Weighted};
use otela_controlplane::store::ModelRule;
use reqwest::Method;
use serde_json::json;

use super::client::{self, Missing};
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
    /// Set a name's targets, fallbacks and teams, replacing all that it had
    Set {
        /// The name that clients send as the model
        name: String,
        /// A model that gets the name's requests, or a weighted share of them; repeatable [default: the name itself]
        #[arg(long = "target", value_name = "MODEL[=WEIGHT]", value_parser = weighted)]
        targets: Vec<Weighted>,
        /// A model to use when no target has a worker or room; repeatable, in order
        #[arg(long = "fallback", value_name = "MODEL")]
        fallbacks: Vec<String>,
        /// Make the name private to this team; repeatable [default: everyone]
        #[arg(long = "team", value_name = "TEAM")]
        teams: Vec<String>,
    },
    /// Print the aliases and the private models
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Print a name's targets, fallbacks and teams as JSON
    Show {
        /// An alias or a private model
        name: String,
    },
    /// Remove an alias, or make a private model public
    Delete {
        /// An alias or a private model
        name: String,
    },
}

fn weighted(text: &str) -> Result<Weighted, String> {
    let (model, weight) = text.rsplit_once('=').unwrap_or((text, "1"));
    let weight = otela_common::scalars::whole(weight, 0, u32::MAX)?;
    Ok(Weighted {
        model: model.to_owned(),
        weight,
    })
}

pub(crate) fn run(home: &Home, Args { target, action }: Args) -> Result<()> {
    let missing = if matches!(action, Action::Set { .. }) {
        Missing::Make
    } else {
        Missing::Refuse
    };
    client::run(home, &target, missing, async |client| {
        let (method, name, body) = match action {
            Action::Set {
                name,
                targets,
                fallbacks,
                teams,
            } => {
                let terms = ModelTerms {
                    targets,
                    fallbacks,
                    teams,
                };
                (Method::PUT, name, Some(json!(terms)))
            }
            Action::List { json } => {
                let models = client.list("models", "models", &[], usize::MAX).await?;
                return print::list(models, json, ["name", "targets", "fallbacks", "teams"], row);
            }
            Action::Show { name } => (Method::GET, name, None),
            Action::Delete { name } => (Method::DELETE, name, None),
        };
        let path = path(&["admin", "models", &name], &[]);
        client.show(method, &path, body).await
    })
}

fn row(ModelRule { name, terms }: ModelRule) -> [String; 4] {
    let share = |it: &Weighted| format!("{}={}", it.model, it.weight);
    let targets = terms.targets.iter().map(share).collect();
    [vec![name], targets, terms.fallbacks, terms.teams].map(|it| it.join(", "))
}
