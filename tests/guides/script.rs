//! Reads the commands out of a guide.
//!
//! A `console` block holds commands, each after a prompt such as `$ ` or `head-1$ `, and their
//! output. A command goes on after a `\`, and through a here-document that ends in `EOF`. A comment
//! on the line before the block says how to run it:
//!
//! - `<!-- ci: repeat -->`: each command is repeated until it gives its output, as a reader would
//!   wait and try again.
//! - `<!-- ci: figures vary -->`: any figure but 0 stands for any other. Commas join these two.
//! - `<!-- ci: not run, because … -->`. Only such a block may be of another kind than `console`.

/// A command of a guide, and what the guide says that it prints.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Step {
    /// Where the command starts in the guide, counted from 1.
    pub(super) line: usize,
    /// The name in its prompt, which may be empty.
    pub(super) machine: String,
    pub(super) command: String,
    pub(super) shown: String,
    pub(super) repeats: bool,
    pub(super) figures_vary: bool,
}

pub(super) fn steps(guide: &str) -> Vec<Step> {
    let (mut steps, mut lines, mut before) = (Vec::new(), (1..).zip(guide.lines()), "");
    while let Some((number, line)) = lines.next() {
        if let Some(kind) = line.trim_start().strip_prefix("```") {
            let block = lines.by_ref().take_while(|(_, it)| it.trim() != "```");
            let note = before.strip_prefix("<!-- ci: ");
            let note = note.map(|it| it.strip_suffix(" -->").unwrap());
            if note.is_some_and(|it| it.starts_with("not run, because ")) {
                block.count();
            } else {
                assert_eq!(kind, "console", "line {number}: why is this not run?");
                steps.extend(read_block(block, &blank_step(note)));
            }
        }
        before = line;
    }
    steps
}

fn blank_step(note: Option<&str>) -> Step {
    let mut step = Step::default();
    for word in note.into_iter().flat_map(|it| it.split(", ")) {
        match word {
            "repeat" => step.repeats = true,
            "figures vary" => step.figures_vary = true,
            _ => panic!("unknown note {word:?}"),
        }
    }
    step
}

fn read_block<'a>(lines: impl Iterator<Item = (usize, &'a str)>, blank: &Step) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for (line, text) in lines {
        if let Some(step) = steps.last_mut().filter(|it| is_unfinished(&it.command)) {
            step.command += &format!("\n{text}");
        } else if let Some((machine, command)) = after_prompt(text) {
            steps.push(Step {
                line,
                machine: machine.to_owned(),
                command: command.to_owned(),
                ..blank.clone()
            });
        } else {
            let step = steps.last_mut();
            step.unwrap_or_else(|| panic!("line {line} has no prompt"))
                .shown += &format!("{text}\n");
        }
    }
    steps
}

fn is_unfinished(command: &str) -> bool {
    let has_document = command.contains("<<EOF") || command.contains("<<'EOF'");
    command.ends_with('\\') || has_document && !command.ends_with("\nEOF")
}

fn after_prompt(line: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| name.chars().all(|it| it.is_alphanumeric() || it == '-');
    line.split_once("$ ").filter(|(name, _)| is_name(name))
}

#[test]
fn commands_are_told_from_their_output() {
    let guide = "Text.\n<!-- ci: repeat, figures vary -->\n```console\n$ one \\\n  two\nit costs 5$ or so\n\
                 gpu-1$ cat <<'EOF'\n$ text\nEOF\n```\n<!-- ci: not run, because of this -->\n```sh\n$ no\n```";
    let [first, second] = steps(guide).try_into().unwrap();
    assert_eq!((first.line, &*first.command), (4, "one \\\n  two"));
    assert_eq!(first.shown, "it costs 5$ or so\n");
    assert!(first.repeats && second.figures_vary);
    assert_eq!(second.machine, "gpu-1");
    assert_eq!(second.command, "cat <<'EOF'\n$ text\nEOF");
}

#[test]
#[should_panic = "why is this not run?"]
fn no_block_is_passed_over_without_a_reason() {
    steps("```sh\notela version\n```");
}
