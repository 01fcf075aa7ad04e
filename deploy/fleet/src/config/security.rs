//! A cluster file's `security` and `mesh` sections, which apply to its relay and its workers alike.

use std::path::Path;

use otela_common::expand_tilde;

use super::cluster::beside_if_absent;
use super::node_settings::Settings;
use crate::error::Result;
use crate::secrets::read_mesh_secrets;
use crate::yaml::kinds::{Kind, SWITCH, TEXT};
use crate::yaml::{Field, read_text};

const HEX: Kind<String> = Kind {
    expected: "64 hex digits, as `otela attest` prints them",
    parse: |text| {
        let text = text.trim();
        let is_hex = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_hex.then(|| text.to_owned())
    },
};

pub(super) struct Security {
    pub(super) require_signed_binary: bool,
    /// They reach the nodes in private files, and a change of them restarts the nodes.
    pub(super) settings: Settings,
    /// Why the nodes cannot join, and what to do. The secret itself is in their settings.
    pub(super) no_mesh_secret: Option<String>,
    pub(super) authority: Option<String>,
}

impl Security {
    pub(super) fn read(root: &Field, cluster_file: &Path) -> Result<Self> {
        let (required, keys) = ("require_signed_binary", "trusted_build_keys");
        let section = root.get("security");
        let known = [
            "mesh_secret_file",
            "ca_file",
            required,
            keys,
            "revoked_builds",
        ];
        let section = section.with_keys(&known)?;
        let require_signed_binary = section.get(required).optional(&SWITCH)? == Some(true);
        let mut settings = Settings::new();
        for key in [keys, "revoked_builds"] {
            match section.get(key).list(&HEX)? {
                list if list.is_empty() => {}
                list if require_signed_binary => {
                    settings.insert(format!("security.{key}"), list.into());
                }
                _ => (section.get(key)).warn(format!("has no effect without `{required}: true`")),
            }
        }
        if require_signed_binary && section.get(keys).items()?.is_empty() {
            let remedy = "is missing; list the public keys that `otela attest keygen` printed";
            return Err(section.get(keys).error(remedy));
        }

        let mesh = root.get("mesh").with_keys(&["open"])?;
        if mesh.get("open").optional(&SWITCH)? == Some(true) {
            settings.insert("mesh.open".into(), "true".into());
        }
        let (field, mut no_mesh_secret) = (section.get("mesh_secret_file"), None);
        if let Some(path) = field.optional(&TEXT)? {
            match read_mesh_secrets(&beside_if_absent(expand_tilde(&path), cluster_file)) {
                Ok(secrets) => drop(settings.insert("mesh.secret".into(), secrets.into())),
                Err(error) => {
                    let error = field.error(format!("gives no secret: {error}"));
                    no_mesh_secret = Some(error.to_string());
                }
            }
        }
        Ok(Self {
            require_signed_binary,
            settings,
            no_mesh_secret,
            authority: authority(&section.get("ca_file"), cluster_file)?,
        })
    }
}

fn authority(field: &Field, cluster_file: &Path) -> Result<Option<String>> {
    let Some(path) = field.optional(&TEXT)? else {
        return Ok(None);
    };
    match read_text(&beside_if_absent(expand_tilde(&path), cluster_file)) {
        Ok(text) if text.contains("PRIVATE KEY-----") => {
            Err(field.error("holds a private key; give the authority's certificate alone"))
        }
        Ok(text) if text.contains("-----BEGIN CERTIFICATE-----") => Ok(Some(text)),
        Ok(_) => Err(field.error("holds no certificate; give the authority's, as PEM")),
        Err(error) => Err(field.error(format!("gives no certificate: {error}"))),
    }
}
