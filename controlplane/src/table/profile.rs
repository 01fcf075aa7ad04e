//! The part of a record that describes a machine to people. The mesh never acts on it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::machine::{Hardware, Slurm};

/// Every field has a default, so that nodes of different releases read each other's records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    pub(crate) version: String,
    pub(crate) commit: String,
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Hardware::is_unknown")]
    pub(crate) hardware: Hardware,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) slurm: Option<Slurm>,
}
