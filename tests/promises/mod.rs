//! What later releases must keep accepting: a node's files, the commands, and the settings.

mod commands;
mod settings;
mod stored;

use std::collections::BTreeSet;

pub(crate) use stored::home_with;

/// The lines of a list, without its comments.
pub(crate) fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}

#[track_caller]
pub(crate) fn assert_lists_agree(
    file: &str,
    promised: &BTreeSet<String>,
    present: &BTreeSet<String>,
) {
    let only_in = |one: &BTreeSet<String>, other| {
        String::from_iter(one.difference(other).map(|line| format!("{line}\n")))
    };
    assert!(
        promised == present,
        "Promised and gone, so bring these back:\n{}\nNew, so add these to tests/{file}:\n{}",
        only_in(promised, present),
        only_in(present, promised),
    );
}
