//! Where a node keeps its files, and where its settings come from.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};

use crate::files::{self, expand_tilde};
use crate::settings::{self, Loaded, Sources, Text, VARIABLE_PREFIX};

/// OpenTela's way to move the node's key, and nothing else, to another folder.
const KEY_FOLDER_VARIABLE: &str = "OF_CONFIG_DIR";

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
    pub(crate) fn folder(&self) -> Result<PathBuf> {
        match &self.config_dir {
            Some(folder) => Ok(expand_tilde(folder)),
            None => std::env::home_dir()
                .map(|home| home.join(".config/opentela"))
                .context("there is no home folder; set HOME, or pass --config-dir"),
        }
    }

    /// A key in the usual folder outranks the variable, so that no node loses the ID that it has.
    pub(crate) fn key_file(&self) -> Result<PathBuf> {
        let usual = self.folder().map(|folder| folder.join("keys/id"));
        match self.moved_key_file() {
            Some(moved) if !usual.as_ref().is_ok_and(|it| it.exists()) => Ok(moved),
            _ => usual,
        }
    }

    fn moved_key_file(&self) -> Option<PathBuf> {
        let folder = std::env::var_os(KEY_FOLDER_VARIABLE).filter(|it| !it.is_empty());
        let folder = folder.filter(|_| self.config_dir.is_none())?;
        Some(expand_tilde(PathBuf::from(folder)).join("keys/id"))
    }

    fn passed_over_key(&self) -> Option<String> {
        let (moved, used) = (self.moved_key_file()?, self.key_file().ok()?);
        (moved.canonicalize().ok() != Some(used.canonicalize().ok()?)).then(|| {
            format!(
                "{KEY_FOLDER_VARIABLE} is ignored, since {} exists and gives this node its peer ID; \
                 to use {} instead, move the first away, or pass --config-dir",
                used.display(),
                moved.display()
            )
        })
    }

    pub(crate) fn admin_token_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("admin-token"))
    }

    pub(crate) fn mesh_secret_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("mesh-secret"))
    }

    pub(crate) fn identity_secret_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("identity-secret"))
    }

    pub(crate) fn api_keys_file(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("api-keys.json"))
    }

    pub(crate) fn wallet_folder(&self) -> Result<PathBuf> {
        Ok(self.folder()?.join("wallets"))
    }

    pub(crate) fn opentela_wallet_file(&self, account: &str) -> Result<PathBuf> {
        Ok(self
            .folder()?
            .join(format!("accounts/{account}/keypair.json")))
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
            if let Some(name) = name
                .to_str()
                .filter(|name| name.starts_with(VARIABLE_PREFIX) && *name != KEY_FOLDER_VARIABLE)
            {
                let value = value.into_string();
                let value = value.map_err(|_| anyhow!("{name} is not valid UTF-8"))?;
                variables.push((name.to_owned(), value));
            }
        }
        let mut loaded = settings::load(&Sources {
            file: self.read_config()?,
            variables,
            flags,
        })?;
        loaded.warnings.extend(self.passed_over_key());
        Ok(loaded)
    }

    fn read_config(&self) -> Result<Option<(String, String)>> {
        // Without a home folder there is no usual file; flags and variables may be all it takes.
        let Ok(path) = self.config_file() else {
            return Ok(None);
        };
        let name = path.display().to_string();
        match files::read_text(&path)? {
            Some(text) => Ok(Some((name, text))),
            None if self.config.is_some() => {
                bail!("{name} does not exist; `otela init --config FILE` makes one")
            }
            None => files::refuse_misnamed(&path).map(|()| None),
        }
    }
}
