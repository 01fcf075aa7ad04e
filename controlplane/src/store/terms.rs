//! What an operator says of a key, a team or a model, and which of it is valid.
//!
//! A misspelt limit would be no limit, so unknown fields are refused.

use std::num::NonZeroU32;

use otela_common::tenants::{KEY_PREFIX, Limits, ModelTerms, Quota, RateLimit, TokenBudget};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{Result, StoreError};
use super::time::Time;

const MAX_NAME_CHARS: usize = 128;
const MAX_MODEL_CHARS: usize = 256;
const MAX_LISTED: usize = 1024;
const MAX_TARGETS: usize = 16;
const MAX_PRIORITY: u32 = 1000;
const RATES: std::ops::RangeInclusive<f64> = 0.001..=1e9;

/// A key's name and limits. In a change, null clears a field and one that is left out stays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyTerms {
    /// Needed for a new key, and unlike any other that is not revoked.
    #[serde(default)]
    pub name: String,
    /// A team's name or ID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    /// All, unless some are listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    /// Requests a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// How many of those may come at once; a second's worth unless it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub burst: Option<NonZeroU32>,
    /// Requests that are open or queued.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub concurrency: Option<NonZeroU32>,
    /// Prompt and completion tokens together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_budget: Option<TokenBudget>,
    /// Under overload, a higher one goes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// From then on the key is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// The wallet that workers' access control sees.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wallet: Option<String>,
}

/// A team's name, and the limits of its keys together. They mean what a key's do.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamTerms {
    #[serde(default)]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub burst: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u32>)]
    pub concurrency: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_budget: Option<TokenBudget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Teams with the same one share the engines' prefix caches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_group: Option<String>,
}

impl KeyTerms {
    /// As requests are held to them.
    pub fn limits(&self) -> Limits {
        let rate = self.rate.map(|per_second| RateLimit {
            per_second,
            burst: self.burst.map_or(per_second.ceil() as u32, NonZeroU32::get),
        });
        Limits {
            models: self.models.clone().unwrap_or_default(),
            quota: Quota {
                rate,
                concurrency: self.concurrency.map(NonZeroU32::get),
                token_budget: self.token_budget,
            },
            priority: self.priority,
        }
    }

    /// The error names the first field that is not valid.
    pub fn check(&self) -> Result<()> {
        check_text("name", &self.name, MAX_NAME_CHARS)?;
        let models = self.models.as_deref().unwrap_or_default();
        check_models("models", models, MAX_LISTED)?;
        let fits = self.rate.is_none_or(|it| RATES.contains(&it));
        let remedy = "write requests a second, from 0.001 to 1000000000";
        ensure(fits, "rate", remedy)?;
        let fits = self.rate.is_some() || self.burst.is_none();
        ensure(fits, "burst", "it needs a rate")?;
        let fits =
            (self.token_budget).is_none_or(|it| (1..=TokenBudget::MOST).contains(&it.tokens));
        let remedy = format!("allow from 1 to {} tokens", TokenBudget::MOST);
        ensure(fits, "token_budget", remedy)?;
        let fits = (self.priority).is_none_or(|it| it.unsigned_abs() <= MAX_PRIORITY);
        let remedy = format!("write a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}");
        ensure(fits, "priority", remedy)?;
        let is_account = |text: &str| {
            text.len() <= 44 && bs58::decode(text).into_vec().is_ok_and(|it| it.len() == 32)
        };
        let is_valid = self.wallet.as_deref().is_none_or(is_account);
        ensure(
            is_valid,
            "wallet",
            "write a public key, as `otela wallet list` prints it",
        )
    }
}

impl TeamTerms {
    /// Those of a key with the same name and limits, which are checked and applied alike.
    pub fn as_key(&self) -> KeyTerms {
        KeyTerms {
            name: self.name.clone(),
            models: self.models.clone(),
            rate: self.rate,
            burst: self.burst,
            concurrency: self.concurrency,
            token_budget: self.token_budget,
            priority: self.priority,
            ..KeyTerms::default()
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.as_key().check()?;
        (self.cache_group.iter()).try_for_each(|it| check_text("cache_group", it, MAX_NAME_CHARS))
    }
}

pub(super) fn check_model(name: &str, terms: &ModelTerms) -> Result<()> {
    let targets = Vec::from_iter(terms.targets.iter().map(|it| it.model.clone()));
    check_text("alias", name, MAX_MODEL_CHARS)?;
    check_models("targets", &targets, MAX_TARGETS)?;
    check_models("fallbacks", &terms.fallbacks, MAX_TARGETS)?;
    ensure(
        terms.teams.len() <= MAX_LISTED,
        "teams",
        format!("list at most {MAX_LISTED}"),
    )?;
    let is_reached = targets.is_empty() || terms.targets.iter().any(|it| it.weight > 0);
    ensure(
        is_reached,
        "targets",
        "give one of them a weight above zero",
    )?;
    ensure(
        *terms != ModelTerms::default(),
        "targets",
        "give targets, fallbacks or teams; DELETE removes them all",
    )
}

fn ensure(holds: bool, field: &'static str, remedy: impl Into<String>) -> Result<()> {
    holds
        .then_some(())
        .ok_or_else(|| StoreError::Invalid(field, remedy.into()))
}

fn check_text(field: &'static str, text: &str, most: usize) -> Result<()> {
    let is_plain = (1..=most).contains(&text.chars().count()) && !text.contains(char::is_control);
    let remedy = format!("write one line of 1 to {most} characters, without a space at either end");
    ensure(is_plain && text == text.trim(), field, remedy)?;
    // It would be stored in clear, and shown in lists.
    ensure(
        !text.contains(KEY_PREFIX),
        field,
        format!("it cannot hold {KEY_PREFIX}"),
    )
}

fn check_models(field: &'static str, models: &[String], most: usize) -> Result<()> {
    ensure(models.len() <= most, field, format!("list at most {most}"))?;
    models
        .iter()
        .try_for_each(|it| check_text(field, it, MAX_MODEL_CHARS))
}

/// `terms` with the fields of `patch`, which has been read as a `T` already.
pub(super) fn patched<T>(terms: &T, patch: &serde_json::Map<String, serde_json::Value>) -> Result<T>
where
    T: Serialize + serde::de::DeserializeOwned,
{
    let mut fields = serde_json::to_value(terms)?;
    for (name, value) in patch {
        fields[name] = value.clone();
    }
    Ok(serde_json::from_value(fields)?)
}
