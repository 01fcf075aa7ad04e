//! A cluster file's `security` section, which applies to its relay and its workers alike.

use std::path::Path;

use super::cluster::{Settings, beside_if_absent};
use super::local_path;
use crate::error::Result;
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
}

impl Security {
    pub(super) fn read(section: Field, cluster_file: &Path) -> Result<Self> {
        let (required, keys) = ("require_signed_binary", "trusted_build_keys");
        let section = section.with_keys(&["mesh_secret_file", required, keys, "revoked_builds"])?;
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

        let field = section.get("mesh_secret_file");
        if let Some(path) = field.optional(&TEXT)? {
            let path = beside_if_absent(local_path(&path), cluster_file);
            let text = read_text(&path)?;
            let secrets = otela_common::parse_mesh_secrets(&text).map_err(|it| field.error(it))?;
            settings.insert("mesh.secret".into(), secrets.into());
        }
        Ok(Self {
            require_signed_binary,
            settings,
        })
    }
}
