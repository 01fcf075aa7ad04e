//! Who may ask for what. A client is checked here after its head is read, and before its body is.

mod access;
mod address;
mod keys;
mod rate;
mod refusals;
mod verified;
mod withhold;

use std::net::IpAddr;
use std::time::Instant;

pub use access::AccessPolicy;
pub(crate) use address::client_ip;
pub use keys::{ApiKey, KEY_PREFIX, Keyring};
pub(crate) use keys::{Key, Lease, Tenant};
use otela_common::{Origins, client_of, ticks};
pub use rate::RateLimit;
pub(crate) use rate::RateTable;
use sha2::{Digest as _, Sha256};
pub(crate) use verified::Verified;

use crate::http::{Known, RequestHead, after_any_case, key_in_subprotocols};
use crate::route::{EngineRoutes, Need, Refusal};
use crate::shard::Shard;

type Digest = [u8; 32];

/// What a node demands of those who call it. The default demands nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Guarding {
    /// The API keys. Clients need one from the moment that it is in force.
    pub keys: Keyring,
    /// Clients need a token, and the control plane is asked about those that are no API key.
    pub verifies_tokens: bool,
    /// Even before there are keys or tokens, serve only the admin.
    pub refuses_anonymous: bool,
    /// The mesh's members may read the API although anonymous callers may not, until there are keys.
    pub shows_api_to_mesh: bool,
    /// Set on a node that serves only its own machine: the web pages that may call it.
    pub origins: Option<Origins>,
    /// What clients may ask of an LLM engine, besides inference.
    pub engine_routes: EngineRoutes,
    /// The SHA-256 of the admin token, which passes every check but the rate limit.
    pub admin_token_sha256: Option<[u8; 32]>,
    /// For each client address.
    pub rate_limit: Option<RateLimit>,
    /// Whose requests this node's engines take.
    pub access: AccessPolicy,
}

impl Guarding {
    fn knows_clients(&self) -> bool {
        self.keys.is_in_force() || self.verifies_tokens
    }

    /// Whether callers without a credential may read the API, and forward unless `access` says no.
    pub fn serves_anonymous(&self) -> bool {
        !self.refuses_anonymous && !self.knows_clients()
    }

    /// Whether anything is forwarded only for those who show a credential. A worker with an access
    /// policy is among these, or anyone could borrow its wallet to reach its neighbours.
    fn needs_credentials(&self) -> bool {
        !self.serves_anonymous() || self.access != AccessPolicy::Any
    }

    pub(crate) fn hides_api_from_mesh(&self) -> bool {
        self.knows_clients() || (self.refuses_anonymous && !self.shows_api_to_mesh)
    }

    pub(crate) fn is_admin(&self, head: &RequestHead) -> bool {
        tokens(head).any(|token| self.is_admin_token(token))
    }

    /// Digests are compared, so the time taken says nothing about the token.
    fn is_admin_token(&self, token: &[u8]) -> bool {
        self.admin_token_sha256 == Some(Sha256::digest(token).into())
    }
}

/// What a client has proved.
#[derive(Default)]
pub(crate) enum Pass {
    #[default]
    Anonymous,
    Admin,
    Key(Lease),
}

impl Pass {
    pub(crate) fn key(&self) -> Option<&Key> {
        match self {
            Self::Key(lease) => Some(lease),
            _ => None,
        }
    }
}

pub(crate) async fn admit(
    shard: &Shard,
    head: &mut RequestHead,
    client: IpAddr,
) -> Result<Pass, Refusal> {
    let guarding = &shard.shared.config.guarding;
    if let Some(origins) = &guarding.origins
        && is_foreign(head, origins)
    {
        return Err(Refusal::foreign_origin());
    }
    withhold::credentials(head, guarding);
    match check(shard, head, client)? {
        Checked::Passed(pass) => Ok(pass),
        Checked::Unknown => Box::pin(verify(shard, head)).await,
    }
}

fn is_foreign(head: &RequestHead, origins: &Origins) -> bool {
    let field = |wanted: &[u8]| {
        let found = head
            .passed()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value)
    };
    let origin = field(b"origin");
    // A page names no origin when it loads an image or follows a link.
    let is_unnamed = origin.is_none() && field(b"sec-fetch-site") == Some(b"cross-site");
    (is_unnamed && Need::of(head) != Need::Nothing)
        || !origins.admit(head.field(Known::Host), origin)
}

async fn verify(shard: &Shard, head: &RequestHead) -> Result<Pass, Refusal> {
    let mut refusal = Refusal::bad_token();
    // A key of ours that was revoked is no business of another service.
    for token in tokens(head).filter(|token| !token.starts_with(KEY_PREFIX.as_bytes())) {
        match shard.verified.pass(shard, token).await {
            Err(other) if other != Refusal::bad_token() => refusal = other,
            Err(_) => {}
            passed => return passed,
        }
    }
    Err(refusal)
}

/// Where forwarding needs a credential, a caller without one has no use for more than the API reads.
pub(crate) fn body_limit(shard: &Shard, pass: &Pass) -> usize {
    let limit = shard.limits().max_request_bytes;
    match pass {
        Pass::Anonymous if shard.shared.config.guarding.needs_credentials() => limit.min(1 << 20),
        _ => limit,
    }
}

enum Checked {
    Passed(Pass),
    /// Only the control plane can tell.
    Unknown,
}

fn check(shard: &Shard, head: &RequestHead, client: IpAddr) -> Result<Checked, Refusal> {
    let (guarding, rates) = (&shard.shared.config.guarding, &shard.shared.rates);
    let anonymous = Ok(Checked::Passed(Pass::Anonymous));
    if rates.is_none() && !guarding.needs_credentials() {
        return anonymous;
    }
    let need = Need::of(head);
    let now = || ticks(Instant::now());
    if let Some(rates) = rates
        && need != Need::Health
        && !rates.admit(client_of(client), now)
    {
        return Err(Refusal::rate_limited());
    }
    let is_guarded = match need {
        Need::Health | Need::Nothing => false,
        Need::Reading => !guarding.serves_anonymous(),
        Need::Forwarding | Need::PeerApi => guarding.needs_credentials(),
    };
    if !is_guarded {
        return anonymous;
    }

    // Some clients fill one of the fields with a placeholder.
    for token in tokens(head) {
        // Digests are compared, so the time taken says nothing about a token.
        let digest: Digest = Sha256::digest(token).into();
        if guarding.admin_token_sha256 == Some(digest) {
            return Ok(Checked::Passed(Pass::Admin));
        }
        if need == Need::Forwarding
            && let Some(key) = guarding.keys.find(&digest)
        {
            return Ok(Checked::Passed(Pass::Key(Lease::take(key, now)?)));
        }
    }
    match (need, tokens(head).next()) {
        (Need::Forwarding, _) if guarding.serves_anonymous() => {
            let judged = guarding.access.judge(&[]);
            judged.map_err(Refusal::denied).and(anonymous)
        }
        (Need::Forwarding, None) => Err(Refusal::no_token()),
        (Need::Forwarding, Some(_)) if guarding.verifies_tokens => Ok(Checked::Unknown),
        (Need::Forwarding, Some(_)) => Err(Refusal::bad_token()),
        _ => Err(Refusal::no_admin_token()),
    }
}

fn tokens(head: &RequestHead) -> impl Iterator<Item = &[u8]> {
    let authorization = head.field(Known::Authorization);
    let bearer = authorization.and_then(|value| after_any_case(value, "bearer "));
    let offered = head
        .field(Known::Subprotocols)
        .and_then(key_in_subprotocols);
    let all = [bearer, head.field(Known::ApiKey), offered]
        .into_iter()
        .flatten();
    all.map(<[u8]>::trim_ascii)
        .filter(|token| !token.is_empty())
}
