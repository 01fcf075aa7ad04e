//! Checks a client of the HTTP port, after its request's header is read and before its body is.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use otela_common::tenants::KEY_PREFIX;
use otela_common::{Origins, client_of, ticks};
use sha2::{Digest as _, Sha256};

use super::config::{AuthConfig, tokens};
use super::keys::{Digest, Keys, Lease};
use super::principal::{CacheScope, Credential, Permission, Principal};
use super::rate::RateTable;
use super::verified::Verified;
use super::withhold;
use crate::message::Refusal;
use crate::message::http::{Known, RequestHeader};
use crate::state::State;

/// What one thread needs to check callers.
pub(crate) struct Auth {
    pub(super) state: Rc<State>,
    pub(crate) config: AuthConfig,
    pub(crate) keys: Rc<Keys>,
    /// Set if addresses have a rate limit.
    rates: Option<Arc<RateTable>>,
    verified: Verified,
}

impl Auth {
    pub(crate) fn new(
        state: Rc<State>,
        config: AuthConfig,
        rates: Option<Arc<RateTable>>,
    ) -> Rc<Self> {
        Rc::new(Self {
            state,
            keys: Keys::new(config.tenants.clone()),
            config,
            rates,
            verified: Verified::default(),
        })
    }

    /// The principal of a client that has proved `credential`.
    #[inline]
    pub(crate) fn principal(&self, credential: Credential) -> Principal {
        let scope = credential.key().map(|key| CacheScope {
            id: key.cache_scope,
            is_the_only_one: !self.config.verifies_tokens && self.config.tenants.has_one_scope(),
        });
        Principal::client(credential, scope)
    }
}

/// Refuses a foreign web page, and takes this node's credentials out of what is passed on.
/// `permission` is asked only about a request from another site.
pub(crate) fn screen(
    auth: &Auth,
    header: &mut RequestHeader,
    permission: impl Fn(&RequestHeader) -> Permission,
) -> Result<(), Refusal> {
    if let Some(origins) = &auth.config.origins
        && is_foreign(header, origins, permission)
    {
        return Err(Refusal::foreign_origin());
    }
    withhold::credentials(header, &auth.config);
    Ok(())
}

/// What the client at this address has proved, if that is enough for `permission`.
pub(crate) async fn authenticate(
    auth: &Auth,
    header: &RequestHeader,
    permission: Permission,
    client: IpAddr,
) -> Result<Credential, Refusal> {
    match check(auth, header, permission, client)? {
        Some(credential) => Ok(credential),
        None => Box::pin(verify(auth, header)).await,
    }
}

fn is_foreign(
    header: &RequestHeader,
    origins: &Origins,
    permission: impl Fn(&RequestHeader) -> Permission,
) -> bool {
    let origin = header.passed("origin");
    // A page names no origin when it loads an image or follows a link.
    let is_unnamed = origin.is_none() && header.passed("sec-fetch-site") == Some(b"cross-site");
    (is_unnamed
        && !matches!(
            permission(header),
            Permission::Nothing | Permission::Console
        ))
        || !origins.admit(header.field(Known::Host), origin)
}

async fn verify(auth: &Auth, header: &RequestHeader) -> Result<Credential, Refusal> {
    let mut refusal = Refusal::bad_token();
    let secret = auth.config.admin_token_sha256.unwrap_or_default();
    // A key of ours that was revoked is no business of another service.
    for token in tokens(header).filter(|token| !token.starts_with(KEY_PREFIX.as_bytes())) {
        match auth
            .verified
            .check(&auth.state.control, token, &secret)
            .await
        {
            Err(other) if other != Refusal::bad_token() => refusal = other,
            Err(_) => {}
            Ok(key) => return Lease::take(&auth.keys, key).map(Credential::Key),
        }
    }
    Err(refusal)
}

/// Where forwarding needs a credential, a caller without one has no use for more than the API
/// reads.
pub(crate) fn body_limit(auth: &Auth, credential: &Credential) -> usize {
    let limit = auth.state.limits.max_request_bytes;
    match credential {
        Credential::Anonymous if auth.config.needs_credentials() => limit.min(1 << 20),
        _ => limit,
    }
}

/// `None` if only the control plane can tell.
fn check(
    auth: &Auth,
    header: &RequestHeader,
    permission: Permission,
    client: IpAddr,
) -> Result<Option<Credential>, Refusal> {
    let (config, rates) = (&auth.config, &auth.rates);
    let anonymous = Ok(Some(Credential::Anonymous));
    if rates.is_none() && !config.needs_credentials() {
        return anonymous;
    }

    let now = || ticks(Instant::now());
    if let Some(rates) = rates
        && permission != Permission::Health
        && !(permission == Permission::Console && rates.console.admit(client_of(client), now))
        && !rates.requests.admit(client_of(client), now)
    {
        return Err(Refusal::rate_limited());
    }
    let is_guarded = match permission {
        Permission::Health | Permission::Nothing | Permission::Console => false,
        Permission::Reading => !config.serves_anonymous(),
        Permission::Forwarding | Permission::PeerApi => config.needs_credentials(),
    };
    if !is_guarded {
        return anonymous;
    }

    let leased = |key| Ok(Some(Credential::Key(Lease::take(&auth.keys, key)?)));
    let takes_keys = permission == Permission::Forwarding;
    // Some clients fill one of the fields with a placeholder.
    for token in tokens(header) {
        if takes_keys && let Some(key) = auth.keys.recall(token) {
            return leased(key);
        }
        // Digests are compared, so the time taken says nothing about a token.
        let digest: Digest = Sha256::digest(token).into();
        if config.admin_token_sha256 == Some(digest) {
            return Ok(Some(Credential::Admin));
        }
        if takes_keys && let Some(key) = auth.keys.find(token, &digest)? {
            return leased(key);
        }
    }
    match (permission, tokens(header).next()) {
        (Permission::Forwarding, _) if config.serves_anonymous() => {
            let judged = config.access.judge(&[]);
            judged.map_err(Refusal::denied).and(anonymous)
        }
        (Permission::Forwarding, None) => Err(Refusal::no_token()),
        (Permission::Forwarding, Some(_)) if config.verifies_tokens => Ok(None),
        (Permission::Forwarding, Some(_)) => Err(Refusal::bad_token()),
        _ => Err(Refusal::no_admin_token()),
    }
}
