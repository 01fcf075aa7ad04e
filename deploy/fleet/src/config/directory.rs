//! The folder of cluster files.

use std::path::{Path, PathBuf};

use otela_common::expand_tilde;

use super::Cluster;
use crate::error::{Error, Result};
use crate::output;
use crate::yaml::Document;

const EXTENSIONS: [&str; 2] = ["yaml", "yml"];
/// Windows hides the `.txt` that Notepad adds.
const MISTAKEN_EXTENSIONS: [&str; 4] = ["yaml.txt", "yml.txt", "YAML", "YML"];

#[derive(Clone)]
pub(crate) struct Directory {
    path: PathBuf,
}

impl Directory {
    /// `given`, else `./clusters` if it exists, else the user's own. Never more than one.
    pub(crate) fn choose(given: Option<PathBuf>) -> Self {
        let path = given.unwrap_or_else(|| match Path::new("./clusters") {
            here if here.is_dir() => here.to_owned(),
            _ => expand_tilde("~/.config/opentela/fleet/clusters"),
        });
        Self { path }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The clusters' names, sorted.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        let entries = match std::fs::read_dir(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(Error::io(&self.path))?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let file = entry.map_err(Error::io(&self.path))?.file_name();
            // Editors and macOS leave hidden files beside the real ones.
            if let Some((name, extension)) = file.to_string_lossy().rsplit_once('.')
                && EXTENSIONS.contains(&extension)
                && !name.starts_with('.')
            {
                names.push(name.to_owned());
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Like `names`, for a command that would do nothing without any.
    pub(crate) fn some_names(&self) -> Result<Vec<String>> {
        let (names, folder) = (self.names()?, self.path.display());
        if names.is_empty() {
            let remedy = format!("No clusters found in {folder}; write one, or give --cluster-dir");
            return Err(Error::Usage(remedy));
        }
        Ok(names)
    }

    /// Reads a cluster, and shows its file's warnings.
    pub(crate) fn load(&self, name: &str) -> Result<Cluster> {
        let (cluster, warnings) = self.read(name)?;
        warnings.iter().for_each(output::warn);
        Ok(cluster)
    }

    pub(crate) fn read(&self, name: &str) -> Result<(Cluster, Vec<String>)> {
        let document = Document::open(&self.file_of(name)?)?;
        Ok((Cluster::open(&document)?, document.take_warnings()))
    }

    fn file_of(&self, name: &str) -> Result<PathBuf> {
        let (names, folder) = (self.names()?, self.path.display());
        if !names.iter().any(|known| known == name) {
            let is_there =
                |extension: &&str| self.path.join(format!("{name}.{extension}")).exists();
            if let Some(extension) = MISTAKEN_EXTENSIONS.into_iter().find(is_there) {
                let remedy = format!("rename {folder}/{name}.{extension} to {name}.yaml");
                return Err(Error::Usage(remedy));
            }
            return Err(Error::Usage(match names.join(", ").as_str() {
                "" => format!(
                    "no cluster {name:?}: write {folder}/{name}.yaml, or give --cluster-dir"
                ),
                known => format!("no cluster {name:?} in {folder}; use one of {known}"),
            }));
        }
        match EXTENSIONS.map(|extension| self.path.join(format!("{name}.{extension}"))) {
            [long, short] if long.exists() && short.exists() => Err(Error::Usage(format!(
                "{folder} has both {name}.yaml and {name}.yml; remove one"
            ))),
            [_, short] if short.exists() => Ok(short),
            [long, _] => Ok(long),
        }
    }
}
