//! A hash that every node and release computes alike. It spreads; it does not resist forgery.

/// FNV-1a, stirred so that its upper bits are as good as its lower.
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
