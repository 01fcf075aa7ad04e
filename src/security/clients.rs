//! What a node demands of its clients.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use otela_common::PeerId;
use otela_common::tenants::RateLimit;
use otela_controlplane::Security;
use otela_controlplane::store::{FileKeys, Location, Store};
use otela_dataplane::{AccessPolicy, AuthConfig};
use tracing::warn;

use super::key_watch::KeyWatch;
use super::{public_key, wallet};
use crate::home::Home;
use crate::settings::{self, Account, Loaded, Settings};

const USUAL_RATE: RateLimit = RateLimit {
    per_second: 100.0,
    burst: 200,
};

#[derive(Default)]
pub(crate) struct Clients {
    pub(crate) auth: AuthConfig,
    pub(crate) keys: Option<KeyWatch>,
    pub(crate) store: Option<Store>,
    /// Until the store is opened: where it is, and the file of keys that it is to take in.
    pub(crate) unopened: Option<(Location, FileKeys)>,
}

/// `is_local` says that the node serves only its own machine.
pub(crate) fn load(
    loaded: &Loaded,
    home: &Home,
    security: &Security,
    is_local: bool,
    store: Option<Location>,
) -> Result<Clients> {
    let auth = auth_config(loaded, security, is_local)?;
    let (keys, file) =
        KeyWatch::open(&loaded.settings, home, &auth.tenants, store.as_ref())?.unzip();
    let unopened = store.map(|location| (location, file.unwrap_or_default()));
    Ok(Clients {
        auth,
        keys,
        store: None,
        unopened,
    })
}

impl Clients {
    /// Puts a head's stored keys in force. It must come before any port is served.
    pub(crate) async fn open_store(&mut self, id: PeerId) -> Result<()> {
        if let Some((location, file)) = self.unopened.take() {
            crate::store::make_folder(&location)?;
            self.store =
                Some(Store::for_head(&location, id, self.auth.tenants.clone(), file).await?);
            self.keys
                .iter_mut()
                .for_each(|keys| keys.store.clone_from(&self.store));
        }
        Ok(())
    }

    /// Says what the operator's own `security.allow_anonymous` comes to.
    pub(crate) fn remark(&self, settings: &Settings) {
        match (settings.allow_anonymous, self.auth.serves_anonymous()) {
            (Some(true), true) if self.auth.origins.is_none() => warn!(
                "security.allow_anonymous is set: anyone who reaches this node's HTTP port can use \
                 the mesh's engines"
            ),
            (Some(true), false) => {
                warn!("security.allow_anonymous has no effect on a node with keys or an auth_url");
            }
            _ => {}
        }
    }
}

/// All but the keys, and so without reading a file.
pub(crate) fn auth_config(
    loaded: &Loaded,
    security: &Security,
    is_local: bool,
) -> Result<AuthConfig> {
    let (settings, mut auth) = (&loaded.settings, AuthConfig::default());
    auth.open_paths = otela_controlplane::api::open_paths();
    auth.verifies_tokens = security.auth_url.is_some();
    auth.refuses_anonymous = !settings.allow_anonymous.unwrap_or(is_local);
    auth.shows_api_to_mesh = !security.is_open && !loaded.leads_a_mesh();
    auth.origins = is_local.then(|| settings.allowed_origins.clone());
    auth.engine_routes = settings.engine_routes.clone();
    let (rate, burst) = (settings.rate_limit.0.as_ref(), settings.rate_limit_burst.0);
    let rate_limit = RateLimit {
        per_second: rate.map_or(USUAL_RATE.per_second, |rate| rate.0),
        burst: burst.map_or(USUAL_RATE.burst, NonZeroU32::get),
    };
    auth.rate_limit = settings.rate_limit_enabled.then_some(rate_limit);
    if !settings.rate_limit_enabled && rate_limit != USUAL_RATE {
        warn!("security.rate_limit.enabled is false, so its rate and burst have no effect");
    }
    // Heads and workers often share one file, and the policy guards engines.
    if !loaded.services.is_empty() {
        auth.access = access_policy(settings, security)?;
    } else if settings.access_policy != settings::AccessPolicy::Any {
        warn!("security.access_control has no effect on a node without a service");
    }
    Ok(auth)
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
