//! `relay.settings` and `worker.settings`, which a cluster file hands to its nodes.

use std::sync::OnceLock;

use serde_json::Value;

use super::security::Security;
use crate::error::Result;
use crate::yaml::Field;
use crate::yaml::kinds::SWITCH;

pub(super) type Settings = serde_json::Map<String, Value>;

/// Judges one setting as a node would: why it would not start, or why it would ignore it.
pub type NodeSettingCheck = fn(&str, &Value) -> std::result::Result<Option<String>, String>;

/// The node's settings belong to the binary, which lends its reader at start-up.
pub(crate) static NODE_SETTING_CHECK: OnceLock<NodeSettingCheck> = OnceLock::new();

/// Node settings that each job or relay gets from us.
const OUR_SETTINGS: &[&str] = &[
    "seed",
    "port",
    "tcpport",
    "udpport",
    "role",
    "subprocess",
    "bootstrap.sources",
    "security.admin_token",
    "security.allow_anonymous",
];
/// Those that only a job gets.
pub(super) const JOB_SETTINGS: &[&str] = &[
    "service.name",
    "service.host",
    "service.port",
    "service.socket",
    "service.user",
    "service.health_path",
    "shutdown.drain_timeout",
];

pub(super) fn settings(field: &Field, security: &Security, also_ours: &[&str]) -> Result<Settings> {
    let is_ours = |key: &str| {
        OUR_SETTINGS.contains(&key)
            || also_ours.contains(&key)
            || security.settings.contains_key(key)
    };
    let setting = |(key, value): (&str, Field)| {
        refuse_ours(key, &value, &is_ours)?;
        let json = value.to_json();
        match NODE_SETTING_CHECK.get().map(|check| check(key, &json)) {
            Some(Err(problem)) => {
                return Err(value.error(format!("would stop the node: {problem}")));
            }
            Some(Ok(Some(remark))) => value.warn(format!("would be ignored by the node: {remark}")),
            _ => {}
        }
        Ok((key.to_owned(), json))
    };
    let shared = security.settings.clone().into_iter().map(Ok);
    let own = field.entries()?.into_iter().map(setting);
    own.chain(shared).collect()
}

fn refuse_ours(key: &str, value: &Field, is_ours: &impl Fn(&str) -> bool) -> Result<()> {
    if is_ours(key) {
        return Err(value.error("is set by otela-fleet; remove it"));
    }
    if value.is_map() {
        for (inner, value) in value.entries()? {
            refuse_ours(&format!("{key}.{inner}"), &value, is_ours)?;
        }
    }
    Ok(())
}

/// The value of `key`, written with dots, however the file nests and spells it.
pub(super) fn lookup<'a>(settings: &'a Settings, key: &str) -> Option<&'a Value> {
    settings.iter().find_map(|(name, value)| {
        match key.strip_prefix(&name.to_lowercase().replace('-', "_"))? {
            "" => Some(value).filter(|value| !value.is_null()),
            rest => lookup(value.as_object()?, rest.strip_prefix('.')?),
        }
    })
}

pub(super) fn is_open(settings: &Settings) -> bool {
    lookup(settings, "mesh.open").and_then(|it| (SWITCH.parse)(it.as_str()?)) == Some(true)
}
