//! The commands and flags of both binaries.

use std::collections::BTreeSet;

use clap::{Arg, Command};

use super::{assert_lists_agree, entries};

/// Each way to write `argument`, with a line for each of its choices and one for its variable.
fn spellings(argument: &Arg) -> Vec<String> {
    let longs = argument.get_long().into_iter();
    let longs = longs.chain(argument.get_all_aliases().unwrap_or_default());
    let shorts = argument.get_short().into_iter();
    let shorts = shorts.chain(argument.get_all_short_aliases().unwrap_or_default());
    let mut names = Vec::from_iter(longs.map(|name| format!("--{name}")));
    names.extend(shorts.map(|letter| format!("-{letter}")));
    names.extend(argument.get_index().map(|index| format!("<{index}>")));
    if !argument.get_action().takes_values() {
        return names;
    }

    let mut values = Vec::new();
    for choice in argument.get_possible_values() {
        values.extend(choice.get_name_and_aliases().map(str::to_owned));
    }
    if values.is_empty() {
        values.push("VALUE".to_owned());
    }
    if argument
        .get_num_args()
        .is_some_and(|it| it.min_values() == 0)
    {
        values.push("(no value)".to_owned());
    }
    values.extend(
        argument
            .get_env()
            .map(|name| format!("(or ${})", name.display())),
    );
    let required = if argument.is_required_set() {
        " (required)"
    } else {
        ""
    };
    let lines = (names.iter()).flat_map(|name| {
        values
            .iter()
            .map(move |value| format!("{name} {value}{required}"))
    });
    lines.collect()
}

/// `above` holds what the commands above have passed down, which is listed only there.
fn describe(command: &Command, words: &str, above: &[&Arg], lines: &mut BTreeSet<String>) {
    lines.insert(words.to_owned());
    let mut passed_down = above.to_vec();
    let is_own = |it: &&Arg| above.iter().all(|other| other.get_id() != it.get_id());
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
        .filter(|it| it.get_name() != "help")
    {
        for name in below.get_all_aliases().chain([below.get_name()]) {
            describe(below, &format!("{words} {name}"), &passed_down, lines);
        }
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
    assert_lists_agree("commands.txt", &promised.collect(), &present());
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
