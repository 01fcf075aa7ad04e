//! The API's replies on standard output.

use std::io::{self, ErrorKind, Write};

use anyhow::Result;
use serde_json::Value;

/// A reader such as `head` may have seen enough.
pub(super) fn bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub(super) fn json(value: &Value) -> Result<()> {
    bytes(format!("{value:#}\n").as_bytes())
}

/// The first `texts` columns are aligned left, and the others right.
pub(super) fn table(
    titles: &[&str],
    texts: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Result<()> {
    let titles = Vec::from_iter(titles.iter().map(|title| title.to_uppercase()));
    let rows = Vec::from_iter([titles].into_iter().chain(rows));
    let lines = otela_common::terminal::table(&rows, |column| column >= texts);
    bytes((lines.join("\n") + "\n").as_bytes())
}

/// The entries of a list as JSON, or else as a table of texts.
pub(super) fn list<const N: usize>(
    entries: Vec<Value>,
    as_json: bool,
    titles: [&str; N],
    row: impl Fn(&Value) -> [String; N],
) -> Result<()> {
    match as_json {
        true => json(&entries.into()),
        false => table(&titles, N, entries.iter().map(|it| row(it).into())),
    }
}

/// A value in a cell. Null is empty.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(text)).join(", "),
        other => other.to_string().trim_end_matches(".0").to_owned(),
    }
}
