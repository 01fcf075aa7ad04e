//! Gives a request the name under which its engine is to be asked: the one that chooses an adapter,
//! or the one that its key lists, since only Ollama takes `NAME` and `NAME:latest` for one model.

use otela_common::Engine;
use otela_common::dialect::differ_by_default_tag;

use crate::message::body::Edits;
use crate::message::scan;

/// Adds that name to `edits` as the `model` of `body`, if it needs one. `group` is the identity
/// group that the request was matched to, or empty.
pub(super) fn rename(edits: &mut Edits, body: &[u8], engine: &Engine, group: &[u8]) -> Option<()> {
    let (place, _) = scan::locate(b"model", body)?;
    let model: String = serde_json::from_slice(edits.text_at(body, place.clone())).ok()?;
    let matched = group
        .strip_prefix(b"model=")
        .and_then(|it| str::from_utf8(it).ok());
    let listed = matched.filter(|matched| differ_by_default_tag(matched, &model));
    let sent_as = engine.service.sent_as.get(listed.unwrap_or(&model));
    let name = sent_as.map(String::as_str).or(listed)?;
    edits.replace(place, serde_json::Value::from(name).to_string());
    Some(())
}
