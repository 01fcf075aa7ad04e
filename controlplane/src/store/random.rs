//! Texts that nobody can guess.

use data_encoding::HEXLOWER;
use otela_common::tenants::KEY_PREFIX;

use super::error::{Result, StoreError};

fn bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(StoreError::unavailable)?;
    Ok(bytes)
}

pub(super) fn id() -> Result<String> {
    Ok(HEXLOWER.encode(&bytes::<8>()?))
}

pub(super) fn secret() -> Result<String> {
    Ok(HEXLOWER.encode(&bytes::<32>()?))
}

/// A new API key.
pub fn api_key() -> Result<String> {
    Ok(format!(
        "{KEY_PREFIX}{}",
        bs58::encode(bytes::<32>()?).into_string()
    ))
}
