//! `?scope=all`: whether a change of the routing is stored, and so holds on every head.

use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::refusal::Refusal;
use super::stored::no_store;
use crate::node::Node;
use crate::store::Store;

/// A misspelt one would change a single head, so unknown names are refused.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct Scoped {
    /// With `all`, the change is stored, and holds on every head and after a restart.
    #[param(inline)]
    scope: Option<Scope>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Node,
    All,
}

impl Scoped {
    /// The store that the change goes to, if it is for every head.
    pub(super) fn store<'a>(&self, node: &'a Node) -> Result<Option<&'a Store>, Refusal> {
        match self.scope {
            Some(Scope::All) => node.config.store.as_ref().map(Some).ok_or_else(no_store),
            Some(Scope::Node) | None => Ok(None),
        }
    }
}
