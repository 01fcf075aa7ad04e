//! What a client's headers demand of a worker.

use otela_common::Tier;

use crate::http::{Known, RequestHead};
use crate::responses::Owner;
use crate::route::Refusal;

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Constraints<'a> {
    /// The loosest tier that is acceptable.
    pub(crate) fallback: Tier,
    /// Peer IDs, separated by commas.
    pub(super) allowed_peers: Option<&'a [u8]>,
    pub(in crate::route) trust: u32,
    /// The worker that made the response that the request refers to. No other will do.
    pub(super) owner: Option<Owner>,
}

impl<'a> Constraints<'a> {
    pub(crate) const NONE: Self = Self {
        fallback: Tier::Exact,
        allowed_peers: None,
        trust: 0,
        owner: None,
    };

    pub(in crate::route) fn of(head: &'a RequestHead) -> Result<Self, Refusal> {
        let fallback = match head.field(Known::Fallback) {
            Some(b"1") => Tier::Wildcard,
            Some(b"2") => Tier::CatchAll,
            _ => Tier::Exact,
        };
        Ok(Self {
            fallback,
            allowed_peers: head.field(Known::AllowedPeers),
            // Ignoring a level that we cannot read would send the request where its client forbade.
            trust: head
                .field(Known::Trust)
                .map_or(Some(0), highest_level)
                .ok_or_else(Refusal::invalid_trust)?,
            owner: None,
        })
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
pub(super) fn number(head: &RequestHead, field: Known) -> Option<u32> {
    match head.field(field) {
        None | Some(b"") => Some(0),
        Some(text) => {
            let number: i64 = str::from_utf8(text).ok()?.parse().ok()?;
            Some(number.clamp(0, u32::MAX.into()) as u32)
        }
    }
}
