//! Keeps this node's credentials from the next hop, wherever a client has put them.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use otela_common::tenants::KEY_PREFIX;
use percent_encoding::percent_decode_str;

use super::config::{AuthConfig, tokens};
use crate::message::Subpath;
use crate::message::http::RequestHeader;

/// Shorter values are not hashed, or a query of many would take the thread's time.
const SHORTEST_TOKEN: usize = 8;

static ANY_KEY: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(KEY_PREFIX));

pub(super) fn credentials(header: &mut RequestHeader, config: &AuthConfig) {
    header.withhold(&ANY_KEY);
    if !header.has_query() {
        return;
    }
    let target = Subpath::new(header.target());
    let (path, query) = (target.path(), target.query());
    let holds_one = |pair: &&str| {
        let value = pair.split_once('=').map_or(*pair, |(_, value)| value);
        let value: Vec<u8> = percent_decode_str(value).collect();
        ANY_KEY.find(&value).is_some()
            || (value.len() >= SHORTEST_TOKEN && config.is_admin_token(&value))
            || (config.verifies_tokens && tokens(header).any(|token| token == value))
    };
    let (held, kept): (Vec<_>, Vec<_>) = query.split('&').partition(holds_one);
    if !held.is_empty() {
        let mark = if kept.is_empty() { "" } else { "?" };
        header.set_target(&[path, mark, &kept.join("&")].concat());
    }
}
