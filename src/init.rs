//! `otela init`: makes a node's files, where they are missing.

use std::io::{self, Write};

use anyhow::Result;

use crate::home::Home;
use crate::security::{self, wallet};
use crate::{files, identity, settings};

pub(crate) fn run(home: &Home) -> Result<()> {
    let mut out = io::stdout();
    let (config, key) = (home.config_file()?, home.key_file()?);
    let secrets = [
        (home.mesh_secret_file()?, "mesh.secret"),
        (home.admin_token_file()?, "security.admin_token"),
    ];
    // A new file would hide the one that was meant.
    let named = secrets.iter().map(|(path, _)| path).chain([&config]);
    for path in named.filter(|it| !it.exists()) {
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
    for (path, setting) in secrets {
        let new = security::create_secret(&path, setting)?;
        paths.push((path, new));
    }
    for (path, new) in paths {
        let verb = if new { "Created" } else { "Kept" };
        writeln!(out, "{verb} {}", path.display())?;
    }
    let advice =
        "All nodes of a mesh need the same mesh-secret, so copy the first head's to the others";
    writeln!(out, "{advice}")?;
    Ok(writeln!(out, "The key's peer ID is {id}")?)
}
