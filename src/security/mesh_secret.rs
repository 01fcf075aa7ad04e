//! The secret that closes a mesh.

use anyhow::{Result, bail, ensure};

use crate::home::{self, Home};
use crate::settings::{MAX_MESH_SECRETS, Settings};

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
    let path = named.map(home::expand_tilde);
    let Some(path) = path.or_else(|| home.mesh_secret_file().ok()) else {
        return Ok(Vec::new());
    };
    let name = path.display();
    let text = match home::read_text(&path)? {
        Some(text) => text,
        None if named.is_some() => bail!("mesh.secret_file: {name} does not exist"),
        None => return Ok(Vec::new()),
    };
    home::warn_if_exposed(&path);
    let lines = text.lines().map(str::trim);
    // A comment that counted as a secret would let in whoever guesses it.
    let secrets = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let secrets: Vec<_> = secrets.map(str::to_owned).collect();
    ensure!(
        (1..=MAX_MESH_SECRETS).contains(&secrets.len()),
        "{name} holds {} secrets; write one, or two on separate lines during a rotation",
        secrets.len()
    );
    let is_stray = |it: &String| it.contains(char::is_whitespace) || it.starts_with("```");
    ensure!(
        !secrets.iter().any(is_stray),
        "{name} has a line that is not a secret; a secret has no spaces, and a comment starts with #"
    );
    Ok(secrets)
}
