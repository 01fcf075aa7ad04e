//! A value as the user gave it, with the place where it stands.

use std::fmt;

use otela_common::yaml;

/// Why the settings cannot be used: a place, what is wrong there, and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub(crate) struct Problem {
    pub(super) place: String,
    pub(super) message: String,
}

impl Problem {
    pub(super) fn new(place: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            place: place.into(),
            message: message.into(),
        }
    }
}

/// A value and its place: `FILE:LINE`, a variable or a flag.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) place: String,
    pub(super) value: Value,
    /// Nothing is written there, not even `""`.
    pub(super) is_null: bool,
}

/// Scalars stay text until their setting reads them, so `8092` and `"8092"` are the same.
#[derive(Clone, Debug)]
pub(super) enum Value {
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub(super) fn text(place: impl Into<String>, text: &str) -> Self {
        Self {
            place: place.into(),
            value: Value::Text(text.trim().to_owned()),
            is_null: false,
        }
    }

    /// Reads a YAML document. `place` names one of its lines.
    pub(super) fn parse(text: &str, place: &dyn Fn(usize) -> String) -> Result<Self, Problem> {
        match yaml::parse(text) {
            Ok(node) => Ok(Self::placed(node, place)),
            Err((line, message)) => Err(Problem::new(place(line), message)),
        }
    }

    fn placed(node: yaml::Node, place: &dyn Fn(usize) -> String) -> Self {
        let placed = |node| Self::placed(node, place);
        let is_null = matches!(node.value, yaml::Value::Null);
        let value = match node.value {
            yaml::Value::Null => Value::Text(String::new()),
            yaml::Value::Text(text) => Value::Text(text.trim().to_owned()),
            yaml::Value::List(items) => Value::List(items.into_iter().map(placed).collect()),
            yaml::Value::Map(entries) => {
                let entries = entries.into_iter().map(|(key, node)| (key, placed(node)));
                Value::Map(entries.collect())
            }
        };
        let place = place(node.line);
        Self {
            place,
            value,
            is_null,
        }
    }

    /// An empty value stands for the default.
    pub(super) fn is_empty(&self) -> bool {
        match &self.value {
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
        }
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.place, message)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Text(text) => f.write_str(text),
            Value::List(items) => {
                let items: Vec<_> = items.iter().map(Node::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Value::Map(entries) => {
                let entries = entries.iter().map(|(key, node)| format!("{key}: {node}"));
                write!(f, "{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
