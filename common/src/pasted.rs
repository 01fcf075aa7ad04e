//! What pasting leaves in a value, so that it is not the one its writer sees.

/// Whether a copy from a web page or a terminal has left something in `value` that nobody can see.
pub(crate) fn has_invisible(value: &str) -> bool {
    // The joiners are left out, since several scripts and emoji are written with them.
    value.contains(|letter: char| {
        matches!(letter, '\u{AD}' | '\u{200B}' | '\u{2060}' | '\u{FEFF}')
            || (letter.is_control() && !letter.is_whitespace())
    })
}

/// Whether `value` is in quotes that a word processor has curled. A `,` or a `#` may have cut off the last.
pub(crate) fn has_curly_quote(value: &str) -> bool {
    const CURLY: [char; 8] = ['“', '”', '„', '‘', '’', '‚', '«', '»'];
    let is_unclosed = |rest: &str| !rest.contains(CURLY) && !value.starts_with('’');
    (value.strip_prefix(CURLY)).is_some_and(|rest| rest.ends_with(CURLY) || is_unclosed(rest))
}

/// Whether `value` is `$NAME`, `${…}` or `$(…)`, which its writer expected a shell to replace.
pub fn is_unexpanded(value: &str) -> bool {
    let is_of_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    match value.strip_prefix('$').unwrap_or_default() {
        "" => false,
        rest if rest.starts_with(['{', '(']) => rest.ends_with(['}', ')']),
        rest => rest.chars().all(is_of_name),
    }
}
