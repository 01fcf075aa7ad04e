//! Aligned text tables, and numbers as they appear in them.

/// Lays rows out in columns. The first `text_columns` are aligned left and the rest, which hold numbers, right.
pub(crate) fn table(rows: &[Vec<String>], text_columns: usize) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..columns).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .map(|(column, (cell, &width))| {
                if column < text_columns {
                    format!("  {cell:<width$}")
                } else {
                    format!("  {cell:>width$}")
                }
            });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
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
    fn text_is_aligned_left_and_numbers_right() {
        let rows = [["name", "µs"], ["a", "1.50"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&rows, 1), "  name    µs\n  a     1.50\n");
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!(
            [0.0, 0.0123, 1.234, 9.999, 99.99, 12345.6].map(figure),
            ["0", "0.012", "1.23", "10.0", "100", "12346"]
        );
    }
}
