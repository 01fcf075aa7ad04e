//! Every key that a user may write: ours, and those of OpenTela's that have no effect here.

use super::table::{Row, Service, Settings};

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

/// A node that ignored this would run open while its operator believes it closed.
pub(super) const HOSTED_CONTROL_PLANE: &str = "security.control_plane.url";

pub(super) const NODE_SECRETS: [&str; 4] = [
    "mesh.secret",
    "identity.secret",
    "security.admin_token",
    "store.url",
];

/// A mistyped key in one of these sections is an error, for the same reason.
const GUARDED_SECTIONS: &[&str] = &["identity", "mesh", "security", "store", "tls"];

/// What a key turns out to be.
pub(super) enum Meaning {
    /// A setting, by its proper name.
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
    rows().map(|row| row.key).chain([HOSTED_CONTROL_PLANE])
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
