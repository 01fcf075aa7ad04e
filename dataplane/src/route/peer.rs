//! Sends a request to one given peer.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use otela_common::{Peer, PeerId, ticks};

use super::dispatch::InFlight;
use super::refusal::Refusal;
use super::request::Request;
use super::table::Rest;
use super::{permit, wait_for_table};
use crate::buf::Buf;
use crate::fault::Fault;
use crate::http::ReplyHead;
use crate::link::{self, Terms};
use crate::relay::Source;
use crate::shard::Shard;

pub(super) async fn ask(
    shard: &Rc<Shard>,
    peer: &Arc<Peer>,
    head: Buf,
    body: &[u8],
    group: &[u8],
    terms: Terms,
) -> Result<(ReplyHead, Source), Fault> {
    let session = link::to_peer(shard, peer).await?;
    let mut stream = session.open(&head, group, terms)?;
    drop(head);
    let reply = stream.ask(body).await?;
    Ok((reply, Source::Worker(stream)))
}

/// For `/v1/p2p` and `/v1/p2p-service`: no choice and no retry. A call of the peer's API is no load.
pub(super) async fn forward(
    shard: &Rc<Shard>,
    request: &Request,
    id: &str,
    service: Option<&str>,
    rest: Rest<'_>,
) -> Result<((ReplyHead, Source), Option<InFlight>), Refusal> {
    let peer_id: PeerId = id.parse().map_err(|_| Refusal::invalid_peer(id))?;
    wait_for_table(shard, |snapshot| snapshot.peers.contains_key(&peer_id)).await;
    let (peer, at_most_once) = {
        let snapshot = &shard.current().snapshot;
        let peer = snapshot.peers.get(&peer_id).cloned();
        let hint = "this node is not connected to it; GET /v1/dnt/table lists the peers";
        let peer = peer.ok_or_else(|| Refusal::peer_unreachable(id, hint))?;
        (peer, snapshot.routing.sends_once())
    };
    permit::check_trust(request, Some(&peer))?;
    let reaches_engine = service.is_some() || rest.0.starts_with("/v1/_service/");
    let in_flight =
        reaches_engine.then(|| InFlight::unwatched(shard, &peer, ticks(Instant::now())));
    let terms = Terms {
        at_most_once,
        ..Terms::default()
    };
    let head = request.head_for_peer(shard, service, rest);
    let group = request.confined_to().unwrap_or_default();
    match ask(shard, &peer, head, &request.body, group, terms).await {
        Ok(begun) => Ok((begun, in_flight)),
        Err(fault @ (Fault::Unreachable | Fault::Broken | Fault::LinkLost)) => {
            Err(Refusal::peer_unreachable(id, fault))
        }
        Err(fault) => Err(fault.into()),
    }
}
