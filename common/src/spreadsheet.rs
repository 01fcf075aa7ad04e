//! Text for a cell of a CSV file, which no spreadsheet runs or turns into a number.

/// An apostrophe in front marks it as text. In many languages a semicolon starts a cell too.
pub fn as_text(name: &str) -> String {
    let is_formula = |cell: &str| {
        cell.trim_start_matches(|it: char| it.is_whitespace() || it == '"')
            .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let marked = |cell: &str| {
        if is_formula(cell) {
            format!("'{cell}")
        } else {
            cell.to_owned()
        }
    };
    let is_value = !name.contains(char::is_alphabetic)
        || is_date(name)
        || name.parse::<f64>().is_ok_and(f64::is_finite)
        || name.to_ascii_lowercase().parse::<bool>().is_ok();
    let text = Vec::from_iter(name.split(';').map(marked)).join(";");
    match is_value && !name.is_empty() && !text.starts_with('\'') {
        true => format!("'{text}"),
        false => text,
    }
}

/// Whether it has digits, and no words but those of an English date, as `SEPT2` and `1-Jan` have.
fn is_date(name: &str) -> bool {
    const MONTHS: &str =
        "january february march april may june july august september october november december";
    let is_month = |word: &str| word.len() >= 3 && MONTHS.split(' ').any(|it| it.starts_with(word));
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|it: char| !it.is_alphabetic());
    name.contains(|it: char| it.is_ascii_digit())
        && words.all(|it| matches!(it, "" | "am" | "pm") || is_month(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_spreadsheet_would_change_is_marked() {
        for name in [
            "=1+1", "+a", "-a", "@SUM(A1)", " =a", "007", "1e5", "1-2", "TRUE", "\t=a", "SEPT2",
            "1-Jan", "9 am",
        ] {
            assert_eq!(as_text(name), format!("'{name}"));
        }
        for name in [
            "",
            "app",
            "12D3KooW",
            "Qwen/Qwen3-8B",
            "a=b",
            "nan",
            "may",
            "mario2",
            "研究",
        ] {
            assert_eq!(as_text(name), name);
        }
        assert_eq!(as_text("a;=b"), "a;'=b");
    }
}
