//! Text and numbers as a terminal may be given them.

use std::fmt::Write;

use unicode_width::UnicodeWidthChar;

pub(super) const UNKNOWN: &str = "-";

/// Whether a terminal could act on it: a control, a line break, or a change of direction.
fn is_active(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out whatever a terminal could act on.
pub(super) fn harmless(text: &str) -> String {
    let mut safe = String::new();
    for letter in text.chars() {
        match is_active(letter) {
            true => safe.extend(letter.escape_default()),
            false => safe.push(letter),
        }
    }
    safe
}

/// The same JSON value. Its writer escapes only the controls of ASCII.
pub(super) fn harmless_json(json: &str) -> String {
    let mut safe = String::new();
    for letter in json.chars() {
        match is_active(letter) && letter != '\n' {
            true => _ = write!(safe, "\\u{:04x}", u32::from(letter)),
            false => safe.push(letter),
        }
    }
    safe
}

/// In columns of a terminal.
pub(super) fn width(text: &str) -> usize {
    text.chars().filter_map(UnicodeWidthChar::width).sum()
}

pub(super) fn clip(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Breaks at spaces. A longer word is clipped.
pub(super) fn wrap(text: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if width(line) + width(word) < columns => *line += &format!(" {word}"),
            _ => lines.push(clip(word, columns)),
        }
    }
    lines
}

pub(super) fn number(value: f64) -> String {
    let decimals = match value {
        10.0.. => return format!("{value:.0}"),
        1.0.. => 1,
        _ => 2,
    };
    let text = format!("{value:.decimals$}");
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub(super) fn millis(ms: Option<f64>) -> String {
    match ms {
        None => UNKNOWN.to_owned(),
        Some(ms @ 999.5..) => format!("{} s", number(ms / 1000.0)),
        Some(ms) => format!("{} ms", number(ms)),
    }
}

pub(super) fn span(seconds: Option<u64>) -> String {
    match seconds {
        None => UNKNOWN.to_owned(),
        Some(it @ 172_800..) => format!("{}d", it / 86_400),
        Some(it @ 3600..) => format!("{}h{:02}m", it / 3600, it / 60 % 60),
        Some(it @ 60..) => format!("{}m", it / 60),
        Some(it) => format!("{it}s"),
    }
}

/// One bar for each value, scaled to the largest.
pub(super) fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = values.iter().fold(f64::EPSILON, |top, it| top.max(*it));
    let bar = |value: &f64| BARS[((value / top * 7.0).ceil() as usize).min(7)];
    values.iter().map(bar).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HOSTILE: &str = "a\x1b[2J\u{9b}31m\x07\r\n\x7f\u{202e}é模";

    #[test]
    fn nothing_that_a_terminal_acts_on_gets_through() {
        let spelt = r"a\u{1b}[2J\u{9b}31m\u{7}\r\n\u{7f}\u{202e}é模";
        assert_eq!(harmless(HOSTILE), spelt);
        let value = json!({HOSTILE: [HOSTILE]});
        let safe = harmless_json(&value.to_string());
        assert!(!safe.contains(is_active), "{safe:?}");
        assert_eq!(serde_json::from_str::<Value>(&safe).unwrap(), value);
    }

    #[test]
    fn wide_letters_count_twice() {
        assert_eq!(clip("模型模型", 8), "模型模型");
        assert_eq!(clip("模型模型", 6), "模型…");
        assert_eq!(wrap("模型 is a model", 7), ["模型 is", "a model"]);
    }

    #[test]
    fn numbers_keep_two_digits() {
        let shown = [0.0, 0.034, 1.0, 2.54, 9.99, 100.0].map(number);
        assert_eq!(shown, ["0", "0.03", "1", "2.5", "10", "100"]);
    }
}
