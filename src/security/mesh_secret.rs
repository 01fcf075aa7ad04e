//! The secret that closes a mesh.

use anyhow::{Result, anyhow, bail};

use crate::files;
use crate::home::Home;
use crate::settings::Settings;

/// Anyone whom a node dials can try guesses on its proof, as fast as they like.
const HARD_TO_GUESS: usize = 20;

/// `mesh.secret`, or `mesh.secret_file`, or the file in the config folder if there is one.
pub(super) fn load(settings: &Settings, home: &Home) -> Result<Vec<String>> {
    let secrets = match settings.mesh_secrets.0.as_slice() {
        [] => from_file(settings, home)?,
        given => given.to_vec(),
    };
    if secrets.iter().any(|secret| secret.len() < HARD_TO_GUESS) {
        tracing::warn!("A short mesh secret can be guessed; `otela init --mesh-secret` makes one");
    }
    Ok(secrets)
}

fn from_file(settings: &Settings, home: &Home) -> Result<Vec<String>> {
    let named = settings.mesh_secret_file.as_ref();
    let path = named.map(files::expand_tilde);
    let Some(path) = path.or_else(|| home.mesh_secret_file().ok()) else {
        return Ok(Vec::new());
    };
    let name = path.display();
    let text = match files::read_text(&path)? {
        Some(text) => text,
        None if named.is_some() => bail!("mesh.secret_file: {name} does not exist"),
        None => return files::refuse_misnamed(&path).map(|()| Vec::new()),
    };
    files::warn_if_exposed(&path);
    otela_common::parse_mesh_secrets(&text).map_err(|problem| anyhow!("{name} {problem}"))
}
