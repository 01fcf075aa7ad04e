//! The files that results go to.
//!
//! Each is tried before the run, so that a bad path costs no measurement. It is then written whole
//! or not at all, and a run that failed never takes the place of an earlier result.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Context, Error, Result};

/// Whether a run's results may replace earlier ones.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Good,
    Failed,
}

impl Verdict {
    pub(crate) fn good_if(is_good: bool) -> Self {
        if is_good { Self::Good } else { Self::Failed }
    }
}

pub(crate) enum Output {
    /// A regular file, by a path without symbolic links, and the mode that it has or would get.
    File(PathBuf, Permissions),
    /// A pipe, a device or a deleted file, as `/dev/stdout` can be. It holds nothing to lose.
    Stream(PathBuf, File),
}

impl Output {
    /// Tries each of a command's `outputs`, none of which may be another or one of its `inputs`.
    pub(crate) fn prepare<const N: usize>(
        outputs: [Option<&Path>; N],
        inputs: &[Option<&Path>],
    ) -> Result<[Option<Self>; N]> {
        let mut prepared = [const { None }; N];
        for (index, path) in outputs.into_iter().enumerate() {
            let Some(path) = path else { continue };
            let doing = format!("cannot write {}", path.display());
            if let Some(input) = inputs.iter().flatten().find(|it| is_same_file(it, path)) {
                let cause = format!("it is {}, which this run reads", input.display());
                return Err(Error::new(cause)).context(doing);
            }
            let output = Self::open(path).context(&doing)?;
            let is_taken = |other: &Self| matches!(other, Self::File(it, _) if it == output.path());
            if prepared.iter().flatten().any(is_taken) {
                return Err(Error::new("two results would go to that file")).context(doing);
            }
            prepared[index] = Some(output);
        }
        Ok(prepared)
    }

    fn open(path: &Path) -> io::Result<Self> {
        let existed = path.exists();
        let file = File::options().append(true).create(true).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.nlink() == 0 {
            return Ok(Self::Stream(path.to_owned(), file));
        }
        let path = path.canonicalize()?;
        if !existed {
            fs::remove_file(&path)?;
        }
        draft_beside(&path)?;
        Ok(Self::File(path, metadata.permissions()))
    }

    fn path(&self) -> &Path {
        let (Self::File(path, _) | Self::Stream(path, _)) = self;
        path
    }

    pub(crate) fn write(self, text: &str, verdict: Verdict) -> Result<()> {
        let doing = format!("cannot write {}", self.path().display());
        match self {
            Self::Stream(_, mut stream) => stream.write_all(text.as_bytes()),
            Self::File(path, mode) => write_whole(&path, mode, text, verdict),
        }
        .context(doing)
    }

    pub(crate) fn write_json(self, value: &impl serde::Serialize, verdict: Verdict) -> Result<()> {
        let text = serde_json::to_string_pretty(value).context("cannot encode the results")?;
        self.write(&(text + "\n"), verdict)
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| {
        let metadata = path.metadata().ok().filter(Metadata::is_file)?;
        Some((metadata.dev(), metadata.ino()))
    };
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// For `run.json`, a new file like `run.Xk3fQz.json`.
fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let stem = path.file_stem().unwrap_or_default().display();
    let extension = path.extension().map(|it| format!(".{}", it.display()));
    tempfile::Builder::new()
        .prefix(&format!("{stem}."))
        .suffix(&extension.unwrap_or_default())
        .tempfile_in(path.parent().unwrap_or(path))
}

fn write_whole(path: &Path, mode: Permissions, text: &str, verdict: Verdict) -> io::Result<()> {
    let mut draft = draft_beside(path)?;
    draft.as_file().set_permissions(mode)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    let (_, draft) = draft.keep()?;
    let instead = format!("this run's results are in {}", draft.display());
    if verdict == Verdict::Failed && path.metadata().is_ok_and(|it| it.len() > 0) {
        eprintln!("The run failed, so {} is kept; {instead}", path.display());
        return Ok(());
    }
    fs::rename(&draft, path).map_err(|cause| io::Error::other(format!("{cause}; {instead}")))
}
