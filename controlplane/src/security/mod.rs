//! Whom a node lets in, and how far it trusts them. Pure.
//!
//! A connection is admitted by its peer's [`Credentials`]. A record, which may come second-hand, is
//! given its standing by the attestations in it. Each node decides both for itself.

mod build;
mod membership;
#[cfg(test)]
mod tests;
mod wallet;

use libp2p::PeerId;
use serde::{Deserialize, Serialize};

pub use self::build::BuildAttestation;
pub(crate) use self::wallet::IdentityAttestation;
pub use self::wallet::public_key;

/// An Ed25519 key, public or secret, or a SHA-256 digest.
type Bytes32 = [u8; 32];

/// What a node proves, and what it demands. The default does neither.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Security {
    /// Peers must hold one of these. With none, the mesh is open.
    pub mesh_secrets: Vec<String>,
    /// Where they are kept, unless they are a setting. A worker on this machine can read them there.
    pub mesh_secret_file: Option<std::path::PathBuf>,
    /// Peers need no secret. This node still proves its own, so that closed nodes admit it.
    pub is_open: bool,
    /// The signature on this node's own executable.
    pub build: Option<BuildAttestation>,
    /// Peers must run a build that one of `trusted_build_keys` has signed.
    pub require_signed_binary: bool,
    /// Ed25519 public keys.
    pub trusted_build_keys: Vec<Bytes32>,
    /// The digests of builds that are refused although they are signed.
    pub revoked_builds: Vec<Bytes32>,
    /// The Ed25519 secret key of the operator's wallet, which vouches for this node.
    pub wallet: Option<Bytes32>,
    /// The public keys of wallets whose nodes have trust level 2, besides this node's own.
    pub trusted_wallets: Vec<Bytes32>,
    /// The service that is asked about clients' tokens, without a slash at its end.
    pub auth_url: Option<String>,
}

/// What one end of a connection shows the other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Credentials {
    /// One for each mesh secret.
    proofs: Vec<String>,
    build: Option<BuildAttestation>,
}

/// Why a node is not let in. The text continues a sentence about that node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Denial {
    #[error("has no mesh secret; give it the mesh's, as mesh.secret or mesh.secret_file")]
    NoSecret,
    #[error(
        "has another mesh secret; give both nodes the same mesh.secret, such as the first head's"
    )]
    WrongSecret,
    #[error("runs an unsigned or altered build, and security.require_signed_binary is set")]
    UnsignedBuild,
    #[error("runs a build whose signer is not among security.trusted_build_keys")]
    UntrustedBuild,
    #[error("runs a build that is among security.revoked_builds")]
    RevokedBuild,
    #[serde(other)]
    #[error("fails a check that a later release has added")]
    Unknown,
}

impl Security {
    /// What node `own` says about its operator in its record.
    pub(crate) fn attestation(&self, own: PeerId, now: i64) -> Option<IdentityAttestation> {
        (self.wallet).map(|wallet| IdentityAttestation::sign(&wallet, own, now))
    }

    /// Whether anyone at all can be refused.
    pub(crate) fn is_closed(&self) -> bool {
        !self.demanded_secrets().is_empty() || self.require_signed_binary
    }

    pub(crate) fn demanded_secrets(&self) -> &[String] {
        if self.is_open {
            &[]
        } else {
            &self.mesh_secrets
        }
    }

    /// What node `own` shows to `peer`.
    pub(crate) fn credentials(&self, own: PeerId, peer: PeerId) -> Credentials {
        Credentials {
            proofs: membership::prove(&self.mesh_secrets, own, peer),
            build: self.build.clone(),
        }
    }

    /// Whether node `own` admits `peer`, whose ID the transport has authenticated.
    pub(crate) fn admit(
        &self,
        own: PeerId,
        peer: PeerId,
        shown: &Credentials,
    ) -> Result<(), Denial> {
        membership::check(self.demanded_secrets(), &shown.proofs, peer, own)?;
        self.check_build(shown.build.as_ref())
    }

    pub(crate) fn check_build(&self, build: Option<&BuildAttestation>) -> Result<(), Denial> {
        if !self.require_signed_binary {
            return Ok(());
        }
        let verified = build.and_then(BuildAttestation::verify);
        let (signer, digest) = verified.ok_or(Denial::UnsignedBuild)?;
        if !self.trusted_build_keys.contains(&signer) {
            Err(Denial::UntrustedBuild)
        } else if self.revoked_builds.contains(&digest) {
            Err(Denial::RevokedBuild)
        } else {
            Ok(())
        }
    }
}

/// Strictly: a key of small order would fit any message.
fn is_signed(key: &Bytes32, message: &[u8], signature: &[u8]) -> bool {
    let key = ed25519_dalek::VerifyingKey::from_bytes(key);
    let verified = key.and_then(|key| key.verify_strict(message, &signature.try_into()?));
    verified.is_ok()
}
