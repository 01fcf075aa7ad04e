//! What a client is told when a check fails.

use std::time::{Duration, Instant};

use otela_common::tenants::{Excess, Key};
use otela_common::{FOREIGN_ORIGIN, ticks};

use crate::message::Refusal;
use crate::rt;

/// SDKs take a longer `Retry-After` for a mistake, and send the request again at once.
const LONGEST_SDK_WAIT: Duration = Duration::from_secs(60);
const HOW_TO_GET_A_KEY: &str =
    "this endpoint's operator makes one with `otela keys create --name NAME`";

impl Refusal {
    pub(super) fn no_token() -> Self {
        let hint = format!(
            "send your API key as Authorization: Bearer KEY, or as x-api-key; {HOW_TO_GET_A_KEY}"
        );
        Self::new(
            401,
            "missing_api_key",
            "invalid or missing bearer token",
            hint,
        )
    }

    pub(crate) fn bad_token() -> Self {
        let hint = format!("ask for a key; {HOW_TO_GET_A_KEY}");
        Self::new(401, "invalid_api_key", "invalid or revoked token", hint)
    }

    pub(super) fn expired_key() -> Self {
        let hint = "it has reached its expires_at, or was rotated; ask this endpoint's operator";
        Self::new(401, "invalid_api_key", "this key has expired", hint)
    }

    pub(super) fn foreign_origin() -> Self {
        let (error, hint) = FOREIGN_ORIGIN;
        Self::new(403, "origin_not_allowed", error, hint)
    }

    pub(super) fn no_admin_token() -> Self {
        let hint = "an API key is not enough here: send Authorization: Bearer with \
                    security.admin_token, or with the content of admin-token in the node's config folder";
        Self::new(
            401,
            "invalid_admin_token",
            "invalid or missing admin token",
            hint,
        )
    }

    pub(crate) fn private_api() -> Self {
        let hint = "call that node's own HTTP port with its admin token";
        Self::new(
            403,
            "invalid_admin_token",
            "not allowed over the mesh",
            hint,
        )
    }

    pub(super) fn unverifiable() -> Self {
        let hint = "the service at security.auth_url gave no verdict";
        Self::new(
            503,
            "auth_unavailable",
            "the token cannot be checked now",
            hint,
        )
        .retry_after("1")
    }

    pub(super) fn rate_limited() -> Self {
        let hint = "your address has reached security.rate_limit";
        Self::new(429, "rate_limit_exceeded", "rate limit exceeded", hint).retry_after("1")
    }

    /// `whose` counts among the key's accounts, so one is its team. The fields are OpenAI's.
    #[cold]
    pub(crate) fn beyond_limit(key: &Key, whose: usize, excess: Excess) -> Self {
        let Some((account, quota)) = key.accounts().nth(whose) else {
            return Self::bad_token();
        };
        let left = account.left(quota, ticks(Instant::now()), rt::unix_time().as_secs());
        let most_open = quota.concurrency.unwrap_or_default();
        let mut requests = (quota.rate.zip(left.requests)).map(|(rate, left)| (rate.burst, left));
        let (wait, code, error, limit) = match excess {
            Excess::Concurrency(wait) => {
                requests = Some((most_open, (0, wait)));
                let limit = format!("have {most_open} open at once");
                (
                    wait,
                    "key_concurrency_exceeded",
                    "too many concurrent requests",
                    limit,
                )
            }
            Excess::Rate(wait) => {
                requests = requests.map(|(burst, (_, reset))| (burst, (0, reset)));
                let rate = quota.rate.map_or(0.0, |rate| rate.per_second);
                let limit = format!("send {rate} requests a second");
                (wait, "key_rate_exceeded", "rate limit exceeded", limit)
            }
            Excess::Tokens(wait) => {
                let budget = quota.token_budget.map(|it| (it.tokens, it.per.name()));
                let (tokens, per) = budget.unwrap_or_default();
                let limit = format!(
                    "use {tokens} tokens each {per}, and open requests reserve their prompts and \
                     max_tokens"
                );
                (
                    wait,
                    "token_budget_exceeded",
                    "token budget exceeded",
                    limit,
                )
            }
        };
        let owner = ["this key", "this key's team"][whose.min(1)];
        let mut refusal = Self::new(429, code, error, format!("{owner} may {limit}"))
            .retry_after(wait.as_secs_f64().ceil().max(1.0))
            .with_field("retry-after-ms", wait.as_millis() + 1);
        let requests = requests.map(|(most, (left, reset))| (most.into(), (left.into(), reset)));
        // The clock may have moved on since the wait was found.
        let ends_then = matches!(excess, Excess::Tokens(_)) && wait.as_secs() > 0;
        let tokens =
            (left.tokens).map(|(left, reset)| (left, if ends_then { wait } else { reset }));
        let tokens = quota.token_budget.map(|it| it.tokens).zip(tokens);
        for (unit, figures) in [("requests", requests), ("tokens", tokens)] {
            if let Some((most, (left, reset))) = figures {
                let reset = format!("{}s", reset.as_millis() as f64 / 1000.0);
                refusal = refusal
                    .with_field(&format!("x-ratelimit-limit-{unit}"), most)
                    .with_field(&format!("x-ratelimit-remaining-{unit}"), left)
                    .with_field(&format!("x-ratelimit-reset-{unit}"), reset);
            }
        }
        match matches!(excess, Excess::Tokens(_)) && wait > LONGEST_SDK_WAIT {
            true => refusal.not_to_be_retried(),
            false => refusal,
        }
    }

    pub(crate) fn unmetered_background() -> Self {
        let error = "a key with a token budget cannot send a background request to a given worker";
        Self::new(400, "field_not_allowed", error, "send it to /v1/responses")
    }

    pub(crate) fn model_not_allowed(models: &[String]) -> Self {
        let hint = format!("the request's model must be one of: {}", models.join(", "));
        Self::new(
            403,
            "model_not_allowed",
            "this key may not use that model",
            hint,
        )
    }
}
