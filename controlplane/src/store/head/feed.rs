//! Puts the store's records in force. No I/O.

use std::collections::{BTreeMap, HashSet};

use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit, Mac};
use otela_common::tenants::{self, ModelTerms, Tenants};
use serde_json::Value;
use sha2::Sha256;

use crate::store::error::{Result, StoreError};
use crate::store::keys::Stored;
use crate::store::records::{Changes, KEY, MODEL, ROUTING, Record, TEAM};
use crate::store::routing::StoredRouting;
use crate::store::terms::TeamTerms;

/// What has to be remembered between two changes.
#[derive(Default)]
pub(super) struct Feed {
    teams: HashSet<String>,
    models: BTreeMap<String, ModelTerms>,
    pub(super) routing: StoredRouting,
}

/// The records of one change, all read before any is put.
#[derive(Default)]
struct Read {
    keys: Vec<tenants::KeyTerms>,
    ended_keys: Vec<String>,
    teams: Vec<tenants::TeamTerms>,
    ended_teams: Vec<String>,
    models: Vec<(String, Option<ModelTerms>)>,
    routing: StoredRouting,
}

impl Feed {
    /// Returns the names of the accounts with limits that it has put. On an error nothing changes.
    pub(super) fn apply(&mut self, tenants: &Tenants, changes: &Changes) -> Result<Vec<String>> {
        let mut read = Read::default();
        for record in &changes.records {
            read.add(record, &changes.to.secret)?;
        }
        let of_keys = read.keys.iter().map(|it| (KEY, &it.id, &it.limits));
        let all = of_keys.chain(read.teams.iter().map(|it| (TEAM, &it.id, &it.limits)));
        let accounts = Vec::from_iter(
            all.filter(|it| it.2.quota.is_limited())
                .map(|(kind, id, _)| format!("{kind}:{id}")),
        );

        if changes.is_whole {
            let kept = HashSet::from_iter(read.teams.iter().map(|it| it.id.clone()));
            read.ended_teams
                .extend(self.teams.difference(&kept).cloned());
            self.models.clear();
            self.routing
                .values_mut()
                .for_each(|(_, value)| *value = Value::Null);
        }
        self.routing.append(&mut read.routing);
        if changes.is_whole || !read.models.is_empty() {
            for (name, terms) in read.models {
                match terms {
                    Some(terms) => self.models.insert(name, terms),
                    None => self.models.remove(&name),
                };
            }
            tenants.set_models(self.models.clone());
        }

        // A key is refused while its team is unknown, so teams come first and go last.
        self.teams.extend(read.teams.iter().map(|it| it.id.clone()));
        tenants.put_teams(read.teams);
        let has_keys = !read.keys.is_empty() || !read.ended_keys.is_empty();
        if changes.is_whole && (has_keys || tenants.is_in_force()) {
            tenants.replace_keys(read.keys);
        } else {
            tenants.remove_keys(&read.ended_keys);
            tenants.put_keys(read.keys);
        }
        // Only now, or an open head would refuse the keys that it has yet to put.
        if has_keys {
            tenants.enforce();
        }
        tenants.remove_teams(&read.ended_teams);
        for id in &read.ended_teams {
            self.teams.remove(id);
        }
        Ok(accounts)
    }
}

impl Read {
    fn add(&mut self, record: &Record, secret: &str) -> Result<()> {
        let id = record.id.clone();
        match (record.kind.as_str(), record.is_live) {
            (KEY, true) => self.keys.push(key(id, record.read()?)?),
            (KEY, false) => self.ended_keys.push(id),
            (TEAM, true) => self.teams.push(team(id, record.read()?, secret)),
            (TEAM, false) => self.ended_teams.push(id),
            (MODEL, true) => self.models.push((id, Some(record.read()?))),
            (MODEL, false) => self.models.push((id, None)),
            (ROUTING, is_live) => {
                let value = if is_live { record.read()? } else { Value::Null };
                self.routing.insert(id, (record.revision, value));
            }
            _ => {}
        }
        Ok(())
    }
}

fn key(id: String, stored: Stored) -> Result<tenants::KeyTerms> {
    let secrets = stored.secrets.iter().map(|secret| {
        let sha256 = HEXLOWER
            .decode(secret.sha256.as_bytes())
            .ok()?
            .try_into()
            .ok()?;
        Some(tenants::Secret {
            sha256,
            until: secret.ends_at.map(|it| it.0 as u64),
        })
    });
    let damaged = || StoreError::Unavailable(format!("the digest of key {id} is damaged"));
    let secrets = secrets.collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
    // It outlasts a rotation, and is the same on heads that have the key each in a store of its own.
    let cache_salt = stored.digests().next().cloned().unwrap_or_default();
    Ok(tenants::KeyTerms {
        cache_salt,
        id,
        secrets,
        limits: stored.terms.limits(),
        expires_at: stored.terms.expires_at.map(|it| it.0 as u64),
        name: stored.terms.name,
        team: stored.terms.team,
        wallet: stored.terms.wallet,
    })
}

fn team(id: String, terms: TeamTerms, secret: &str) -> tenants::TeamTerms {
    let scope = match &terms.cache_group {
        Some(group) => format!("group:{group}"),
        None => format!("team:{id}"),
    };
    let mac =
        Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    tenants::TeamTerms {
        cache_salt: HEXLOWER.encode(&mac.chain_update(scope).finalize().into_bytes()),
        id,
        limits: terms.as_key().limits(),
        name: terms.name,
    }
}
