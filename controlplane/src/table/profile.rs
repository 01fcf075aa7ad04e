//! The part of a record that describes a machine to people. The mesh never acts on it, though
//! people may [name a node](otela_common::PeerNames) by it.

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

impl Profile {
    pub(crate) fn name(&self) -> Option<&str> {
        self.first_of(&["name"], self.slurm.as_ref().map(|job| &job.node))
    }

    pub(crate) fn cluster(&self) -> Option<&str> {
        self.first_of(
            &["cluster", "fleet_cluster"],
            self.slurm.as_ref().map(|job| &job.cluster),
        )
    }

    /// Where it runs, for the usage.
    pub(crate) fn site(&self) -> Option<&str> {
        self.first_of(&["site"], None).or_else(|| self.cluster())
    }

    fn first_of<'a>(&'a self, labels: &[&str], of_job: Option<&'a String>) -> Option<&'a str> {
        let given = labels.iter().filter_map(|label| self.labels.get(*label));
        given
            .chain(of_job)
            .map(String::as_str)
            .find(|text| !text.is_empty())
    }
}
