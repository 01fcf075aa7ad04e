//! The token that reads and changes a node.

use anyhow::Result;

use super::{read_secret, stored_or_new_secret};
use crate::home::Home;
use crate::settings::Settings;

/// The setting, or the file in the config folder, which is made if it is missing.
pub(crate) fn load(settings: &Settings, home: &Home) -> Result<String> {
    if let Some(token) = &settings.admin_token {
        return Ok(token.0.clone());
    }
    let path = home.admin_token_file()?;
    let token = stored_or_new_secret(&path, "security.admin_token")?;
    tracing::info!("The admin token is in {}", path.display());
    Ok(token)
}

/// The same, without making one.
pub(crate) fn find(settings: &Settings, home: &Home) -> Result<Option<String>> {
    match (&settings.admin_token, home.admin_token_file()) {
        (Some(token), _) => Ok(Some(token.0.clone())),
        (None, Ok(path)) => read_secret(&path),
        (None, Err(_)) => Ok(None),
    }
}
