//! A heads file: the heads to keep alive, and the operator's commands for doing so.

use std::path::{Path, PathBuf};
use std::time::Duration;

use otela_common::expand_tilde;

use crate::config::name_from_path;
use crate::error::{Error, Result};
use crate::head::{HEAD_URL, HeadUrl, Token};
use crate::secrets::Secrets;
use crate::yaml::kinds::{COMMAND, DURATION, NAME, SEED, TEXT};
use crate::yaml::{Document, Field};

#[derive(Debug)]
pub(crate) struct Heads {
    /// Tells this file's remembered state from another's.
    pub(crate) name: String,
    /// Where the commands run.
    pub(crate) folder: PathBuf,
    pub(crate) timing: Timing,
    pub(crate) heads: Vec<Head>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) interval: Duration,
    /// How long every check must fail before a head is replaced.
    pub(crate) down_after: Duration,
    /// How long a command may run, and then how long a new head may take to be ready.
    pub(crate) launch_timeout: Duration,
}

#[derive(Debug)]
pub(crate) struct Head {
    pub(crate) name: String,
    pub(crate) url: HeadUrl,
    pub(crate) seed: String,
    pub(crate) launch: String,
    pub(crate) repoint: Option<String>,
    pub(crate) admin_token_file: Option<PathBuf>,
    /// Those that it runs with, and its replacement gets.
    pub(crate) secrets: Secrets,
}

impl Heads {
    pub(crate) fn read(document: &Document) -> Result<Self> {
        let keys = ["interval", "down_after", "launch_timeout", "heads"];
        let root = document.root().with_keys(&keys)?;
        let duration = |key, seconds| {
            let given = root.get(key).optional(&DURATION)?;
            Ok::<_, Error>(given.unwrap_or(Duration::from_secs(seconds)))
        };
        let folder = document.path().with_file_name(".");
        let mut heads: Vec<Head> = Vec::new();
        for item in root.get("heads").items()? {
            let head = Head::read(item.clone(), &folder)?;
            if let Some(Head { name, .. }) = heads.iter().find(|other| {
                other.name == head.name || other.url == head.url || other.seed == head.seed
            }) {
                let remedy = format!("has the name, url or seed of {name}; give each its own");
                return Err(item.error(remedy));
            }
            heads.push(head);
        }
        if heads.is_empty() {
            let remedy = "needs at least one head, with its name, url and launch command";
            return Err(root.get("heads").error(remedy));
        }
        Ok(Self {
            name: name_from_path(document.path())?,
            folder,
            timing: Timing {
                interval: duration("interval", 5)?,
                down_after: duration("down_after", 20)?,
                launch_timeout: duration("launch_timeout", 300)?,
            },
            heads,
        })
    }
}

impl Head {
    fn read(head: Field, folder: &Path) -> Result<Self> {
        let keys = [
            "name",
            "url",
            "seed",
            "launch",
            "repoint",
            "admin_token_file",
            "config_dir",
        ];
        let head = head.with_keys(&keys)?;
        let name = head.get("name").required(&NAME)?;
        let seed = (head.get("seed").optional(&SEED)?).unwrap_or_else(|| name.clone());
        if seed == "0" {
            let remedy = "is 0, which gives each machine another identity; choose a seed";
            return Err(head.get("seed").error(remedy));
        }
        let path = |key| {
            let given = head.get(key).optional(&TEXT)?;
            Ok::<_, Error>(given.map(|path| folder.join(expand_tilde(&path))))
        };
        Ok(Self {
            name,
            url: head.get("url").required(&HEAD_URL)?,
            seed,
            launch: head.get("launch").required(&COMMAND)?,
            repoint: head.get("repoint").optional(&COMMAND)?,
            admin_token_file: path("admin_token_file")?,
            secrets: Secrets {
                folder: path("config_dir")?,
            },
        })
    }

    pub(crate) fn token(&self) -> Token {
        Token {
            file: self.admin_token_file.clone(),
            own: self.secrets.clone(),
        }
    }
}
