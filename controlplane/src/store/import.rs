//! Takes the keys of `api-keys.json` into the store, at start-up and whenever that file changes.
//!
//! A key that is new is added, and one that the file has revoked is revoked. Nothing in a file undoes
//! a revocation or a rotation, under whatever ID. A SQLite store has only one file, so there a key
//! also follows its entry: an edit changes it, and it is refused while the file lacks it. Heads that
//! share a database may each have another copy of the file, so none of those can be followed.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use data_encoding::HEXLOWER;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tracing::warn;

use super::db::{Conn, args};
use super::error::Result;
use super::keys::{InFile, Secret, Stored};
use super::records::{self, Actor, Change, FILE, KEY, Record};
use super::terms::KeyTerms;
use super::time::Time;

/// What a file of keys holds.
#[derive(Clone, Debug, Default)]
pub struct FileKeys {
    /// Where it is.
    pub path: String,
    /// Differs for another content. Empty if there is no file: then the store keeps the keys that it
    /// has, and they follow no file until one lists them again.
    pub digest: String,
    /// With different IDs.
    pub keys: Vec<FileKey>,
}

/// One entry of it.
#[derive(Clone, Debug, Serialize)]
pub struct FileKey {
    /// It stays the key's ID.
    pub id: String,
    /// Of the key, in hex of lower case.
    pub sha256: String,
    /// The file has only a name, models, a rate, a burst, a concurrency and a wallet.
    pub terms: KeyTerms,
    /// When it was made.
    pub created_at: Time,
    /// When it was revoked.
    pub revoked_at: Option<Time>,
}

/// For a command, whose settings may name another file than its head's. That one is left out.
pub(super) async fn import_if_same(mut conn: Conn<'_>, file: &FileKeys) -> Result<()> {
    match conn.is_sqlite()
        && last(&mut conn)
            .await?
            .is_none_or(|(_, path)| path == file.path)
    {
        true => import(conn, file).await,
        false => Ok(()),
    }
}

pub(super) async fn import(mut conn: Conn<'_>, file: &FileKeys) -> Result<()> {
    let follows = conn.is_sqlite();
    if is_taken_in(&mut conn, file).await? {
        return Ok(());
    }
    let mut change = Change::begin(conn).await?;
    // A command and its head both come here.
    if is_taken_in(&mut change.conn, file).await? {
        return Ok(());
    }
    let mut stored = HashMap::new();
    for record in records::select(&mut change.conn, "kind = $1", args![KEY]).await? {
        let key: Stored = record.read()?;
        stored.insert(record.id, key);
    }
    let (last_digest, _) = last(&mut change.conn).await?.unwrap_or_default();
    let (mut changed, mut added) = (Vec::new(), 0);
    for (id, key) in merge(&stored, file, follows.then_some(&last_digest))? {
        added += usize::from(!stored.contains_key(id));
        changed.push(key.record(id)?);
    }
    // In the order of the table's key, they are written several times faster.
    changed.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let revoked = changed.iter().filter(|it| !it.is_live).map(|it| &it.name);
    let said = json!({"added": added, "changed": changed.len() - added, "revoked": Vec::from_iter(revoked.take(100))});
    changed.push(Record::new(FILE, "", &file.digest, &file.path)?.ended());
    let actor = Actor {
        name: "the file of keys".to_owned(),
        address: String::new(),
    };
    change
        .commit(changed, actor.did("key.import", &file.path, said))
        .await
        .map(drop)
}

/// The digest and the path of the file that was last taken in.
async fn last(conn: &mut Conn<'_>) -> Result<Option<(String, String)>> {
    let last = records::select(conn, "kind = $1", args![FILE]).await?.pop();
    last.map(|it| Ok((it.name.clone(), it.read()?))).transpose()
}

async fn is_taken_in(conn: &mut Conn<'_>, file: &FileKeys) -> Result<bool> {
    Ok(match (last(conn).await?, conn.is_sqlite()) {
        (None, _) => file.digest.is_empty(),
        (Some((digest, path)), true) => digest == file.digest && path == file.path,
        (Some((digest, _)), false) => digest == file.digest || file.digest.is_empty(),
    })
}

/// The keys that the file adds or changes, by ID. `followed` is the digest of the file as it was
/// before, in a store that follows it.
fn merge<'a>(
    stored: &'a HashMap<String, Stored>,
    file: &'a FileKeys,
    followed: Option<&String>,
) -> Result<HashMap<&'a String, Stored>> {
    let follows = followed.is_some();
    // The keys that have a digest whatever the file says, and the lost files that had one.
    let (mut holders, mut lost) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    for (id, key) in stored {
        match &key.file {
            Some(InFile::Lost { file, .. }) if follows => {
                lost.extend(key.digests().chain([id]).map(|it| (it, file)))
            }
            Some(_) if follows => {}
            _ => key
                .digests()
                .for_each(|it| holders.entry(it).or_default().push(id)),
        }
    }
    let (mut merged, mut returned) = (HashMap::new(), HashSet::new());
    for entry in &file.keys {
        returned.extend(
            [&entry.id, &entry.sha256]
                .into_iter()
                .filter_map(|it| lost.get(it).copied()),
        );
        let holders = holders.get(&entry.sha256).into_iter().flatten().copied();
        let others = Vec::from_iter(holders.filter(|id| **id != entry.id));
        if let (Some(other), None) = (others.first(), entry.revoked_at) {
            warn!(
                "The entry {:?} of {} is left out, since the stored key {other:?} has or had its sha256",
                entry.id, file.path
            );
            continue;
        }
        for id in others.into_iter().chain([&entry.id]) {
            let before = merged.remove(id).or_else(|| stored.get(id).cloned());
            merged.insert(id, listed(before, entry, follows)?);
        }
    }
    for (id, key) in stored {
        merged
            .entry(id)
            .or_insert_with(|| match (&key.file, followed) {
                (Some(InFile::Listed(entry)), Some(before)) if file.digest.is_empty() => Stored {
                    file: Some(InFile::Lost {
                        entry: entry.clone(),
                        file: before.clone(),
                    }),
                    ..key.clone()
                },
                (Some(InFile::Listed(_)), Some(_)) => taken_out(key),
                (Some(InFile::Listed(_)), None) => Stored {
                    file: None,
                    ..key.clone()
                },
                (Some(InFile::Lost { file, .. }), _) if returned.contains(file) => taken_out(key),
                _ => key.clone(),
            });
    }
    merged.retain(|id, key| stored.get(*id) != Some(key));
    Ok(merged)
}

/// A key that the file has.
fn listed(stored: Option<Stored>, entry: &FileKey, follows: bool) -> Result<Stored> {
    let digest = HEXLOWER.encode(&Sha256::digest(serde_json::to_vec(entry)?)[..8]);
    let is_unedited = |seen: &InFile| matches!(seen, InFile::Listed(entry) | InFile::Lost { entry, .. } if *entry == digest);
    let seen = (follows && entry.revoked_at.is_none()).then(|| InFile::Listed(digest.clone()));
    let from_file = Stored {
        terms: entry.terms.clone(),
        created_at: entry.created_at,
        revoked_at: entry.revoked_at,
        secrets: vec![Secret {
            sha256: entry.sha256.clone(),
            ends_at: None,
        }],
        original: None,
        file: seen,
    };
    Ok(match stored {
        None => from_file,
        Some(key) if entry.revoked_at.is_some() => Stored {
            revoked_at: key.revoked_at.or(entry.revoked_at),
            file: None,
            ..key
        },
        Some(key) if !follows || key.file.is_none() => key,
        Some(key) if key.file.as_ref().is_some_and(is_unedited) => Stored {
            file: from_file.file,
            ..key
        },
        Some(Stored { terms, .. }) => Stored {
            terms: KeyTerms {
                team: terms.team,
                token_budget: terms.token_budget,
                priority: terms.priority,
                expires_at: terms.expires_at,
                ..from_file.terms
            },
            ..from_file
        },
    })
}

/// A key whose entry has left the file that it follows.
fn taken_out(key: &Stored) -> Stored {
    Stored {
        revoked_at: Some(Time::now()),
        file: Some(InFile::Removed),
        ..key.clone()
    }
}
