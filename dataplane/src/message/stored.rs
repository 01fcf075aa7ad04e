//! The IDs of the responses, videos and images that engines store.

use memchr::memmem;
use otela_common::short_digest;

use super::members::Members;

const MAX_ID_BYTES: usize = 256;

/// Whether a response's ID has the form that engines give it. Any other is a name that a client
/// chose, and that another client could guess.
pub(crate) fn is_generated_id(id: &[u8]) -> bool {
    id.starts_with(b"resp_")
}

/// Whether every engine reads this ID as we do, in a path and in a body.
pub(crate) fn is_plain_id(id: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    !id.is_empty() && id.iter().all(is_plain)
}

/// Stands for a key where the key must not go. Nothing of the key can be learnt from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tenant(pub(crate) u64);

/// A digest of a response's ID. The ID itself would let any worker that is asked read the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResponseKey(pub(crate) u64);

impl ResponseKey {
    pub(crate) fn of(id: &[u8]) -> Self {
        let label = if is_generated_id(id) { "" } else { "name:" };
        Self(short_digest(label, id))
    }

    /// For a video or an image, whose IDs have no common form.
    pub(crate) fn of_media(id: &[u8]) -> Self {
        Self(short_digest("media:", id))
    }

    /// Where a key's own responses are filed, so that another key does not find them.
    pub(crate) fn within(self, tenant: Option<Tenant>) -> Self {
        Self(self.0 ^ tenant.map_or(0, |tenant| tenant.0))
    }
}

/// What a reply says that its engine has stored.
pub(crate) struct Made {
    pub(crate) id: String,
    pub(crate) key: ResponseKey,
    /// It is a response, and its ID is not a generated one.
    pub(crate) is_named: bool,
    /// Whose it is.
    pub(crate) tenant: Option<Tenant>,
}

impl Made {
    /// What a worker files when it gives up on this background response, so that a head can ask
    /// about that as it asks about a response.
    pub(crate) fn given_up(&self) -> ResponseKey {
        ResponseKey(!self.key.within(self.tenant).0)
    }
}

/// Finds a response's own `id` in a reply that arrives in pieces, or for media the first `id`.
pub(crate) struct IdFinder {
    search: Search,
    tenant: Option<Tenant>,
}

enum Search {
    Response(Members),
    /// The end of what has been searched.
    Media(Vec<u8>),
}

impl IdFinder {
    pub(crate) fn new(tenant: Option<Tenant>, is_media: bool) -> Box<Self> {
        let search = match is_media {
            true => Search::Media(Vec::new()),
            false => Search::Response(Members::default()),
        };
        Box::new(Self { search, tenant })
    }

    pub(crate) fn feed(&mut self, mut piece: &[u8]) -> Option<Made> {
        let (key, is_named, id) = match &mut self.search {
            Search::Response(members) => {
                let mut members = std::iter::from_fn(|| members.next(&mut piece));
                let id = members.find_map(|member| member.text("id"))?;
                let bytes = id.as_bytes();
                (ResponseKey::of(bytes), !is_generated_id(bytes), id)
            }
            Search::Media(tail) => {
                let id = first_id(tail, piece)?;
                (ResponseKey::of_media(id.as_bytes()), false, id)
            }
        };
        Some(Made {
            id,
            key,
            is_named,
            tenant: self.tenant,
        })
    }
}

fn first_id(tail: &mut Vec<u8>, piece: &[u8]) -> Option<String> {
    tail.extend_from_slice(piece);
    let found = memmem::find_iter(tail, b"\"id\"").find_map(|at| {
        let value = tail[at + 4..].trim_ascii_start().strip_prefix(b":")?;
        let id = value.trim_ascii_start().strip_prefix(b"\"")?;
        let id = &id[..id.iter().take(MAX_ID_BYTES).position(|b| *b == b'"')?];
        Some(String::from_utf8_lossy(id).into_owned())
    });
    *tail = tail[tail.len().saturating_sub(2 * MAX_ID_BYTES)..].to_vec();
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::splits;

    #[test]
    fn the_id_is_found_wherever_the_reply_is_split_and_not_in_its_text() {
        let reply = br#"{"output":[{"id":"msg_1","text":"\"id\":\"resp_0\""}],
            "previous_response_id":"resp_1", "metadata":{"id":"resp_3"}, "id" : "resp_2"}"#;
        for pieces in splits(reply) {
            for (is_media, id) in [(false, "resp_2"), (true, "msg_1")] {
                let mut finder = IdFinder::new(None, is_media);
                let found = pieces.iter().find_map(|piece| finder.feed(piece));
                assert_eq!(found.unwrap().id, id);
            }
        }
    }

    #[test]
    fn keys_are_the_same_in_every_release() {
        let keys = [ResponseKey::of(b"resp_1"), ResponseKey::of(b"job-92")];
        assert_eq!(
            keys.map(|key| key.0),
            [0x7a8b_abb8_a116_71df, 0xa61a_2b48_183a_4b20]
        );
    }
}
