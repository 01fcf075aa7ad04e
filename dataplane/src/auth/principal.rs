//! Who has sent a request, and what a route demands of them.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use otela_common::tenants::{Key, Models};
use otela_common::{Service, client_of};

use super::keys::Lease;
use crate::message::http::{Known, RequestHeader};
use crate::message::scan::{self, Findings};
use crate::message::{Entry, Tenant, hints};
use crate::rt::Buf;

/// What a route demands of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Permission {
    /// Nothing, and no limit applies: a load balancer must always get its answer.
    Health,
    Nothing,
    /// Nothing, and the console's allowance is spent before the rate limit.
    Console,
    /// The admin token, unless anonymous callers are served. The API checks writes itself.
    Reading,
    /// A key.
    Forwarding,
    /// The admin token, on a node that forwards only for some.
    PeerApi,
}

/// What a client has proved.
#[derive(Clone, Default)]
pub(crate) enum Credential {
    #[default]
    Anonymous,
    Admin,
    Key(Rc<Lease>),
}

impl Credential {
    pub(crate) fn key(&self) -> Option<&Key> {
        self.lease().map(|lease| &**lease)
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        match self {
            Self::Key(lease) => Some(lease),
            _ => None,
        }
    }
}

/// Who is treated fairly: an API key, or else an address.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ClientId {
    Address(IpAddr),
    Key(u64),
}

/// The requests that may share an engine's cached prompts: a team's, or those of a key without one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CacheScope {
    /// A secret of the heads and their workers.
    pub(crate) id: u64,
    /// Its head has no client with another.
    pub(crate) is_the_only_one: bool,
}

impl CacheScope {
    /// Reads what [`put`](Self::put) writes.
    fn parse(text: &[u8]) -> Option<Self> {
        let digits = text.strip_suffix(b" only");
        Some(Self {
            id: str::from_utf8(digits.unwrap_or(text)).ok()?.parse().ok()?,
            is_the_only_one: digits.is_some(),
        })
    }

    pub(crate) fn put(self, out: &mut Buf) {
        let mut digits = itoa::Buffer::new();
        let end: &[u8] = match self.is_the_only_one {
            true => b" only\r\n",
            false => b"\r\n",
        };
        let id = digits.format(self.id).as_bytes();
        out.put_all(&[b"X-Otela-Cache-Scope: ", id, end]);
    }
}

/// The sender of a request, as far as this node knows it.
#[derive(Clone, Default)]
pub(crate) struct Principal {
    /// Always anonymous for a request that came over a link.
    pub(crate) credential: Credential,
    /// Whose stored responses it may see. Without one, everyone's.
    pub(crate) tenant: Option<Tenant>,
    pub(crate) cache: Option<CacheScope>,
    /// The only identity group that its key lets this request reach.
    pub(super) confined: OnceCell<Box<str>>,
}

impl Principal {
    /// A client of this node's own port.
    pub(super) fn client(credential: Credential, cache: Option<CacheScope>) -> Self {
        Self {
            tenant: credential.key().map(|key| Tenant(key.tenant)),
            credential,
            cache,
            confined: OnceCell::new(),
        }
    }

    /// A dispatcher's client, of whom only the request's `header` tells.
    pub(crate) fn dispatched(header: &RequestHeader) -> Self {
        let hex = header
            .field(Known::Tenant)
            .and_then(|hex| str::from_utf8(hex).ok());
        let tenant = hex.and_then(|hex| u64::from_str_radix(hex, 16).ok());
        Self {
            tenant: tenant.map(Tenant),
            cache: header.field(Known::CacheScope).and_then(CacheScope::parse),
            ..Self::default()
        }
    }

    pub(crate) fn key(&self) -> Option<&Key> {
        self.credential.key()
    }

    /// The same sender, whose request is routed to `model` whatever it names.
    pub(crate) fn confined_to_model(&self, model: &str) -> Self {
        Self {
            confined: OnceCell::from(format!("model={model}").into_boxed_str()),
            ..self.clone()
        }
    }

    /// Whether some private model does not exist for it.
    pub(crate) fn is_kept_from_any(&self, models: &Models) -> bool {
        !matches!(self.credential, Credential::Admin)
            && models.hides_any(self.key().and_then(Key::team_id))
    }

    /// Whether this one does not.
    pub(crate) fn is_kept_from(&self, models: &Models, model: &str) -> bool {
        self.is_kept_from_any(models) && models.hides(model, self.key().and_then(Key::team_id))
    }

    /// The models and aliases that it may ask for and that a worker serves or a fleet has
    /// `declared`, each with its longest context. An alias has the shortest of its targets'.
    pub(crate) fn usable_models<'a>(
        &self,
        service: Option<&'a Service>,
        declared: impl Iterator<Item = &'a str>,
        rules: Option<&'a Models>,
    ) -> BTreeMap<&'a str, u32> {
        let exists = |model: &str| !rules.is_some_and(|rules| self.is_kept_from(rules, model));
        let pools = service.into_iter().flat_map(hints::models);
        let mut served = BTreeMap::from_iter(declared.map(|id| (id, 0)));
        served.extend(pools.map(|(id, pool)| (id, pool.longest_context)));
        served.retain(|model, _| exists(model));
        let mut usable = served.clone();
        for (alias, terms) in rules.into_iter().flat_map(Models::aliases) {
            let targets = terms.targets.iter().filter(|target| target.weight > 0);
            let own = terms.targets.is_empty().then_some(alias);
            let targets = targets.map(|target| target.model.as_str()).chain(own);
            let shortest = targets.filter_map(|model| served.get(model)).min();
            let fallback = || {
                terms
                    .fallbacks
                    .iter()
                    .find_map(|it| served.get(it.as_str()))
            };
            match shortest.or_else(fallback).filter(|_| exists(alias)) {
                Some(context) => usable.insert(alias, *context),
                None => usable.remove(alias),
            };
        }
        usable.retain(|model, _| self.key().is_none_or(|key| key.allows(model)));
        usable
    }

    /// The same for all whose prompts may share a cached prefix, on heads and on workers; zero
    /// without a key.
    pub(crate) fn cache_scope(&self) -> u64 {
        self.cache.map_or(0, |scope| scope.id)
    }

    pub(crate) fn confined_to(&self) -> Option<&[u8]> {
        self.confined.get().map(|group| group.as_bytes())
    }

    /// The key and value of its confinement or of `X-Otela-Identity-Group`, which is matched
    /// instead of the body.
    pub(crate) fn named_group<'a>(
        &'a self,
        header: &'a RequestHeader,
    ) -> Option<(&'a [u8], &'a [u8])> {
        let group = self.confined_to().or(header.field(Known::IdentityGroup))?;
        let at = memchr::memchr(b'=', group)?;
        Some((&group[..at], &group[at + 1..]))
    }

    /// `entry` is its request's.
    pub(crate) fn id(&self, entry: Option<&Entry>) -> ClientId {
        let address = entry.map_or(Ipv4Addr::UNSPECIFIED.into(), |entry| entry.client);
        match self.key() {
            Some(key) => ClientId::Key(key.tenant),
            None => ClientId::Address(client_of(address)),
        }
    }

    /// Fills empty `findings` with what a request of this sender has under each of `keys`.
    pub(crate) fn scan<'a>(
        &self,
        findings: &mut Findings<'a>,
        keys: &[String],
        header: &RequestHeader,
        (body, query): (&'a [u8], &str),
    ) {
        let content_type = header.field(Known::ContentType).unwrap_or_default();
        scan::find_into(findings, keys, content_type, body, query);
        if let Some((key, value)) = self.named_group(header) {
            findings.0 = scan::only(keys, key, value);
        }
    }
}
