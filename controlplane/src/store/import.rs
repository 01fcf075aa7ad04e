//! Takes the keys of `api-keys.json` into the store, at start-up and whenever that file changes.
//!
//! A key that is new is added, and one that the file has revoked is revoked. Nothing in a file undoes
//! a revocation. A SQLite store has only one file, so there a key also follows its entry: an edit
//! changes it, and it is refused while the file lacks it. Heads that share a database may each have
//! another copy of the file, so none of those can be followed.

use std::collections::HashMap;

use data_encoding::HEXLOWER;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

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
    /// has, and they follow no file any more.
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
    let (mut changed, mut added) = (Vec::new(), 0);
    for entry in &file.keys {
        let before = stored.remove(&entry.id);
        let after = listed(before.clone(), entry, follows)?;
        added += usize::from(before.is_none());
        if before.as_ref() != Some(&after) {
            changed.push(after.record(&entry.id)?);
        }
    }
    for (id, before) in stored {
        let after = unlisted(before.clone(), follows && !file.digest.is_empty());
        if after != before {
            changed.push(after.record(&id)?);
        }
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

/// A key that the file has.
fn listed(stored: Option<Stored>, entry: &FileKey, follows: bool) -> Result<Stored> {
    let digest = HEXLOWER.encode(&Sha256::digest(serde_json::to_vec(entry)?)[..8]);
    let seen = (follows && entry.revoked_at.is_none()).then_some(InFile::Listed(digest));
    let from_file = Stored {
        terms: entry.terms.clone(),
        created_at: entry.created_at,
        revoked_at: entry.revoked_at,
        secrets: vec![Secret {
            sha256: entry.sha256.clone(),
            ends_at: None,
        }],
        file: seen,
    };
    Ok(match stored {
        None => from_file,
        Some(key) if entry.revoked_at.is_some() => Stored {
            revoked_at: key.revoked_at.or(entry.revoked_at),
            file: None,
            ..key
        },
        Some(key) if !follows || key.file.is_none() || key.file == from_file.file => key,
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

/// A key that it does not have.
fn unlisted(key: Stored, is_followed: bool) -> Stored {
    match key.file {
        Some(InFile::Listed(_)) if is_followed => Stored {
            revoked_at: Some(Time::now()),
            file: Some(InFile::Removed),
            ..key
        },
        Some(InFile::Listed(_)) => Stored { file: None, ..key },
        _ => key,
    }
}
