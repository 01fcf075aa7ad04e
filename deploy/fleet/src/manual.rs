//! The tables of keys in `docs/fleet.md`, against the keys that the three kinds of file accept.

use std::collections::BTreeSet;
use std::path::Path;

use crate::config::Cluster;
use crate::fleet::Fleet;
use crate::heads::Heads;
use crate::promises::{SAMPLES, SECOND_RELAY, directory};
use crate::yaml::{Document, read_text};

/// A map that has this key warns with the keys that it knows.
const UNKNOWN: &str = "zzzzzz";

/// Puts the unknown key beside and inside each line of a sample, and collects what `read` then lists.
fn accepted(sample: &str, read: impl Fn(&Document) -> Vec<String>) -> BTreeSet<String> {
    let path = Path::new(SAMPLES).join(sample);
    let text = read_text(&path)
        .unwrap()
        .replace("skip: false", SECOND_RELAY);
    let mut keys = BTreeSet::new();
    for (index, line) in text.lines().enumerate() {
        let indent = &line[..line.len() - line.trim_start().len()];
        let beside = format!("{indent}{UNKNOWN}: 1\n{line}");
        for changed in [beside, line.replace('{', &format!("{{{UNKNOWN}: 1, "))] {
            let mut lines = Vec::from_iter(text.lines());
            lines[index] = &changed;
            let document = Document::parse(&path, &lines.join("\n"));
            for warning in document.map(|it| read(&it)).unwrap_or_default() {
                let said =
                    warning.split_once(&format!("{UNKNOWN}` is ignored; the keys here are "));
                let Some((place, known)) = said else { continue };
                let above = (place.rsplit('`').next().unwrap().replace("[0]", "[]"))
                    .replace("presets.pair", "presets.NAME")
                    .replace("budgets.alpha", "budgets.CLUSTER");
                keys.extend(known.split(", ").map(|key| format!("{above}{key}")));
            }
        }
    }
    keys
}

/// The keys in the tables below a heading. In a cell, a key without a dot is beside the first.
fn described(heading: &str) -> BTreeSet<String> {
    let (_, section) = include_str!("../../../docs/fleet.md")
        .split_once(heading)
        .unwrap();
    let tables = section.split("\n## ").next().unwrap().split("\n\n");
    let tables = tables.filter(|it| it.starts_with("| Key |"));
    let mut keys = BTreeSet::new();
    for row in tables.flat_map(|it| it.lines().skip(2)) {
        let cell = row.split('|').nth(1).unwrap();
        let names = Vec::from_iter(cell.split('`').skip(1).step_by(2));
        let above = &names[0][..names[0].rfind('.').map_or(0, |dot| dot + 1)];
        keys.extend(names.iter().map(|name| match name.contains('.') {
            true => (*name).to_owned(),
            false => format!("{above}{name}"),
        }));
    }
    keys
}

#[track_caller]
fn assert_agree(described: &BTreeSet<String>, accepted: &BTreeSet<String>) {
    let is_described = |key: &&String| {
        let mut rests = described.iter().filter_map(|it| it.strip_prefix(*key));
        rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let lacking = Vec::from_iter(accepted.iter().filter(|key| !is_described(key)));
    let unknown = Vec::from_iter(described.difference(accepted));
    assert!(
        lacking.is_empty() && unknown.is_empty(),
        "the manual lacks {lacking:?}, and the code lacks {unknown:?}"
    );
}

#[test]
fn the_manual_describes_exactly_the_keys_of_a_cluster_file() {
    let accepted = accepted("alpha.yaml", |document| {
        drop(Cluster::open(document));
        document.take_warnings()
    });
    assert_agree(&described("\n## Cluster files\n"), &accepted);
}

#[test]
fn the_manual_describes_exactly_the_keys_of_a_fleet_file() {
    let accepted = accepted("fleet.yaml", |document| {
        let fleet = Fleet::read(document, &directory());
        fleet.map(|it| it.warnings).unwrap_or_default()
    });
    assert_agree(&described("\n## Fleet files\n"), &accepted);
}

#[test]
fn the_manual_describes_exactly_the_keys_of_a_heads_file() {
    let accepted = accepted("heads.yaml", |document| {
        drop(Heads::read(document));
        document.take_warnings()
    });
    assert_agree(&described("\n## Keeping heads alive\n"), &accepted);
}
