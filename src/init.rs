//! `otela init`: makes a node's files, where they are missing.

use std::io::{self, Write};

use anyhow::Result;

use crate::home::Home;
use crate::security::{self, wallet};
use crate::{files, identity, settings};

pub(crate) fn run(home: &Home, mesh_secret: bool) -> Result<()> {
    let mut out = io::stdout();
    let (config, key) = (home.config_file()?, home.key_file()?);
    let secret = mesh_secret.then(|| home.mesh_secret_file()).transpose()?;
    // A new file would hide the one that was meant.
    for path in secret.iter().chain([&config]).filter(|it| !it.exists()) {
        files::refuse_misnamed(path)?;
    }
    let new_config = files::create_private(&config, settings::template().as_bytes())?;
    let new_key = !key.exists();
    let id = identity::stored_or_new_key(&key)?.public().to_peer_id();
    let new_wallet = wallet::list(home)?.is_empty();
    if new_wallet {
        wallet::create(home)?;
    }
    let wallets = (home.wallet_folder()?, new_wallet);
    let mut paths = vec![(config, new_config), (key, new_key), wallets];
    if let Some(path) = secret {
        let new = security::create_secret(&path)?;
        paths.push((path, new));
    }
    for (path, new) in paths {
        let verb = if new { "Created" } else { "Kept" };
        writeln!(out, "{verb} {}", path.display())?;
    }
    if mesh_secret {
        writeln!(
            out,
            "Copy mesh-secret into the config folder of every other node"
        )?;
    }
    Ok(writeln!(out, "The key's peer ID is {id}")?)
}
