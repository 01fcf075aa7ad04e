//! The commands other than `apply` and `heads`, and the arguments that they share.

pub(crate) mod doctor;
mod entries;
pub(crate) mod files;
pub(crate) mod logs;
pub(crate) mod plan;
pub(crate) mod start;
pub(crate) mod status;
pub(crate) mod stop;

use std::path::{Path, PathBuf};

use crate::config::{Cluster, Directory};
use crate::error::{Error, Result};
use crate::fleet::heads_of_fleet;
use crate::head::{HEAD_URL, HeadList, HeadUrl};
use crate::job::Deployment;
use crate::yaml::kinds::{COMMAND, NAME};

#[derive(clap::Args)]
struct JobArgs {
    /// The cluster file's name, without .yaml
    cluster: String,
    /// A name for the engine, such as vllm; it becomes part of the job's name
    #[arg(long, value_name = "NAME", value_parser = |text: &str| NAME.argument(text))]
    backend: String,
    /// The shell command that starts the engine on $SERVICE_SOCKET or $SERVICE_PORT, in single quotes
    #[arg(long, value_name = "COMMAND", value_parser = |text: &str| COMMAND.argument(text))]
    cmd: String,
    /// One of the cluster's presets
    #[arg(long, value_name = "NAME")]
    preset: String,
}

impl JobArgs {
    fn load(&self, directory: &Directory) -> Result<(Cluster, Deployment)> {
        let cluster = directory.load(&self.cluster)?;
        let deployment = Deployment {
            backend: self.backend.clone(),
            cmd: self.cmd.clone(),
            preset: cluster.preset(&self.preset).map_err(Error::Usage)?.clone(),
            model: None,
        };
        if let Some(doubt) = deployment.doubt(&cluster) {
            crate::output::warn(format!("--cmd {doubt}"));
        }
        Ok((cluster, deployment))
    }
}

#[derive(clap::Args)]
struct HeadArgs {
    /// A head to ask which jobs serve (repeatable)
    #[arg(long, value_name = "URL", value_parser = |text: &str| HEAD_URL.argument(text))]
    head: Vec<HeadUrl>,
    /// The fleet file whose `head` to ask, and whose entries `status` shows [default: ./fleet.yaml, if it exists]
    #[arg(long, value_name = "FILE", conflicts_with = "head")]
    fleet: Option<PathBuf>,
    /// The heads' admin token [default: the file's `admin_token_file`, else your own admin-token]
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

impl HeadArgs {
    fn list(&self) -> Result<Option<HeadList>> {
        let filed = match fleet_file(self.fleet.as_deref()) {
            Some(file) if self.head.is_empty() => heads_of_fleet(file)?,
            _ => None,
        };
        Ok(HeadList::chosen(
            &self.head,
            self.admin_token_file.as_deref(),
            filed,
        ))
    }
}

/// The one that was named, or else the usual one if it exists.
fn fleet_file(named: Option<&Path>) -> Option<&Path> {
    let mut usual = ["fleet.yaml", "fleet.yml"].map(Path::new).into_iter();
    named.or_else(|| usual.find(|path| path.exists()))
}
