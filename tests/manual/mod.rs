//! The manual against the code. The reference of the commands, the settings and the routes is
//! generated, and whatever any page names must exist.
//!
//! `OTELA_WRITE_MANUAL=1 cargo test --workspace --test e2e manual::` writes the generated parts.

mod commands;
mod links;
mod routes;
mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// What follows this line of a page is generated.
const MARK: &str = "<!-- The rest of this page is generated. See tests/manual. -->\n";

struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    fn open(path: impl AsRef<Path>) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        let text = fs::read_to_string(&path).unwrap();
        Self { path, text }
    }

    fn all() -> Vec<Self> {
        let mut pages = vec![Self::open("README.md"), Self::open("CHANGELOG.md")];
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut folders = Vec::from(["bench", "deploy", "docs", "tests"].map(|it| root.join(it)));
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|it| it == "md") {
                    pages.push(Self::open(path));
                }
            }
        }
        pages
    }

    /// The text outside the blocks of code.
    fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }

    fn blocks(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").skip(1).step_by(2)
    }

    /// What the prose has between backticks.
    fn spans(&self) -> impl Iterator<Item = &str> {
        self.prose().flat_map(|it| it.split('`').skip(1).step_by(2))
    }

    #[track_caller]
    fn must_be(&self, expected: &str) {
        if env::var_os("OTELA_WRITE_MANUAL").is_some() && self.text != expected {
            // Other tests read the page meanwhile.
            let new = self.path.with_extension("new");
            fs::write(&new, expected).unwrap();
            return fs::rename(new, &self.path).unwrap();
        }
        let mut lines = self.text.lines().zip(expected.lines());
        assert!(
            self.text == expected,
            "{} is out of date; run this test with OTELA_WRITE_MANUAL=1\n{:#?}",
            self.path.display(),
            lines.find(|(written, expected)| written != expected),
        );
    }

    #[track_caller]
    fn must_end_with(&self, generated: &str) {
        let (introduction, _) = self.text.split_once(MARK).unwrap();
        self.must_be(&format!("{introduction}{MARK}{generated}"));
    }
}

/// Fails with all that `faults` finds wrong in any page.
#[track_caller]
fn check_pages(mut faults: impl FnMut(&Page) -> Vec<String>) {
    let mut found = BTreeSet::new();
    for page in Page::all() {
        let name = page.path.file_name().unwrap().display();
        found.extend(faults(&page).iter().map(|it| format!("{name}: {it}\n")));
    }
    assert!(found.is_empty(), "\n{}", String::from_iter(found));
}

/// Plain text as one line of Markdown that can stand in a table.
fn escaped(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    let parts = line.split('`').enumerate().map(|(index, part)| {
        let is_code = index % 2 == 1;
        match is_code {
            true => part.to_owned(),
            false => part.replace('<', "\\<").replace('*', "\\*"),
        }
    });
    Vec::from_iter(parts).join("`").replace('|', "\\|")
}
