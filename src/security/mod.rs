//! The node's secrets and signatures: the commands that make them, and how they are loaded.

pub(crate) mod admin_token;
pub(crate) mod attest;
pub(crate) mod clients;
mod executable;
mod key_file;
pub(crate) mod keys;
mod mesh_secret;
pub(crate) mod wallet;

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};
use otela_controlplane::Security;
use otela_dataplane::TlsFiles;
use tracing::{info, warn};

use crate::files;
use crate::home::Home;
use crate::settings::Settings;

/// Reads every file that the settings name. It writes none.
pub(crate) fn load(settings: &Settings, home: &Home) -> Result<Security> {
    match tls_files(settings) {
        Some(pair) => pair.check().map_err(Error::msg)?,
        None if settings.tls_cert.is_some() => bail!("tls.cert needs tls.key as well"),
        None if settings.tls_key.is_some() => bail!("tls.key needs tls.cert as well"),
        None => {}
    }
    let mut security = Security::default();
    security.mesh_secrets = mesh_secret::load(settings, home)?;
    security.require_signed_binary = settings.require_signed_binary;
    security.trusted_build_keys = settings.trusted_build_keys.iter().map(|it| it.0).collect();
    security.revoked_builds = settings.revoked_builds.iter().map(|it| it.0).collect();
    security.trusted_wallets = settings.trusted_wallets.iter().map(|it| it.0).collect();
    security.auth_url = settings.auth_url.as_ref().map(|url| url.0.clone());
    security.wallet = wallet::load(settings, home)?;
    security.build = executable::own_attestation().unwrap_or_else(|error| {
        warn!("This node counts as unsigned: {error:#}");
        None
    });

    match security.mesh_secrets.len() {
        0 if is_public(settings) => warn!(
            "The mesh is open: anyone who reaches this node can join, offer a model and receive \
             prompts. Close it with `otela init --mesh-secret`"
        ),
        0 => {}
        count => info!("The mesh is closed; secrets in use: {count}"),
    }
    if security.require_signed_binary && security.build.is_none() {
        warn!("This executable is unsigned, so peers with these settings will refuse this node");
    }
    Ok(security)
}

pub(crate) fn tls_files(settings: &Settings) -> Option<TlsFiles> {
    Some(TlsFiles {
        cert: files::expand_tilde(settings.tls_cert.as_ref()?),
        key: files::expand_tilde(settings.tls_key.as_ref()?),
    })
}

/// Whether the node tells other machines where to reach it.
pub(crate) fn is_public(settings: &Settings) -> bool {
    let host = settings.public_addr.as_ref();
    host.is_some_and(|host| !is_loopback(&host.0))
}

fn is_loopback(host: &str) -> bool {
    let ip = host.parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Makes a file with 256 random bits in hex, unless it exists. `true` means that it is new.
pub(crate) fn create_secret(path: &Path) -> Result<bool> {
    let line = data_encoding::HEXLOWER.encode(&random_key()?) + "\n";
    files::create_private(path, line.as_bytes())
}

fn random_key() -> Result<[u8; 32]> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|cause| anyhow!("no random bytes: {cause}"))?;
    Ok(key)
}

fn public_key(secret_key: &[u8; 32]) -> [u8; 32] {
    let key = ed25519_dalek::SigningKey::from_bytes(secret_key);
    key.verifying_key().to_bytes()
}
