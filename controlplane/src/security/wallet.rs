//! An operator's word for one node, in OpenTela's format.

use data_encoding::BASE64;
use ed25519_dalek::{Signer, SigningKey};
use libp2p::PeerId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Bytes32, is_signed};

/// The length of 32 bytes in base58, at most. Decoding takes quadratic time.
const MAX_WALLET_CHARS: usize = 44;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct IdentityAttestation {
    #[serde(flatten)]
    #[schema(inline)]
    claim: Claim,
    signature: String,
}

/// What is signed, as compact JSON in this order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
struct Claim {
    peer_id: String,
    wallet_pubkey: String,
    /// For people. Clocks differ and nodes run for months, so no age is too old.
    timestamp: i64,
}

impl Claim {
    fn signed_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a claim can be written as JSON")
    }
}

impl IdentityAttestation {
    pub(crate) fn sign(secret_key: &Bytes32, peer: PeerId, timestamp: i64) -> Self {
        let claim = Claim {
            peer_id: peer.to_base58(),
            wallet_pubkey: bs58::encode(public_key(secret_key)).into_string(),
            timestamp,
        };
        let signature = SigningKey::from_bytes(secret_key).sign(&claim.signed_bytes());
        let signature = BASE64.encode(&signature.to_bytes());
        Self { claim, signature }
    }

    /// The wallet, if it vouches for this very peer.
    pub(crate) fn verify(&self, peer: PeerId) -> Option<Bytes32> {
        let claim = &self.claim;
        if claim.peer_id != peer.to_base58() || claim.wallet_pubkey.len() > MAX_WALLET_CHARS {
            return None;
        }
        let wallet = bs58::decode(&claim.wallet_pubkey).into_vec().ok()?;
        let wallet = wallet.try_into().ok()?;
        let signature = BASE64.decode(self.signature.as_bytes()).ok()?;
        is_signed(&wallet, &claim.signed_bytes(), &signature).then_some(wallet)
    }

    /// In base58, and unverified.
    pub(crate) fn wallet(&self) -> &str {
        &self.claim.wallet_pubkey
    }

    /// OpenTela's short name for the wallet's holder.
    pub(crate) fn provider_id(&self) -> String {
        format!("otela-{:.12}", self.wallet())
    }
}

/// The public half of an Ed25519 key.
pub fn public_key(secret_key: &Bytes32) -> Bytes32 {
    let key = SigningKey::from_bytes(secret_key);
    key.verifying_key().to_bytes()
}
