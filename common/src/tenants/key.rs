//! Keys and teams as requests see them. A change makes a new one, which keeps the account.

use std::sync::Arc;

use super::account::Account;
use super::terms::{KeyTerms, Quota, TeamTerms};
use crate::dialect::differ_by_default_tag;
use crate::short_digest;

/// A key that is in force.
#[derive(Debug)]
pub struct Key {
    /// What the operator has decided.
    pub terms: KeyTerms,
    /// What it has used.
    pub account: Arc<Account>,
    /// Its team.
    pub team: Option<Arc<Team>>,
    /// Its pseudonym towards workers.
    pub tenant: u64,
    /// The pseudonym of its team, or else its own. Those with the same one share a turn in the queue.
    pub party: u64,
    /// Requests with the same one may share cached prompts. It is never zero.
    pub cache_scope: u64,
    /// The models that both it and its team may ask for; `None` if neither has a list.
    pub models: Option<Vec<String>>,
    /// Whether it or its team has a rate, a concurrency or a budget.
    pub is_limited: bool,
}

/// A key stays the same through changes to its terms.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.terms.id == other.terms.id
    }
}

impl Eq for Key {}

/// A team that is in force.
#[derive(Debug)]
pub struct Team {
    /// What the operator has decided.
    pub terms: TeamTerms,
    /// What its keys have used.
    pub account: Arc<Account>,
}

impl Key {
    /// A key without limits that is in no directory, for a client that another service vouches for.
    pub fn unlisted(terms: KeyTerms) -> Self {
        Self::new(terms, Arc::default(), None)
    }

    pub(super) fn new(terms: KeyTerms, account: Arc<Account>, team: Option<Arc<Team>>) -> Self {
        let of_team = team.as_ref().map(|team| &team.terms);
        let tenant = short_digest("otela tenant v1", &terms.id);
        let salt = of_team.map_or(&terms.cache_salt, |team| &team.cache_salt);
        let limits = || {
            [&terms.limits]
                .into_iter()
                .chain(of_team.map(|it| &it.limits))
        };
        let lists = limits().map(|it| it.models.clone());
        let models = (lists.filter(|list| !list.is_empty())).reduce(|mut own, teams| {
            own.retain(|model| teams.contains(model));
            own
        });
        let is_limited = limits().any(|it| it.quota.is_limited());
        Self {
            tenant,
            party: of_team.map_or(tenant, |team| short_digest("otela team v1", &team.id)),
            cache_scope: short_digest("otela cache v1", salt) | 1,
            models,
            is_limited,
            terms,
            account,
            team,
        }
    }

    /// Its own account, and then its team's, each with its limits.
    pub fn accounts(&self) -> impl Iterator<Item = (&Arc<Account>, Quota)> {
        let team = self.team.as_deref();
        let team = team.map(|team| (&team.account, team.terms.limits.quota));
        std::iter::once((&self.account, self.terms.limits.quota)).chain(team)
    }

    /// Its team's ID.
    pub fn team_id(&self) -> Option<&str> {
        self.terms.team.as_deref()
    }

    /// Its own, or else its team's.
    pub fn priority(&self) -> i32 {
        let teams = || self.team.as_ref()?.terms.limits.priority;
        self.terms.limits.priority.or_else(teams).unwrap_or(0)
    }

    /// Whether its lists let it ask for `model`.
    pub fn allows(&self, model: &str) -> bool {
        (self.models.as_ref()).is_none_or(|models| models.iter().any(|it| it == model))
    }

    /// The name in its list that stands for `model`, which may differ by Ollama's default tag. A
    /// request is routed by that name, so it reaches only engines that have the key's own model.
    pub fn name_for<'a>(&'a self, model: &'a str) -> Option<&'a str> {
        let Some(models) = &self.models else {
            return Some(model);
        };
        let mut names = models.iter().map(String::as_str);
        let exact = names.clone().find(|name| *name == model);
        exact.or_else(|| names.find(|name| differ_by_default_tag(name, model)))
    }
}
