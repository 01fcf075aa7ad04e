//! What a worker's reply may say. The client takes it for the head's own word, so it must not reach
//! beyond its request: to the head's other pages, a proxy in front, or the next request.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::message::http::{Field, MAX_FORWARDED_FIELDS, ReplyHeader, Starts, after_any_case};

/// Rewriting an engine's header can lengthen it a little.
const MAX_HEADER_BYTES: usize = ReplyHeader::MAX_BYTES + (4 << 10);
/// A page gets an origin of its own, so that its scripts cannot read the console's token.
const SANDBOX: &[u8] =
    b"Content-Security-Policy: sandbox allow-scripts allow-forms allow-downloads\r\n";
/// Starts of the names of fields that speak for the whole site, or give orders to a proxy.
static SITE_FIELDS: Starts = Starts::new(&[
    "access-control-",
    "alt-svc",
    "clear-site-data",
    "public-key-pins",
    "report-to",
    "service-worker-allowed",
    "set-cookie",
    "strict-transport-security",
    "x-accel-",
    "x-lighttpd-",
    "x-sendfile",
]);

/// `header` is one that this node wrote, which has the field only in this form.
pub(super) fn asks_upgrade(header: &[u8]) -> bool {
    static FIELD: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(b"\nUpgrade: websocket\r"));
    header.starts_with(b"GET ") && FIELD.find(header).is_some()
}

/// The header that the client is to see, or `None` if the reply counts as broken.
pub(super) fn reply(bytes: &[u8], may_upgrade: bool) -> Option<ReplyHeader> {
    let bytes = Some(bytes).filter(|bytes| bytes.len() <= MAX_HEADER_BYTES)?;
    let mut is_data = None;
    let keeps = |status: u16, field: &Field<'_>| {
        let is_named = |name: &str| field.name.eq_ignore_ascii_case(name.as_bytes());
        if is_named("content-type") {
            is_data = Some(is_data != Some(false) && is_data_type(field.value));
            return true;
        }
        !(SITE_FIELDS.cover(field.name)
            || is_named("nel")
            || (status / 100 == 3 && is_named("location") && leaves_the_site(field.value)))
    };
    let (mut header, length) =
        ReplyHeader::parse_within(bytes, MAX_FORWARDED_FIELDS, keeps).ok()??;
    // After a 101 the worker would be given whatever the client's connection carries next.
    if length < bytes.len() || header.is_interim() || (header.status == 101 && !may_upgrade) {
        return None;
    }
    if is_data != Some(true) {
        header.text.put(SANDBOX);
    }
    Some(header)
}

/// Whether no browser would run it. Of a list of types, a browser takes the last.
fn is_data_type(value: &[u8]) -> bool {
    let rest = after_any_case(value, "application/json")
        .or_else(|| after_any_case(value, "text/event-stream"));
    rest.is_some_and(|rest| matches!(rest, [] | [b';', ..]) && !rest.contains(&b','))
}

/// Clients follow a redirect with the prompt, and many with `x-api-key` too.
fn leaves_the_site(location: &[u8]) -> bool {
    let location = location.trim_ascii();
    let first_segment = location.split(|byte| b"/?#".contains(byte)).next();
    // Browsers skip tabs, and take a backslash for a slash.
    location.starts_with(b"//")
        || location.iter().any(|byte| matches!(byte, b'\t' | b'\\'))
        || first_segment.is_some_and(|segment| segment.contains(&b':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vetted(status: u16, fields: &str) -> String {
        let header = format!("HTTP/1.1 {status} X\r\n{fields}\r\n\r\n");
        let text = reply(header.as_bytes(), false).unwrap().text.to_vec();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn whatever_a_browser_might_run_is_sandboxed() {
        for (fields, is_sandboxed) in [
            ("content-type: application/json", false),
            ("Content-Type: text/event-stream; charset=utf-8", false),
            ("Content-Type: application/json;a=b, text/html", true),
            ("Content-Type: application/json+xml", true),
            ("Content-Type: a/b\r\nContent-Type: application/json", true),
            ("Content-Type: image/svg+xml", true),
            ("Server: x", true),
        ] {
            let text = vetted(200, fields);
            assert_eq!(text.contains("sandbox"), is_sandboxed, "{fields}");
        }
    }

    #[test]
    fn a_redirect_stays_on_the_site() {
        let is_kept = |to| vetted(307, &format!("Location: {to}")).contains("Location");
        for to in ["/a?next=http://b", "a/b:c", "?a"] {
            assert!(is_kept(to), "{to}");
        }
        for to in [
            "http://a.test",
            "//a.test",
            "/\\a.test",
            "/\t/a.test",
            "a:b",
        ] {
            assert!(!is_kept(to), "{to}");
        }
    }
}
