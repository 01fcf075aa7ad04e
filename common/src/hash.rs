//! Hashes that every node and release computes alike.

use sha2::{Digest, Sha256};

/// The first 8 bytes of the SHA-256 of both, for names that must not give away what they stand for.
pub fn short_digest(label: impl AsRef<[u8]>, bytes: impl AsRef<[u8]>) -> u64 {
    let digest = Sha256::new_with_prefix(label)
        .chain_update(bytes)
        .finalize();
    u64::from_be_bytes(std::array::from_fn(|at| digest[at]))
}

/// FNV-1a, stirred so that its upper bits are as good as its lower. It does not resist forgery.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    stir(bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// SplitMix64's finaliser: every bit of the result depends on every bit of `value`.
pub fn stir(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
