//! Reads text files as editors really save them.

/// Why a file is not text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not valid {encoding}; save the file as UTF-8")]
pub struct TextError {
    line: usize,
    encoding: &'static str,
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. The mark is dropped and lines end in `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, TextError> {
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let valid = &bytes[..error.utf8_error().valid_up_to()];
            TextError::after(valid, "UTF-8")
        })?,
    };
    let text = text.trim_start_matches('\u{FEFF}');
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // Files that were joined each bring their own mark.
    Ok(text.replace("\n\u{FEFF}", "\n"))
}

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

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, TextError> {
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| TextError::after(text.as_bytes(), "UTF-16"))?);
    }
    if odd_byte.is_empty() {
        Ok(text)
    } else {
        Err(TextError::after(text.as_bytes(), "UTF-16"))
    }
}

impl TextError {
    fn after(valid: &[u8], encoding: &'static str) -> Self {
        let line = 1 + valid.iter().filter(|byte| **byte == b'\n').count();
        Self { line, encoding }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_line_endings_make_no_difference() {
        let saved = "\u{FEFF}a: é\r\n\u{FEFF}b: 2\r";
        let little: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [saved.as_bytes(), &little, &big] {
            assert_eq!(decode_text(bytes).unwrap(), "a: é\nb: 2\n");
        }
    }

    #[test]
    fn another_encoding_is_named_with_its_line() {
        let error = decode_text(b"a: 1\nb: caf\xe9\n").unwrap_err();
        assert_eq!(
            error.to_string(),
            "line 2 is not valid UTF-8; save the file as UTF-8"
        );
    }
}
