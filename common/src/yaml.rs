//! YAML as a tree that remembers lines. Anchors and `<<` are resolved.
//!
//! Scalars stay as they were typed, so `12:00:00`, `007` and `no` are never reinterpreted.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle, Tag};

use crate::text::{has_curly_quote, has_invisible};

const MAX_DEPTH: usize = 32;
/// A few aliases can stand for an enormous tree, so what they copy is counted too.
const MAX_WEIGHT: usize = 16 << 20;

/// A value, and where it stands.
#[derive(Clone, Debug)]
pub struct Node {
    /// Counted from 1. For a value in a map, the line of its key.
    pub line: usize,
    /// The value.
    pub value: Value,
}

/// What a [`Node`] holds.
#[derive(Clone, Debug)]
pub enum Value {
    /// Nothing, `~` or `null`.
    Null,
    /// Any other scalar.
    Text(String),
    /// A sequence.
    List(Vec<Node>),
    /// A mapping, in the file's order. No key occurs twice.
    Map(Vec<(String, Node)>),
}

/// A line, and what is wrong with it.
pub type Problem = (usize, String);

impl Node {
    fn weight(&self) -> usize {
        let inner = match &self.value {
            Value::Null => 0,
            Value::Text(text) => text.len(),
            Value::List(items) => items.iter().map(Self::weight).sum(),
            Value::Map(entries) => (entries.iter())
                .map(|(key, node)| key.len() + node.weight())
                .sum(),
        };
        size_of::<Self>() + inner
    }
}

/// A list or map whose end has not been seen. A map's children alternate keys and values.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

/// Reads the one document in `text`. An empty text gives [`Value::Null`].
pub fn parse(text: &str) -> Result<Node, Problem> {
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        return Err(nul_at(index + 1));
    }
    if let Some(index) = text.lines().position(|line| line.starts_with("```")) {
        return Err((
            index + 1,
            "this is a Markdown fence; remove the line".into(),
        ));
    }
    let text = &String::from_iter(text.split_inclusive('\n').map(plain_layout));
    let lines = Vec::from_iter(text.lines());
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    let (mut documents, mut weight) = (Vec::new(), 0);
    for step in Parser::new_from_str(text) {
        let (event, span) = step.map_err(|error| syntax(&error))?;
        let mut line = span.start.line();
        let (value, anchor) = match event {
            Event::Scalar(text, ..) if text.contains('\0') => return Err(nul_at(line)),
            Event::Scalar(text, style, anchor, tag) => {
                if let Some(message) = misreading(&text, style, anchor, tag.as_deref()) {
                    return Err((line, message.into()));
                }
                // One that is written as an escape is meant.
                let mut written = lines
                    .iter()
                    .take(span.end.line())
                    .skip(line.saturating_sub(1));
                if has_invisible(&text) && written.any(|line| has_invisible(line)) {
                    let message = "there is an invisible character here; type the line again";
                    return Err((line, message.into()));
                }
                (scalar(&text, style), anchor)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return Err((line, "this is nested too deeply; flatten it".into()));
                }
                open.push(Open {
                    line,
                    anchor,
                    children: Vec::new(),
                });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(done) = open.pop() else { continue };
                line = done.line;
                match event {
                    Event::SequenceEnd => (Value::List(done.children), done.anchor),
                    _ => (map(done.children)?, done.anchor),
                }
            }
            Event::Alias(anchor) => {
                let problem = || (line, "this alias is inside its own anchor".to_owned());
                let node = anchors.get(&anchor).ok_or_else(problem)?;
                weight += node.weight();
                if weight > MAX_WEIGHT {
                    return Err((line, "the aliases expand to too much; use fewer".into()));
                }
                (node.value.clone(), 0)
            }
            _ => continue,
        };
        let node = Node { line, value };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(node.value, Value::Null) => {}
            None => documents.push(node),
        }
    }
    if let Some(second) = documents.get(1) {
        let message = "a second YAML document starts here; remove the `---` above it";
        return Err((second.line, message.into()));
    }
    let value = Value::Null;
    Ok(documents.pop().unwrap_or(Node { line: 1, value }))
}

/// Text pasted from a web page has no-break spaces, which YAML takes for letters. Those that indent
/// the line or follow its key become spaces; those in a value stay.
fn plain_layout(line: &str) -> String {
    const NO_BREAK: char = '\u{A0}';
    let key = line.trim_start_matches([' ', '-', NO_BREAK]);
    let indent = line[..line.len() - key.len()].replace(NO_BREAK, " ");
    match key.split_once(':') {
        Some((key, value)) if value.starts_with(NO_BREAK) => {
            format!("{indent}{key}: {}", value.trim_start_matches(NO_BREAK))
        }
        _ => indent + key,
    }
}

/// Why a scalar, though valid YAML, would not be the value that its writer sees.
fn misreading(
    text: &str,
    style: ScalarStyle,
    anchor: usize,
    tag: Option<&Tag>,
) -> Option<&'static str> {
    let is_plain = style == ScalarStyle::Plain;
    if tag.is_some_and(|tag| !tag.is_yaml_core_schema())
        || (is_plain && text.is_empty() && (anchor != 0 || tag.is_some()))
    {
        Some("quote a value that starts with `!` or `&`")
    } else if is_plain && has_curly_quote(text) {
        Some("there is a typographic quote here; write \" or ' instead")
    } else {
        None
    }
}

fn scalar(text: &str, style: ScalarStyle) -> Value {
    match (text, style) {
        ("" | "~" | "null" | "Null" | "NULL", ScalarStyle::Plain) => Value::Null,
        _ => Value::Text(text.to_owned()),
    }
}

fn map(children: Vec<Node>) -> Result<Value, Problem> {
    let (mut entries, mut bases) = (Vec::<(String, Node)>::new(), Vec::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(Node { value, .. })) = (children.next(), children.next()) {
        let line = key.line;
        let Value::Text(key) = key.value else {
            let message = "a key is missing here; quote a value that starts with `{` or `:`";
            return Err((line, message.into()));
        };
        if let Some((_, first)) = entries.iter().find(|(known, _)| *known == key) {
            let first = first.line;
            return Err((line, format!("`{key}` is also on line {first}; keep one")));
        }
        match value {
            Value::List(several) if key == "<<" => bases.extend(several),
            value if key == "<<" => bases.push(Node { line, value }),
            value => entries.push((key, Node { line, value })),
        }
    }
    for base in bases {
        let Value::Map(mut inherited) = base.value else {
            return Err((base.line, "`<<` needs an alias of a map".into()));
        };
        inherited.retain(|(key, _)| entries.iter().all(|(own, _)| own != key));
        entries.append(&mut inherited);
    }
    Ok(Value::Map(entries))
}

fn syntax(error: &saphyr_parser::ScanError) -> Problem {
    let message = format!(
        "not valid YAML: {}; indent with spaces, put a space after each key's colon (also on the \
         line above), and quote a value that holds `: ` or ` #`",
        error.info()
    );
    (error.marker().line(), message)
}

fn nul_at(line: usize) -> Problem {
    let message = "there is a NUL character here; remove it, or save the file as UTF-8";
    (line, message.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_what_it_looks_like_is_refused_with_its_line() {
        for (value, cause) in [
            ("“north”", "typographic quote"),
            ("[a, ‘b’]", "typographic quote"),
            ("nor\u{200B}th", "invisible character"),
            ("“a # b”", "typographic quote"),
            ("\"nor\u{200B}th\"", "invisible character"),
            ("!Xy9", "starts with `!`"),
            ("!!Xy9", "starts with `!`"),
            ("&Xy9", "starts with `!` or `&`"),
        ] {
            let (line, message) = parse(&format!("a: 1\nb: {value}\n\nc: 3\n")).unwrap_err();
            assert!(
                line == 2 && message.contains(cause),
                "{value}: {line}: {message}"
            );
        }
    }

    #[test]
    fn a_fence_and_a_missing_space_are_named() {
        for (text, cause) in [
            ("```yaml\na: 1\n```", "fence"),
            ("a:1\nb: 2", "a space after"),
        ] {
            let (_, message) = parse(text).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn the_same_marks_are_kept_where_they_are_meant() {
        for (value, meant) in [
            ("'“north”'", "“north”"),
            ("Ann’s rack # “old”", "Ann’s rack"),
            ("’s-Hertogenbosch", "’s-Hertogenbosch"),
            ("„Alpha“ Booster", "„Alpha“ Booster"),
            (r#""\e[1m\u200B""#, "\x1b[1m\u{200B}"),
            ("'!Xy9'", "!Xy9"),
            ("!!str 007", "007"),
            ("&name x", "x"),
        ] {
            let read = parse(value).unwrap().value;
            assert!(
                matches!(&read, Value::Text(text) if text == meant),
                "{read:?}"
            );
        }
    }
}
