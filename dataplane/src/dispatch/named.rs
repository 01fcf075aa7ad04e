//! Turns the names and short IDs in a request into whole peer IDs.
//!
//! Whoever may read the table is told why a name fits no worker. Any other client can name only a
//! worker that serves it, and for that client every other name is unknown.

use otela_common::tenants::{Key, Models};
use otela_common::{NamedPeer, Pool, Snapshot, Unresolved, is_whole_peer_id};
use percent_encoding::percent_decode_str;

use super::context::Dispatcher;
use crate::auth::{Credential, Principal};
use crate::message::{LLM, Refusal, hints};

/// In one `X-Otela-Allowed-Peers`, beside any number of whole IDs.
const MAX_NAMES: usize = 256;

/// A client that may not read the table, and the service that it asks for.
#[derive(Clone, Copy)]
pub(super) struct Outsider<'a> {
    principal: &'a Principal,
    rules: Option<&'a Models>,
    service: &'a str,
}

impl Outsider<'_> {
    fn may_know(self, snapshot: &Snapshot, named: &NamedPeer) -> bool {
        let Self {
            principal, rules, ..
        } = self;
        let offered = snapshot.services.get(self.service);
        let Some((service, peer)) = offered.zip(snapshot.peers.get(&named.id)) else {
            return false;
        };
        let is_in = |pool: &Pool| {
            let found = (pool.connected).binary_search_by_key(&peer.key, |it| it.key);
            found.is_ok()
        };
        let rules = rules.filter(|it| self.service == LLM && principal.is_kept_from_any(it));
        let key = principal.key().filter(|key| key.models.is_some());
        let is_hidden = |model| rules.is_some_and(|it| principal.is_kept_from(it, model));
        let is_usable = |model| key.is_none_or(|it: &Key| it.allows(model)) && !is_hidden(model);
        // An alias may have led it to a model that its key does not list.
        let confined = principal.confined_to();
        let confined = confined.and_then(|it| str::from_utf8(it.strip_prefix(b"model=")?).ok());
        match confined {
            Some(model) => hints::pool_of(service, model).is_some_and(is_in),
            None if key.is_none() && rules.is_none() => is_in(&service.everyone),
            None => hints::models(service).any(|(model, pool)| is_in(pool) && is_usable(model)),
        }
    }
}

/// Runs `look` with the snapshot, and with the client unless that may read the table.
fn as_client<T>(
    dispatcher: &Dispatcher,
    principal: &Principal,
    service: &str,
    look: impl FnOnce(&Snapshot, Option<Outsider<'_>>) -> T,
) -> T {
    let (auth, rules) = (&dispatcher.auth, dispatcher.auth.keys.models());
    let reads_table =
        matches!(principal.credential, Credential::Admin) || auth.config.serves_anonymous();
    let outsider = Outsider {
        principal,
        rules: rules.as_deref(),
        service,
    };
    look(
        &dispatcher.state.snapshot(),
        (!reads_table).then_some(outsider),
    )
}

fn worker<'s>(
    snapshot: &'s Snapshot,
    outsider: Option<Outsider<'_>>,
    text: &str,
) -> Result<&'s NamedPeer, Unresolved> {
    let found = snapshot.names.find_for_prompts(text);
    let Some(outsider) = outsider else {
        return found;
    };
    let is_told = |it: &&NamedPeer| it.is_known_by(text) && outsider.may_know(snapshot, it);
    found.ok().filter(is_told).ok_or(Unresolved::Unknown)
}

/// The whole ID for a path's `segment`. `service` is set if the request is for an engine.
pub(crate) async fn peer_in_path(
    dispatcher: &Dispatcher,
    principal: &Principal,
    service: Option<&str>,
    segment: &str,
) -> Result<String, Refusal> {
    // Only the whole table shows that a name is unique.
    dispatcher.state.wait_for_table(|it| !it.lacks_names).await;
    let text = percent_decode_str(segment).decode_utf8_lossy();
    let look = |snapshot: &Snapshot, outsider: Option<Outsider<'_>>| {
        let found = match (service, outsider) {
            (None, None) => snapshot.names.find(&text),
            _ => worker(snapshot, outsider, &text),
        };
        match (found, outsider) {
            (Ok(peer), _) => Ok(peer.whole.clone()),
            (Err(why), None) => Err(Refusal::unresolved_peer(&text, &why)),
            (Err(_), Some(_)) => Err(Refusal::unknown_worker(&text)),
        }
    };
    as_client(dispatcher, principal, service.unwrap_or_default(), look)
}

/// Whether `X-Otela-Allowed-Peers` has anything but whole IDs.
pub(super) fn has_names(list: &[u8]) -> bool {
    entries(list).any(|entry| !is_whole_peer_id(entry))
}

fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let entries = list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    entries.filter(|entry| !entry.is_empty())
}

/// That list in whole IDs, for a client of `service`.
pub(super) fn allowed_for(
    dispatcher: &Dispatcher,
    principal: &Principal,
    service: &str,
    list: &[u8],
) -> Result<Box<[u8]>, Refusal> {
    as_client(dispatcher, principal, service, |snapshot, outsider| {
        allowed(snapshot, outsider, list)
    })
}

/// A name that fits nobody is passed over like the ID of a worker that has gone, if any other is left.
pub(super) fn allowed(
    snapshot: &Snapshot,
    outsider: Option<Outsider<'_>>,
    list: &[u8],
) -> Result<Box<[u8]>, Refusal> {
    let (mut ids, names): (Vec<_>, Vec<_>) = entries(list).partition(|it| is_whole_peer_id(it));
    if names.len() > MAX_NAMES {
        return Err(Refusal::too_many_names(MAX_NAMES));
    }
    let mut unknown = None;
    for text in names.into_iter().map(String::from_utf8_lossy) {
        match worker(snapshot, outsider, &text) {
            Ok(peer) => ids.push(peer.whole.as_bytes()),
            Err(Unresolved::Unknown) => unknown = unknown.or(Some(text)),
            Err(why) => return Err(Refusal::unresolved_peer(&text, &why)),
        }
    }
    match unknown.filter(|_| ids.is_empty()) {
        Some(text) => Err(Refusal::none_named(&text)),
        None => Ok(ids.join(&b',').into()),
    }
}
