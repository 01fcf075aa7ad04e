//! The rows of `settings.md`, and the keys and variables in all pages.

use std::fs;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::{Page, check_pages, commands, escaped};
use crate::promises::entries;
use crate::support::{Process, otela};

const HEADER: &str = "| Key, variable and flag | Default | Meaning |";
/// Variables that are no setting's.
const OTHER_VARIABLES: &[&str] = &["OF_", "OF_CONFIG_DIR"];
const FILE_ENDINGS: &[&str] = &["db", "json", "key", "pem", "txt", "yaml"];

struct Setting {
    key: String,
    default: String,
    help: String,
}

/// As `otela init` describes them, in the order of their table.
static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let home = TempDir::new().unwrap();
    Process::run(otela(home.path()).args(["init", "--config-dir=~"]));
    let template = fs::read_to_string(home.path().join("cfg.yaml")).unwrap();
    let entries = template.split("\n## ").skip(1).map(|entry| {
        let (help, line) = entry.split_once("\n# ").unwrap();
        let (key, default) = line.split_once(':').unwrap();
        let [key, default, help] = [key, default, help].map(|it| it.trim().to_owned());
        Setting { key, default, help }
    });
    entries.collect()
});

pub(super) fn is_key(name: &str) -> bool {
    SETTINGS.iter().any(|it| it.key == name)
}

impl Setting {
    fn variable(&self) -> String {
        format!("OF_{}", self.key.to_uppercase().replace(['.', '-'], "_"))
    }

    fn row(&self, start: &clap::Command) -> String {
        let flag = start.get_arguments().filter(|it| *it.get_id() == self.key);
        let mut names = vec![self.key.clone(), self.variable()];
        names.extend(flag.flat_map(commands::flags));
        let default = format!("`{}`", self.default).replace("``", "");
        let (names, help) = (names.join("`<br>`"), escaped(&self.help));
        format!("| `{names}` | {default} | {help} |")
    }
}

/// The page decides where a row stands. A new one follows the key before it in the code.
#[test]
fn the_page_of_settings_has_a_row_for_each() {
    let (page, program) = (Page::open("docs/settings.md"), otela::command());
    let start = program.find_subcommand("start").unwrap();
    let is_new = |it: &&Setting| !page.text.contains(&format!("\n| `{}`<br>", it.key));
    let (mut lines, mut is_in_table) = (Vec::new(), false);
    for line in page.text.lines() {
        is_in_table = line == HEADER || is_in_table && !line.is_empty();
        match line.split('`').nth(1).filter(|_| is_in_table) {
            Some(key) => {
                let mut from_here = SETTINGS.iter().skip_while(|it| it.key != key);
                let own = from_here.next().into_iter();
                lines.extend((own.chain(from_here.take_while(is_new))).map(|it| it.row(start)));
            }
            None => lines.push(line.to_owned()),
        }
    }
    let rows = lines.iter().filter(|it| it.contains("`<br>`OF_"));
    assert_eq!(rows.count(), SETTINGS.len(), "each needs exactly one row");
    page.must_be(&(lines.join("\n") + "\n"));
}

/// A name counts as a key if it starts with a section of the settings, such as `routing.`.
#[test]
fn the_keys_and_variables_that_any_page_names_exist() {
    // This list has OpenTela's keys too, and `otela-fleet` checks the tables of its own page.
    let fleet = Page::open("docs/fleet.md");
    let promised = entries(include_str!("../promises/settings.txt"));
    let rows = fleet.text.lines().filter_map(|it| it.strip_prefix("| `"));
    let keys = promised
        .chain(rows)
        .filter_map(|it| it.split([' ', '`']).next());
    let keys = Vec::from_iter(keys.chain(["security.control_plane.url"]));

    let is_unknown = |word: &&str| match word.split_once('.') {
        _ if word.starts_with("OF_") => {
            !OTHER_VARIABLES.contains(word) && SETTINGS.iter().all(|it| it.variable() != *word)
        }
        Some((section, rest)) if !FILE_ENDINGS.iter().any(|it| rest.starts_with(it)) => {
            let is_below = |key: &str, above: &str| key.starts_with(&format!("{above}."));
            SETTINGS.iter().any(|it| is_below(&it.key, section))
                && !keys.iter().any(|key| key == word || is_below(key, word))
        }
        _ => false,
    };
    assert!(is_unknown(&"routing.retries") && is_unknown(&"OF_RETRIES"));
    check_pages(|page| {
        let is_in_name = |it: char| it.is_ascii_alphanumeric() || "._-/".contains(it);
        let words = (page.spans().chain(page.blocks())).flat_map(|it| it.split(|c| !is_in_name(c)));
        let words = words.map(|it| it.trim_matches(['-', '.']));
        let words = words.filter(|it| !it.contains('/') && !it.contains("example."));
        let unknown = words.filter(is_unknown);
        unknown.map(|it| format!("{it} is no setting")).collect()
    });
}
