//! Gives each row of a table its value: the one that was given, or its default.

use otela_common::yaml::{Node, Problem, Value};

use super::kinds::Kind;
use super::layer::Given;

pub(super) struct Reader {
    given: Given,
    /// A line for each setting that was given, with its place.
    pub(super) shown: Vec<String>,
}

impl Reader {
    pub(super) fn new(given: Given) -> Self {
        let shown = Vec::new();
        Self { given, shown }
    }

    /// What was given for `key`. An empty value takes back those before it.
    pub(super) fn nodes(&self, key: &str) -> &[Node] {
        let nodes = self.given.get(key).map_or(&[][..], Vec::as_slice);
        nodes.rsplit(Node::is_empty).next().unwrap_or_default()
    }

    /// Where `key` was set, for a problem that no single value has.
    pub(super) fn place(&self, key: &str) -> Option<&str> {
        self.nodes(key).last().map(|node| node.place.as_str())
    }

    /// Only one of two keys that need each other was given.
    pub(super) fn half(&self, given: &str, missing: &str) -> Problem {
        let message = format!("{given} is set without {missing}; set both, or neither");
        Problem::new(self.place(given).unwrap_or_default(), message)
    }

    /// Two keys that exclude each other were given.
    pub(super) fn both(&self, key: &str, other: &str) -> Problem {
        let place = self.place(other).unwrap_or_default();
        let message = format!("{other} is set too, at {place}; keep one of them");
        Problem::new(self.place(key).unwrap_or_default(), message)
    }

    /// Where `key` was last given, if that was with an empty value.
    pub(super) fn emptied_at(&self, key: &str) -> Option<&str> {
        let last = self
            .given
            .get(key)?
            .last()
            .filter(|node| node.is_empty() && !matches!(node.value, Value::Null));
        last.map(|node| node.place.as_str())
    }

    pub(super) fn read<T: Kind>(&mut self, key: &str, default: &str) -> Result<T, Problem> {
        let default = [Node::text("defaults", default)];
        let given = self.nodes(key);
        let nodes = match given.is_empty() && !default[0].is_empty() {
            true => &default,
            false => given,
        };
        let value = T::read(nodes).map_err(|Problem { place, message }| {
            Problem::new(place, format!("{key}: {message}"))
        })?;
        let effective = match T::COLLECTION {
            true => given,
            false => &given[given.len().saturating_sub(1)..],
        };
        let show = |node: &Node| match T::SECRET {
            true => format!("{key}: (hidden)  # {}", node.place),
            false => format!("{key}: {node}  # {}", node.place),
        };
        let lines: Vec<_> = effective.iter().map(show).collect();
        self.shown.extend(lines);
        Ok(value)
    }
}
