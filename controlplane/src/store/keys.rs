//! API keys. One that is revoked stays, since usage and the audit name it.

use std::time::Duration;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::db::{Conn, args};
use super::error::{Result, StoreError};
use super::records::{self, Actor, Change, KEY, Record};
use super::terms::{KeyTerms, patched};
use super::time::Time;
use super::{Page, Store, random, tallies, teams};

/// A key may be named by this and the digest of its secret, in hex.
pub const BY_DIGEST: &str = "sha256:";
const MAX_SECRETS: usize = 8;

/// A key as it is stored. Its `team` is an ID.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) terms: KeyTerms,
    pub(super) created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) revoked_at: Option<Time>,
    /// The newest is last.
    pub(super) secrets: Vec<Secret>,
    /// The digest that it had before its first rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) original: Option<String>,
    /// Set while the key follows its entry in the file of keys, or may again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) file: Option<InFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Secret {
    pub(super) sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ends_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum InFile {
    /// With a digest of the entry as it was last seen.
    Listed(String),
    /// The key counts as revoked until its entry is back.
    Removed,
    /// The whole file was gone. These are the digests that the entry and the file last had.
    Lost { entry: String, file: String },
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Key {
    pub(crate) id: String,
    /// The key itself, only in the reply that makes or rotates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(flatten)]
    #[schema(inline)]
    pub(crate) terms: KeyTerms,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) team_id: Option<String>,
    pub(crate) created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revoked_at: Option<Time>,
    /// Until then, a secret from before a rotation works too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) overlap_ends_at: Option<Time>,
}

impl Stored {
    pub(super) fn record(&self, id: &str) -> Result<Record> {
        Ok(Record {
            team_id: self.terms.team.clone().unwrap_or_default(),
            is_live: self.revoked_at.is_none(),
            ..Record::new(KEY, id, &self.terms.name, self)?
        })
    }

    /// Every digest by which it is or was known, the original one first.
    pub(super) fn digests(&self) -> impl Iterator<Item = &String> {
        (self.original.iter()).chain(self.secrets.iter().map(|it| &it.sha256))
    }

    /// Returns the new secret, of which only the digest is kept.
    fn add_secret(&mut self) -> Result<String> {
        let secret = random::api_key()?;
        let sha256 = HEXLOWER.encode(&Sha256::digest(&secret));
        self.secrets.push(Secret {
            sha256,
            ends_at: None,
        });
        Ok(secret)
    }
}

impl Store {
    pub(crate) async fn create_key(&self, actor: &Actor, terms: KeyTerms) -> Result<Key> {
        terms.check()?;
        let mut key = Stored {
            terms,
            created_at: Time::now(),
            ..Stored::default()
        };
        let (secret, mut change) = (key.add_secret()?, self.change().await?);
        let said = json!(key.terms);
        resolve_team(&mut change, &mut key.terms).await?;
        let record = key.record(&random::id()?)?;
        change.check_name(&record).await?;
        let shown = self
            .save_key(change, record, actor, "key.create", said)
            .await?;
        Ok(Key {
            key: Some(secret),
            ..shown
        })
    }

    pub(crate) async fn key(&self, which: &str) -> Result<Key> {
        let mut conn = self.reader().await?;
        let record = find(&mut conn, which).await?;
        show_one(&mut conn, record).await
    }

    /// With the cursor of the next page.
    pub(crate) async fn keys(
        &self,
        page: &Page,
        team: Option<&str>,
        is_live: Option<bool>,
    ) -> Result<(Vec<Key>, Option<String>)> {
        let mut conn = self.reader().await?;
        let team = match team {
            Some(team) => teams::named(&mut conn, "team", team).await?.id,
            None => String::new(),
        };
        let (records, next) = page.of_records(&mut conn, KEY, &team, is_live).await?;
        Ok((show(&mut conn, records).await?, next))
    }

    pub(crate) async fn update_key(
        &self,
        actor: &Actor,
        which: &str,
        patch: Map<String, Value>,
    ) -> Result<Key> {
        self.write_usage().await;
        let mut change = self.change().await?;
        let (before, mut key) = find_unrevoked(&mut change, which).await?;
        let earlier = key.terms.token_budget;
        key.terms = patched(&key.terms, &patch)?;
        key.terms.check()?;
        resolve_team(&mut change, &mut key.terms).await?;
        let record = key.record(&before.id)?;
        if record.name != before.name {
            change.check_name(&record).await?;
        }
        tallies::seed(&mut change, &record, earlier, key.terms.token_budget).await?;
        self.save_key(change, record, actor, "key.update", patch.into())
            .await
    }

    /// Gives the key a new secret. The earlier ones work for `overlap` at most.
    pub(crate) async fn rotate_key(
        &self,
        actor: &Actor,
        which: &str,
        overlap: Duration,
    ) -> Result<Key> {
        let mut change = self.change().await?;
        let (before, mut key) = find_unrevoked(&mut change, which).await?;
        let (now, original) = (Time::now(), key.digests().next().cloned());
        key.original = original;
        let end = Time(now.0 + overlap.as_secs_f64().ceil() as i64);
        for secret in &mut key.secrets {
            secret.ends_at = Some(secret.ends_at.map_or(end, |earlier| earlier.min(end)));
        }
        key.secrets.retain(|it| it.ends_at > Some(now));
        if key.secrets.len() >= MAX_SECRETS {
            let error = format!("this key has {MAX_SECRETS} secrets in use");
            return Err(StoreError::conflict(error, "rotate it without an overlap"));
        }
        // An edit of its entry must not bring the old secret back.
        key.file = None;
        let (secret, said) = (key.add_secret()?, json!({"overlap_ends_at": end}));
        let shown = self
            .save_key(change, key.record(&before.id)?, actor, "key.rotate", said)
            .await?;
        Ok(Key {
            key: Some(secret),
            ..shown
        })
    }

    /// Repeatable, and final. Files of keys can bring several of one name, which all end.
    pub(crate) async fn revoke_key(&self, actor: &Actor, which: &str) -> Result<Key> {
        let mut change = self.change().await?;
        let found = find(&mut change.conn, which).await?;
        let condition = "kind = $1 AND name = $2 AND live = 1 AND id <> $3";
        let mut named = match found.id == which {
            true => Vec::new(),
            false => {
                records::select(&mut change.conn, condition, args![KEY, which, &found.id]).await?
            }
        };
        let is_done = !found.is_live && found.read::<Stored>()?.file.is_none();
        named.insert(0, found);
        for record in &mut named {
            let mut key: Stored = record.read()?;
            key.revoked_at.get_or_insert_with(Time::now);
            key.file = None;
            *record = key.record(&record.id)?;
        }
        let shown = show_one(&mut change.conn, named[0].clone()).await?;
        if !is_done {
            let entry = actor.did("key.revoke", &shown.terms.name, json!({"id": shown.id}));
            self.commit(change, named, entry).await?;
        }
        Ok(shown)
    }

    async fn save_key(
        &self,
        mut change: Change<'_>,
        record: Record,
        actor: &Actor,
        action: &str,
        mut said: Value,
    ) -> Result<Key> {
        let shown = show_one(&mut change.conn, record.clone()).await?;
        said["id"] = json!(shown.id);
        let entry = actor.did(action, &shown.terms.name, said);
        self.commit(change, vec![record], entry).await?;
        Ok(shown)
    }
}

async fn resolve_team(change: &mut Change<'_>, terms: &mut KeyTerms) -> Result<()> {
    if let Some(team) = &mut terms.team {
        match teams::named(&mut change.conn, "team", team).await? {
            found if found.is_live => *team = found.id,
            _ => return Err(teams::unknown("team")),
        }
    }
    Ok(())
}

async fn find(conn: &mut Conn<'_>, which: &str) -> Result<Record> {
    let digest = which.strip_prefix(BY_DIGEST);
    let Some(digest) = digest.filter(|it| it.len() == 64 && HEXLOWER.decode(it.as_bytes()).is_ok())
    else {
        return records::find(conn, KEY, which).await;
    };
    let condition = "kind = $1 AND body LIKE $2 ORDER BY live DESC LIMIT 1";
    let pattern = format!(r#"%"sha256":"{digest}"%"#);
    let mut found = records::select(conn, condition, args![KEY, &pattern]).await?;
    found.pop().ok_or(StoreError::Unknown(KEY))
}

async fn find_unrevoked(change: &mut Change<'_>, which: &str) -> Result<(Record, Stored)> {
    let record = find(&mut change.conn, which).await?;
    if !record.is_live {
        return Err(StoreError::conflict(
            "this key is revoked",
            "make a new one",
        ));
    }
    let key = record.read()?;
    Ok((record, key))
}

async fn show_one(conn: &mut Conn<'_>, record: Record) -> Result<Key> {
    show(conn, vec![record])
        .await?
        .pop()
        .ok_or(StoreError::Unknown(KEY))
}

async fn show(conn: &mut Conn<'_>, records: Vec<Record>) -> Result<Vec<Key>> {
    let teams = Vec::from_iter(records.iter().map(|it| it.team_id.clone()));
    let (names, now) = (teams::names(conn, teams).await?, Time::now());
    let shown = records.into_iter().map(|record| {
        let mut key: Stored = record.read()?;
        let team = (key.terms.team.as_ref()).map(|id| names.get(id).unwrap_or(id).clone());
        let overlap_end = key.secrets.iter().filter_map(|it| it.ends_at).max();
        Ok(Key {
            id: record.id,
            key: None,
            team_id: std::mem::replace(&mut key.terms.team, team),
            terms: key.terms,
            created_at: key.created_at,
            revoked_at: key.revoked_at,
            overlap_ends_at: overlap_end.filter(|end| *end > now),
        })
    });
    shown.collect()
}
