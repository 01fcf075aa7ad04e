//! The fields by which browsers and sign-on proxies say who a client is. They stop at the first
//! node, since a worker's operator could act as the client with them.

use super::fields::after_any_case;

/// The starts of their names, after `X-`.
const EXTENSIONS: &[&str] = &[
    "access-token",
    "amz-security-token",
    "amzn-oidc-",
    "auth-",
    "authentik-",
    "csrf",
    "forwarded-access-token",
    "forwarded-authorization",
    "forwarded-client-cert",
    "forwarded-email",
    "forwarded-groups",
    "forwarded-id-token",
    "forwarded-preferred-username",
    "forwarded-user",
    "goog-api-key",
    "goog-authenticated-user-",
    "goog-iap-",
    "id-token",
    "jwt-assertion",
    "ms-client-principal",
    "ms-token-",
    "original-authorization",
    "pomerium-",
    "refresh-token",
    "userinfo",
    "vouch-",
    "webauth-",
    "xsrf",
];

const OTHERS: &[&str] = &[
    "cf-access-",
    "cookie",
    "oidc_",
    "remote-email",
    "remote-groups",
    "remote-name",
    "remote-user",
    "tailscale-user-",
    "teleport-jwt-",
];

pub(super) fn is_credential(name: &str) -> bool {
    let (rest, starts) = match after_any_case(name.as_bytes(), "x-") {
        Some(rest) => (rest, EXTENSIONS),
        None => (name.as_bytes(), OTHERS),
    };
    let first = rest.first().map(u8::to_ascii_lowercase);
    let is_start =
        |start: &&str| start.bytes().next() == first && after_any_case(rest, start).is_some();
    starts.iter().any(is_start)
}
