//! The limits that keys and teams both have, as flags and in words.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use otela_common::scalars;
use otela_common::tenants::TokenBudget;
use otela_controlplane::store::KeyTerms;
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(clap::Args, Serialize)]
pub(super) struct Limits {
    /// A model that the key or team may use; repeatable [default: all]
    #[arg(long = "model", alias = "models", value_name = "MODEL", value_delimiter = ',', value_parser = trimmed)]
    pub(super) models: Option<Vec<String>>,
    /// How many requests a second the key or team may send
    #[arg(long)]
    pub(super) rate: Option<f64>,
    /// How many requests may arrive at once under --rate [default: a second's worth]
    #[arg(long)]
    pub(super) burst: Option<NonZeroU32>,
    /// How many requests may be open or queued at once
    #[arg(long)]
    pub(super) concurrency: Option<NonZeroU32>,
    /// How many tokens may be used in each minute, hour, day or month, such as 2000000/day
    #[arg(long, value_name = "TOKENS/PERIOD", value_parser = budget)]
    pub(super) token_budget: Option<TokenBudget>,
    /// Requests with a higher priority leave the queue first [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    pub(super) priority: Option<i32>,
}

#[derive(clap::Args)]
pub(super) struct Changes<T: clap::Args> {
    /// A new name
    #[arg(long, value_parser = trimmed)]
    name: Option<String>,
    #[command(flatten)]
    terms: T,
    /// Remove the value of this flag, such as rate; repeatable
    #[arg(long, value_name = "FLAG", value_delimiter = ',')]
    clear: Vec<String>,
}

impl<T: clap::Args + Serialize> Changes<T> {
    pub(super) fn fields(&self) -> Result<Value> {
        fields(&self.terms, self.name.as_deref(), &self.clear)
    }
}

pub(super) fn trimmed(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}

fn budget(text: &str) -> Result<TokenBudget, String> {
    let remedy = "write tokens, a slash, and minute, hour, day or month, such as 2000000/day";
    let (tokens, per) = text.split_once('/').ok_or(remedy)?;
    Ok(TokenBudget {
        tokens: scalars::whole(tokens.trim(), 1, TokenBudget::MOST)?,
        per: serde_json::from_value(json!(per.trim())).map_err(|_| remedy)?,
    })
}

/// The fields of a request: those of `flags` that were given, and null for each of `cleared`.
pub(super) fn fields(
    flags: &impl Serialize,
    name: Option<&str>,
    cleared: &[String],
) -> Result<Value> {
    let mut fields: Map<String, Value> = serde_json::from_value(json!(flags))?;
    fields.insert("name".to_owned(), json!(name));
    fields.retain(|_, value| !value.is_null());
    for flag in cleared {
        let field = if flag == "model" {
            "models".to_owned()
        } else {
            flag.replace('-', "_")
        };
        ensure!(
            fields
                .insert(field, Value::Null)
                .is_none_or(|it| it.is_null()),
            "--{flag} is both given and cleared"
        );
    }
    ensure!(
        !fields.is_empty(),
        "nothing to change; --help lists what can be"
    );
    Ok(fields.into())
}

/// The terms of a key, or those of a team with its cache group.
pub(super) fn in_words(terms: KeyTerms, cache_group: Option<String>) -> String {
    let models = terms.models.filter(|it| !it.is_empty());
    let phrases = [
        terms.team.map(|it| format!("team {it}")),
        models.map(|it| format!("models {}", it.join(", "))),
        terms.rate.map(|it| format!("{it} a second")),
        terms.burst.map(|it| format!("burst {it}")),
        terms.concurrency.map(|it| format!("{it} at once")),
        (terms.token_budget).map(|it| format!("{} tokens each {}", it.tokens, it.per.name())),
        terms.priority.map(|it| format!("priority {it}")),
        terms.expires_at.map(|it| format!("until {it}")),
        terms.wallet.map(|it| format!("wallet {it}")),
        cache_group.map(|it| format!("cache group {it}")),
    ];
    let given = phrases.into_iter().flatten();
    (given.reduce(|all, next| all + "; " + &next)).unwrap_or("none".to_owned())
}
