//! Joins the engines' families into one page. Pure.
//!
//! A page gives each name one type. Where engines disagree, the samples go out without one, which
//! Prometheus stores all the same. So no engine's word can remove another's series.

use std::collections::{BTreeMap, HashMap};

use axum::body::Bytes;

use super::excerpt::Family;
use super::line::Kind;

/// The page in pieces, nearly all of which share their memory with `families`.
pub(super) fn merge<'a>(families: impl Iterator<Item = &'a Family>) -> Vec<Bytes> {
    let mut parts = BTreeMap::<(&str, &str), Vec<&Family>>::new();
    for family in families {
        let key = (&*family.name, <&str>::from(family.kind));
        parts.entry(key).or_default().push(family);
    }
    let names = |it: &'a Family| {
        it.kind
            .suffixes()
            .iter()
            .map(|end| format!("{}{end}", it.name))
    };
    let mut claims = HashMap::<String, usize>::new();
    for name in parts.values().flat_map(|parts| names(parts[0])) {
        *claims.entry(name).or_default() += 1;
    }

    let (mut pieces, mut disputed) = (Vec::new(), BTreeMap::<&[u8], Vec<Bytes>>::new());
    for parts in parts.values() {
        if names(parts[0]).all(|name| claims[&name] == 1) {
            let help = parts
                .iter()
                .map(|it| it.help.trim())
                .find(|it| !it.is_empty());
            pieces.push(heading(&parts[0].name, parts[0].kind, help));
            pieces.extend(parts.iter().map(|it| it.samples.clone()));
            continue;
        }
        for Family { samples, .. } in parts {
            for line in samples.split_inclusive(|byte| *byte == b'\n') {
                let name = line.split(|byte| *byte == b'{').next().unwrap_or_default();
                disputed
                    .entry(name)
                    .or_default()
                    .push(samples.slice_ref(line));
            }
        }
    }
    for (name, lines) in disputed {
        let help = Some("Engines disagree about its type.");
        pieces.push(heading(&String::from_utf8_lossy(name), Kind::Untyped, help));
        pieces.extend(lines);
    }
    pieces
}

fn heading(name: &str, kind: Kind, help: Option<&str>) -> Bytes {
    let (help, kind) = (help.unwrap_or("From an engine."), <&str>::from(kind));
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n").into()
}
