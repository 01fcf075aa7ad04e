//! The secret that closes a mesh.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use tracing::{info, warn};

use super::{create_secret, random_secret};
use crate::files;
use crate::home::Home;
use crate::settings::{Component, Loaded, Settings};

/// Anyone whom a node dials can try guesses on its proof, as fast as they like.
const HARD_TO_GUESS: usize = 20;

/// `mesh.secret`, or `mesh.secret_file`, or the file in the config folder. A node that needs a
/// secret and cannot make its own gets an error.
pub(super) fn find(loaded: &Loaded, home: &Home) -> Result<Vec<String>> {
    let settings = &loaded.settings;
    let secrets = match file(settings, home) {
        Some(path) => read(settings, path)?,
        None => settings.mesh_secrets.0.clone(),
    };
    if secrets.iter().any(|secret| secret.len() < HARD_TO_GUESS) {
        warn!("A short mesh secret can be guessed; `otela init` makes a good one");
    }
    let joins = !loaded.leads_a_mesh() && settings.component != Component::Ingress;
    if joins && secrets.is_empty() && !settings.mesh_is_open {
        let place = home.mesh_secret_file().unwrap_or("mesh-secret".into());
        bail!(
            "this node needs the mesh's secret to join it. The head keeps that in the file \
             mesh-secret in its config folder: copy the file to {}, or set OF_MESH_SECRET to its \
             content. For a mesh that has no secret, set mesh.open to true",
            place.display()
        );
    }
    Ok(secrets)
}

/// For a node in whose settings and files [`find`] found none.
pub(super) fn make(settings: &Settings, home: &Home) -> Result<Vec<String>> {
    if settings.mesh_is_open {
        return Ok(Vec::new());
    }
    // Other accounts can reach a port on loopback too. Nobody is told this one, so nobody joins.
    if settings.is_alone() {
        return Ok(vec![random_secret()?]);
    }
    let path = home.mesh_secret_file()?;
    create_secret(&path, "mesh.secret")?;
    match settings.bootstraps().next() {
        None => info!("Made the secret of a new mesh"),
        Some(_) => warn!(
            "Made the secret of a new mesh. To join the mesh of this node's bootstraps instead, \
             replace {} with that mesh's file, and restart",
            path.display()
        ),
    }
    read(settings, path)
}

/// Where the secret is kept, unless it is a setting.
pub(crate) fn file(settings: &Settings, home: &Home) -> Option<PathBuf> {
    let named = settings.mesh_secret_file.as_ref().map(files::expand_tilde);
    let path = named.or_else(|| home.mesh_secret_file().ok());
    path.filter(|_| settings.mesh_secrets.0.is_empty())
}

fn read(settings: &Settings, path: PathBuf) -> Result<Vec<String>> {
    let name = path.display();
    let text = match files::read_text(&path)? {
        Some(text) => text,
        None if settings.mesh_secret_file.is_some() => {
            bail!("mesh.secret_file: {name} does not exist")
        }
        None => return files::refuse_misnamed(&path).map(|()| Vec::new()),
    };
    files::warn_if_exposed(&path);
    otela_common::parse_mesh_secrets(&text).map_err(|problem| anyhow!("{name} {problem}"))
}
