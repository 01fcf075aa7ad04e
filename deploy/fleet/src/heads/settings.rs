//! What a replacement needs to be the same head: the old one's seed, secrets and keys.

use super::file::Head;
use crate::error::{Error, Result};
use crate::head::HeadUrl;
use crate::output::warn;
use crate::secrets::{ADMIN_TOKEN, IDENTITY_SECRET, MESH_SECRET, Secrets, read_line};

const API_KEYS: &str = "api-keys.json";

/// The peer ID of a node with this seed and this `identity.secret`, which may be empty.
pub type PeerIdOfSeed = fn(&str, &str) -> String;

/// Variables for `launch`, under the names that `otela start` reads.
pub(super) type Variables = Vec<(&'static str, String)>;

pub(super) fn variables(head: &Head) -> Result<Variables> {
    let mesh = head.secrets.mesh()?.map(|secrets| match &secrets[..] {
        [only] if !only.starts_with(['[', '{']) => only.clone(),
        several => serde_json::json!(several).to_string(),
    });
    let token = match &head.admin_token_file {
        Some(file) => Some(read_line(file, ADMIN_TOKEN)?),
        None => head.secrets.line(ADMIN_TOKEN)?,
    };
    // The command runs in another folder.
    let keys = std::path::absolute(head.secrets.path(API_KEYS)).ok();
    let keys = keys.filter(|path| path.exists());
    let all = [
        ("OTELA_HEAD_SEED", Some(head.seed.clone())),
        ("OF_SEED", Some(head.seed.clone())),
        (IDENTITY_SECRET.variable, identity_secret(head)?),
        (MESH_SECRET.variable, mesh),
        (ADMIN_TOKEN.variable, token),
        (
            "OF_SECURITY_API_KEYS_FILE",
            keys.map(|path| path.display().to_string()),
        ),
    ];
    let given = |(name, value): (_, Option<_>)| Some((name, value?));
    Ok(all.into_iter().filter_map(given).collect())
}

fn identity_secret(head: &Head) -> Result<Option<String>> {
    match has_long_seed(head) {
        true if std::env::var_os(IDENTITY_SECRET.variable).is_none() => Ok(None),
        true => Secrets::default().line(IDENTITY_SECRET),
        false => head.secrets.line(IDENTITY_SECRET),
    }
}

fn has_long_seed(head: &Head) -> bool {
    head.seed.chars().count() >= otela_common::SHORTEST_RANDOM_SEED
}

/// Finds now what would otherwise show in the middle of an outage. A secret that is missing here
/// is no error, since `launch` may have its own way to it.
pub(super) fn check(head: &Head, url: &HeadUrl, peer_id_of: PeerIdOfSeed) -> Result<Variables> {
    let Head { name, secrets, .. } = head;
    if let Some(folder) = &secrets.folder {
        folder.read_dir().map_err(Error::io(folder))?;
    }
    let variables = variables(head)?;
    let remedy = format!(
        "copy the head's to {}, or name the folder that has them as `config_dir`",
        secrets.path("").display()
    );
    if let (Some(secret), Ok(id)) = (identity_secret(head)?, url.peer_id())
        && id != peer_id_of(&head.seed, &secret)
    {
        return Err(Error::Usage(format!(
            "{name}: the head at {url} is {id}, but its `seed` and {} give another peer ID. Correct \
             the seed, or if these secrets are another node's, {remedy}",
            secrets.place(IDENTITY_SECRET)
        )));
    }
    let mut needed = vec![MESH_SECRET, ADMIN_TOKEN];
    needed.extend((!has_long_seed(head)).then_some(IDENTITY_SECRET));
    needed.retain(|secret| variables.iter().all(|(name, _)| *name != secret.variable));
    if !needed.is_empty() {
        let files = Vec::from_iter(needed.iter().map(|secret| secret.file)).join(", ");
        warn(format!(
            "{name}: `launch` gets no {files}, which a replacement needs to take the head's \
             place; unless `launch` has them, {remedy}"
        ));
    }
    Ok(variables)
}
