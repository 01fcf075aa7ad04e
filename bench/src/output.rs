//! The files that results go to.
//!
//! Each is tried before the run, so that a bad path costs no measurement. It is then written whole
//! or not at all, and a run that failed never takes the place of an earlier result.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Context, Error, Result};

pub(crate) enum Output {
    /// Its flag was not given.
    Unwanted,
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
    ) -> Result<[Self; N]> {
        let mut prepared = [const { Self::Unwanted }; N];
        for (index, path) in outputs.into_iter().enumerate() {
            let Some(path) = path else { continue };
            let doing = format!("cannot write {}", path.display());
            if let Some(input) = inputs.iter().flatten().find(|it| is_same_file(it, path)) {
                let cause = format!("it is {}, which this run reads", input.display());
                return Err(Error::new(cause)).context(doing);
            }
            let output = Self::open(path).context(&doing)?;
            if output.file().is_some() && prepared.iter().any(|it| it.file() == output.file()) {
                return Err(Error::new("two results would go to that file")).context(doing);
            }
            prepared[index] = output;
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

    fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path, _) => Some(path),
            _ => None,
        }
    }

    /// Only the results of a run that `is_good` may replace earlier ones.
    pub(crate) fn write(self, text: &str, is_good: bool) -> Result<()> {
        self.copy(text.as_bytes(), is_good)
    }

    /// The same for what is too large to hold in memory.
    pub(crate) fn copy(self, mut text: impl Read, is_good: bool) -> Result<()> {
        let (written, path) = match self {
            Self::Unwanted => return Ok(()),
            Self::Stream(path, mut stream) => (io::copy(&mut text, &mut stream).map(drop), path),
            Self::File(path, mode) => (write_whole(&path, mode, text, is_good), path),
        };
        written.context(format_args!("cannot write {}", path.display()))
    }

    pub(crate) fn write_json(self, value: &impl serde::Serialize, is_good: bool) -> Result<()> {
        let text = serde_json::to_string_pretty(value).context("cannot encode the results")?;
        self.write(&(text + "\n"), is_good)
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

fn write_whole(
    path: &Path,
    mode: Permissions,
    mut text: impl Read,
    is_good: bool,
) -> io::Result<()> {
    let mut draft = draft_beside(path)?;
    draft.as_file().set_permissions(mode)?;
    io::copy(&mut text, &mut draft)?;
    draft.as_file().sync_all()?;
    let (_, draft) = draft.keep()?;
    let instead = format!("this run's results are in {}", draft.display());
    if !is_good && path.metadata().is_ok_and(|it| it.len() > 0) {
        eprintln!("The run failed, so {} is kept; {instead}", path.display());
        return Ok(());
    }
    fs::rename(&draft, path).map_err(|cause| io::Error::other(format!("{cause}; {instead}")))
}
