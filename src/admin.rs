//! `otela admin`: calls the API of the node that runs here with the same settings, or of another.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use otela_controlplane::api::Drained;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::home::Home;
use crate::http::path;
use crate::runtime;
use crate::target::{Api, Target};

const DRAIN_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Scope {
    /// Store the change, so that it holds on every head and after a restart
    #[arg(long)]
    all: bool,
}

impl Scope {
    fn path(&self, segments: &[&str]) -> String {
        path(segments, &[("scope", self.all.then_some("all"))])
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the routing parameters, after changing any that are given
    Routing {
        /// Such as lb-policy=round-robin or weights.WORKER=3; an empty value takes a change back
        #[arg(value_name = "KEY=VALUE", value_parser = change)]
        changes: Vec<(String, Value)>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Give a worker no new requests; on a worker, its own ID withdraws it from every head
    Drain {
        /// The worker, by its name, its ID, or the beginning or the end of its ID
        worker: String,
        /// Return only when this node has no request open there
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Give a drained worker requests again
    Undrain {
        /// The worker that was drained, named in the same ways
        worker: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Make the node leave the mesh until it is restarted
    Leave,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let api = args.target.api(home)?;
    runtime::block_on(async {
        let reply = perform(&api, args.action).await?;
        Ok(writeln!(io::stdout(), "{reply:#}")?)
    })
}

async fn perform(api: &Api, action: Action) -> Result<Value> {
    match action {
        Action::Routing { changes, .. } if changes.is_empty() => {
            api.call(Method::GET, "admin/routing", None).await
        }
        Action::Routing { changes, scope } => {
            let path = scope.path(&["admin", "routing"]);
            api.call(Method::PATCH, &path, Some(patch(changes))).await
        }
        Action::Drain {
            mut worker,
            wait,
            scope,
        } => loop {
            let path = scope.path(&["admin", "peers", &worker, "drain"]);
            let report = api.call(Method::POST, &path, None).await?;
            let Drained { id, in_flight, .. } = Drained::deserialize(&report)?;
            let uncounted = "drained, but only the heads count its requests; use --wait there";
            if !wait || in_flight.context(uncounted)? == 0 {
                return Ok(report);
            }
            // Its name may pass to another worker meanwhile.
            worker = id;
            tokio::time::sleep(DRAIN_POLL).await;
        },
        Action::Undrain { worker, scope } => {
            let path = scope.path(&["admin", "peers", &worker, "undrain"]);
            api.call(Method::POST, &path, None).await
        }
        Action::Leave => {
            api.call(Method::DELETE, "dnt/_node", None).await?;
            Ok(json!({"status": "left"}))
        }
    }
}

fn change(text: &str) -> Result<(String, Value), &'static str> {
    // An identity group in a key has a `=` of its own.
    let split = match text.split_once('=') {
        Some((key, _)) if map_entry(key).is_some() => text.rsplit_once('='),
        split => split,
    };
    let (key, value) = split.ok_or("write KEY=VALUE")?;
    let value = match value {
        "" => Value::Null,
        value => serde_json::from_str(value).unwrap_or_else(|_| value.into()),
    };
    Ok((key.to_owned(), value))
}

/// The map and the entry that a key such as `weights.WORKER` names.
fn map_entry(key: &str) -> Option<(&str, &str)> {
    let maps = ["weights", "expected_workers_by_group"];
    let name = key.trim_start_matches("scalability.");
    name.split_once('.').filter(|(map, _)| maps.contains(map))
}

fn patch(changes: Vec<(String, Value)>) -> Value {
    let mut patch = Map::new();
    for (key, value) in changes {
        let Some((map, entry)) = map_entry(&key) else {
            patch.insert(key, value);
            continue;
        };
        match patch.get_mut(map).and_then(Value::as_object_mut) {
            Some(entries) => entries.insert(entry.to_owned(), value),
            None => patch.insert(map.to_owned(), json!({entry: value})),
        };
    }
    patch.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_become_one_patch() {
        let changes = [
            "lb-policy=random",
            "max_retries=",
            "weights.A=3",
            "weights.B=",
            "scalability.expected_workers_by_group.model=Qwen2.5=4",
        ];
        let expected = json!({
            "lb-policy": "random",
            "max_retries": null,
            "weights": {"A": 3, "B": null},
            "expected_workers_by_group": {"model=Qwen2.5": 4},
        });
        assert_eq!(
            patch(changes.map(|it| change(it).unwrap()).into()),
            expected
        );
    }
}
