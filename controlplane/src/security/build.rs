//! A release key's word for one executable.

use data_encoding::HEXLOWER;
use ed25519_dalek::{Signer, SigningKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Bytes32, is_signed};

const LABEL: &str = "otela-build/1";

/// An Ed25519 signature over an executable's SHA-256 digest, version and commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct BuildAttestation {
    version: String,
    commit: String,
    sha256: String,
    public_key: String,
    build_sig: String,
}

impl BuildAttestation {
    /// Signs with this secret key.
    pub fn sign(secret_key: &Bytes32, digest: &Bytes32, version: &str, commit: &str) -> Self {
        let key = SigningKey::from_bytes(secret_key);
        let mut attestation = Self {
            version: version.to_owned(),
            commit: commit.to_owned(),
            sha256: HEXLOWER.encode(digest),
            public_key: HEXLOWER.encode(key.verifying_key().as_bytes()),
            build_sig: String::new(),
        };
        let signature = key.sign(&attestation.signed_bytes());
        attestation.build_sig = HEXLOWER.encode(&signature.to_bytes());
        attestation
    }

    /// The signer's public key and the digest that it signed, if the signature holds.
    pub fn verify(&self) -> Option<(Bytes32, Bytes32)> {
        let bytes = |hex: &str| HEXLOWER.decode(hex.as_bytes()).ok();
        let signer = bytes(&self.public_key)?.try_into().ok()?;
        let digest = bytes(&self.sha256)?.try_into().ok()?;
        let holds = is_signed(&signer, &self.signed_bytes(), &bytes(&self.build_sig)?);
        holds.then_some((signer, digest))
    }

    fn signed_bytes(&self) -> Vec<u8> {
        let fields = [LABEL, &self.sha256, &self.version, &self.commit];
        serde_json::to_vec(&fields).expect("texts can be written as JSON")
    }
}
