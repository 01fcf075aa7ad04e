//! Reads text files as editors really save them.

use std::io;

/// Decodes UTF-8, or UTF-16 with a byte order mark. Marks are dropped and lines end in `\n`.
pub fn decode_text(bytes: &[u8]) -> io::Result<String> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_damaged {
        let line = 1 + text
            .lines()
            .take_while(|it| !it.contains('\u{FFFD}'))
            .count();
        let encoding = encoding.name();
        let message = format!("line {line} is not valid {encoding}; save the file as UTF-8");
        return Err(io::Error::other(message));
    }
    // Files that were joined or saved twice each bring their own mark.
    Ok(text
        .trim_start_matches('\u{FEFF}')
        .replace("\n\u{FEFF}", "\n"))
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
