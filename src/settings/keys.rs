//! Every key that a user may write: ours, OpenTela's that have no effect here, and those that
//! ask for a protection that this release lacks.

use super::kinds::Scalar;
use super::table::{Row, Service, Settings};
use super::value::Node;

/// OpenTela's keys that have no effect. A name that ends in `.` stands for a whole section.
pub(super) const UNUSED: &[&str] = &[
    "account.",
    "admin.bind",
    "admin.enabled",
    "admin.port",
    "analytics.",
    "billing.",
    "cleanslate",
    "crdt.",
    "datadir",
    "liveness.enforce",
    "name",
    "otela_token.",
    "p2p.",
    "path",
    "queue.",
    "rates.",
    "routing.max_response_buffer_bytes",
    "scalability.crdt_tuned",
    "scalability.swim_enabled",
    "security.control_plane.cache_ttl",
    "security.control_plane.stale_if_error",
    "security.control_plane.timeout",
    "security.control_plane.token",
    "solana.",
    "swim.",
    "vacuum.",
];

/// A node that ignored one of these would run open while its operator believes it closed.
pub(super) const PROTECTIONS: &[Protection] = &[
    Protection::new("security.access_control.policy", "access control").unless("any"),
    Protection::new("security.api_keys_file", "API keys"),
    Protection::new("security.auth_url", "checking tokens with a service"),
    Protection::new("security.control_plane.url", "a hosted control plane"),
    Protection::new("security.rate_limit.enabled", "a rate limit").unless("false"),
];

/// A mistyped key in one of these sections is an error, for the same reason.
const GUARDED_SECTIONS: &[&str] = &["identity", "mesh", "security", "tls"];

pub(super) struct Protection {
    pub(super) key: &'static str,
    feature: &'static str,
    off: Option<&'static str>,
}

impl Protection {
    const fn new(key: &'static str, feature: &'static str) -> Self {
        let off = None;
        Self { key, feature, off }
    }

    const fn unless(mut self, off: &'static str) -> Self {
        self.off = Some(off);
        self
    }

    /// Why a node must not start with this value, if it turns the protection on.
    pub(super) fn refusal(&self, node: &Node) -> Option<String> {
        let text = node.to_string();
        let text = bool::parse(&text).map_or(text, |switch| switch.to_string());
        if node.is_empty() || self.off.is_some_and(|off| off.eq_ignore_ascii_case(&text)) {
            return None;
        }
        let Self { key, feature, off } = self;
        let remedy = off.map_or("remove it".to_owned(), |off| format!("set it to {off}"));
        Some(format!(
            "{key} asks for {feature}, which this release does not have; {remedy} to run without"
        ))
    }
}

/// What a key turns out to be.
pub(super) enum Meaning {
    /// A setting or a protection, by its proper name.
    Known(&'static str),
    Unused(&'static str),
    /// The start of longer keys, such as the one given.
    Section(&'static str),
    Unknown,
}

pub(super) fn rows() -> impl Iterator<Item = &'static Row> {
    Settings::ROWS.iter().chain(Service::ROWS)
}

fn known() -> impl Iterator<Item = &'static str> {
    let protections = PROTECTIONS.iter().map(|protection| protection.key);
    rows().map(|row| row.key).chain(protections)
}

/// Names match in any case, and `-`, `_` and `.` are alike, as a variable's name cannot tell them apart.
pub(super) fn canonical(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '.'], "_")
}

pub(super) fn meaning(key: &str) -> Meaning {
    let key = match canonical(key) {
        key if key == "log_level" => "loglevel".to_owned(),
        key => key,
    };
    if let Some(name) = known().find(|name| canonical(name) == key) {
        return Meaning::Known(name);
    }
    let section = format!("{key}_");
    let covers = |name: &&&str| match name.ends_with('.') {
        true => section.starts_with(&canonical(name)),
        false => key == canonical(name),
    };
    let continues = |name: &&str| {
        canonical(name).starts_with(&section) && name.as_bytes().get(key.len()) == Some(&b'.')
    };
    // An unused section may hold a key that is used, such as account.wallet.
    match (known().find(continues), UNUSED.iter().find(covers)) {
        (Some(example), _) => Meaning::Section(example),
        (None, Some(name)) => Meaning::Unused(name.trim_end_matches('.')),
        (None, None) => Meaning::Unknown,
    }
}

/// The known key that was most likely meant: a near spelling, or the same name in another section.
pub(super) fn nearest(key: &str) -> Option<&'static str> {
    let key = canonical(key);
    let distance = |name: &str| strsim::damerau_levenshtein(&canonical(name), &key);
    let spelt = known().min_by_key(|name| distance(name));
    let spelt = spelt.filter(|name| distance(name) <= (key.len() / 4).max(1));
    let ends_with = |long: &str, short: &str| long.ends_with(&format!("_{short}"));
    spelt
        .or_else(|| known().find(|name| ends_with(&canonical(name), &key)))
        .or_else(|| known().find(|name| ends_with(&key, &canonical(name))))
}

/// Whether an unknown key looks like an attempt to protect the node.
pub(super) fn is_guarded(key: &str) -> bool {
    let guarded = |key: &str| {
        let key = canonical(key);
        GUARDED_SECTIONS.contains(&key.split('_').next().unwrap_or_default())
    };
    guarded(key) || nearest(key).is_some_and(guarded)
}
