//! Puts values into bash source so that they stay data.

use std::fmt;

/// One word that stands for exactly `text`.
pub(crate) fn quote(text: impl fmt::Display) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}

pub(crate) fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && leading_name(text) == text
}

/// The names that follow `$` or `${` in a command, sorted and each once.
pub(crate) fn variables_in(command: &str) -> Vec<&str> {
    let mut names: Vec<_> = (command.split('$').skip(1))
        .map(|rest| leading_name(rest.strip_prefix('{').unwrap_or(rest)))
        .filter(|name| !name.is_empty())
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn leading_name(text: &str) -> &str {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return "";
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}

/// Text in which a leading `~`, `$NAME`, `${NAME}` and `${NAME:-default}` are filled in on the
/// cluster. Nothing else in it is special, and `\$` is a dollar sign.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RemoteText(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Literal(String),
    /// Its name, and its default.
    Variable(String, Option<String>),
}

impl RemoteText {
    /// `None` if a `${` is malformed.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (mut parsed, mut rest) = (Self::default(), text);
        if text == "~" || text.starts_with("~/") {
            parsed.0.push(Part::Variable("HOME".into(), None));
            rest = &text[1..];
        }
        while let Some((before, after)) = rest.split_once('$') {
            let escaped = before.strip_suffix('\\');
            parsed.push(escaped.unwrap_or(before));
            let (name, default);
            (name, default, rest) = match after.strip_prefix('{') {
                _ if escaped.is_some() => ("", None, after),
                Some(braced) => {
                    let (inner, rest) = braced.split_once('}')?;
                    let (name, default) = match inner.split_once(":-") {
                        // A default is plain text, so neither would be expanded.
                        Some((_, it)) if it.contains('$') || it.starts_with('~') => return None,
                        Some((name, default)) => (name, Some(default.to_owned())),
                        None => (inner, None),
                    };
                    is_variable_name(name).then_some((name, default, rest))?
                }
                None => {
                    let (name, rest) = after.split_at(leading_name(after).len());
                    (name, None, rest)
                }
            };
            match name {
                "" => parsed.push("$"),
                name => parsed.0.push(Part::Variable(name.to_owned(), default)),
            }
        }
        parsed.push(rest);
        Some(parsed)
    }

    /// A relative path starts at the home folder, as it does for `scp`.
    pub(crate) fn parse_path(text: &str) -> Option<Self> {
        match text {
            _ if text == "~" || text.starts_with(['/', '$']) || text.starts_with("~/") => {
                Self::parse(text)
            }
            _ if text.starts_with('~') => None,
            _ => Self::parse(&format!("~/{text}")),
        }
    }

    pub(crate) fn push(&mut self, literal: &str) {
        match self.0.last_mut() {
            Some(Part::Literal(text)) => text.push_str(literal),
            _ if literal.is_empty() => {}
            _ => self.0.push(Part::Literal(literal.to_owned())),
        }
    }

    pub(crate) fn parts(&self) -> &[Part] {
        &self.0
    }

    /// `PATH:PATH`.
    pub(crate) fn mounted_in_place(&self) -> Self {
        let mut mount = self.clone();
        mount.push(":");
        mount.0.extend_from_slice(&self.0);
        mount
    }

    /// One bash word.
    pub(crate) fn word(&self) -> String {
        let escape = |text: &str| {
            (text.replace('\\', r"\\").replace('"', "\\\""))
                .replace('$', r"\$")
                .replace('`', r"\`")
        };
        let inner = self.join(escape, quote_default);
        format!("\"{inner}\"")
    }

    /// The same text for a tool that expands `${NAME}` and reads `$$` as a dollar sign.
    pub(crate) fn with_doubled_dollars(&self) -> String {
        self.join(|text| text.replace('$', "$$"), str::to_owned)
    }

    fn join(&self, literal: fn(&str) -> String, default: fn(&str) -> String) -> String {
        let part = |part: &Part| match part {
            Part::Literal(text) => literal(text),
            Part::Variable(name, None) => format!("${{{name}}}"),
            Part::Variable(name, Some(text)) => format!("${{{name}:-{}}}", default(text)),
        };
        self.0.iter().map(part).collect()
    }
}

/// Inside `"${NAME:-...}"`, only an inner pair of double quotes makes every character plain.
fn quote_default(text: &str) -> String {
    RemoteText(vec![Part::Literal(text.to_owned())]).word()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(word: &str) -> String {
        let output = std::process::Command::new("bash")
            .args(["-uc", &format!("printf '[%s]' {word}")])
            .envs([("HOME", "/home/a b"), ("SCRATCH", "/scratch/*")])
            .env_remove("UNSET")
            .output()
            .unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn the_home_and_variables_expand_and_nothing_else_does() {
        for (text, expected) in [
            ("~/x", "/home/a b/x"),
            ("a/~/$SCRATCH/${SCRATCH}x", "a/~//scratch/*//scratch/*x"),
            ("${UNSET:-it's `a` \"b\"}", "it's `a` \"b\""),
            (
                r"\$SCRATCH $1 $ $(echo) `echo`",
                "$SCRATCH $1 $ $(echo) `echo`",
            ),
            ("\"; echo \\\n'", "\"; echo \\\n'"),
            ("", ""),
        ] {
            let word = RemoteText::parse(text).unwrap().word();
            assert_eq!(expanded(&word), format!("[{expected}]"), "{word}");
        }
    }

    #[test]
    fn other_uses_of_braces_are_refused() {
        for text in [
            "${A",
            "${}",
            "${A/b/c}",
            "${A:-$(echo)}",
            "${A[1]}",
            "${A:-~/b}",
        ] {
            assert_eq!(RemoteText::parse(text), None, "{text}");
        }
    }

    #[test]
    fn any_text_survives_quoting() {
        let alphabet: Vec<char> = "'\"\\$`(){}*?~#!;&|<> \n\té-a".chars().collect();
        let mut rng = fastrand::Rng::with_seed(5);
        let texts: Vec<String> = (0..500)
            .map(|_| (0..8).filter_map(|_| rng.choice(&alphabet)).collect())
            .collect();
        let expected: String = texts.iter().map(|text| format!("[{text}]")).collect();
        for render in [|text: &str| quote(text), quote_default] {
            let words: Vec<_> = texts.iter().map(|text| render(text)).collect();
            assert_eq!(expanded(&words.join(" ")), expected);
        }
    }

    #[test]
    fn finds_the_variables_that_a_command_mentions() {
        assert_eq!(variables_in("x $B/${A:-1} $B $1 $$ $(y)"), ["A", "B"]);
    }
}
