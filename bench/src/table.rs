//! Aligned text tables, and numbers as they appear in them.

/// Lays rows out in columns. The first `text_columns` are aligned left and the rest, which hold numbers, right.
pub(crate) fn table(rows: &[Vec<String>], text_columns: usize) -> String {
    let lines = otela_common::terminal::table(rows, |column| column >= text_columns);
    let indented = |line| format!("  {line}").trim_end().to_owned() + "\n";
    lines.iter().map(indented).collect()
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
