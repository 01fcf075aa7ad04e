//! Keeps this node's credentials from the next hop, wherever a client has put them.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use percent_encoding::percent_decode_str;

use super::{Guarding, KEY_PREFIX, tokens};
use crate::http::RequestHead;

/// Shorter values are not hashed, or a query of many would take the thread's time.
const SHORTEST_TOKEN: usize = 8;

static ANY_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(KEY_PREFIX));

pub(super) fn credentials(head: &mut RequestHead, guarding: &Guarding) {
    head.withhold(&ANY_KEY);
    let Some((path, query)) = head.target().split_once('?') else {
        return;
    };
    let holds_one = |pair: &&str| {
        let value = pair.split_once('=').map_or(*pair, |(_, value)| value);
        let value: Vec<u8> = percent_decode_str(value).collect();
        ANY_KEY.find(&value).is_some()
            || (value.len() >= SHORTEST_TOKEN && guarding.is_admin_token(&value))
            || (guarding.verifies_tokens && tokens(head).any(|token| token == value))
    };
    let (held, kept): (Vec<_>, Vec<_>) = query.split('&').partition(holds_one);
    if !held.is_empty() {
        let mark = if kept.is_empty() { "" } else { "?" };
        head.set_target(&[path, mark, &kept.join("&")].concat());
    }
}
