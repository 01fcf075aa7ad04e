//! What a client is told when a check fails.

use std::time::Duration;

use otela_common::FOREIGN_ORIGIN;

use super::rate::RateLimit;
use crate::message::Refusal;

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

    pub(super) fn bad_token() -> Self {
        let hint = format!("ask for a key; {HOW_TO_GET_A_KEY}");
        Self::new(401, "invalid_api_key", "invalid or revoked token", hint)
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

    pub(super) fn key_is_spent(rate: RateLimit, wait: Duration) -> Self {
        let hint = format!("this key may send {} requests a second", rate.per_second);
        Self::new(429, "key_rate_exceeded", "rate limit exceeded", hint)
            .retry_after(wait.as_secs_f64().ceil().max(1.0))
    }

    pub(super) fn key_is_full(most: u32) -> Self {
        let hint = format!("this key may have {most} open at once");
        Self::new(
            429,
            "key_concurrency_exceeded",
            "too many concurrent requests",
            hint,
        )
        .retry_after("1")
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
