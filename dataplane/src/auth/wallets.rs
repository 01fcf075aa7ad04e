//! Which wallets stand behind a request, and whether this node's engines take it.

use std::time::Instant;

use otela_common::{Origin, Peer, PeerId};
use smallvec::SmallVec;

use super::access::AccessPolicy;
use super::context::Auth;
use super::principal::{Credential, Principal};
use crate::message::http::Known;
use crate::message::{Denial, Request};
use crate::rt;
use crate::state::{TABLE_CHECK_INTERVAL, TABLE_PATIENCE};

/// The level at which a dispatcher's word about its client is believed.
pub(crate) const TRUSTED: u8 = 2;

/// Applies this node's access policy to a request for one of its engines.
pub(crate) async fn admit_to_engine(
    auth: &Auth,
    request: &Request,
    principal: &Principal,
) -> Result<(), Denial> {
    let policy = &auth.config.access;
    if *policy == AccessPolicy::Any || matches!(principal.credential, Credential::Admin) {
        return Ok(());
    }
    // A link can open a moment before this node has read its dispatcher's record.
    let give_up = Instant::now() + TABLE_PATIENCE;
    while request.entry.is_none()
        && with_dispatcher(auth, request, principal, |_| ()).is_none()
        && Instant::now() < give_up
    {
        Box::pin(rt::sleep(TABLE_CHECK_INTERVAL)).await;
    }
    let dispatcher =
        with_dispatcher(auth, request, principal, |peer| peer.wallet.clone()).flatten();
    let wallets = client_wallet(auth, request, principal)
        .into_iter()
        .chain(dispatcher.as_deref());
    policy.judge(&SmallVec::<[_; 2]>::from_iter(wallets))
}

/// Whether that policy takes a dispatcher's own requests, or believes it about its clients.
pub(crate) async fn admits_dispatcher(auth: &Auth, id: PeerId) -> bool {
    let policy = &auth.config.access;
    if *policy == AccessPolicy::Any || id == auth.state.own_id {
        return true;
    }
    let give_up = Instant::now() + TABLE_PATIENCE;
    while !auth.state.snapshot().peers.contains_key(&id) && Instant::now() < give_up {
        rt::sleep(TABLE_CHECK_INTERVAL).await;
    }
    let snapshot = auth.state.snapshot();
    let peer = snapshot.peers.get(&id);
    peer.is_some_and(|peer| peer.trust >= TRUSTED || policy.admits(peer.wallet.as_deref()))
}

/// The client's wallet, if this node has learnt it itself or trusts the dispatcher that names it.
pub(crate) fn client_wallet<'a>(
    auth: &Auth,
    request: &'a Request,
    principal: &'a Principal,
) -> Option<&'a str> {
    if request.entry.is_some() {
        return principal.key()?.terms.wallet.as_deref();
    }
    let named = str::from_utf8(request.header.field(Known::ClientWallet)?).ok()?;
    with_dispatcher(auth, request, principal, |peer| peer.trust >= TRUSTED)?.then_some(named)
}

fn with_dispatcher<T>(
    auth: &Auth,
    request: &Request,
    principal: &Principal,
    read: impl Fn(&Peer) -> T,
) -> Option<T> {
    let id = match (&request.entry, request.origin) {
        (None, Origin::Mesh(id)) => id,
        // This node is the head of those to whom it has given a key.
        _ => principal.key().map(|_| auth.state.own_id)?,
    };
    auth.state.snapshot().peers.get(&id).map(|peer| read(peer))
}
