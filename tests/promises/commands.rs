//! The commands and flags of both binaries.

use std::collections::BTreeSet;
use std::fs;

use clap::error::ErrorKind;
use clap::{Arg, Command};

use super::{assert_lists_agree, entries};

/// Each way to write `argument`, and its variable.
fn spellings(argument: &Arg) -> Vec<String> {
    let longs = argument.get_long_and_visible_aliases().unwrap_or_default();
    let mut names = Vec::from_iter(longs.iter().map(|name| format!("--{name}")));
    names.extend(argument.get_short().map(|letter| format!("-{letter}")));
    names.extend(argument.get_index().map(|index| format!("<{index}>")));
    let mut notes = String::new();
    notes.extend(argument.get_action().takes_values().then_some(" VALUE"));
    notes.extend(argument.is_required_set().then_some(" (required)"));
    notes.extend((argument.get_env()).map(|name| format!(" (or ${})", name.display())));
    names.into_iter().map(|name| name + &notes).collect()
}

/// `above` holds what the commands above have passed down, which is listed only there.
fn describe(command: &Command, words: &str, above: &[&Arg], lines: &mut BTreeSet<String>) {
    lines.insert(words.to_owned());
    let mut passed_down = above.to_vec();
    let is_own =
        |it: &&Arg| !it.is_hide_set() && above.iter().all(|other| other.get_id() != it.get_id());
    for argument in command.get_arguments().filter(is_own) {
        let is_global = argument.is_global_set() || argument.get_id() == "help";
        let reach = if is_global { " (also below)" } else { "" };
        lines.extend(
            spellings(argument)
                .iter()
                .map(|it| format!("{words} {it}{reach}")),
        );
        passed_down.extend(is_global.then_some(argument));
    }
    for below in command
        .get_subcommands()
        .filter(|it| it.get_name() != "help" && !it.is_hide_set())
    {
        describe(
            below,
            &format!("{words} {}", below.get_name()),
            &passed_down,
            lines,
        );
    }
}

fn present() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for mut command in [otela::command(), otela_fleet::command()] {
        command.build();
        describe(&command, command.get_name(), &[], &mut lines);
    }
    lines
}

#[test]
fn the_commands_and_flags_are_exactly_those_listed() {
    let promised = entries(include_str!("commands.txt")).map(str::to_owned);
    assert_lists_agree("promises/commands.txt", &promised.collect(), &present());
}

#[test]
fn the_manual_has_a_row_for_each_command_and_names_only_its_flags() {
    let manual = include_str!("../../docs/settings.md");
    let (present, mut described) = (present(), BTreeSet::new());
    for row in manual
        .lines()
        .filter_map(|line| line.strip_prefix("| `otela "))
    {
        let name = row.split([' ', '`']).next().unwrap();
        described.insert(name);
        for flag in row.split([' ', '`']).filter(|word| word.starts_with("--")) {
            let wanted = ["otela", name, flag];
            let is_it = |line: &String| line.split(' ').take(3).eq(wanted);
            assert!(present.iter().any(is_it), "{wanted:?}");
        }
    }
    let command = otela::command();
    let names = command.get_subcommands().map(Command::get_name);
    assert_eq!(described, names.collect());
}

/// A placeholder such as `ID` may fail as a value, but no name or choice may be unknown.
#[test]
fn the_manuals_command_lines_are_understood() {
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    let text = String::from_iter(pages.flat_map(|page| fs::read_to_string(page?.path())));
    let mut count = 0;
    let text = text.replace("\\\n", "");
    for line in text.split("```").skip(1).step_by(2).flat_map(str::lines) {
        let mut words = shell_words::split(line).unwrap_or_default();
        words.truncate(
            (words
                .iter()
                .position(|it| it.starts_with(['&', '|', '>', '…'])))
            .unwrap_or(usize::MAX),
        );
        let command = match words.first().map(String::as_str) {
            Some("otela") => otela::command(),
            Some("otela-fleet") => otela_fleet::command(),
            _ => continue,
        };
        if let Err(error) = command.try_get_matches_from(words) {
            assert_eq!(error.kind(), ErrorKind::ValueValidation, "{line}\n{error}");
        }
        count += 1;
    }
    assert!(count > 40, "only {count} were found");
}
