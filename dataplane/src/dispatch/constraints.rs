//! What a client's headers demand of a worker.

use std::sync::Arc;

use otela_common::dialect::resume::Abilities;
use otela_common::{Peer, Tier};

use super::machine::Learnt;
use crate::auth::TRUSTED;
use crate::message::Refusal;
use crate::message::http::{Known, RequestHeader};
use crate::state::Owner;

#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct Constraints<'a> {
    /// The loosest tier that is acceptable.
    pub(crate) fallback: Tier,
    /// Separated by commas. Only whole peer IDs match, so names are replaced first.
    pub(super) allowed_peers: Option<&'a [u8]>,
    pub(super) trust: u32,
    /// The worker that made the response that the request refers to. No other will do.
    pub(super) owner: Option<Owner>,
    /// It only reads or cancels that response, so it waits for no slot.
    pub(super) is_read: bool,
    /// What its worker must be able to continue.
    pub(super) continues: Abilities,
    /// What its earlier attempts have shown.
    pub(super) learnt: Learnt,
}

impl<'a> Constraints<'a> {
    pub(super) fn of(header: &'a RequestHeader) -> Result<Self, Refusal> {
        let fallback = match header.field(Known::Fallback) {
            Some(b"1") => Tier::Wildcard,
            Some(b"2") => Tier::CatchAll,
            _ => Tier::Exact,
        };
        Ok(Self {
            fallback,
            allowed_peers: header.field(Known::AllowedPeers),
            // Ignoring a level that we cannot read would send the request where its client forbade.
            trust: header
                .field(Known::Trust)
                .map_or(Some(0), highest_level)
                .ok_or_else(Refusal::invalid_trust)?,
            ..Self::default()
        })
    }

    /// Whether it rules out some members whatever they offer. Anyone can reach trust level 1.
    pub(super) fn is_confined(&self) -> bool {
        self.trust >= u32::from(TRUSTED) || self.allowed_peers.is_some()
    }
}

/// Neither a client nor a gateway can lower what the other asks for.
fn highest_level(list: &[u8]) -> Option<u32> {
    str::from_utf8(list)
        .ok()?
        .split(',')
        .try_fold(0, |highest, level| {
            let level: u64 = level.trim().parse().ok()?;
            Some(highest.max(level.try_into().unwrap_or(u32::MAX)))
        })
}

/// Zero if the field is absent or not positive, and `None` if it is no number.
pub(super) fn number(header: &RequestHeader, field: Known) -> Option<u32> {
    match header.field(field) {
        None | Some(b"") => Some(0),
        Some(text) => {
            let number: i64 = str::from_utf8(text).ok()?.parse().ok()?;
            Some(number.clamp(0, u32::MAX.into()) as u32)
        }
    }
}

/// `X-Otela-Trust` holds also where a client names its worker, which may be this node.
pub(crate) fn check_trust(
    header: &RequestHeader,
    worker: Option<&Arc<Peer>>,
) -> Result<(), Refusal> {
    let level = Constraints::of(header)?.trust;
    match worker.map_or(0, |peer| u32::from(peer.trust)) < level {
        true => Err(Refusal::untrusted(level)),
        false => Ok(()),
    }
}
