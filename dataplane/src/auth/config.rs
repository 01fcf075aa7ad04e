//! What a node demands of its callers, and where they put their tokens.

use otela_common::Origins;
use otela_common::api::Access;
use otela_common::tenants::{RateLimit, Tenants};
use sha2::{Digest as _, Sha256};

use super::access::AccessPolicy;
use super::inference::EngineRoutes;
use super::principal::Permission;
use crate::message::http::{Known, RequestHeader, after_any_case, key_in_subprotocols};

/// What a node demands of those who call it. The default demands nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuthConfig {
    /// The API's paths that need no credential. One with a `{` stands for all that start like it.
    pub open_paths: Vec<(String, Access)>,
    /// The API keys, teams and model rules. Clients need a key from the moment that they are in force.
    pub tenants: Tenants,
    /// Clients need a token, and the control plane is asked about those that are no API key.
    pub verifies_tokens: bool,
    /// Even before there are keys or tokens, serve only the admin.
    pub refuses_anonymous: bool,
    /// The mesh's members may read the API although anonymous callers may not, until there are
    /// keys.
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

impl AuthConfig {
    fn knows_clients(&self) -> bool {
        self.tenants.is_in_force() || self.verifies_tokens
    }

    /// Whether callers without a credential may read the API, and forward unless `access` says no.
    pub fn serves_anonymous(&self) -> bool {
        !self.refuses_anonymous && !self.knows_clients()
    }

    /// Whether anything is forwarded only for those who show a credential. A worker with an access
    /// policy is among these, or anyone could borrow its wallet to reach its neighbours.
    pub(super) fn needs_credentials(&self) -> bool {
        !self.serves_anonymous() || self.access != AccessPolicy::Any
    }

    pub(crate) fn permission_for_api(&self, path: &str) -> Permission {
        let is_meant = |open: &str| match open.split_once('{') {
            Some((start, _)) => path.starts_with(start),
            None => path == open,
        };
        match self.open_paths.iter().find(|(open, _)| is_meant(open)) {
            Some((_, Access::Health)) => Permission::Health,
            Some((_, Access::Open)) => Permission::Nothing,
            Some((_, Access::Console)) => Permission::Console,
            _ => Permission::Reading,
        }
    }

    pub(crate) fn hides_api_from_mesh(&self) -> bool {
        self.knows_clients() || (self.refuses_anonymous && !self.shows_api_to_mesh)
    }

    pub(crate) fn is_admin(&self, header: &RequestHeader) -> bool {
        tokens(header).any(|token| self.is_admin_token(token))
    }

    /// Digests are compared, so the time taken says nothing about the token.
    pub(super) fn is_admin_token(&self, token: &[u8]) -> bool {
        self.admin_token_sha256 == Some(Sha256::digest(token).into())
    }
}

pub(super) fn tokens(header: &RequestHeader) -> impl Iterator<Item = &[u8]> {
    let authorization = header.field(Known::Authorization);
    let bearer = authorization.and_then(|value| after_any_case(value, "bearer "));
    let offered = header
        .field(Known::Subprotocols)
        .and_then(key_in_subprotocols);
    let all = [bearer, header.field(Known::ApiKey), offered]
        .into_iter()
        .flatten();
    all.map(<[u8]>::trim_ascii)
        .filter(|token| !token.is_empty())
}
