//! Which file on this machine a fleet's name belongs to. Jobs are marked only with the name, so
//! a copy of the file would take them for its own, and cancel those that it does not list.

use std::path::{Path, PathBuf};

use super::footprint::Footprint;
use crate::error::{Error, Result};
use crate::fleet::{Fleet, name_of_fleet};
use crate::state::StateFile;
use crate::yaml::Document;

pub(super) struct Claim {
    state: StateFile,
    name: String,
    /// Absolute. Links are not resolved, so one that is moved on to a new version keeps the name.
    file: PathBuf,
}

impl Claim {
    /// Fails if another file has the fleet's name. It changes nothing.
    pub(super) fn check(fleet: &Fleet, file: &Path) -> Result<Self> {
        let claim = Self {
            state: StateFile::named(&format!("file-{}", fleet.name)),
            name: fleet.name.clone(),
            file: std::path::absolute(file).map_err(Error::io(file))?,
        };
        match claim.state.load::<PathBuf>()? {
            Some(owner) => claim.yield_to(&owner)?,
            None if Footprint::of(fleet).is_known()? => claim.yield_to_neighbours()?,
            None => {}
        }
        Ok(claim)
    }

    /// Records the file as the name's, unless another has become so since the check.
    pub(super) fn take(self) -> Result<()> {
        let mut outcome = Ok(());
        self.state.update(|owner: &mut String| {
            outcome = self.yield_to(Path::new(owner));
            if outcome.is_ok() {
                *owner = self.file.to_string_lossy().into();
            }
        })?;
        outcome
    }

    /// An owner that cannot be read may be in the middle of an edit, so it keeps the name.
    fn yield_to(&self, owner: &Path) -> Result<()> {
        let has_name = || name_in(owner).is_none_or(|name| name == self.name);
        if !self.is_another_file(owner) || !has_name() {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "{} is also the fleet {}, and this file would cancel its jobs; give {} another `name`, \
             or remove the other file if this one replaces it",
            owner.display(),
            self.name,
            self.file.display()
        )))
    }

    /// For a fleet that is in use with no file on record: a copy is most often beside its original.
    fn yield_to_neighbours(&self) -> Result<()> {
        let folder = self.file.parent().and_then(|folder| folder.read_dir().ok());
        let is_twin = |path: &PathBuf| {
            let is_this_fleet = |document: Document| {
                document.root().get("deployments").is_written()
                    && name_of_fleet(&document).is_ok_and(|name| name == self.name)
            };
            path.extension()
                .is_some_and(|it| it == "yaml" || it == "yml")
                && self.is_another_file(path)
                && Document::open(path).is_ok_and(is_this_fleet)
        };
        let mut paths = folder.into_iter().flatten().flatten().map(|it| it.path());
        paths
            .find(is_twin)
            .map_or(Ok(()), |twin| self.yield_to(&twin))
    }

    fn is_another_file(&self, path: &Path) -> bool {
        path.is_file() && path.canonicalize().ok() != self.file.canonicalize().ok()
    }
}

fn name_in(file: &Path) -> Option<String> {
    name_of_fleet(&Document::open(file).ok()?).ok()
}
