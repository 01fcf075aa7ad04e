//! What no single value's type can check.

use otela_common::yaml::{Node, Problem};
use otela_dataplane::Limits;

use super::layer::Given;
use super::reader::Reader;
use super::table::Settings;
use super::{Sources, VARIABLE_PREFIX, keys};

fn is_secret(key: &str) -> bool {
    let endings = ["secret", "admin_token", "api_key", "store.url"];
    endings.iter().any(|ending| key.ends_with(ending))
}

/// Whether a line reads like `secret: #x7Gq`, as one from a password generator may.
pub(super) fn hides_a_secret(line: &str) -> bool {
    let (key, value) = line.split_once(':').unwrap_or_default();
    let comment = value.trim().strip_prefix('#').unwrap_or_default();
    let word = comment.split(" #").next().unwrap_or_default().trim_end();
    is_secret(&keys::canonical(key.trim().trim_matches(['"', '\''])))
        && !key.contains('#')
        && !word.is_empty()
        && !word.contains(char::is_whitespace)
}

/// Taken as it stands, a variable in the file would be a secret that anyone can guess, or a seed
/// that all nodes share.
pub(super) fn variables(file: &Given) -> Result<(), Problem> {
    let guarded = (file.iter()).filter(|(key, _)| is_secret(key) || **key == "seed");
    let mut values = guarded.flat_map(|(_, nodes)| nodes).flat_map(Node::items);
    match values.find(|node| node.scalar().is_some_and(otela_common::is_unexpanded)) {
        Some(node) => Err(node.problem(
            "a variable is not expanded here; write its value, or set this key's OF_ variable",
        )),
        None => Ok(()),
    }
}

pub(super) fn limits(settings: &Settings, reader: &Reader) -> Result<(), Problem> {
    const MAX_THREADS: usize = 1024;
    let threads = settings.threads.map_or(0, |count| count.get().into());
    let header_bytes = settings.max_header_bytes.0;
    for (key, value, most) in [
        ("dataplane.threads", threads, MAX_THREADS),
        (
            "routing.max_header_bytes",
            header_bytes,
            Limits::MAX_HEADER_BYTES,
        ),
    ] {
        if value > most {
            let place = reader.place(key).unwrap_or_default();
            return Err(Problem::new(place, format!("{key}: write at most {most}")));
        }
    }
    Ok(())
}

pub(super) fn pairs(settings: &Settings, reader: &Reader) -> Result<(), Problem> {
    let (required, keys) = (
        "security.require_signed_binary",
        "security.trusted_build_keys",
    );
    if settings.ws_domain.is_some() && settings.ws_port.is_none() {
        return Err(reader.half("ws_domain", "wsport"));
    }
    if settings.require_signed_binary && settings.trusted_build_keys.is_empty() {
        return Err(reader.half(required, keys));
    }
    // An explicit `false` is a decision. Without one, the operator believes that builds are checked.
    for key in [keys, "security.revoked_builds"] {
        if reader.place(key).is_some() && reader.place(required).is_none() {
            return Err(reader.half(key, required));
        }
    }
    let (secret, file) = ("mesh.secret", "mesh.secret_file");
    match reader.place(secret).and(reader.place(file)) {
        Some(_) => Err(reader.both(secret, file)),
        None => Ok(()),
    }
}

/// An empty secret is most often a variable that a script failed to set.
pub(super) fn empty_secret(sources: &Sources, reader: &Reader) -> Option<Problem> {
    keys::NODE_SECRETS.into_iter().find_map(|key| {
        let is_meant = |name: &str| keys::canonical(name) == keys::canonical(key);
        let variable = sources.variables.iter().find(|(name, text)| {
            text.trim().is_empty() && name.strip_prefix(VARIABLE_PREFIX).is_some_and(is_meant)
        });
        let is_flag = sources.flags.iter().any(|flag| is_meant(&flag.key));
        let variable = variable.filter(|_| !is_flag).map(|(name, _)| name.as_str());
        let place = variable.or(reader.emptied_at(key))?;
        let message = format!("{key} is empty; give it the secret, or leave it out");
        Some(Problem::new(place, message))
    })
}
