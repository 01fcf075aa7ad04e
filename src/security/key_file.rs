//! The file of API keys. It holds their digests, so it gives a reader no key.

use std::collections::HashSet;
use std::fs::{self, File};
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use data_encoding::HEXLOWER;
use otela_common::tenants::{KEY_PREFIX, KeyTerms, Secret};
use otela_controlplane::store::{self, FileKey, FileKeys, Time};
use rustix::fs::{FlockOperation, flock};
use rustix::process::geteuid;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::key_watch::Version;
use super::random_key;
use crate::files;
use crate::home::Home;
use crate::settings::{Account, Hex32, Settings};

const VERSION: u32 = 1;
/// About 200,000 keys.
const MAX_MEBIBYTES: u64 = 64;
const RATES: std::ops::RangeInclusive<f64> = 0.001..=1e9;

/// A misspelt limit would be no limit, so unknown fields are refused.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KeyFile {
    version: u32,
    pub(crate) keys: Vec<Entry>,
    /// It has no text at all, as for a while when it is copied over or written to a full disk.
    #[serde(skip)]
    pub(crate) is_blank: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub(crate) id: String,
    name: String,
    sha256: String,
    created: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revoked: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    models: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rate: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    burst: Option<NonZeroU32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    concurrency: Option<NonZeroU32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wallet: Option<String>,
}

impl Entry {
    /// Whether that is its name or its ID, or the key itself.
    pub(crate) fn is_named(&self, which: &str) -> bool {
        self.name == which
            || self.id == which
            || self.sha256.eq_ignore_ascii_case(&digest(which.trim()))
    }

    pub(crate) fn is_live(&self) -> bool {
        self.revoked.is_none()
    }

    fn stored_terms(&self) -> store::KeyTerms {
        store::KeyTerms {
            name: self.name.clone(),
            models: Some(self.models.clone()).filter(|models| !models.is_empty()),
            rate: self.rate,
            burst: self.burst,
            concurrency: self.concurrency,
            wallet: self.wallet.clone(),
            ..store::KeyTerms::default()
        }
    }

    /// The file never demanded that its times be valid.
    fn for_store(self) -> FileKey {
        FileKey {
            terms: self.stored_terms(),
            id: self.id,
            sha256: self.sha256.to_lowercase(),
            created_at: self.created.parse().unwrap_or_default(),
            revoked_at: self.revoked.map(|time| time.parse().unwrap_or_default()),
        }
    }

    fn terms(&self) -> Result<KeyTerms> {
        ensure!(
            self.rate.is_none_or(|rate| RATES.contains(&rate)),
            "its rate must be from 0.001 to 1000000000 a second"
        );
        ensure!(
            self.rate.is_some() || self.burst.is_none(),
            "its burst needs a rate"
        );
        ensure!(
            !self.models.iter().any(String::is_empty),
            "one of its models is empty"
        );
        if let Some(Err(remedy)) = self.wallet.as_deref().map(str::parse::<Account>) {
            bail!("its wallet is not valid; {remedy}");
        }
        let sha256 = self.sha256.parse::<Hex32>().ok();
        let Hex32(sha256) = sha256.context("its sha256 is not 64 hex digits")?;
        Ok(KeyTerms {
            id: self.id.clone(),
            name: self.name.clone(),
            secrets: vec![Secret {
                sha256,
                until: None,
            }],
            limits: self.stored_terms().limits(),
            wallet: self.wallet.clone(),
            cache_salt: self.sha256.to_lowercase(),
            ..KeyTerms::default()
        })
    }
}

impl KeyFile {
    /// `None` if it does not exist.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = files::read_up_to(MAX_MEBIBYTES, path)? else {
            return Ok(None);
        };
        let name = path.display();
        let parsed =
            Self::parse(&bytes).with_context(|| format!("{name} is not a file of `otela keys`"));
        parsed.map(Some)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let text = otela_common::decode_text(bytes)?;
        if text.trim().is_empty() {
            return Ok(Self {
                is_blank: true,
                ..Self::default()
            });
        }
        // The parser's messages quote values, and someone may have pasted a key here.
        ensure!(
            !text.contains(KEY_PREFIX),
            "it holds a key in clear; keys are added with `otela keys create`"
        );
        serde_json::from_str::<IgnoredAny>(&text)
            .context("it is not plain JSON, which has no comments and no trailing commas")?;
        let Versioned { version } = serde_json::from_str(&text)?;
        ensure!(
            version == VERSION,
            "its version is {version}, and this release reads {VERSION}"
        );
        let file: Self = serde_json::from_str(&text)?;
        file.live_keys()?;
        Ok(file)
    }

    /// The keys that are not revoked.
    pub(super) fn live_keys(&self) -> Result<Vec<KeyTerms>> {
        let (mut keys, mut seen) = (Vec::new(), HashSet::new());
        for entry in &self.keys {
            let name = &entry.name;
            let is_new = seen.insert(entry.id.clone()) && seen.insert(entry.sha256.to_lowercase());
            ensure!(is_new, "key {name:?} has the id or the sha256 of another");
            let terms = entry.terms().with_context(|| format!("key {name:?}"))?;
            keys.extend(entry.revoked.is_none().then_some(terms));
        }
        Ok(keys)
    }

    /// What [`read`](Self::read) has found at `path`, as the store takes it in.
    pub(crate) fn for_store(file: Option<Self>, path: &Path) -> Result<FileKeys> {
        let path = std::path::absolute(path)?.display().to_string();
        let Some(Self { keys, .. }) = file else {
            return Ok(FileKeys {
                path,
                ..FileKeys::default()
            });
        };
        Ok(FileKeys {
            path,
            digest: digest(&serde_json::to_string(&keys)?),
            keys: keys.into_iter().map(Entry::for_store).collect(),
        })
    }

    /// Returns the key itself. Of `terms`, only what an entry can hold is kept.
    pub(crate) fn add(&mut self, terms: store::KeyTerms) -> Result<String> {
        let is_taken = |entry: &Entry| entry.revoked.is_none() && entry.name == terms.name;
        ensure!(!self.keys.iter().any(is_taken), taken(&terms.name));
        let key = store::api_key()?;
        self.keys.push(Entry {
            id: HEXLOWER.encode(&random_key()?[..8]),
            name: terms.name,
            sha256: digest(&key),
            created: now(),
            revoked: None,
            models: terms.models.unwrap_or_default(),
            rate: terms.rate,
            burst: terms.burst,
            concurrency: terms.concurrency,
            wallet: terms.wallet,
        });
        Ok(key)
    }

    /// Repeatable. Returns the name of one that it has found. A file without any is not written.
    pub(crate) fn revoke(path: &Path, is_meant: impl Fn(&Entry) -> bool) -> Result<Option<String>> {
        if Self::read(path)?.is_none_or(|file| !file.keys.iter().any(&is_meant)) {
            return Ok(None);
        }
        Self::change(path, |file| {
            let mut name = None;
            for entry in file.keys.iter_mut().filter(|entry| is_meant(entry)) {
                entry.revoked.get_or_insert_with(now);
                name = Some(entry.name.clone());
            }
            Ok(name)
        })
    }

    /// Changes the file whole or not at all, and one command at a time. It keeps its owner and mode,
    /// since the node may run as another user. It returns once running nodes have the change.
    pub(crate) fn change<T>(path: &Path, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        files::create_private(&lock_of(&path), b"")?;
        let _turn = take_turn(&path)?;

        let mut file = Self::read(&path)?.unwrap_or_default();
        let outcome = change(&mut file)?;
        file.live_keys()?;
        let text = serde_json::to_string_pretty(&file)? + "\n";
        ensure!(
            text.len() as u64 <= MAX_MEBIBYTES << 20,
            "{} is full; remove its revoked keys",
            path.display()
        );
        let before = Version::of(&path);
        files::replace(&path, text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        if let Some(before) = before {
            before.wait_until_unused();
        }
        Ok(outcome)
    }
}

fn lock_of(path: &Path) -> PathBuf {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    path.with_added_extension("lock")
}

fn take_turn(path: &Path) -> Result<File> {
    let lock = lock_of(path);
    let held = File::options().write(true).open(&lock);
    let held = held.with_context(|| format!("cannot open {}", lock.display()))?;
    flock(&held, FlockOperation::LockExclusive)?;
    Ok(held)
}

/// Keeps other commands from changing the file, if this user could. A lock that another user made
/// would shut out the file's owner, so only the owner makes one.
pub(crate) fn hold(path: &Path) -> Option<File> {
    if path
        .metadata()
        .is_ok_and(|it| it.uid() == geteuid().as_raw())
    {
        files::create_private(&lock_of(path), b"").ok()?;
    }
    take_turn(path).ok()
}

/// The file that the settings name, or the usual one.
pub(crate) fn path(settings: &Settings, home: &Home) -> Result<PathBuf> {
    match &settings.api_keys_file {
        Some(file) => Ok(files::expand_tilde(file)),
        None => home.api_keys_file(),
    }
}

pub(crate) fn digest(text: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(text))
}

fn now() -> String {
    Time::from(SystemTime::now()).to_string()
}

pub(crate) fn taken(name: &str) -> String {
    format!("a key is named {name:?} already; revoke it, or choose another name")
}

pub(crate) fn missing(path: &Path) -> String {
    let name = path.display();
    format!("the file of API keys {name} does not exist; `otela keys create --name NAME` makes it")
}

impl Default for KeyFile {
    fn default() -> Self {
        Self {
            version: VERSION,
            keys: Vec::new(),
            is_blank: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"version": 1, "keys": [
        {"id": "01", "name": "a", "created": "2026-12-25T08:00:00Z", "models": ["m"], "rate": 2.5, "concurrency": 4,
         "sha256": "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"},
        {"id": "02", "name": "b", "created": "2026-12-25T08:00:00Z", "revoked": "2026-12-25T09:00:00Z",
         "sha256": "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"}]}"#;

    #[test]
    fn version_1_opens_also_as_an_editor_saves_it() {
        let saved = format!("\u{feff}{}\r\n", STORED.replace('\n', "\r\n"));
        for text in [STORED, &saved] {
            let keys = KeyFile::parse(text.as_bytes())
                .unwrap()
                .live_keys()
                .unwrap();
            let [key] = &keys[..] else { panic!("{keys:?}") };
            assert_eq!(
                (
                    &*key.name,
                    key.secrets[0].sha256,
                    key.limits.quota.concurrency
                ),
                ("a", [0xaa; 32], Some(4))
            );
            let rate = key.limits.quota.rate.unwrap();
            assert_eq!((rate.per_second, rate.burst), (2.5, 3));
        }
    }

    #[test]
    fn a_damaged_file_names_its_fault_and_no_key() {
        for (from, to, cause) in [
            ("\"models\"", "\"model\"", "unknown field `model`"),
            ("\"version\": 1", "\"version\": 2", "its version is 2"),
            ("4,", "4, // at once", "not plain JSON"),
            ("2.5", "0", "its rate must be"),
            ("\"02\"", "\"01\"", "the id or the sha256 of another"),
            ("4,", "\"sk-otela-hush\",", "a key in clear"),
        ] {
            let error = KeyFile::parse(STORED.replace(from, to).as_bytes())
                .err()
                .unwrap();
            let error = format!("{error:#}");
            assert!(error.contains(cause) && !error.contains("hush"), "{error}");
        }
    }
}
