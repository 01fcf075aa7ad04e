//! The one reader of YAML: a tree whose values remember their places. Anchors and `<<` are resolved.
//!
//! Scalars stay as they were typed, so `12:00:00`, `007` and `no` are never reinterpreted. That is
//! why it reads the parser's events: under keys that are not known in advance a serde format makes
//! `1.10` a number, and it cannot tell a password such as `&Xy9` from an empty value.

use std::collections::HashMap;
use std::fmt;

use saphyr_parser::{Event, Parser, ScalarStyle, Tag};

use crate::pasted::{has_curly_quote, has_invisible};

const MAX_DEPTH: usize = 32;
/// A few aliases can stand for an enormous tree, so what they copy is counted too.
const MAX_WEIGHT: usize = 16 << 20;
const NUL: &str = "there is a NUL character here; remove it, or save the file as UTF-8";
const SYNTAX: &str = "indent with spaces, put a space after each key's colon (also on the line \
                      above), and quote a value that holds `: ` or ` #`";

/// A value, and where it stands.
#[derive(Clone, Debug)]
pub struct Node {
    /// Such as `FILE:LINE`, a variable or a flag. For a value in a map, the place of its key.
    pub place: String,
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

/// Why a value cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Problem {
    /// Where it stands.
    pub place: String,
    /// What is wrong there, and the remedy.
    pub message: String,
}

impl Problem {
    /// A problem that is not one node's.
    pub fn new(place: impl Into<String>, message: impl Into<String>) -> Self {
        let (place, message) = (place.into(), message.into());
        Self { place, message }
    }
}

impl Node {
    /// A scalar that was given outside any document.
    pub fn text(place: impl Into<String>, text: &str) -> Self {
        let (place, value) = (place.into(), Value::Text(text.to_owned()));
        Self { place, value }
    }

    /// A scalar's text without the space around it. A null's is empty.
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Null => Some(""),
            Value::Text(text) => Some(text.trim()),
            Value::List(_) | Value::Map(_) => None,
        }
    }

    /// The items of a list. Anything else counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Whether it is blank, `[]` or `{}`.
    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Map(entries) => entries.is_empty(),
            _ => self.items().is_empty() || self.scalar() == Some(""),
        }
    }

    /// A problem at this node's place.
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.place, message)
    }

    /// The same tree, with every scalar a string.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => (entries.iter())
                .map(|(key, node)| (key, node.to_json()))
                .collect(),
        }
    }

    fn weight(&self) -> usize {
        let inner = match &self.value {
            Value::Null => 0,
            Value::Text(text) => text.len(),
            Value::List(items) => items.iter().map(Self::weight).sum(),
            Value::Map(entries) => (entries.iter())
                .map(|(key, node)| key.len() + node.weight())
                .sum(),
        };
        size_of::<Self>() + self.place.len() + inner
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::List(items) => {
                let items = Vec::from_iter(items.iter().map(Node::to_string));
                write!(f, "[{}]", items.join(", "))
            }
            Value::Map(entries) => {
                let entries = entries.iter().map(|(key, node)| format!("{key}: {node}"));
                write!(f, "{{{}}}", Vec::from_iter(entries).join(", "))
            }
            _ => f.write_str(self.scalar().unwrap_or_default()),
        }
    }
}

/// A list or map whose end has not been seen. A map's children alternate keys and values.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

/// Reads the one document in `text`, or gives [`Value::Null`]. `place` names a line, counted from 1.
pub fn parse(text: &str, place: &dyn Fn(usize) -> String) -> Result<Node, Problem> {
    let refuse = |line, message: &str| Err(Problem::new(place(line), message));
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        return refuse(index + 1, NUL);
    }
    if let Some(index) = text.lines().position(|line| line.starts_with("```")) {
        return refuse(index + 1, "this is a Markdown fence; remove the line");
    }
    let text = &String::from_iter(text.split_inclusive('\n').map(plain_layout));
    let lines = Vec::from_iter(text.lines());
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    let (mut documents, mut weight) = (Vec::new(), 0);
    for step in Parser::new_from_str(text) {
        let (event, span) = step.map_err(|error| {
            let message = format!("not valid YAML: {}; {SYNTAX}", error.info());
            Problem::new(place(error.marker().line()), message)
        })?;
        let mut line = span.start.line();
        let (value, anchor) = match event {
            Event::Scalar(text, ..) if text.contains('\0') => return refuse(line, NUL),
            Event::Scalar(text, style, anchor, tag) => {
                if let Some(message) = misreading(&text, style, anchor, tag.as_deref()) {
                    return refuse(line, message);
                }
                // One that is written as an escape is meant.
                let mut written = lines
                    .iter()
                    .take(span.end.line())
                    .skip(line.saturating_sub(1));
                if has_invisible(&text) && written.any(|line| has_invisible(line)) {
                    let message = "there is an invisible character here; type the line again";
                    return refuse(line, message);
                }
                (scalar(&text, style), anchor)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == MAX_DEPTH {
                    return refuse(line, "this is nested too deeply; flatten it");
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
                let Some(node) = anchors.get(&anchor) else {
                    return refuse(line, "this alias is inside its own anchor");
                };
                weight += node.weight();
                if weight > MAX_WEIGHT {
                    return refuse(line, "the aliases expand to too much; use fewer");
                }
                (node.value.clone(), 0)
            }
            _ => continue,
        };
        let place = place(line);
        let node = Node { place, value };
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
        return Err(second.problem(message));
    }
    let (place, value) = (place(1), Value::Null);
    Ok(documents.pop().unwrap_or(Node { place, value }))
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
        let (place, Value::Text(key)) = (key.place.clone(), &key.value) else {
            let message = "a key is missing here; quote a value that starts with `{` or `:`";
            return Err(key.problem(message));
        };
        let node = Node { place, value };
        if let Some((_, first)) = entries.iter().find(|(known, _)| known == key) {
            return Err(node.problem(format!("`{key}` is also at {}; keep one", first.place)));
        }
        match key.as_str() {
            "<<" => bases.extend_from_slice(node.items()),
            _ => entries.push((key.clone(), node)),
        }
    }
    for base in bases {
        let Value::Map(mut inherited) = base.value else {
            return Err(Problem::new(base.place, "`<<` needs an alias of a map"));
        };
        inherited.retain(|(key, _)| entries.iter().all(|(own, _)| own != key));
        entries.append(&mut inherited);
    }
    Ok(Value::Map(entries))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Node, String> {
        parse(text, &|line| line.to_string()).map_err(|problem| problem.to_string())
    }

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
            let said = read(&format!("a: 1\nb: {value}\n\nc: 3\n")).unwrap_err();
            assert!(said.starts_with("2: ") && said.contains(cause), "{said}");
        }
    }

    #[test]
    fn a_fence_a_missing_space_and_a_file_that_expands_without_end_are_named() {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
        let aliases = "a0: &a0 x\n".to_owned() + &String::from_iter((1..12).map(level));
        for (text, cause) in [
            (&*aliases, "aliases expand to too much"),
            (&("[".repeat(200) + &"]".repeat(200)), "nested too deeply"),
            ("```yaml\na: 1\n```", "fence"),
            ("a:1\nb: 2", "a space after"),
        ] {
            let message = read(text).unwrap_err();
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
            ("007", "007"),
            ("12:00:00", "12:00:00"),
            ("1.10", "1.10"),
            ("&name x", "x"),
        ] {
            assert_eq!(read(value).unwrap().to_json(), meant);
        }
    }
}
