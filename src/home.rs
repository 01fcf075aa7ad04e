//! Where a node keeps its files, and how they are read and made.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::settings::{self, Loaded, Sources, Text};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The flags that say where the files are.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Home {
    /// The settings file [default: cfg.yaml in the config folder]
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    config: Option<PathBuf>,
    /// The folder of cfg.yaml and keys/id [default: ~/.config/opentela]
    #[arg(long, global = true, value_name = "DIR", display_order = 901)]
    config_dir: Option<PathBuf>,
}

impl Home {
    fn folder(&self) -> Result<PathBuf> {
        match &self.config_dir {
            Some(folder) => Ok(expand_tilde(folder)),
            None => std::env::home_dir()
                .map(|home| home.join(".config/opentela"))
                .context("there is no home folder; set HOME, or pass --config-dir"),
        }
    }

    pub(crate) fn key_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("keys/id"))
    }

    pub(crate) fn admin_token_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("admin-token"))
    }

    pub(crate) fn mesh_secret_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("mesh-secret"))
    }

    pub(crate) fn api_keys_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("api-keys.json"))
    }

    pub(crate) fn wallet_folder(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("wallets"))
    }

    pub(crate) fn config_file(&self) -> Result<PathBuf> {
        if let Some(file) = &self.config {
            return Ok(expand_tilde(file));
        }
        let folder = self.folder()?;
        let usual = folder.join("cfg.yaml");
        let former = folder.with_file_name("ocf").join("cfg.yaml");
        let only_former = self.config_dir.is_none() && !usual.exists() && former.exists();
        Ok(if only_former { former } else { usual })
    }

    /// The settings from the file, the environment and `flags`.
    pub(crate) fn load(&self, flags: Vec<Text>) -> Result<Loaded> {
        let mut variables = Vec::new();
        for (name, value) in std::env::vars_os() {
            if let Some(name) = name.to_str().filter(|name| name.starts_with("OF_")) {
                let value = value.into_string();
                let value = value.map_err(|_| anyhow!("{name} is not valid UTF-8"))?;
                variables.push((name.to_owned(), value));
            }
        }
        Ok(settings::load(&Sources {
            file: self.read_config()?,
            variables,
            flags,
        })?)
    }

    fn read_config(&self) -> Result<Option<(String, String)>> {
        // Without a home folder there is no usual file; flags and variables may be all it takes.
        let Ok(path) = self.config_file() else {
            return Ok(None);
        };
        let name = path.display().to_string();
        match read_text(&path)? {
            Some(text) => Ok(Some((name, text))),
            None if self.config.is_some() => {
                bail!("{name} does not exist; `otela init --config FILE` makes one")
            }
            None => Ok(None),
        }
    }
}

/// A shell leaves the `~` in `--config=~/cfg.yaml` alone.
pub(crate) fn expand_tilde(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The bytes of a small file, or `None` if it does not exist.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|f| f.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => bail!("cannot read {}: {error}", path.display()),
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            bail!("{} is over 1 MiB; is it the right file?", path.display())
        }
        Ok(_) => Ok(Some(bytes)),
    }
}

pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    let decoded = read(path)?.map(|bytes| otela_common::decode_text(&bytes));
    decoded.transpose().context(path.display().to_string())
}

/// Makes a file that only its owner can read, whole or not at all, and its folders likewise.
/// `false` means that one was there already, which is left alone: nodes may share a home folder.
pub(crate) fn create_private(path: &Path, bytes: &[u8]) -> Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    let create = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path).map_err(|error| error.error)
    };
    match create() {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.exists() => Ok(false),
        Err(error) => bail!(
            "cannot create {}: {error}; name a folder that you can write (for a node, with \
             --config-dir)",
            path.display()
        ),
    }
}

pub(crate) fn warn_if_exposed(path: &Path) {
    let mode = path.metadata().map_or(0, |file| file.permissions().mode());
    if mode & 0o004 != 0 {
        let path = path.display();
        tracing::warn!("Every user of this machine can read {path}; run chmod 600 on it");
    }
}
