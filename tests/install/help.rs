//! `--help` and the shells' completions.

use std::process::Command;

use super::{FLEET, OTELA};
use crate::support::Process;

/// The help of a command and of all below it, each with the words that name it.
fn helps(program: &str, words: &[&str]) -> Vec<(String, String)> {
    let mut command = Command::new(program);
    // So wide that each entry has one line.
    let help = Process::run(command.args(words).arg("-h").env("COLUMNS", "1000"));
    let mut all = vec![(words.join(" "), help.clone())];
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = list.map_while(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        all.extend(helps(program, &[words, &[name]].concat()));
    }
    all
}

/// Whether the line of a command, argument or flag has more than clap's notes in brackets.
fn is_explained(entry: &str) -> bool {
    let (_, text) = entry.trim().split_once("  ").unwrap_or_default();
    let text = text.trim();
    text.contains(' ') && !text.starts_with('[')
}

#[test]
fn every_command_argument_and_flag_has_help() {
    let mut bare = Vec::new();
    for (program, deepest) in [(OTELA, "keys create"), (FLEET, "heads watch")] {
        let helps = helps(program, &[]);
        assert!(helps.iter().any(|(words, _)| words == deepest));
        for (words, help) in helps {
            let lines = help.lines().take_while(|it| !it.starts_with("Example"));
            let entries = lines.filter(|line| line.starts_with("  "));
            let lacking = entries.filter(|entry| !is_explained(entry));
            bare.extend(lacking.map(|entry| format!("{words}: {}", entry.trim())));
        }
    }
    assert!(bare.is_empty(), "without help: {bare:#?}");
}

/// Prints what bash offers at the end of the line `$LINE`.
const BASH: &str = r#"source <("$PROGRAM" completions bash)
    read -ra COMP_WORDS <<<"$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    read -r _ function _ < <(complete -p "${COMP_WORDS[0]}" | grep -o -- '-F .*')
    "$function" "${COMP_WORDS[0]}" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[@]}""#;

#[test]
fn bash_completes_commands_flags_and_values() {
    for (program, line, offer) in [
        (OTELA, "otela sta", "start status"),
        (OTELA, "otela start --service.po", "--service.port"),
        (OTELA, "otela sim-engine --pre", "--prefill-rate"),
        (OTELA, "otela keys create --conc", "--concurrency"),
        (OTELA, "otela probe --kind thr", "throughput"),
        (FLEET, "otela-fleet app", "apply"),
        (FLEET, "otela-fleet apply --dry", "--dry-run"),
        (FLEET, "otela-fleet heads wa", "watch"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", BASH]).env("PROGRAM", program);
        assert_eq!(Process::run(bash.env("LINE", line)).trim(), offer, "{line}");
    }
}

#[test]
fn the_other_shells_get_a_script_for_the_right_program() {
    for (program, name) in [(OTELA, "otela"), (FLEET, "otela-fleet")] {
        let script = |shell| Process::run(Command::new(program).args(["completions", shell]));
        assert!(script("zsh").starts_with(&format!("#compdef {name}\n")));
        assert!(script("fish").contains(&format!("complete -c {name} ")));
    }
}
