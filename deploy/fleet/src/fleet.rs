//! A fleet file, together with the cluster files that it names.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use otela_common::expand_tilde;

use crate::config::{Cluster, Directory, Replicas, Scaling, name_from_path};
use crate::error::{Error, Result};
use crate::head::{HEAD_URL, HeadList};
use crate::job::Deployment;
use crate::plan::{Goal, Key, Want};
use crate::yaml::kinds::{AMOUNT, CAPACITY, COMMAND, DURATION, GPU_COUNT, NAME, TEXT};
use crate::yaml::{Document, Field};

#[derive(Debug)]
pub(crate) struct Fleet {
    /// Marks the jobs that this file may remove.
    pub(crate) name: String,
    pub(crate) heads: Option<HeadList>,
    /// In the order in which the entries first name them.
    pub(crate) clusters: Vec<Cluster>,
    /// The GPUs that its jobs may hold or wait for, by cluster. Other clusters have no limit.
    pub(crate) budgets: BTreeMap<String, u32>,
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
    pub(crate) model: Option<String>,
    /// The requests a second that one replica serves, if the file says.
    pub(crate) capacity: Option<f64>,
    /// Of one replica, as is the next.
    pub(crate) gpus: u32,
    pub(crate) cost: f64,
    /// The file and line.
    pub(crate) place: String,
}

impl Entry {
    pub(crate) fn key(&self) -> Key {
        (self.cluster.clone(), self.deployment.job_name())
    }

    /// Such as `vllm (one_gpu) on alpha`.
    pub(crate) fn title(&self) -> String {
        let Deployment {
            backend, preset, ..
        } = &self.deployment;
        format!("{backend} ({}) on {}", preset.name, self.cluster)
    }

    fn least_gpus(&self) -> u64 {
        u64::from(self.gpus) * self.replicas.least() as u64
    }
}

const ENTRY_KEYS: &[&str] = &[
    "cluster",
    "backend",
    "cmd",
    "preset",
    "model",
    "capacity",
    "cost",
    "replicas",
    "renew_before",
];

impl Fleet {
    pub(crate) fn open(path: &Path, directory: &Directory) -> Result<Self> {
        Self::read(&Document::open(path)?, directory)
    }

    pub(crate) fn read(document: &Document, directory: &Directory) -> Result<Self> {
        let root = document.root();
        let keys = ["name", "head", "admin_token_file", "budgets", "deployments"];
        let root = root.with_keys(&keys)?;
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
            budgets: BTreeMap::new(),
            entries: Vec::new(),
            warnings: Vec::new(),
        };
        let mut places = HashMap::new();
        for item in deployments.items()? {
            let item = item.with_keys(ENTRY_KEYS)?;
            let entry = fleet.entry(&item, directory)?;
            if let Some(place) = places.insert(entry.key(), item.place) {
                let remedy = format!("repeats the entry at {place}; raise that one's `replicas`");
                return Err(item.error(remedy));
            }
            fleet.entries.push(entry);
        }
        for (cluster, budget) in root.get("budgets").entries()? {
            let gpus = fleet.budget(cluster, budget, directory)?;
            fleet.budgets.insert(cluster.to_owned(), gpus);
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

    /// The entries that have a range, unless there are budgets to share.
    pub(crate) fn scaled_alone(&self) -> Vec<(Key, Scaling)> {
        let scaled = |entry: &Entry| Some((entry.key(), entry.replicas.scaling()?.clone()));
        let entries = self.entries.iter().filter(|_| self.budgets.is_empty());
        entries.filter_map(scaled).collect()
    }

    /// Each entry's least replicas on a cluster, which need not be one that the fleet names.
    pub(crate) fn goal(&self, cluster: &Cluster) -> Goal {
        let want = |entry: &Entry| Want {
            job_name: entry.deployment.job_name(),
            content: entry.deployment.content(cluster),
            preset: entry.deployment.preset.name.clone(),
            gpus: entry.gpus,
            replicas: entry.replicas.least(),
            scaling: entry.replicas.scaling().cloned(),
            renew_before: entry.renew_before,
            ..Want::default()
        };
        Goal {
            fleet: self.name.clone(),
            cluster: cluster.name.clone(),
            binary: None,
            budget: self.budgets.get(&cluster.name).copied(),
            wants: self.entries_on(&cluster.name).map(want).collect(),
        }
    }

    /// In the order of that cluster's goal.
    pub(crate) fn entries_on(&self, cluster: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |it| it.cluster == cluster)
    }

    /// Why an entry can never have a job within its cluster's budget.
    pub(crate) fn misfit(&self, entry: &Entry) -> Option<String> {
        let (gpus, budget) = (entry.gpus, *self.budgets.get(&entry.cluster)?);
        (gpus > budget && entry.replicas.most() > 0)
            .then(|| format!("one replica takes {gpus} GPUs, and the budget is {budget}"))
    }

    fn budget(&self, cluster: &str, budget: Field, directory: &Directory) -> Result<u32> {
        if self.cluster(cluster).is_none() {
            let known = directory.names()?;
            if !known.iter().any(|name| name == cluster) {
                let remedy = format!("is no cluster; use one of {}", known.join(", "));
                return Err(budget.error(remedy));
            }
        }
        if !budget.is_map() {
            return Err(budget.error("must say what is limited, as in `{gpus: 16}`"));
        }
        let field = budget.with_keys(&["gpus"])?.get("gpus");
        let gpus = field.required(&GPU_COUNT)?;
        for entry in self.entries_on(cluster) {
            let preset = &entry.deployment.preset;
            if let Some(option) = preset.open_gpu_option() {
                return Err(field.error(format!(
                    "cannot be kept, since {option} in preset {} leaves a job's GPUs open; give \
                     that its `gpus` and one number of `nodes`",
                    preset.name
                )));
            }
        }
        let least: u64 = self.entries_on(cluster).map(Entry::least_gpus).sum();
        if least > gpus.into() {
            let describe = |entry: &Entry| {
                let (count, each) = (entry.replicas.least(), entry.gpus);
                let name = entry.model.as_ref().unwrap_or(&entry.deployment.backend);
                format!("{count} × {each} for {name} at {}", entry.place)
            };
            let takers = self.entries_on(cluster).filter(|it| it.least_gpus() > 0);
            return Err(field.error(format!(
                "is {gpus}, but the minimums of its entries need {least} GPUs: {}; raise it, or \
                 lower a `min` or `replicas`",
                Vec::from_iter(takers.map(describe)).join(", ")
            )));
        }
        Ok(gpus)
    }

    fn entry(&mut self, item: &Field, directory: &Directory) -> Result<Entry> {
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
        let model = item.get("model").optional(&TEXT)?;
        if let Some(key) = ["capacity", "cost"]
            .iter()
            .find(|key| item.get(key).has_value())
            && model.is_none()
        {
            let remedy = "needs the entry's `model`; write that as clients send it";
            return Err(item.get(key).error(remedy));
        }
        let gpus = preset.gpu_count();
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
            model,
            capacity: item.get("capacity").optional(&CAPACITY)?,
            gpus,
            cost: item.get("cost").optional(&AMOUNT)?.unwrap_or(gpus.into()),
            place: item.place.to_owned(),
        };
        if let Some(doubt) = entry.deployment.doubt(cluster) {
            item.get("cmd").warn(doubt);
        }
        Ok(entry)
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
        fleet_on(CLUSTER, text)
    }

    fn fleet_on(cluster: &str, text: &str) -> Result<Fleet> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("alpha.yml"), cluster).unwrap();
        let document = Document::parse(Path::new("fleet.yaml"), text)?;
        Fleet::read(&document, &Directory::choose(Some(folder.path().into())))
    }

    #[test]
    fn under_a_budget_a_job_is_counted_whole_or_refused() {
        let with = |gpus: u32, option: &str| {
            let preset = format!("  odd: {{<<: *small, gpus: {gpus}, extra_sbatch: [{option}]}}\n");
            let entry = "{cluster: alpha, backend: b, cmd: c, preset: odd}";
            let text = format!("budgets: {{alpha: {{gpus: 8}}}}\ndeployments: [{entry}]");
            fleet_on(&(CLUSTER.to_owned() + &preset), &text)
        };
        let fleet = with(0, "--gpus=8").unwrap();
        let tag = (fleet.entries[0].deployment).tag(None, &fleet.clusters[0], "b");
        assert_eq!(tag.gpus, Some(8));
        for (gpus, option, value) in [(0, "--gpus-per-task", "1"), (2, "--nodes", "2-4")] {
            let error = with(gpus, &format!("{option}={value}")).unwrap_err();
            let cause = format!("{option} in preset odd leaves a job's GPUs open");
            assert!(error.to_string().contains(&cause), "{error}");
        }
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
            (with("}", ", capacity: 3}"), "needs the entry's `model`"),
            (with("}", ", model: m, capacity: 0}"), "a number above 0"),
            (with("}", ", model: m, capacity: '2,5'}"), "such as 2.5"),
            (with("}", ", model: m, cost: .nan}"), "without a unit"),
            (
                with("}", "}\nbudgets: {beta: {gpus: 1}}"),
                "use one of alpha",
            ),
            (with("}", "}\nbudgets: {alpha: 8}"), "as in `{gpus: 16}`"),
            (
                with("}", "}\nbudgets: {alpha: {gpu: 8}}"),
                "did you mean `gpus`?",
            ),
            (
                with("}", ", model: m, replicas: 3}\nbudgets: {alpha: {gpus: 2}}"),
                "need 3 GPUs: 3 × 1 for m at fleet.yaml:2",
            ),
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
