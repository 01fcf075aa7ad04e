//! What a field's name means to us. Every field of every message is looked up here.

/// The request fields that we read. Apart from `ContentType`, the sessions and `Subprotocols`, none
/// is passed on unless the sender writes it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Known {
    Host,
    ContentType,
    ContentEncoding,
    Authorization,
    ApiKey,
    ForwardedFor,
    RequestId,
    Fallback,
    IdentityGroup,
    Trust,
    AllowedPeers,
    Race,
    SessionId,
    /// The session as a coding agent names it.
    AgentSession,
    ClientWallet,
    Tenant,
    CacheScope,
    Timing,
    Subprotocols,
    PreflightHeaders,
    /// Not a value, but the name of a field that is meant for a router.
    ForRouter,
}

impl Known {
    pub(super) const COUNT: usize = Self::ForRouter as usize + 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Known(Known),
    Connection,
    ContentLength,
    TransferEncoding,
    Upgrade,
    Expect,
    Date,
    /// A worker's word to its dispatcher, on how long it has had the request.
    Held,
    /// Where an SDK looks for a request's ID. A client's is passed on, and a reply gets ours.
    SdkRequestId,
    /// Meant for one hop, or only ours to write.
    Dropped,
    Other,
}

const NAMES: &[(&str, Kind)] = &[
    ("content-type", Kind::Known(Known::ContentType)),
    ("content-length", Kind::ContentLength),
    ("host", Kind::Known(Known::Host)),
    ("date", Kind::Date),
    ("connection", Kind::Connection),
    ("authorization", Kind::Known(Known::Authorization)),
    ("x-otela-held", Kind::Held),
    ("content-encoding", Kind::Known(Known::ContentEncoding)),
    ("x-api-key", Kind::Known(Known::ApiKey)),
    ("x-forwarded-for", Kind::Known(Known::ForwardedFor)),
    ("x-otela-request-id", Kind::Known(Known::RequestId)),
    ("x-otela-fallback", Kind::Known(Known::Fallback)),
    ("x-otela-identity-group", Kind::Known(Known::IdentityGroup)),
    ("x-otela-trust", Kind::Known(Known::Trust)),
    ("x-otela-allowed-peers", Kind::Known(Known::AllowedPeers)),
    ("x-otela-race", Kind::Known(Known::Race)),
    ("x-otela-client-wallet", Kind::Known(Known::ClientWallet)),
    ("x-otela-tenant", Kind::Known(Known::Tenant)),
    ("x-otela-cache-scope", Kind::Known(Known::CacheScope)),
    ("x-otela-timing", Kind::Known(Known::Timing)),
    ("x-session-id", Kind::Known(Known::SessionId)),
    ("x-claude-code-session-id", Kind::Known(Known::AgentSession)),
    ("x-session-affinity", Kind::Known(Known::AgentSession)),
    ("sec-websocket-protocol", Kind::Known(Known::Subprotocols)),
    (
        "access-control-request-headers",
        Kind::Known(Known::PreflightHeaders),
    ),
    ("transfer-encoding", Kind::TransferEncoding),
    ("upgrade", Kind::Upgrade),
    ("expect", Kind::Expect),
    ("x-request-id", Kind::SdkRequestId),
    ("request-id", Kind::SdkRequestId),
    ("keep-alive", Kind::Dropped),
    ("te", Kind::Dropped),
    ("trailer", Kind::Dropped),
    ("proxy-connection", Kind::Dropped),
    ("proxy-authenticate", Kind::Dropped),
    ("proxy-authorization", Kind::Dropped),
    ("http2-settings", Kind::Dropped),
    ("api-key", Kind::Dropped),
    ("x-otela-key-hash", Kind::Dropped),
    ("x-computing-node", Kind::Dropped),
    ("x-accel-buffering", Kind::Dropped),
    ("ocf-version", Kind::Dropped),
    ("access-control-allow-origin", Kind::Dropped),
    ("access-control-allow-credentials", Kind::Dropped),
    ("access-control-allow-methods", Kind::Dropped),
    ("access-control-expose-headers", Kind::Dropped),
    ("access-control-allow-headers", Kind::Dropped),
];

const LONGEST_NAME: usize = 32;
/// Set in a byte of a name, it makes a capital small, and makes nothing else into a letter, a
/// digit or a dash.
const SMALL: u64 = u64::from_ne_bytes([0x20; 8]);

/// The first and the last eight bytes of a name, in small letters.
const fn ends(name: &[u8]) -> [u64; 2] {
    if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
        return [
            u64::from_ne_bytes(*first) | SMALL,
            u64::from_ne_bytes(*last) | SMALL,
        ];
    }
    let (mut word, mut rest) = (0, name);
    while let [byte, after @ ..] = rest {
        (word, rest) = (word << 8 | *byte as u64, after);
    }
    [word | SMALL, 0]
}

/// For each length, a bit for each of the `NAMES` that have it; and the [`ends`] of each name.
static INDEX: ([u64; LONGEST_NAME + 1], [[u64; 2]; NAMES.len()]) = {
    let (mut by_length, mut all_ends, mut at) = ([0; LONGEST_NAME + 1], [[0; 2]; NAMES.len()], 0);
    while at < NAMES.len() {
        by_length[NAMES[at].0.len()] |= 1 << at;
        all_ends[at] = ends(NAMES[at].0.as_bytes());
        at += 1;
    }
    (by_length, all_ends)
};

/// The positions of the bits that are set.
fn positions(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let at = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        at
    })
}

/// `name` must be a token.
#[inline(always)]
pub(super) fn kind_of(name: &[u8]) -> Kind {
    let (by_length, all_ends) = &INDEX;
    let Some(as_long) = by_length.get(name.len()) else {
        return Kind::Other;
    };
    let own_ends = ends(name);
    let is_it = |at: &usize| {
        all_ends[*at] == own_ends
            && (name.len() <= 16 || name.eq_ignore_ascii_case(NAMES[*at].0.as_bytes()))
    };
    match (positions(*as_long).find(is_it), name) {
        (Some(at), _) => NAMES[at].1,
        // Some servers read `_` as `-`.
        (None, [b'x' | b'X', b'-' | b'_', rest @ ..])
            if after_any_case(rest, "otela").is_some() && name.contains(&b'_') =>
        {
            Kind::Dropped
        }
        _ => Kind::Other,
    }
}

/// What follows `start` in `text`, in whatever case it is written there.
#[inline]
pub(crate) fn after_any_case<'a>(text: &'a [u8], start: &str) -> Option<&'a [u8]> {
    let (first, rest) = text.split_at_checked(start.len())?;
    // Nearly all that differ do so in their first or their last letter.
    let is_alike =
        |a: Option<&u8>, b: Option<&u8>| a.zip(b).is_none_or(|(a, b)| (a ^ b) & !0x20 == 0);
    let start = start.as_bytes();
    (is_alike(first.first(), start.first())
        && is_alike(first.last(), start.last())
        && first.eq_ignore_ascii_case(start))
    .then_some(rest)
}

/// A list of the starts of names, of which only those with the right first letter are tried.
pub(crate) struct Starts {
    starts: &'static [&'static str],
    by_letter: [u64; 32],
}

impl Starts {
    pub(crate) const fn new(starts: &'static [&'static str]) -> Self {
        let (mut by_letter, mut at) = ([0; 32], 0);
        while at < starts.len() {
            by_letter[starts[at].as_bytes()[0] as usize % 32] |= 1 << at;
            at += 1;
        }
        Self { starts, by_letter }
    }

    /// Whether `name` has one of them, in any case.
    #[inline]
    pub(crate) fn cover(&self, name: &[u8]) -> bool {
        let alike = name
            .first()
            .map_or(0, |it| self.by_letter[*it as usize % 32]);
        positions(alike).any(|at| after_any_case(name, self.starts[at]).is_some())
    }
}

/// What follows the `X-` of a name that has one.
#[inline]
pub(super) fn extension(name: &[u8]) -> Option<&[u8]> {
    match name {
        [b'x' | b'X', b'-', rest @ ..] => Some(rest),
        _ => None,
    }
}

/// Whether it is a field that a router sets. With the last of them, SGLang would read another body
/// than the one that was checked.
#[inline]
pub(super) fn is_for_router(name: &[u8]) -> bool {
    static EXTENSIONS: Starts =
        Starts::new(&["data-parallel-rank", "override-", "body-compressed"]);
    extension(name).is_some_and(|rest| EXTENSIONS.cover(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_known_in_any_case_and_with_no_byte_changed() {
        let is_token =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
        for (name, kind) in NAMES {
            assert_eq!(kind_of(name.to_uppercase().as_bytes()), *kind, "{name}");
            for (at, byte) in
                (0..name.len()).flat_map(|at| (0..128).filter(is_token).map(move |it| (at, it)))
            {
                let mut changed = name.as_bytes().to_vec();
                changed[at] = byte;
                let changed = String::from_utf8(changed).unwrap().to_lowercase();
                let listed = NAMES.iter().find(|it| it.0 == changed).map(|it| it.1);
                let is_disguised =
                    changed.contains('_') && changed.replace('_', "-").starts_with("x-otela");
                let expected = listed.or(is_disguised.then_some(Kind::Dropped));
                assert_eq!(
                    kind_of(changed.as_bytes()),
                    expected.unwrap_or(Kind::Other),
                    "{changed}"
                );
            }
        }
    }
}
