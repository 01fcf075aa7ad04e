//! Text as a terminal may be given it, whoever wrote it.

use comfy_table::{CellAlignment, Table, presets};

/// Whether a terminal could act on it: a control, a line break, or a change of direction.
pub fn is_active(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out whatever a terminal could act on.
pub fn harmless(text: &str) -> String {
    let mut safe = String::new();
    for letter in text.chars() {
        match is_active(letter) {
            true => safe.extend(letter.escape_default()),
            false => safe.push(letter),
        }
    }
    safe
}

/// A line for each row, with its cells [`harmless`] and in columns. Numbers are aligned right.
pub fn table(rows: &[Vec<String>], is_number: impl Fn(usize) -> bool) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| harmless(cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if is_number(column.index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    Vec::from_iter(table.lines().map(|line| line.trim_end().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_gets_through() {
        let spelt = r"a\u{1b}[2J\u{9b}31m\u{7}\r\n\u{7f}\u{202e}é模";
        let cell = "a\x1b[2J\u{9b}31m\x07\r\n\x7f\u{202e}é模".to_owned();
        assert_eq!(table(&[vec![cell]], |_| false), [spelt]);
    }

    #[test]
    fn text_is_aligned_left_and_numbers_right() {
        let rows = ["name,µs", "模型名,1.50", "short"];
        let rows = rows.map(|row| row.split(',').map(String::from).collect());
        let lines = ["name      µs", "模型名  1.50", "short"];
        assert_eq!(table(&rows, |column| column > 0), lines);
    }
}
