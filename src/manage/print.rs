//! The API's replies on standard output.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde::de::{Deserialize, DeserializeOwned};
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

/// The entries of a list as a table, or as they came, with the fields of a later release.
pub(super) fn list<T: DeserializeOwned, const N: usize>(
    entries: Vec<Value>,
    as_json: bool,
    titles: [&str; N],
    row: impl Fn(T) -> [String; N],
) -> Result<()> {
    if as_json {
        return json(&entries.into());
    }
    let entries = Vec::<T>::deserialize(Value::from(entries))
        .context("the head may be of a later release; upgrade this otela, or add --json")?;
    table(&titles, N, entries.into_iter().map(|it| row(it).into()))
}
