//! Which web pages may call a node that serves its own machine without a key.
//!
//! A browser lets any page send requests to loopback. It names that page in `Origin`, and a page
//! whose DNS name was pointed at loopback shows in `Host`.

use std::net::IpAddr;

/// What a caller is told whose request [`Origins::admit`] refuses.
pub const FOREIGN_ORIGIN: (&str, &str) = (
    "the request's Host or Origin is not local",
    "this node serves only its own machine; list that name in security.allowed_origins",
);

/// The origins and host names that are allowed besides the local ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origins(Vec<String>);

impl Origins {
    /// Adds `SCHEME://HOST[:PORT]`, or a bare host for all its origins. `false` if it is neither.
    pub fn add(&mut self, text: &str) -> bool {
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let authority = authority_of(&text);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
        let is_valid = !host_of(authority).is_empty() && authority.chars().all(is_plain);
        if is_valid && text != "null" && !text.ends_with(':') {
            // A browser leaves out the scheme's own port.
            let usual_port = if text.starts_with("https:") {
                ":443"
            } else {
                ":80"
            };
            self.0.push(text.trim_end_matches(usual_port).to_owned());
            return true;
        }
        false
    }

    /// Whether a request with these values of `Host` and `Origin` is served.
    pub fn admit(&self, host: Option<&[u8]>, origin: Option<&[u8]>) -> bool {
        let text = |value| String::from_utf8_lossy(value).to_ascii_lowercase();
        let admits_host = |host: String| {
            let host = host_of(&host);
            is_local(host) || self.0.iter().any(|it| host_of(authority_of(it)) == host)
        };
        let admits_origin = |origin: String| {
            let (authority, is_whole) = (authority_of(&origin), origin.contains("://"));
            let names = [origin.as_str(), authority, host_of(authority)];
            is_whole && (is_local(names[2]) || self.0.iter().any(|it| names.contains(&&**it)))
        };
        host.map(text).is_none_or(admits_host) && origin.map(text).is_none_or(admits_origin)
    }
}

fn authority_of(origin: &str) -> &str {
    origin.split_once("://").map_or(origin, |(_, rest)| rest)
}

fn host_of(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    }
}

fn is_local(host: &str) -> bool {
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_own = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || ip.is_ok_and(is_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_and_listed_names_pass() {
        let mut origins = Origins::default();
        assert!(origins.add("HTTPS://Chat.example.org:443/") && origins.add("box.example.org"));
        assert!(
            !["*", "null", "https://a.test/b", "https://"]
                .map(|it| origins.add(it))
                .contains(&true)
        );
        for (host, passes) in [
            ("localhost:8092", true),
            ("127.0.0.1", true),
            ("[::1]:8092", true),
            ("[::1]", true),
            ("chat.example.org:8092", true),
            ("BOX.example.org", true),
            ("localhost.example.org", false),
            ("127.0.0.1.example.org:8092", false),
            ("192.0.2.1:8092", false),
        ] {
            assert_eq!(origins.admit(Some(host.as_bytes()), None), passes, "{host}");
        }
        for (origin, passes) in [
            ("http://localhost:3000", true),
            ("http://[::1]:3000", true),
            ("https://chat.example.org", true),
            ("http://box.example.org:8080", true),
            ("http://chat.example.org", false),
            ("https://chat.example.org:444", false),
            ("https://example.org", false),
            ("null", false),
        ] {
            let admitted = origins.admit(Some(b"localhost"), Some(origin.as_bytes()));
            assert_eq!(admitted, passes, "{origin}");
        }
    }
}
