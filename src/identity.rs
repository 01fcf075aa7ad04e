//! The node's key, from a seed or the key file, and its admin token.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use hkdf::Hkdf;
use otela_common::Keypair;
use sha2::Sha256;

use crate::home::{self, Home};
use crate::security;
use crate::settings::Settings;

/// Changing this, or anything else in [`derive`], changes the peer ID of every seeded node.
const DERIVATION: &[u8] = b"otela identity v1";

/// The key that the settings derive, if they have a seed.
pub(crate) fn seeded_key(settings: &Settings) -> Option<Keypair> {
    let secret = settings.identity_secret.as_ref().map_or("", |s| &s.0);
    (settings.seed != "0").then(|| derive(&settings.seed, secret))
}

fn derive(seed: &str, secret: &str) -> Keypair {
    let mut bytes = [0; 32];
    Hkdf::<Sha256>::new(Some(DERIVATION), secret.as_bytes())
        .expand(seed.as_bytes(), &mut bytes)
        .expect("HKDF yields 32 bytes");
    Keypair::ed25519_from_bytes(bytes).expect("any 32 bytes are an Ed25519 key")
}

/// The key in the file, or `None` if there is no file.
pub(crate) fn stored_key(path: &Path) -> Result<Option<Keypair>> {
    let Some(bytes) = home::read(path)? else {
        return Ok(None);
    };
    home::warn_if_exposed(path);
    Keypair::from_protobuf_encoding(&bytes).map(Some).map_err(|cause| {
        anyhow!(
            "{} is not a libp2p key ({cause}), and was left as it is; restore it from a backup, \
             or move it away to get a new peer ID",
            path.display()
        )
    })
}

/// The key in the file, which is made first if there is none.
pub(crate) fn stored_or_new_key(path: &Path) -> Result<Keypair> {
    home::create_private(path, &Keypair::generate_ed25519().to_protobuf_encoding()?)?;
    stored_key(path)?.with_context(|| format!("{} has vanished", path.display()))
}

/// The token that writes need. A proxy on this host makes every client look local, so a node that
/// is reachable from outside always has one, as does one that `is_guarded` against anonymous callers.
pub(crate) fn admin_token(
    settings: &Settings,
    home: &Home,
    is_guarded: bool,
) -> Result<Option<String>> {
    if let Some(token) = &settings.admin_token {
        return Ok(Some(token.0.clone()));
    }
    if !is_public(settings) && !is_guarded {
        return Ok(None);
    }
    let path = home.admin_token_file()?;
    create_secret(&path)?;
    home::warn_if_exposed(&path);
    tracing::info!("The admin token is in {}", path.display());
    let token = stored_admin_token(home)?;
    token
        .with_context(|| format!("{} has vanished", path.display()))
        .map(Some)
}

/// The token that a node has made in the config folder, if there is one.
pub(crate) fn stored_admin_token(home: &Home) -> Result<Option<String>> {
    let path = home.admin_token_file()?;
    let Some(text) = home::read_text(&path)? else {
        return Ok(None);
    };
    let token = text.trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "{} must hold one token, without spaces; remove the file to get a new one",
        path.display()
    );
    Ok(Some(token.to_owned()))
}

/// Makes a file with 256 random bits in hex, unless it exists. `true` means that it is new.
pub(crate) fn create_secret(path: &Path) -> Result<bool> {
    let line = data_encoding::HEXLOWER.encode(&security::random_key()?) + "\n";
    home::create_private(path, line.as_bytes())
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The IDs were computed with OpenSSL, from the description in the manual.
    #[test]
    fn a_seed_gives_the_same_id_in_every_release() {
        let id = |seed, secret| derive(seed, secret).public().to_peer_id().to_string();
        assert_eq!(
            id("1", ""),
            "12D3KooWA1BvJLMh483zheVb21hNugyo7RxoYWew2j4GkPNTwrfY"
        );
        assert_eq!(
            id("head-é", "s3cret"),
            "12D3KooWMLCqy82HWi1oteTLibxFF1mDU2j4VNXrWwKJjVzRyiBH"
        );
    }
}
