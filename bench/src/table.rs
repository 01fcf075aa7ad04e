//! Aligned text tables, and numbers and text as they appear in them.

use std::fmt;

use otela_common::terminal;

/// Rows in columns. The first `text_columns` are aligned left and the rest, which hold numbers, right.
pub(crate) struct Table {
    pub(crate) text_columns: usize,
    pub(crate) rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(
        text_columns: usize,
        heading: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let heading = heading.iter().map(|&name| name.to_owned()).collect();
        let rows = [heading].into_iter().chain(rows).collect();
        Self { text_columns, rows }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines = terminal::table(&self.rows, |column| column >= self.text_columns);
        (lines.iter()).try_for_each(|line| writeln!(f, "{}", format!("  {line}").trim_end()))
    }
}

/// A name, and then its cells.
pub(crate) fn row(name: impl ToString, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    [name.to_string()].into_iter().chain(cells).collect()
}

/// A line for each remark, such as `Note: ...`.
pub(crate) fn remarks(kind: &str, all: impl IntoIterator<Item = impl fmt::Display>) -> String {
    (all.into_iter().map(|it| format!("{kind}: {it}\n"))).collect()
}

/// A server's text as one short line that cannot command a terminal.
pub(crate) fn printable(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let plain = |c: char| if terminal::is_active(c) { ' ' } else { c };
    text.trim().chars().map(plain).take(300).collect()
}

/// As the command line spells it.
pub(crate) fn name(value: impl clap::ValueEnum) -> String {
    let known = value.to_possible_value();
    known.map_or_else(String::new, |it| it.get_name().to_owned())
}

/// About three significant digits, never in exponent form.
pub(crate) fn figure(value: f64) -> String {
    let decimals = match value.abs() {
        size if size == 0.0 || size >= 99.95 => 0,
        size if size >= 9.995 => 1,
        size if size >= 0.1 => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [0.0, 0.0123, 1.234, 9.999, 99.99, 12345.6].map(figure),
            ["0", "0.012", "1.23", "10.0", "100", "12346"]
        );
    }
}
