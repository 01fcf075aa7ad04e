//! The file that holds a mesh's secret, which nodes and the fleet manager both read.

use crate::pasted::{has_curly_quote, has_invisible, is_unexpanded};

/// The current secret, and during a rotation one more.
pub const MAX_MESH_SECRETS: usize = 2;

/// A seed with fewer characters is likely one that a person made up, so it is mixed with a secret.
pub const SHORTEST_RANDOM_SEED: usize = 32;

/// One secret a line. The error continues a sentence about the file, and never quotes it.
pub fn parse_mesh_secrets(text: &str) -> Result<Vec<String>, String> {
    // A comment or a stray line that counted as a secret would let in whoever guesses it.
    let lines = text.lines().map(str::trim);
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    if let Some(remedy) = lines.iter().find_map(|line| fault(line, lines.len() == 1)) {
        return Err(format!("has a line that is not a secret; {remedy}"));
    }
    match lines.len() {
        1..=MAX_MESH_SECRETS => Ok(lines.into_iter().map(str::to_owned).collect()),
        count => Err(format!(
            "holds {count} secrets; write one, or two on separate lines during a rotation"
        )),
    }
}

fn fault(line: &str, is_alone: bool) -> Option<&'static str> {
    let is_of_title = |c: char| c.is_alphabetic() || "-_.".contains(c);
    let is_title =
        (line.strip_suffix(':')).is_some_and(|it| !is_alone || it.chars().all(is_of_title));
    let item = line.trim_end_matches([',', ';']);
    let is_quoted = ['"', '\'', '`'].map(|it| item.starts_with(it) && item.ends_with(it));
    if line.contains(char::is_whitespace) {
        Some("a secret has no spaces, and a comment starts with #")
    } else if is_title || line.starts_with("```") {
        Some("remove the title or the fence; a comment starts with #")
    } else if is_quoted.contains(&true) || has_curly_quote(line) {
        Some("write it without quotes")
    } else if line.starts_with("OF_MESH_SECRET=") {
        Some("write it without the variable's name")
    } else if is_unexpanded(line) {
        Some("a variable is not expanded here, so write its value")
    } else if has_invisible(line) {
        Some("it holds an invisible character, so copy it again and save the file as UTF-8")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_around_a_secret_is_taken_for_one() {
        let secrets = parse_mesh_secrets("# May\n\n aHVzaA== \nhush\n");
        assert_eq!(secrets.unwrap(), ["aHVzaA==", "hush"]);
        for generated in ["'x7Gq", "x7Gq:", "$x7Gq"] {
            assert_eq!(parse_mesh_secrets(generated).unwrap(), [generated]);
        }
        for (text, cause) in [
            ("Secret:\nhush", "a comment starts with #"),
            ("mesh.secret:", "remove the title"),
            ("Secret(2):\n  hush", "remove the title"),
            ("hush\nsecret2:", "remove the title"),
            ("${MESH_SECRET}", "not expanded"),
            ("\"hush\"", "without quotes"),
            ("\"hush\",", "without quotes"),
            ("“hush”", "without quotes"),
            ("OF_MESH_SECRET=hush", "variable's name"),
            ("hush\u{200B}", "invisible"),
            ("hush\n\x1a", "invisible"),
            ("h\0u\0s\0h\0", "as UTF-8"),
        ] {
            let error = parse_mesh_secrets(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hush"), "{error}");
        }
    }
}
