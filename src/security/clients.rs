//! What a node demands of its clients, and the file of keys that it follows.

use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use otela_controlplane::Security;
use otela_dataplane::{AccessPolicy, Guarding, Keyring, RateLimit};
use tracing::{error, info, warn};

use super::key_file::{self, KeyFile};
use super::{is_public, public_key, wallet};
use crate::files;
use crate::home::Home;
use crate::settings::{self, Account, Loaded, Settings};

const RELOAD_CHECK: Duration = Duration::from_millis(250);
const USUAL_RATE: RateLimit = RateLimit {
    per_second: 100.0,
    burst: 200,
};

#[derive(Default)]
pub(crate) struct Clients {
    pub(crate) guarding: Guarding,
    pub(crate) keys: Option<KeyWatch>,
}

pub(crate) fn load(loaded: &Loaded, home: &Home, security: &Security) -> Result<Clients> {
    let (settings, mut guarding) = (&loaded.settings, Guarding::default());
    let keys = KeyWatch::open(settings, home)?;
    guarding.keys = keys.as_ref().map(|keys| keys.keyring.clone());
    guarding.verifies_tokens = security.auth_url.is_some();
    guarding.refuses_anonymous = !settings.allow_anonymous;
    let (rate, burst) = (settings.rate_limit.0.as_ref(), settings.rate_limit_burst.0);
    let rate_limit = RateLimit {
        per_second: rate.map_or(USUAL_RATE.per_second, |rate| rate.0),
        burst: burst.map_or(USUAL_RATE.burst, NonZeroU32::get),
    };
    guarding.rate_limit = settings.rate_limit_enabled.then_some(rate_limit);
    if !settings.rate_limit_enabled && rate_limit != USUAL_RATE {
        warn!("security.rate_limit.enabled is false, so its rate and burst have no effect");
    }
    // Heads and workers often share one file, and the policy guards engines.
    if !loaded.services.is_empty() {
        guarding.access = access_policy(settings, security)?;
    } else if settings.access_policy != settings::AccessPolicy::Any {
        warn!("security.access_control has no effect on a node without a service");
    }
    if guarding.knows_clients() && security.mesh_secrets.is_empty() {
        warn!(
            "Clients need keys, but the mesh is open: anyone can join it and use its workers \
             without one. Close it with `otela init --mesh-secret`"
        );
    }
    if !guarding.needs_credentials() && is_public(settings) {
        warn!(
            "Anyone who reaches this node's HTTP port can use the mesh's engines. Require keys with \
             `otela keys create --name NAME`, or set security.allow_anonymous to false"
        );
    }
    Ok(Clients { guarding, keys })
}

fn access_policy(settings: &Settings, security: &Security) -> Result<AccessPolicy> {
    let list = |wallets: &[Account]| wallets.iter().map(|it| wallet::account(&it.0)).collect();
    Ok(match settings.access_policy {
        settings::AccessPolicy::Any => {
            if !settings.whitelist.is_empty() || !settings.blacklist.is_empty() {
                warn!("security.access_control.policy is any, so its lists have no effect");
            }
            AccessPolicy::Any
        }
        settings::AccessPolicy::Own => {
            let own = security.wallet.as_ref().context(
                "access denied: node has policy=self but no wallet configured; set wallet.account",
            )?;
            AccessPolicy::Own(wallet::account(&public_key(own)))
        }
        settings::AccessPolicy::Whitelist => {
            if settings.whitelist.is_empty() {
                warn!("security.access_control.whitelist is empty, so everyone is refused");
            }
            AccessPolicy::Whitelist(list(&settings.whitelist))
        }
        settings::AccessPolicy::Blacklist => AccessPolicy::Blacklist(list(&settings.blacklist)),
    })
}

/// Changes when a file does, however it is written.
type Stamp = Option<(u64, u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

#[derive(Clone)]
pub(crate) struct KeyWatch {
    path: PathBuf,
    keyring: Keyring,
    seen: Stamp,
}

impl KeyWatch {
    fn open(settings: &Settings, home: &Home) -> Result<Option<Self>> {
        let named = settings.api_keys_file.as_ref().map(files::expand_tilde);
        let usual = || {
            home.api_keys_file()
                .ok()
                .filter(|path| path.symlink_metadata().is_ok())
        };
        let Some(path) = named.or_else(usual) else {
            if let Ok(usual) = home.api_keys_file() {
                files::refuse_misnamed(&usual)?;
            }
            return Ok(None);
        };
        let (keyring, seen) = (Keyring::default(), stamp(&path));
        let watch = Self {
            path,
            keyring,
            seen,
        };
        watch.reload()?;
        Ok(Some(watch))
    }

    fn reload(&self) -> Result<()> {
        let name = self.path.display();
        let file = KeyFile::read(&self.path)?.with_context(|| key_file::missing(&self.path));
        let keys = file?.live_keys()?;
        let count = keys.len();
        self.keyring.replace(keys);
        info!("API keys in use: {count}, from {name}");
        Ok(())
    }

    /// A file that is copied over, or written to a full disk, is empty for a while.
    fn reload_changed(&self, now: Stamp) -> Result<()> {
        ensure!(
            !matches!(now, Some((_, 0, ..))),
            "{} is empty",
            self.path.display()
        );
        self.reload()
    }

    /// Takes up each change of the file. A slow file system holds up a blocking thread, and no more.
    pub(crate) async fn follow(mut self) {
        loop {
            tokio::time::sleep(RELOAD_CHECK).await;
            let watch = self.clone();
            let look = tokio::task::spawn_blocking(move || {
                let now = stamp(&watch.path);
                if now != watch.seen
                    && let Err(cause) = watch.reload_changed(now)
                {
                    error!("Keeping the API keys as they were: {cause:#}");
                }
                now
            });
            self.seen = look.await.unwrap_or(self.seen);
        }
    }
}
