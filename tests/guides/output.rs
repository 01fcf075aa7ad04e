//! Compares what a command prints with what a guide shows.
//!
//! A `…` stands for any text within its line, and on a line of its own for any number of lines.
//! Empty lines and the amount of space between words do not count.

const UNITS: [&str; 3] = ["µs", "ms", "s"];

pub(super) fn is_as_shown(shown: &str, printed: &str, figures_vary: bool) -> bool {
    let [shown, printed] = [shown, printed].map(|text| {
        let lines = text.lines().map(|line| tidy(line, figures_vary));
        Vec::from_iter(lines.filter(|line| !line.is_empty()))
    });
    fits(&shown, &printed, &vec!['…'], &|shown, printed| {
        fits(shown, printed, &'…', &char::eq)
    })
}

/// If figures vary, each figure but a count of 0 becomes `#`, and loses its unit of time.
fn tidy(line: &str, figures_vary: bool) -> Vec<char> {
    let mut words = Vec::new();
    for word in line.split_whitespace() {
        let bare = word.trim_matches(['(', ')', ',', '.', '%']);
        if figures_vary && word != "0" && bare.parse::<f64>().is_ok() {
            words.push("#");
        } else if !(words.last() == Some(&"#") && UNITS.contains(&bare)) {
            words.push(word);
        }
    }
    words.join(" ").chars().collect()
}

fn fits<T: PartialEq>(shown: &[T], printed: &[T], gap: &T, same: &impl Fn(&T, &T) -> bool) -> bool {
    match (shown, printed) {
        ([first, rest @ ..], _) if first == gap => {
            (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..], gap, same))
        }
        ([first, rest @ ..], [next, later @ ..]) => {
            same(first, next) && fits(rest, later, gap, same)
        }
        _ => shown.is_empty() && printed.is_empty(),
    }
}

#[test]
fn only_what_is_marked_may_differ() {
    let printed = "NODE   STATE\n\ngpu-1  serving, 1.2 s\ngpu-2  lost\n";
    for (shown, figures_vary, expected) in [
        (printed, false, true),
        ("…\ngpu-1 serving…\n…", false, true),
        ("…\ngpu-1 serving, 40 ms\n…", true, true),
        ("…\ngpu-1 serving, 40 ms\n…", false, false),
        ("…\ngpu-3 serving, 40 ms\n…", true, false),
        ("…\ngpu-1 … lost", false, false),
        ("…\ngpu-1 serving, 0\n…", true, false),
        ("NODE STATE", false, false),
        ("", false, false),
    ] {
        let found = is_as_shown(shown, printed, figures_vary);
        assert_eq!(found, expected, "{shown}");
    }
}
