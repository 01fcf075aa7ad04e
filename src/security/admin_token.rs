//! The token that writes to the API need.

use anyhow::{Context, Result, ensure};

use super::{create_secret, is_public};
use crate::files;
use crate::home::Home;
use crate::settings::Settings;

/// A proxy on this host makes every client look local, so a node that is reachable from outside
/// always has a token, as does one that `is_guarded` against anonymous callers.
pub(crate) fn load(settings: &Settings, home: &Home, is_guarded: bool) -> Result<Option<String>> {
    if let Some(token) = &settings.admin_token {
        return Ok(Some(token.0.clone()));
    }
    if !is_public(settings) && !is_guarded {
        return Ok(None);
    }
    let path = home.admin_token_file()?;
    create_secret(&path)?;
    files::warn_if_exposed(&path);
    tracing::info!("The admin token is in {}", path.display());
    let token = stored(home)?;
    token
        .with_context(|| format!("{} has vanished", path.display()))
        .map(Some)
}

/// The token that a node has made in the config folder, if there is one.
pub(crate) fn stored(home: &Home) -> Result<Option<String>> {
    let path = home.admin_token_file()?;
    let Some(text) = files::read_text(&path)? else {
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
