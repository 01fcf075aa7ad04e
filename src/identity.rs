//! The node's key, from a seed or the key file.

use std::path::Path;

use anyhow::{Context, Result};
use hkdf::Hkdf;
use otela_common::{Keypair, SHORTEST_RANDOM_SEED};
use sha2::Sha256;

use crate::home::Home;
use crate::settings::Settings;
use crate::{files, security};

/// Changing this, or anything else in [`derive`], changes the peer ID of every seeded node.
const DERIVATION: &[u8] = b"otela identity v1";

/// The key that the settings derive, if they have a seed. A short seed needs a secret, which is made
/// if there is none. The mesh's would not do, since every worker holds it.
pub(crate) fn seeded_key(settings: &Settings, home: &Home) -> Result<Option<Keypair>> {
    let secret = match &settings.identity_secret {
        _ if settings.seed == "0" => return Ok(None),
        Some(secret) => secret.0.clone(),
        None if !needs_stored_secret(settings) => String::new(),
        None => {
            let path = home.identity_secret_file()?;
            let secret = security::stored_or_new_secret(&path, "identity.secret")?;
            tracing::info!(
                "The peer ID follows from the seed and {}; to keep the ID on another machine, copy that file",
                path.display()
            );
            secret
        }
    };
    Ok(Some(derive(&settings.seed, &secret)))
}

fn needs_stored_secret(settings: &Settings) -> bool {
    settings.identity_secret.is_none() && settings.seed.chars().count() < SHORTEST_RANDOM_SEED
}

/// Reads the file that the key would come from, and makes none.
pub(crate) fn check(settings: &Settings, home: &Home) -> Result<()> {
    match (home.key_file(), home.identity_secret_file()) {
        (Ok(path), _) if settings.seed == "0" => stored_key(&path).map(drop),
        (_, Ok(path)) if needs_stored_secret(settings) => security::read_secret(&path).map(drop),
        _ => Ok(()),
    }
}

/// For `otela-fleet`, which checks that it holds a head's secret.
pub(crate) fn peer_id_of(seed: &str, secret: &str) -> String {
    derive(seed, secret).public().to_peer_id().to_string()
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
    let Some(bytes) = files::read(path)? else {
        return Ok(None);
    };
    files::warn_if_exposed(path);
    let key = Keypair::from_protobuf_encoding(&bytes).ok();
    key.map(Some).with_context(|| {
        format!(
            "{} is not a libp2p key of type Ed25519 or RSA, and was left as it is; restore it from \
             a backup, or move it away to get a new peer ID",
            path.display()
        )
    })
}

/// The key in the file, which is made first if there is none.
pub(crate) fn stored_or_new_key(path: &Path) -> Result<Keypair> {
    files::create_private(path, &Keypair::generate_ed25519().to_protobuf_encoding()?)?;
    stored_key(path)?.with_context(|| format!("{} has vanished", path.display()))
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
