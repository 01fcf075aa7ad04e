//! Sorts what one source says (the file, the environment or the command line) by key.

use std::collections::{BTreeMap, BTreeSet};

use otela_common::yaml::{self, Node, Problem, Value};

use super::keys::{self, Meaning};

pub(super) type Given = BTreeMap<&'static str, Vec<Node>>;

/// What was written and has no effect.
#[derive(Default)]
pub(super) struct Remarks {
    pub(super) warnings: Vec<String>,
    pub(super) unused: BTreeSet<&'static str>,
}

pub(super) struct Layer<'a> {
    given: Given,
    remarks: &'a mut Remarks,
    /// A flag may be repeated; a key in a file may not.
    repeatable: bool,
}

impl<'a> Layer<'a> {
    /// A YAML map, whose keys continue `prefix`.
    pub(super) fn of_map(
        prefix: &str,
        node: Node,
        remarks: &'a mut Remarks,
    ) -> Result<Given, Problem> {
        let mut layer = Self::new(remarks, false);
        if node.is_empty() {
            return Ok(layer.given);
        }
        let Value::Map(entries) = node.value else {
            return Err(node.problem("write `key: value` lines here, with a space after the colon"));
        };
        layer.add_all(prefix, entries)?;
        Ok(layer.given)
    }

    /// Keys with text values, each with its place. `[…]` and `{…}` are read as YAML.
    pub(super) fn of_texts(
        texts: &[Text],
        repeatable: bool,
        remarks: &'a mut Remarks,
    ) -> Result<Given, Problem> {
        let mut layer = Self::new(remarks, repeatable);
        for Text { key, text, place } in texts {
            let free_text = matches!(
                keys::meaning(key),
                Meaning::Known(key) if !keys::rows().any(|row| row.key == key && row.collection)
            );
            let node = match text.trim_start().starts_with(['[', '{']) && !free_text {
                true => yaml::parse(text, &|_| place.clone())?,
                false => Node::text(place, text),
            };
            layer.add(key, node)?;
        }
        Ok(layer.given)
    }

    fn new(remarks: &'a mut Remarks, repeatable: bool) -> Self {
        Self {
            given: Given::new(),
            remarks,
            repeatable,
        }
    }

    fn add_all(&mut self, prefix: &str, entries: Vec<(String, Node)>) -> Result<(), Problem> {
        // Without its indentation, an engine's `port` would pass for the node's own.
        for ((section, above), (key, node)) in entries.iter().zip(entries.iter().skip(1)) {
            let nested = || keys::meaning(&format!("{prefix}{section}.{key}"));
            if above.is_empty() && matches!(nested(), Meaning::Known(_)) {
                let place = &node.place;
                let warning =
                    format!("{place}: {key} is not part of {section} unless it is indented");
                self.remarks.warnings.push(warning);
            }
        }
        let mut entries = entries.into_iter();
        entries.try_for_each(|(key, node)| self.add(&format!("{prefix}{key}"), node))
    }

    fn add(&mut self, key: &str, node: Node) -> Result<(), Problem> {
        match (keys::meaning(key), node.value.clone()) {
            (Meaning::Known(key), _) => return self.set(key, node),
            (Meaning::Unused(key), _) => drop(self.remarks.unused.insert(key)),
            (_, Value::Map(entries)) => return self.add_all(&format!("{key}."), entries),
            (Meaning::Section(_), _) if node.is_empty() => {}
            (Meaning::Section(example), _) => {
                return Err(node.problem(format!(
                    "{key} is a section; put its keys under it, such as {example}"
                )));
            }
            (Meaning::Unknown, _) => return self.add_unknown(key, node),
        }
        Ok(())
    }

    fn set(&mut self, key: &'static str, node: Node) -> Result<(), Problem> {
        let nodes = self.given.entry(key).or_default();
        if let Some(first) = nodes.first().filter(|_| !self.repeatable) {
            let first = &first.place;
            return Err(node.problem(format!("{key} is also set at {first}; remove one of them")));
        }
        nodes.push(node);
        Ok(())
    }

    fn add_unknown(&mut self, key: &str, node: Node) -> Result<(), Problem> {
        for row in keys::rows().filter(|row| row.map) {
            if let Some(name) = key.strip_prefix(&format!("{}.", row.key)) {
                let place = node.place.clone();
                let value = Value::Map(vec![(name.to_owned(), node)]);
                let entry = Node { place, value };
                self.given.entry(row.key).or_default().push(entry);
                return Ok(());
            }
        }
        let suggestion = keys::nearest(key).map(|near| format!("; did you mean {near}?"));
        if keys::is_guarded(key) && !node.is_empty() {
            let remedy = suggestion.unwrap_or("; remove it".to_owned());
            return Err(node.problem(format!(
                "unknown key {key}, and ignoring it could leave the node unprotected{remedy}"
            )));
        }
        let (place, suggestion) = (node.place, suggestion.unwrap_or_default());
        let warning = format!("{place}: unknown key {key} is ignored{suggestion}");
        self.remarks.warnings.push(warning);
        Ok(())
    }
}

/// One variable, flag or `--set`.
#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub(super) key: String,
    pub(super) text: String,
    pub(super) place: String,
}

impl Text {
    pub(crate) fn new(key: &str, text: &str, place: &str) -> Self {
        Self {
            key: key.to_owned(),
            text: text.to_owned(),
            place: place.to_owned(),
        }
    }
}
