//! The node's secrets and signatures: the commands that make them, and how they are loaded.

pub(crate) mod admin_token;
pub(crate) mod attest;
pub(crate) mod clients;
mod executable;
pub(crate) mod key_file;
mod key_watch;
pub(crate) mod mesh_secret;
pub(crate) mod wallet;

use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use otela_controlplane::{Security, public_key};
use otela_dataplane::TlsFiles;
use tracing::{info, warn};

use crate::files;
use crate::home::Home;
use crate::settings::{Loaded, Settings};

/// Reads every file that the settings name. It writes none.
pub(crate) fn load(loaded: &Loaded, home: &Home) -> Result<Security> {
    let settings = &loaded.settings;
    match tls_files(settings) {
        Some(pair) => pair.check().map_err(Error::msg)?,
        None if settings.tls_cert.is_some() => bail!("tls.cert needs tls.key as well"),
        None if settings.tls_key.is_some() => bail!("tls.key needs tls.cert as well"),
        None => {}
    }
    let mut security = Security::default();
    security.mesh_secrets = mesh_secret::find(loaded, home)?;
    security.is_open = settings.mesh_is_open;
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

    if security.require_signed_binary && security.build.is_none() {
        warn!("This executable is unsigned, so peers with these settings will refuse this node");
    }
    Ok(security)
}

/// Makes the mesh secret of a node that has none and needs one.
pub(crate) fn close_mesh(security: &mut Security, settings: &Settings, home: &Home) -> Result<()> {
    if security.mesh_secrets.is_empty() {
        security.mesh_secrets = mesh_secret::make(settings, home)?;
    }
    let file = mesh_secret::file(settings, home).filter(|it| it.exists());
    security.mesh_secret_file = file.and_then(|it| std::path::absolute(it).ok());
    match (security.is_open, security.mesh_secrets.len()) {
        (true, _) => warn!("mesh.open is set: anyone can join, offer a model and receive prompts"),
        (false, count) => info!("The mesh is closed; secrets in use: {count}"),
    }
    Ok(())
}

pub(crate) fn tls_files(settings: &Settings) -> Option<TlsFiles> {
    Some(TlsFiles {
        cert: files::expand_tilde(settings.tls_cert.as_ref()?),
        key: files::expand_tilde(settings.tls_key.as_ref()?),
    })
}

/// 256 random bits in hex.
pub(crate) fn random_secret() -> Result<String> {
    Ok(data_encoding::HEXLOWER.encode(&random_key()?))
}

/// Makes a file with a random secret, unless it exists. `true` means that it is new. `setting` is
/// the key that takes the file's place.
pub(crate) fn create_secret(path: &Path, setting: &str) -> Result<bool> {
    // A new file would hide the one that was meant.
    if !path.exists() {
        files::refuse_misnamed(path)?;
    }
    let made = files::create_private(path, (random_secret()? + "\n").as_bytes());
    made.map_err(|cause| anyhow!("{cause}, or set {setting}"))
}

/// The one word in a secret's file, or `None` if there is no file.
pub(crate) fn read_secret(path: &Path) -> Result<Option<String>> {
    let Some(text) = files::read_text(path)? else {
        return Ok(None);
    };
    let secret = text.trim();
    ensure!(
        !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token, without spaces; restore it, or remove the file to get a new one",
        path.display()
    );
    Ok(Some(secret.to_owned()))
}

pub(crate) fn stored_or_new_secret(path: &Path, setting: &str) -> Result<String> {
    create_secret(path, setting)?;
    files::warn_if_exposed(path);
    read_secret(path)?.with_context(|| format!("{} has vanished", path.display()))
}

fn random_key() -> Result<[u8; 32]> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|cause| anyhow!("no random bytes: {cause}"))?;
    Ok(key)
}
