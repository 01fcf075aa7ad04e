//! `commands.md`, and the command lines in all pages.

use clap::error::ErrorKind;
use clap::{Arg, Command};

use super::{Page, check_pages, escaped, settings};

fn programs() -> [Command; 2] {
    [otela::command(), otela_fleet::command()]
}

fn built() -> [Command; 2] {
    programs().map(|mut it| {
        it.build();
        it
    })
}

pub(super) fn flags(argument: &Arg) -> Vec<String> {
    let longs = argument.get_long_and_visible_aliases().unwrap_or_default();
    let short = argument.get_short().map(|letter| format!("-{letter}"));
    let longs = longs.into_iter().map(|name| format!("--{name}"));
    short.into_iter().chain(longs).collect()
}

fn row(argument: &Arg) -> String {
    let takes_values = argument.get_action().takes_values();
    let mut name = flags(argument).join(", ");
    if takes_values {
        name += &format!(" {}", argument.get_value_names().unwrap().join(" "));
    }
    let help = argument.get_long_help().or(argument.get_help());
    let mut help = help.map(ToString::to_string).unwrap_or_default();
    assert!(!help.is_empty(), "{name} has no help");
    let mut note = |what: &str, values: Vec<String>| {
        if takes_values && !values.is_empty() {
            help += &format!(" [{what}: {}]", values.join(", "));
        }
    };
    let choices = argument.get_possible_values();
    let choices = choices.iter().filter(|it| !it.is_hide_set());
    note("one of", choices.map(|it| it.get_name().into()).collect());
    let text = |it: &std::ffi::OsStr| it.display().to_string();
    let defaults = argument.get_default_values().iter();
    note("default", defaults.map(|it| text(it)).collect());
    note("variable", Vec::from_iter(argument.get_env().map(text)));
    let name = escaped(&format!("`{}`", name.trim()));
    format!("| {name} | {} |\n", escaped(&help))
}

/// `above` holds the flags that the commands above pass down, which are listed only there.
fn describe(command: &Command, words: &str, above: &[&Arg], page: &mut String) {
    let level = "#".repeat(words.split(' ').count() + 1);
    let about = command.get_long_about().or(command.get_about()).unwrap();
    let about = escaped(&about.to_string().replace("\n\n", ". ").replace(".. ", ". "));
    let usage = command.clone().term_width(0).render_usage().to_string();
    let usage = usage.lines().next().unwrap().trim_start_matches("Usage: ");
    let about = about.trim_end_matches('.');
    *page += &format!("\n{level} {words}\n\n{about}.\n\nUsage: `{usage}`\n");

    let is_own = |it: &&Arg| {
        let is_setting = words == "otela start" && settings::is_key(it.get_id().as_str());
        let is_inherited = above.iter().any(|other| other.get_id() == it.get_id());
        !it.is_hide_set() && it.get_id() != "help" && !is_setting && !is_inherited
    };
    let mut own = Vec::from_iter(command.get_arguments().filter(is_own));
    own.sort_by_key(|it| !it.is_positional());
    if !own.is_empty() {
        *page += "\n| Argument | Meaning |\n|---|---|\n";
        page.extend(own.iter().map(|it| row(it)));
    }
    own.retain(|it| it.is_global_set());
    own.extend(above);
    for below in command.get_subcommands() {
        if below.get_name() != "help" && !below.is_hide_set() {
            describe(below, &format!("{words} {}", below.get_name()), &own, page);
        }
    }
}

#[test]
fn the_page_of_commands_is_their_help() {
    let mut text = String::new();
    for program in built() {
        describe(&program, program.get_name(), &[], &mut text);
    }
    Page::open("docs/commands.md").must_end_with(&text);
}

/// A placeholder such as `ID` may fail as a value, but no name or choice may be unknown.
#[test]
fn the_command_lines_in_blocks_are_understood() {
    let mut count = 0;
    check_pages(|page| {
        let mut faults = Vec::new();
        for block in page.blocks().map(|it| it.replace("\\\n", "")) {
            // In a transcript, the other lines are output.
            let prompt = if block.contains("$ otela") { "$ " } else { "" };
            for line in block.lines() {
                let line = line.trim_start().strip_prefix(prompt).unwrap_or_default();
                let words = shell_words::split(line).unwrap_or_default().into_iter();
                let words = words.skip_while(|it| it.contains('='));
                let ends = |it: &str| it.starts_with(['&', '|', '>', '…']) || it.starts_with("2>");
                let words = Vec::from_iter(words.take_while(|it| !ends(it)));
                let is_it = |it: &Command| words.first().is_some_and(|name| name == it.get_name());
                let Some(program) = programs().into_iter().find(is_it) else {
                    continue;
                };
                count += 1;
                let error = program.try_get_matches_from(words).err();
                let error = error.filter(|it| it.use_stderr());
                let error = error.filter(|it| it.kind() != ErrorKind::ValueValidation);
                faults.extend(error.map(|it| format!("{line}\n{it}")));
            }
        }
        faults
    });
    assert!(count > 40, "only {count} were found");
}

/// The first word of a mention such as `otela keys create --rate` that its program does not know.
fn unknown_word<'a>(programs: &[Command], mention: &'a str) -> Option<&'a str> {
    let mut words = mention.split_whitespace();
    let name = words.next()?;
    let mut command = programs.iter().find(|it| it.get_name() == name)?;
    // What follows a quote is another program's.
    for word in words.take_while(|it| !it.starts_with(['\'', '"', '|'])) {
        let word = word.trim_matches(['[', ']']).split('=').next()?;
        let is_name = word.starts_with(|it: char| it.is_ascii_lowercase());
        let mut known = command.get_arguments().flat_map(flags);
        match command.find_subcommand(word) {
            Some(below) => command = below,
            None if is_name && command.has_subcommands() => return Some(word),
            None if word.starts_with("--") && !known.any(|it| it == word) => return Some(word),
            None => {}
        }
    }
    None
}

#[test]
fn the_commands_and_flags_that_the_prose_names_exist() {
    let programs = built();
    assert_eq!(unknown_word(&programs, "otela keys lst"), Some("lst"));
    assert_eq!(unknown_word(&programs, "otela demo --x 1"), Some("--x"));
    check_pages(|page| {
        // That page names OpenTela's commands, whose program is `otela` too.
        let spans = page
            .spans()
            .filter(|_| !page.path.ends_with("migrating.md"));
        let fault = |it| Some(format!("`{it}` has no {}", unknown_word(&programs, it)?));
        spans.filter_map(fault).collect()
    });
}
