//! The IDs of the responses, videos and images that engines store.

use memchr::memmem;
use sha2::{Digest, Sha256};

const ID_PREFIX: &[u8] = b"resp_";
const MAX_ID_BYTES: usize = 256;

/// Stands for a key where the key must not go. Nothing of the key can be learnt from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tenant(pub(crate) u64);

/// A digest of a response's ID. The ID itself would let any worker that is asked read the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResponseKey(pub(crate) u64);

impl ResponseKey {
    /// `None` if `id` is not in OpenAI's form; such IDs are not tracked.
    pub(crate) fn of(id: &[u8]) -> Option<Self> {
        id.starts_with(ID_PREFIX).then(|| Self::digest(b"", id))
    }

    /// For a video or an image, whose IDs have no common form.
    pub(crate) fn of_media(id: &[u8]) -> Self {
        Self::digest(b"media:", id)
    }

    fn digest(label: &[u8], id: &[u8]) -> Self {
        let digest = Sha256::new_with_prefix(label).chain_update(id).finalize();
        Self(u64::from_be_bytes(std::array::from_fn(|at| digest[at])))
    }

    /// Where a key's own responses are filed, so that another key does not find them.
    pub(crate) fn within(self, tenant: Option<Tenant>) -> Self {
        Self(self.0 ^ tenant.map_or(0, |tenant| tenant.0))
    }
}

/// Finds the first `"id": "resp_…"` in a reply that arrives in pieces, or for media the first
/// `"id"`.
#[derive(Default)]
pub(crate) struct IdFinder {
    tail: Vec<u8>,
    is_media: bool,
    /// Whose response it is.
    pub(crate) tenant: Option<Tenant>,
}

impl IdFinder {
    pub(crate) fn new(tenant: Option<Tenant>, is_media: bool) -> Box<Self> {
        let tail = Vec::new();
        Box::new(Self {
            tail,
            is_media,
            tenant,
        })
    }

    pub(crate) fn feed(&mut self, piece: &[u8]) -> Option<ResponseKey> {
        self.tail.extend_from_slice(piece);
        let text = &self.tail[..];
        let found = memmem::find_iter(text, b"\"id\"").find_map(|at| {
            let value = text[at + 4..].trim_ascii_start().strip_prefix(b":")?;
            let id = value.trim_ascii_start().strip_prefix(b"\"")?;
            let id = &id[..id.iter().take(MAX_ID_BYTES).position(|b| *b == b'"')?];
            match self.is_media {
                true => Some(ResponseKey::of_media(id)),
                false => ResponseKey::of(id),
            }
        });
        self.tail = text[text.len().saturating_sub(2 * MAX_ID_BYTES)..].to_vec();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::splits;

    #[test]
    fn the_id_is_found_wherever_the_reply_is_split_and_not_in_its_text() {
        let reply = br#"{"output":[{"id":"msg_1","text":"\"id\":\"resp_0\""}],
            "previous_response_id":"resp_1", "id" : "resp_2","metadata":{"id":"resp_3"}}"#;
        for pieces in splits(reply) {
            let mut finder = IdFinder::default();
            let found = pieces.iter().find_map(|piece| finder.feed(piece));
            assert_eq!(found, ResponseKey::of(b"resp_2"));
        }
    }

    #[test]
    fn keys_are_the_same_in_every_release() {
        assert_eq!(
            ResponseKey::of(b"resp_1"),
            Some(ResponseKey(0x7a8b_abb8_a116_71df))
        );
    }
}
