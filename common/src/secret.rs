//! The file that holds a mesh's secret, which nodes and the fleet manager both read.

/// The current secret, and during a rotation one more.
pub const MAX_MESH_SECRETS: usize = 2;

/// One secret a line. The error continues a sentence about the file, and never quotes it.
pub fn parse_mesh_secrets(text: &str) -> Result<Vec<String>, String> {
    // A comment or a stray line that counted as a secret would let in whoever guesses it.
    let lines = text.lines().map(str::trim);
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    let is_stray = |line: &&str| line.contains(char::is_whitespace) || line.starts_with("```");
    if lines.iter().any(is_stray) {
        let remedy = "a secret has no spaces, and a comment starts with #";
        return Err(format!("has a line that is not a secret; {remedy}"));
    }
    match lines.len() {
        1..=MAX_MESH_SECRETS => Ok(lines.into_iter().map(str::to_owned).collect()),
        count => Err(format!(
            "holds {count} secrets; write one, or two on separate lines during a rotation"
        )),
    }
}
