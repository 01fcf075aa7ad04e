//! Sends a request to one given peer.

use std::rc::Rc;
use std::time::Instant;

use otela_common::{PeerId, ticks};

use super::constraints::check_trust;
use super::context::Dispatcher;
use super::in_flight::InFlight;
use crate::auth::Principal;
use crate::message::http::ReplyHeader;
use crate::message::{Fault, Refusal, Request, Subpath};
use crate::transport::link::SendOptions;
use crate::worker::Source;

/// For `/v1/p2p` and `/v1/p2p-service`: no choice and no retry. A call of the peer's API is no
/// load.
pub(crate) async fn forward(
    dispatcher: &Rc<Dispatcher>,
    request: &Request,
    principal: &Principal,
    id: &str,
    service: Option<&str>,
    rest: Subpath<'_>,
) -> Result<((ReplyHeader, Source), Option<Box<InFlight>>), Refusal> {
    let peer_id: PeerId = id.parse().map_err(|_| Refusal::invalid_peer(id))?;
    dispatcher
        .state
        .wait_for_table(|snapshot| snapshot.peers.contains_key(&peer_id))
        .await;
    let (peer, at_most_once) = {
        let snapshot = &dispatcher.state.snapshot();
        let peer = snapshot.peers.get(&peer_id).cloned();
        let hint = "this node is not connected to it; GET /v1/dnt/table lists the peers";
        let peer = peer.ok_or_else(|| Refusal::peer_unreachable(id, hint))?;
        (peer, snapshot.routing.sends_once())
    };
    check_trust(&request.header, Some(&peer))?;
    let reaches_engine = service.is_some() || rest.as_str().starts_with("/v1/_service/");
    let in_flight =
        reaches_engine.then(|| InFlight::unwatched(dispatcher, &peer, ticks(Instant::now())));
    let options = SendOptions {
        at_most_once,
        ..SendOptions::default()
    };
    let header = dispatcher.header_for_peer(request, principal, service, rest);
    let group = principal.confined_to().unwrap_or_default();
    match dispatcher
        .links
        .ask(&peer, header, request.body.edited(), group, options)
        .await
    {
        Ok((header, stream)) => Ok(((header, Source::Worker(stream)), in_flight)),
        Err(
            fault @ (Fault::Unreachable | Fault::LinkRefused | Fault::Broken | Fault::LinkLost),
        ) => Err(Refusal::peer_unreachable(id, fault)),
        Err(fault) => Err(fault.into()),
    }
}
