//! Aliases and private models.

use std::collections::HashSet;

use foldhash::HashMap;

use super::terms::ModelTerms;
use crate::dialect::DEFAULT_TAG;

/// The rules for every name that has any.
#[derive(Debug, Default)]
pub struct Models {
    rules: HashMap<String, ModelTerms>,
    /// The teams that see every private model; `None` if none is private.
    see_all: Option<HashSet<String>>,
}

impl Models {
    pub(super) fn new(rules: HashMap<String, ModelTerms>) -> Self {
        let private = rules.values().filter_map(private_to).cloned();
        let see_all = private.map(HashSet::from_iter).reduce(|a, b| &a & &b);
        Self { rules, see_all }
    }

    /// Whether there is no rule.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The rules of `name`, if a request for it may go to another model.
    pub fn alias(&self, name: &str) -> Option<&ModelTerms> {
        self.rules.get(name).filter(|terms| is_alias(terms))
    }

    /// Every such name, in no order.
    pub fn aliases(&self) -> impl Iterator<Item = (&str, &ModelTerms)> {
        let aliases = self.rules.iter().filter(|(_, terms)| is_alias(terms));
        aliases.map(|(name, terms)| (name.as_str(), terms))
    }

    /// Whether any model does not exist for the team with this ID, or for a client without one.
    pub fn hides_any(&self, team: Option<&str>) -> bool {
        (self.see_all.as_ref()).is_some_and(|teams| team.is_none_or(|it| !teams.contains(it)))
    }

    /// Whether this one does not. Ollama takes a name with and without its default tag.
    pub fn hides(&self, model: &str, team: Option<&str>) -> bool {
        let hides = |name: &str| {
            let teams = self.rules.get(name).and_then(private_to);
            teams.is_some_and(|teams| !teams.iter().any(|it| Some(it.as_str()) == team))
        };
        let bare = model.strip_suffix(DEFAULT_TAG).unwrap_or(model);
        self.hides_any(team) && (hides(bare) || hides(&[bare, DEFAULT_TAG].concat()))
    }
}

fn private_to(terms: &ModelTerms) -> Option<&Vec<String>> {
    (!terms.teams.is_empty()).then_some(&terms.teams)
}

fn is_alias(terms: &ModelTerms) -> bool {
    !terms.targets.is_empty() || !terms.fallbacks.is_empty()
}
