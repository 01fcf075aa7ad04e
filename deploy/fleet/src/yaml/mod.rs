//! Reads typed values out of a YAML file. Every complaint names the file, the line, the key and
//! what to write instead.

pub(crate) mod kinds;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use otela_common::yaml::{self, Node, Problem, Value};

use crate::error::{Error, Result};
use kinds::Kind;

pub(crate) struct Document {
    path: PathBuf,
    root: Node,
    warnings: RefCell<Vec<String>>,
}

/// A small file, however an editor has saved it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let text = otela_common::read_up_to(1, path).and_then(|it| otela_common::decode_text(&it));
    text.map_err(Error::io(path))
}

impl Document {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::parse(path, &read_text(path)?)
    }

    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            root: yaml::parse(text, &|line| format!("{}:{line}", path.display()))?,
            warnings: RefCell::default(),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn root(&self) -> Field<'_> {
        Field {
            document: self,
            key: String::new(),
            place: &self.root.place,
            node: Some(&self.root),
        }
    }

    pub(crate) fn refuse_empty(&self) -> Result<()> {
        match self.root().entries()?.is_empty() {
            true => Err(self
                .root()
                .error("is empty, or has only comments; write its keys")),
            false => Ok(()),
        }
    }

    pub(crate) fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }
}

/// A key in a document. One that is absent has the place of its nearest parent.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    document: &'a Document,
    key: String,
    pub(crate) place: &'a str,
    node: Option<&'a Node>,
}

impl<'a> Field<'a> {
    pub(crate) fn get(&self, name: &str) -> Self {
        let node = match self.value() {
            Some(Value::Map(entries)) => entries.iter().find(|(key, _)| key == name),
            _ => None,
        };
        self.child(self.path_to(name), node.map(|(_, node)| node))
    }

    /// Whether the key is written, even with no value.
    pub(crate) fn is_written(&self) -> bool {
        self.node.is_some()
    }

    pub(crate) fn has_value(&self) -> bool {
        !matches!(self.value(), None | Some(Value::Null))
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.value(), Some(Value::Map(_)))
    }

    /// Checks that this is a map of the `known` keys. A near miss is an error, since ignoring
    /// `replica: 8` would silently do the wrong thing; any other key only warns.
    pub(crate) fn with_keys(self, known: &[&str]) -> Result<Self> {
        for (key, field) in self.entries()? {
            // By convention such keys only hold anchors.
            if known.contains(&key) || key.starts_with(['.', '_']) || key.starts_with("x-") {
                continue;
            }
            let typed = key.to_lowercase().replace('-', "_");
            let distance = |name: &str| strsim::damerau_levenshtein(name, &typed);
            match known.iter().min_by_key(|name| distance(name)) {
                Some(name) if distance(name) <= (name.len() / 4).clamp(1, 2) => {
                    return Err(field.error(format!("is not a key; did you mean `{name}`?")));
                }
                _ => field.warn(format!(
                    "is ignored; the keys here are {}",
                    known.join(", ")
                )),
            }
        }
        Ok(self)
    }

    pub(crate) fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        match self.value() {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::Map(entries)) => Ok((entries.iter())
                .map(|(key, node)| (key.as_str(), self.child(self.path_to(key), Some(node))))
                .collect()),
            Some(_) => Err(self.error("must be made of `key: value` lines")),
        }
    }

    /// The items of a list. A lone value counts as a list of one.
    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        match self.value() {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::Text(_)) => Ok(vec![self.clone()]),
            Some(Value::List(items)) => Ok((items.iter().enumerate())
                .map(|(index, node)| self.child(format!("{}[{index}]", self.key), Some(node)))
                .collect()),
            Some(Value::Map(_)) => Err(self.error("must be a list; start each item with `- `")),
        }
    }

    pub(crate) fn optional<T>(&self, kind: &Kind<T>) -> Result<Option<T>> {
        let expected = kind.expected;
        match self.value() {
            None | Some(Value::Null) => Ok(None),
            Some(Value::Text(text)) if text.trim().is_empty() => Ok(None),
            Some(Value::Text(text)) => match (kind.parse)(text) {
                Some(value) => Ok(Some(value)),
                None => Err(self.error(format!("is {text:?}; write {expected}"))),
            },
            Some(_) => Err(self.error(format!(
                "is a list or map; write {expected}, in quotes if it holds `: `, `[` or `{{`"
            ))),
        }
    }

    pub(crate) fn required<T>(&self, kind: &Kind<T>) -> Result<T> {
        let state = if self.is_written() {
            "has no value"
        } else {
            "is missing"
        };
        let missing = || self.error(format!("{state}; write {}", kind.expected));
        self.optional(kind)?.ok_or_else(missing)
    }

    pub(crate) fn list<T>(&self, kind: &Kind<T>) -> Result<Vec<T>> {
        let items = self.items()?;
        items.iter().map(|item| item.required(kind)).collect()
    }

    pub(crate) fn to_json(&self) -> serde_json::Value {
        self.node.map(Node::to_json).unwrap_or_default()
    }

    /// `predicate` continues a sentence that starts with the key.
    pub(crate) fn error(&self, predicate: impl AsRef<str>) -> Error {
        let subject = match self.key.as_str() {
            "" => "the file".to_owned(),
            key => format!("`{key}`"),
        };
        Problem::new(self.place, format!("{subject} {}", predicate.as_ref())).into()
    }

    pub(crate) fn warn(&self, predicate: impl AsRef<str>) {
        let warning = self.error(predicate).to_string();
        self.document.warnings.borrow_mut().push(warning);
    }

    fn value(&self) -> Option<&'a Value> {
        self.node.map(|node| &node.value)
    }

    fn path_to(&self, name: &str) -> String {
        match self.key.as_str() {
            "" => name.to_owned(),
            parent => format!("{parent}.{name}"),
        }
    }

    fn child(&self, key: String, node: Option<&'a Node>) -> Self {
        Self {
            document: self.document,
            key,
            place: node.map_or(self.place, |node| &node.place),
            node,
        }
    }
}
