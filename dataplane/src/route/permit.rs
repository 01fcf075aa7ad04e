//! What a request's credential lets it do, once its route and its body are known.

use std::sync::Arc;
use std::time::Instant;

use otela_common::{Origin, Peer};
use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use super::dispatch::{CANDIDATE_CHECK_INTERVAL, CANDIDATE_PATIENCE, Constraints};
use super::inference;
use super::need::Need;
use super::refusal::Refusal;
use super::request::{Request, Trace};
use super::table::{LLM, Rest};
use crate::fault::Fault;
use crate::guard::{AccessPolicy, Guarding, Key, Pass};
use crate::http::Known;
use crate::rt;
use crate::scan::{self, Value};
use crate::shard::Shard;

/// The level at which a dispatcher's word about its client is believed.
const TRUSTED: u8 = 2;
/// What can follow `/v1/responses/` and is no response's ID.
const RESPONSE_ACTIONS: [&str; 3] = ["", "compact", "input_tokens"];

/// Checks a request for an engine where it enters the mesh, and ties it to its model if its key has
/// a list.
pub(super) fn confine(
    guarding: &Guarding,
    request: &Request,
    service: &str,
    rest: Rest<'_>,
) -> Result<(), Refusal> {
    let Trace::Entered { confined, pass, .. } = &request.trace else {
        return Ok(());
    };
    let (head, path) = (&request.head, rest.path());
    let is_keyed_response = pass.key().is_some() && is_about_responses(path);
    if is_keyed_response && !has_clear_response_ids(request, rest) {
        return Err(Refusal::unknown_response());
    }
    if is_keyed_response {
        inference::check_chosen_id(&request.body)?;
    }
    // A node that serves anonymous callers looks at their tokens only if it makes a difference.
    let unless_admin = |refusal| {
        if guarding.is_admin(head) {
            Ok(())
        } else {
            Err(refusal)
        }
    };
    let only_infers = service == LLM && !matches!(pass, Pass::Admin);
    if only_infers {
        inference::check_route(head, path, &guarding.engine_routes).or_else(unless_admin)?;
    }
    let is_stored = || request.body.is_empty() && request.names_response(rest).is_some();
    if let Some(key) = pass
        .key()
        .filter(|key| !key.terms.models.is_empty() && !is_stored())
    {
        let model = model_of(request, rest, key);
        let model = model.ok_or_else(|| Refusal::model_not_allowed(&key.terms.models))?;
        confined.get_or_init(|| format!("model={model}").into());
    }
    if only_infers {
        inference::check_fields(head, &request.body).or_else(unless_admin)?;
    }
    Ok(())
}

/// The request's model, if the key allows it wherever it is named. An engine reads the body, so a
/// body that names none is refused: another parser might find one there.
fn model_of(request: &Request, rest: Rest<'_>, key: &Key) -> Option<String> {
    let content_type = request.head.field(Known::ContentType).unwrap_or_default();
    let in_body = scan::sole("model", content_type, &request.body, "");
    let in_query = scan::sole("model", b"", b"", rest.query());
    let in_header = match request.named_group() {
        Some((b"model", model)) => Value::text(model),
        Some(_) => Value::Other,
        None => Value::Absent,
    };
    if in_body == Value::Absent && !request.body.is_empty() {
        return None;
    }
    let named = [&in_header, &in_body, &in_query].into_iter();
    let mut named = named.filter(|value| **value != Value::Absent).peekable();
    let model = named.peek()?.as_str()?.to_owned();
    let is_allowed = |value: &Value| value.as_str().is_some_and(|model| key.allows(model));
    named.all(is_allowed).then_some(model)
}

/// Whether an engine could take this path for its Responses API, however it is spelt.
fn is_about_responses(path: &str) -> bool {
    let path: SmallVec<[u8; 64]> = percent_decode_str(path).collect();
    let segments = path.split(|byte| matches!(byte, b'/' | b'\\' | b';'));
    let mut follows_version = true;
    segments
        .filter(|segment| !matches!(segment, [] | [b'.']))
        .any(|segment| {
            std::mem::replace(&mut follows_version, segment.eq_ignore_ascii_case(b"v1"))
                && segment.eq_ignore_ascii_case(b"responses")
        })
}

/// Whether we read the same IDs as any engine would. Only those can be checked against their owner.
fn has_clear_response_ids(request: &Request, rest: Rest<'_>) -> bool {
    let Some(segment) = rest.after_responses() else {
        return false;
    };
    let previous = request.previous_response();
    let has_plain_path = match RESPONSE_ACTIONS.contains(&segment) {
        true => {
            rest.path().trim_end_matches('/').rsplit('/').count()
                == 3 + usize::from(!segment.is_empty())
        }
        false => segment.starts_with("resp_") && previous.is_none(),
    };
    has_plain_path
        && scan::is_utf_8(&request.body)
        && !request.head.is_websocket
        && previous.is_none_or(|id| id.starts_with(b"resp_"))
}

/// `X-Otela-Trust` holds also where a client names its worker, which may be this node.
pub(super) fn check_trust(request: &Request, worker: Option<&Arc<Peer>>) -> Result<(), Refusal> {
    let level = Constraints::of(&request.head)?.trust;
    match worker.map_or(0, |peer| u32::from(peer.trust)) < level {
        true => Err(Refusal::untrusted(level)),
        false => Ok(()),
    }
}

/// The HTTP port has checked its own callers; this is for those who come over the mesh.
pub(super) fn admit_to_api(
    shard: &Shard,
    request: &Request,
    rest: Rest<'_>,
) -> Result<(), Refusal> {
    let is_private =
        shard.shared.config.guarding.hides_api_from_mesh() && Need::of_api(rest) == Need::Reading;
    match is_private && !matches!(request.pass(), Pass::Admin) {
        true => Err(Refusal::private_api()),
        false => Ok(()),
    }
}

/// Applies this node's access policy to a request for one of its engines.
pub(super) async fn admit_to_engine(shard: &Shard, request: &Request) -> Result<(), Refusal> {
    let policy = &shard.shared.config.guarding.access;
    if *policy == AccessPolicy::Any || matches!(request.pass(), Pass::Admin) {
        return Ok(());
    }
    // A link can open a moment before this node has read its dispatcher's record.
    let give_up = Instant::now() + CANDIDATE_PATIENCE;
    while let Trace::Dispatched { .. } = request.trace
        && with_dispatcher(shard, request, |_| ()).is_none()
        && Instant::now() < give_up
    {
        Box::pin(rt::sleep(CANDIDATE_CHECK_INTERVAL)).await;
    }
    let dispatcher = with_dispatcher(shard, request, |peer| peer.wallet.clone()).flatten();
    let wallets = client_wallet(shard, request)
        .into_iter()
        .chain(dispatcher.as_deref());
    policy
        .judge(&SmallVec::<[_; 2]>::from_iter(wallets))
        .map_err(|denial| match &request.trace {
            // A head that does not know the reason would take it for a failure of this worker.
            Trace::Dispatched { terms, .. } if !terms.knows_denials => Refusal::denied(denial),
            _ => Fault::Denied(denial).into(),
        })
}

/// The client's wallet, if this node has learnt it itself or trusts the dispatcher that names it.
pub(super) fn client_wallet<'a>(shard: &Shard, request: &'a Request) -> Option<&'a str> {
    if let Trace::Entered { .. } = request.trace {
        return request.key()?.terms.wallet.as_deref();
    }
    let named = str::from_utf8(request.head.field(Known::ClientWallet)?).ok()?;
    with_dispatcher(shard, request, |peer| peer.trust >= TRUSTED)?.then_some(named)
}

fn with_dispatcher<T>(shard: &Shard, request: &Request, read: impl Fn(&Peer) -> T) -> Option<T> {
    let id = match (&request.trace, request.origin) {
        (Trace::Dispatched { .. }, Origin::Mesh(id)) => id,
        // This node is the head of those to whom it has given a key.
        _ => request.key().map(|_| shard.own_id)?,
    };
    shard
        .current()
        .snapshot
        .peers
        .get(&id)
        .map(|peer| read(peer))
}
