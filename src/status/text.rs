//! Text and numbers as a terminal may be given them.

use std::fmt::Write;

use otela_common::terminal::is_active;

pub(super) const UNKNOWN: &str = "-";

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
        let value = json!({HOSTILE: [HOSTILE]});
        let safe = harmless_json(&value.to_string());
        assert!(!safe.contains(is_active), "{safe:?}");
        assert_eq!(serde_json::from_str::<Value>(&safe).unwrap(), value);
    }

    #[test]
    fn numbers_keep_two_digits() {
        let shown = [0.0, 0.034, 1.0, 2.54, 9.99, 100.0].map(number);
        assert_eq!(shown, ["0", "0.03", "1", "2.5", "10", "100"]);
    }
}
