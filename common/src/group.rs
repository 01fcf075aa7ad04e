//! Identity groups, and the names of services.

use serde::Serialize;
use utoipa::ToSchema;

/// Longer groups are ignored, which bounds what a request's scan has to keep.
pub const MAX_GROUP_BYTES: usize = 1024;

/// What a service says about the requests that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentityGroup<'a> {
    /// `key=value`: the request's `key` is the string `value`.
    Exact(&'a str, &'a str),
    /// `key=*`: the request has a `key`.
    Wildcard(&'a str),
    /// `all`: any request.
    All,
}

impl<'a> IdentityGroup<'a> {
    /// Splits at the first `=`, without trimming. Text that is no group gives `None`.
    pub fn parse(text: &'a str) -> Option<Self> {
        if text.len() > MAX_GROUP_BYTES {
            return None;
        }
        match text.split_once('=') {
            Some((key, "*")) => Some(Self::Wildcard(key)),
            Some((key, value)) => Some(Self::Exact(key, value)),
            None => (text == "all").then_some(Self::All),
        }
    }
}

/// How closely a worker matches a request, best first. The number is the `X-Otela-Fallback` level.
#[derive(
    Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// Through `key=value`.
    #[default]
    Exact = 0,
    /// Through `key=*`.
    Wildcard = 1,
    /// Through `all`.
    CatchAll = 2,
}

impl Tier {
    /// From the best to the worst.
    pub const ALL: [Self; 3] = [Self::Exact, Self::Wildcard, Self::CatchAll];

    /// As the metrics spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Wildcard => "wildcard",
            Self::CatchAll => "catch_all",
        }
    }
}

/// Whether `name` is 1 to 80 letters, digits, `.`, `_` or `-`, and starts with a letter or digit.
pub fn is_service_name(name: &str) -> bool {
    name.len() <= 80
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'_' | b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_split_at_the_first_equals_sign() {
        let parse = IdentityGroup::parse;
        assert_eq!(parse("a=b=c"), Some(IdentityGroup::Exact("a", "b=c")));
        assert_eq!(parse("a = b*"), Some(IdentityGroup::Exact("a ", " b*")));
        assert_eq!(parse("a=*"), Some(IdentityGroup::Wildcard("a")));
        assert_eq!(parse("all"), Some(IdentityGroup::All));
        assert_eq!(parse("ALL"), None);
    }

    #[test]
    fn service_names_are_short_and_plain() {
        for good in ["llm", "0.a_b-c", &"a".repeat(80)] {
            assert!(is_service_name(good), "{good}");
        }
        for bad in ["", ".a", "a b", "é", "a/b", &"a".repeat(81)] {
            assert!(!is_service_name(bad), "{bad}");
        }
    }
}
