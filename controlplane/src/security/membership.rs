//! Proofs of holding a mesh secret.
//!
//! A proof is a MAC of who shows it to whom. The transport has authenticated both, so a proof is
//! useless to any other peer, and to its receiver too.

use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit, Mac};
use libp2p::PeerId;
use sha2::Sha256;

use super::Denial;

const LABEL: &[u8] = b"otela-membership/1\0";
/// Bounds the guesses at a secret that one connection can make.
const PROOFS_READ: usize = 2;

fn mac(secret: &str, prover: PeerId, verifier: PeerId) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    // A peer ID holds its own length, so the two cannot be split differently.
    mac.chain_update([LABEL, &prover.to_bytes(), &verifier.to_bytes()].concat())
}

pub(super) fn prove(secrets: &[String], prover: PeerId, verifier: PeerId) -> Vec<String> {
    let tags = secrets
        .iter()
        .map(|it| mac(it, prover, verifier).finalize());
    tags.map(|tag| HEXLOWER.encode(&tag.into_bytes())).collect()
}

pub(super) fn check(
    secrets: &[String],
    proofs: &[String],
    prover: PeerId,
    verifier: PeerId,
) -> Result<(), Denial> {
    let is_valid = |proof: &String| {
        let tag = HEXLOWER.decode(proof.as_bytes()).unwrap_or_default();
        let mut macs = secrets.iter().map(|it| mac(it, prover, verifier));
        macs.any(|mac| mac.verify_slice(&tag).is_ok())
    };
    if secrets.is_empty() || proofs.iter().take(PROOFS_READ).any(is_valid) {
        Ok(())
    } else if proofs.is_empty() {
        Err(Denial::NoSecret)
    } else {
        Err(Denial::WrongSecret)
    }
}
