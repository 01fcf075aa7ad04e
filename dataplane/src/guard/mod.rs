//! Who may ask for what. A client is checked here after its head is read, and before its body is.

mod access;
mod address;
mod keys;
mod rate;
mod refusals;
mod verified;

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Instant;

pub use access::AccessPolicy;
pub(crate) use access::Denial;
pub(crate) use address::client_ip;
pub use keys::{ApiKey, KEY_PREFIX, Keyring};
pub(crate) use keys::{Key, Lease, Tenant};
use memchr::memmem::Finder;
use otela_common::{client_of, ticks};
pub use rate::RateLimit;
pub(crate) use rate::RateTable;
use sha2::{Digest as _, Sha256};
pub(crate) use verified::Verified;

use crate::http::{Known, RequestHead, after_any_case, key_in_subprotocols};
use crate::route::{Need, Refusal};
use crate::shard::Shard;

type Digest = [u8; 32];

/// What a node demands of those who call it. The default demands nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Guarding {
    /// The API keys, if clients need one.
    pub keys: Option<Keyring>,
    /// Clients need a token, and the control plane is asked about those that are no API key.
    pub verifies_tokens: bool,
    /// Without keys or tokens, forward only for the admin.
    pub refuses_anonymous: bool,
    /// The SHA-256 of the admin token, which passes every check but the rate limit.
    pub admin_token_sha256: Option<[u8; 32]>,
    /// For each client address.
    pub rate_limit: Option<RateLimit>,
    /// Whose requests this node's engines take.
    pub access: AccessPolicy,
}

impl Guarding {
    /// Whether clients need a credential. The API then needs the admin token.
    pub fn knows_clients(&self) -> bool {
        self.keys.is_some() || self.verifies_tokens
    }

    /// Whether anything is forwarded only for those who show a credential. A worker with an access
    /// policy is among these, or anyone could borrow its wallet to reach its neighbours.
    pub fn needs_credentials(&self) -> bool {
        self.knows_clients() || self.refuses_anonymous || self.access != AccessPolicy::Any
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
    static ANY_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(KEY_PREFIX));
    if shard.shared.config.guarding.keys.is_some() {
        head.withhold(&ANY_KEY);
    }
    match check(shard, head, client)? {
        Checked::Passed(pass) => Ok(pass),
        Checked::Unknown => Box::pin(verify(shard, head)).await,
    }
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
        Need::Reading => guarding.knows_clients(),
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
        let keyring = guarding.keys.as_ref().filter(|_| need == Need::Forwarding);
        if let Some(key) = keyring.and_then(|keyring| keyring.find(&digest)) {
            return Ok(Checked::Passed(Pass::Key(Lease::take(key, now)?)));
        }
    }
    match (need, tokens(head).next()) {
        (Need::Forwarding, _) if !guarding.knows_clients() => {
            Err(match guarding.access.judge(&[]) {
                Err(denial) => Refusal::denied(denial),
                Ok(()) => Refusal::anonymous(),
            })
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
