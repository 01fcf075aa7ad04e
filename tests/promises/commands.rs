//! The commands and flags of both binaries.

use std::collections::BTreeSet;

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
