//! The part of a record that describes a machine to people. The mesh never acts on it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Every field has a default, so that nodes of different releases read each other's records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    pub(crate) version: String,
    pub(crate) commit: String,
    pub(crate) labels: BTreeMap<String, String>,
}
