//! What `apply --watch` knows of each entry and no queue shows. It is kept on the operator's
//! machine, for `status`, `plan` and the next watcher.

use std::collections::BTreeMap;
use std::fs::File;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::plan::Key;
use crate::state::StateFile;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Note {
    pub(crate) wanted: usize,
    /// Its live jobs.
    pub(crate) jobs: usize,
    /// What one replica was seen to serve, in requests a second.
    pub(crate) capacity: Option<f64>,
    /// Why other entries of its model come first.
    pub(crate) passed_over: Option<String>,
    /// The latest job that ended unasked.
    pub(crate) failed_job: Option<u64>,
    /// Why the latest submission failed.
    pub(crate) refusal: Option<String>,
    /// When the pause after a failure ends, in Unix seconds.
    pub(crate) next_try: Option<u64>,
}

/// By job name.
pub(crate) type ClusterNotes = BTreeMap<String, Note>;

/// One fleet's, by cluster.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Notes(BTreeMap<String, ClusterNotes>);

impl Notes {
    pub(crate) fn load(fleet: &str) -> Result<Self> {
        Ok(file(fleet).load()?.unwrap_or_default())
    }

    pub(crate) fn save(fleet: &str, cluster: &str, notes: ClusterNotes) -> Result<()> {
        file(fleet).update(|all: &mut Self| drop(all.0.insert(cluster.to_owned(), notes)))
    }

    /// A watcher holds this for as long as it runs. `None` if another does.
    pub(crate) fn claim(fleet: &str) -> Result<Option<File>> {
        file(fleet).try_claim()
    }

    /// Whether a watcher on this machine keeps them up to date.
    pub(crate) fn are_fresh(&self, fleet: &str) -> Result<bool> {
        Ok(!self.0.is_empty() && Self::claim(fleet)?.is_none())
    }

    pub(crate) fn of(&self, (cluster, job_name): &Key) -> Option<&Note> {
        self.0.get(cluster)?.get(job_name)
    }
}

fn file(fleet: &str) -> StateFile {
    StateFile::named(&format!("watch-{fleet}"))
}
