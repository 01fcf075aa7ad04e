//! Keeps one team's cached prompts from another's requests, by what each engine offers for that.

use otela_common::dialect::{Api, CacheControl};
use otela_common::{Engine, LocalService};
use sha2::{Digest as _, Sha256};

use crate::auth::CacheScope;
use crate::message::body::Edits;
use crate::message::scan::{self, Object};

/// Adds to `edits` what `engine` needs to serve this request of `scope` apart from others.
pub(super) fn keep_apart(
    edits: &mut Edits,
    body: &[u8],
    api: Api,
    scope: CacheScope,
    engine: &Engine,
) {
    let LocalService { cache, signs, .. } = &engine.service;
    match cache {
        _ if !api.uses_tokens() => {}
        CacheControl::None => {}
        CacheControl::Salt => salt(edits, body, "cache_salt", scope),
        CacheControl::SaltOrKey => {
            salt(edits, body, "cache_salt", scope);
            if api == Api::Other {
                salt(edits, body, "extra_key", scope);
            }
        }
        CacheControl::Switch if signs.cache_owner.claim(scope.id, scope.is_the_only_one) => {}
        CacheControl::Switch if api == Api::Messages => mark_system_prompt(edits, body, scope),
        CacheControl::Switch => {
            if let Some(Object { values: [old], end }) = scan::object(["cache_prompt"], body) {
                edits.set("cache_prompt", old, end, "false");
            }
        }
    }
}

/// A client's own salt goes into the new one, so it can only narrow the scope.
fn salt(edits: &mut Edits, body: &[u8], name: &str, scope: CacheScope) {
    let Some(Object { values: [old], end }) = scan::object([name], body) else {
        return;
    };
    let own = old.clone().map(|place| body[place].trim_ascii());
    let mut salt = format!("\"{:016x}", scope.id);
    if let Some(own) = own.filter(|own| *own != b"null") {
        salt.extend(
            Sha256::digest(own)[..16]
                .iter()
                .map(|byte| format!("{byte:02x}")),
        );
    }
    edits.set(name, old, end, &(salt + "\""));
}

/// llama.cpp drops `cache_prompt` from a Messages request. A prompt that starts with a word of its
/// scope's matches no other scope's. The model could repeat that word, so it is not the salt.
fn mark_system_prompt(edits: &mut Edits, body: &[u8], scope: CacheScope) {
    let Some(Object { values: [old], end }) = scan::object(["system"], body) else {
        return;
    };
    let word = otela_common::short_digest("", scope.id.to_be_bytes()) >> 16;
    let line = format!("[{word:012x}]\\n");
    let inside = old.as_ref().map_or(end, |place| place.start + 1);
    match old.clone().map(|place| &body[place]) {
        Some([b'"', ..]) => edits.replace(inside..inside, line),
        Some([b'[', blocks @ ..]) if !blocks.trim_ascii_start().starts_with(b"]") => {
            let block = format!(r#"{{"type":"text","text":"{line}"}},"#);
            edits.replace(inside..inside, block);
        }
        _ => edits.set("system", old, end, &format!("\"{line}\"")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::message::body::Edited;

    fn sent(body: &str, id: u64, edit: impl Fn(&mut Edits, &[u8], CacheScope)) -> Value {
        let mut edited = Edited::from(body.as_bytes());
        let is_the_only_one = false;
        edit(
            &mut edited.edits,
            edited.bytes,
            CacheScope {
                id,
                is_the_only_one,
            },
        );
        // As llama.cpp's parser does, this one stops at a NUL.
        serde_json::from_slice(edited.to_vec().split(|it| *it == 0).next().unwrap()).unwrap()
    }

    #[test]
    fn no_salt_of_a_client_leads_out_of_its_scope() {
        let salt_of = |body: &str, id| {
            let body = sent(body, id, |edits, body, scope| {
                salt(edits, body, "cache_salt", scope)
            });
            body["cache_salt"].as_str().unwrap().to_owned()
        };
        let other = salt_of(r#"{"n":1}"#, 3);
        for body in [
            r#"{"cache_salt":"OTHER"}"#,
            r#"{"cache_salt":"a","cache\u005fsalt":"OTHER"}"#,
            r#"{"cache_salt":["OTHER"] } "#,
            "{\"n\":1}\0{\"n\":2}",
        ] {
            let salt = salt_of(&body.replace("OTHER", &other), 1);
            assert!(
                salt.starts_with(&salt_of(r#"{"cache_salt":null}"#, 1)),
                "{body}"
            );
        }
        let [a, b] = [r#"{"cache_salt":"a"}"#, r#"{"cache_salt":"b"}"#];
        assert!(salt_of(a, 1) == salt_of(a, 1) && salt_of(a, 1) != salt_of(b, 1));
    }

    #[test]
    fn a_system_prompt_of_any_shape_starts_with_its_scopes_word_and_keeps_its_text() {
        let text = |system: &str, id| {
            let body = sent(&format!(r#"{{"n":1{system}}}"#), id, mark_system_prompt);
            let blocks = body["system"].as_array().into_iter().flatten();
            let texts = blocks.map(|block| &block["text"]).chain([&body["system"]]);
            String::from_iter(texts.filter_map(Value::as_str))
        };
        let word = text("", 1);
        assert!(word.ends_with("]\n") && word != text("", 3));
        for (system, rest) in [
            (r#","system":"Be brief.""#, "Be brief."),
            (
                r#","system": [{"type":"text","text":"Be brief."}]"#,
                "Be brief.",
            ),
            (r#","system":[ ]"#, ""),
            (r#","system":null"#, ""),
        ] {
            assert_eq!(text(system, 1), word.clone() + rest);
        }
    }
}
