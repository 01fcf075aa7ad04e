//! A fleet file, together with the cluster files that it names.

use std::path::Path;
use std::time::Duration;

use otela_common::expand_tilde;

use crate::config::{Cluster, Directory, Replicas, name_from_path};
use crate::error::{Error, Result};
use crate::head::{HEAD_URL, HeadList};
use crate::job::Deployment;
use crate::yaml::kinds::{COMMAND, DURATION, NAME, TEXT};
use crate::yaml::{Document, Field};

#[derive(Debug)]
pub(crate) struct Fleet {
    /// Marks the jobs that this file may remove.
    pub(crate) name: String,
    pub(crate) heads: Option<HeadList>,
    /// In the order in which the entries first name them.
    pub(crate) clusters: Vec<Cluster>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) cluster: String,
    pub(crate) deployment: Deployment,
    pub(crate) replicas: Replicas,
    /// How long before a job's time limit its successor is submitted.
    pub(crate) renew_before: Option<Duration>,
    place: String,
}

const ENTRY_KEYS: &[&str] = &[
    "cluster",
    "backend",
    "cmd",
    "preset",
    "model",
    "replicas",
    "renew_before",
];

impl Fleet {
    pub(crate) fn open(path: &Path, directory: &Directory) -> Result<Self> {
        Self::read(&Document::open(path)?, directory)
    }

    pub(crate) fn read(document: &Document, directory: &Directory) -> Result<Self> {
        let root = document.root();
        let root = root.with_keys(&["name", "head", "admin_token_file", "deployments"])?;
        let deployments = root.get("deployments");
        // An empty or half-saved file must not read as "remove everything".
        if !deployments.has_value() {
            let remedy =
                "is missing or blank; list the deployments, or write `deployments: []` for none";
            return Err(deployments.error(remedy));
        }
        let mut fleet = Self {
            name: name_of_fleet(document)?,
            heads: heads(document)?,
            clusters: Vec::new(),
            entries: Vec::new(),
            warnings: Vec::new(),
        };
        for item in deployments.items()? {
            fleet.add(&item.with_keys(ENTRY_KEYS)?, directory)?;
        }
        fleet.warnings.extend(document.take_warnings());
        Ok(fleet)
    }

    pub(crate) fn cluster(&self, name: &str) -> Option<&Cluster> {
        self.clusters.iter().find(|cluster| cluster.name == name)
    }

    /// Whether any entry has a range of replicas.
    pub(crate) fn scales(&self) -> bool {
        (self.entries.iter()).any(|entry| entry.replicas.scaling().is_some())
    }

    fn add(&mut self, item: &Field, directory: &Directory) -> Result<()> {
        let cluster = self.cluster_named_by(&item.get("cluster"), directory)?;
        let preset = item.get("preset");
        let preset = (cluster.preset(&preset.required(&TEXT)?))
            .map_err(|cause| preset.error(format!("is wrong: {cause}")))?;
        let renew_before = item.get("renew_before").optional(&DURATION)?;
        if let (Some(lead), Some(limit)) = (renew_before, preset.time_limit())
            && lead > limit * 3 / 4
        {
            let time = &preset.time;
            let remedy = format!("is over three quarters of the time limit ({time}); shorten it");
            return Err(item.get("renew_before").error(remedy));
        }
        let replicas = Replicas::read(item)?;
        let entry = Entry {
            cluster: cluster.name.clone(),
            deployment: Deployment {
                backend: item.get("backend").required(&NAME)?,
                cmd: item.get("cmd").required(&COMMAND)?,
                preset: preset.clone(),
                model: replicas.scaling().map(|scaling| scaling.model.clone()),
            },
            replicas,
            renew_before,
            place: item.place.to_owned(),
        };
        if let Some(doubt) = entry.deployment.doubt(cluster) {
            item.get("cmd").warn(doubt);
        }
        let job_name = entry.deployment.job_name();
        let same = |other: &&Entry| {
            other.cluster == entry.cluster && other.deployment.job_name() == job_name
        };
        if let Some(Entry { place, .. }) = self.entries.iter().find(same) {
            let remedy = format!("repeats the entry at {place}; raise that one's `replicas`");
            return Err(item.error(remedy));
        }
        self.entries.push(entry);
        Ok(())
    }

    fn cluster_named_by(&mut self, field: &Field, directory: &Directory) -> Result<&Cluster> {
        let name = field.required(&TEXT)?;
        if let Some(known) = self.clusters.iter().position(|other| other.name == name) {
            return Ok(&self.clusters[known]);
        }
        let (cluster, warnings) = directory.read(&name).map_err(|error| match error {
            Error::Usage(cause) => field.error(format!("is wrong: {cause}")),
            error => error,
        })?;
        self.warnings.extend(warnings);
        self.clusters.push(cluster);
        Ok(&self.clusters[self.clusters.len() - 1])
    }
}

pub(crate) fn name_of_fleet(document: &Document) -> Result<String> {
    match document.root().get("name").optional(&NAME)? {
        Some(name) => Ok(name),
        None => name_from_path(document.path()),
    }
}

/// A fleet file's `head`, whatever the state of its deployments.
pub(crate) fn heads_of_fleet(path: &Path) -> Result<Option<HeadList>> {
    heads(&Document::open(path)?)
}

fn heads(document: &Document) -> Result<Option<HeadList>> {
    let (root, folder) = (
        document.root(),
        document.path().parent().unwrap_or(Path::new(".")),
    );
    let token_file = root.get("admin_token_file").optional(&TEXT)?;
    let token_file = token_file.map(|path| folder.join(expand_tilde(&path)));
    Ok(HeadList::new(root.get("head").list(&HEAD_URL)?, token_file))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::CLUSTER;

    fn fleet(text: &str) -> Result<Fleet> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("alpha.yml"), CLUSTER).unwrap();
        let document = Document::parse(Path::new("fleet.yaml"), text)?;
        Fleet::read(&document, &Directory::choose(Some(folder.path().into())))
    }

    #[test]
    fn a_fleet_file_that_could_remove_or_double_jobs_by_accident_is_refused() {
        let entry = "\n- {cluster: alpha, backend: vllm, cmd: serve, preset: small}";
        let with = |old, new| format!("deployments:{}", entry.replace(old, new));
        assert_eq!(
            fleet(&with("serve", "serve")).unwrap().entries[0].replicas,
            Replicas::Fixed(1)
        );
        assert!(fleet("deployments: []").unwrap().entries.is_empty());
        for (text, expected) in [
            (String::new(), ":1: `deployments` is missing"),
            ("deployments:\n".into(), "write `deployments: []` for none"),
            (
                format!("deployments:{entry}{entry}"),
                ":3: `deployments[1]` repeats the entry at fleet.yaml:2",
            ),
            (with("}", ", replica: 3}"), "did you mean `replicas`?"),
            (with("}", ", replicas: -1}"), "write a whole number"),
            (with("}", ", replicas: {max: 2}}"), "[0].model` is missing"),
            (
                with("}", ", model: m, replicas: {min: 1}}"),
                "max` is missing",
            ),
            (
                with("}", ", model: m, replicas: {min: 3, max: 2}}"),
                "is below `min` (3)",
            ),
            (
                with("}", ", model: m, replicas: {max: 2, cooldown: 1m}}"),
                "did you mean `cool_down`?",
            ),
            (
                with("}", ", model: m, replicas: {max: 2, requests_each: 0}}"),
                "1 or more",
            ),
            (with("}", ", renew_before: 11h}"), "over three quarters"),
            (with("small", "tiny"), "use one of small, large"),
            (with("alpha", "beta"), "use one of alpha"),
        ] {
            let error = fleet(&text).unwrap_err().to_string();
            assert!(
                error.starts_with("fleet.yaml:") && error.contains(expected),
                "{error}"
            );
        }
    }
}
