//! Every key, team and model rule of a head.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::ArcSwap;
use crossbeam_queue::ArrayQueue;
use foldhash::{HashMap, HashSet};

use super::key::{Key, Team};
use super::models::Models;
use super::sharing::{Accounts, HeadCount, Tally};
use super::terms::{KeyTerms, ModelTerms, TeamTerms};
use super::usage::UsageRecord;

/// Each thread hands up ten batches a second, and they are taken several times in that second.
const MAX_BATCHES: usize = 1024;

/// A key by the digest of each secret, with when that stops working.
type Secrets = HashMap<[u8; 32], (Arc<Key>, Option<u64>)>;

/// What a head serves its clients by. Clones share it.
#[derive(Clone, Default)]
pub struct Tenants(Arc<Shared>);

struct Shared {
    /// By a digest's first byte, so that a change copies a small part.
    secrets: [ArcSwap<Secrets>; 256],
    models: ArcSwap<Models>,
    generation: AtomicU64,
    is_in_force: AtomicBool,
    has_one_scope: AtomicBool,
    usage: ArrayQueue<Vec<UsageRecord>>,
    /// No request takes this lock.
    directory: Mutex<Directory>,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            secrets: std::array::from_fn(|_| ArcSwap::default()),
            models: ArcSwap::default(),
            generation: AtomicU64::new(0),
            is_in_force: AtomicBool::new(false),
            has_one_scope: AtomicBool::new(false),
            usage: ArrayQueue::new(MAX_BATCHES),
            directory: Mutex::default(),
        }
    }
}

#[derive(Default)]
struct Directory {
    keys: HashMap<String, Arc<Key>>,
    teams: HashMap<String, Arc<Team>>,
    accounts: Accounts,
    /// How many keys have each cache scope.
    scopes: HashMap<u64, usize>,
}

/// What the control plane calls.
impl Tenants {
    /// From now on clients need a key, even if there is none. Putting a key does this too.
    pub fn enforce(&self) {
        self.0.is_in_force.store(true, Relaxed);
    }

    /// Adds keys, or changes those with the same IDs, which keep what they have used.
    pub fn put_keys(&self, keys: impl IntoIterator<Item = KeyTerms>) {
        self.change(&mut self.directory(), keys.into_iter().collect(), &[]);
    }

    /// Revokes the keys with these IDs, which ends their open requests.
    pub fn remove_keys(&self, ids: &[String]) {
        self.change(&mut self.directory(), Vec::new(), ids);
    }

    /// Puts these keys, revokes all others, and enforces keys even if none is left.
    pub fn replace_keys(&self, keys: Vec<KeyTerms>) {
        let mut directory = self.directory();
        let kept = HashSet::from_iter(keys.iter().map(|terms| &terms.id));
        let gone = Vec::from_iter(
            directory
                .keys
                .keys()
                .filter(|it| !kept.contains(it))
                .cloned(),
        );
        self.change(&mut directory, keys, &gone);
        self.enforce();
    }

    /// Adds teams, or changes those with the same IDs. The cost is linear in all keys.
    pub fn put_teams(&self, teams: impl IntoIterator<Item = TeamTerms>) {
        let (mut directory, mut changed) = (self.directory(), HashSet::default());
        for terms in teams {
            let (id, quota) = (terms.id.clone(), terms.limits.quota);
            if directory.teams.get(&id).is_none_or(|it| it.terms != terms) {
                let account = directory.accounts.open(format!("team:{id}"), quota);
                (directory.teams).insert(id.clone(), Arc::new(Team { terms, account }));
                changed.insert(id);
            }
        }
        self.renew_members(&mut directory, &changed);
    }

    /// Removes the teams with these IDs. Keys that are still in one are refused.
    pub fn remove_teams(&self, ids: &[String]) {
        let mut directory = self.directory();
        for id in ids {
            if let Some(team) = directory.teams.remove(id) {
                directory.accounts.close(&team.account);
            }
        }
        self.renew_members(&mut directory, &ids.iter().cloned().collect());
    }

    /// Replaces all aliases and private models, in one swap.
    pub fn set_models(&self, rules: impl IntoIterator<Item = (String, ModelTerms)>) {
        let models = Models::new(rules.into_iter().collect());
        self.0.models.store(Arc::new(models));
        self.0.generation.fetch_add(1, Release);
    }

    /// How many keys it has.
    pub fn key_count(&self) -> usize {
        self.directory().keys.len()
    }

    /// What has been used since the last call.
    pub fn take_usage(&self) -> Vec<UsageRecord> {
        let batches = std::iter::from_fn(|| self.0.usage.pop());
        batches.take(MAX_BATCHES).flatten().collect()
    }

    /// This head's figures for each key and team with a limit that it has served lately. They are
    /// absolute, and an account's last ones are repeated for several calls of
    /// [`share`](Self::share) before it is left out.
    pub fn tallies(&self, unix_second: u64) -> Vec<Tally> {
        self.directory().accounts.tallies(unix_second)
    }

    /// Ends an exchange that began with [`tallies`](Self::tallies), once those are written. Call it
    /// about five times a second, and also without news.
    ///
    /// For each account whose figures elsewhere have changed, `others` has the tallies of all other
    /// runs, this head's earlier ones included. A run that has ended has nothing open or reserved.
    /// Accounts that are not named keep their figures.
    pub fn share(&self, heads: HeadCount, others: &[Tally], ticks: u64, unix_second: u64) {
        (self.directory().accounts).share(heads, others, (ticks, unix_second));
    }

    /// Until the next [`share`](Self::share), this head keeps to its own part of each limit. That
    /// call must name every account that has figures.
    pub fn lose_touch(&self, unix_second: u64) {
        self.directory().accounts.lose_touch(unix_second);
    }

    fn directory(&self) -> MutexGuard<'_, Directory> {
        (self.0.directory.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    fn renew_members(&self, directory: &mut Directory, teams: &HashSet<String>) {
        if teams.is_empty() {
            return;
        }
        let all = directory.keys.values().map(|key| &key.terms);
        let members = all.filter(|it| it.team.as_ref().is_some_and(|id| teams.contains(id)));
        let members = members.cloned().collect();
        self.change(directory, members, &[]);
    }

    fn change(&self, directory: &mut Directory, put: Vec<KeyTerms>, removed: &[String]) {
        let has_keys = !put.is_empty();
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for key in removed.iter().filter_map(|id| directory.keys.remove(id)) {
            directory.accounts.close(&key.account);
            old.push(key);
        }
        for terms in put {
            let (id, quota) = (terms.id.clone(), terms.limits.quota);
            let account = directory.accounts.open(format!("key:{id}"), quota);
            let team = (terms.team.as_ref()).and_then(|id| directory.teams.get(id).cloned());
            let key = Arc::new(Key::new(terms, account, team));
            *directory.scopes.entry(key.cache_scope).or_default() += 1;
            old.extend(directory.keys.insert(id, Arc::clone(&key)));
            new.push(key);
        }
        for key in &old {
            let count = directory.scopes.entry(key.cache_scope).or_insert(1);
            *count -= 1;
            if *count == 0 {
                directory.scopes.remove(&key.cache_scope);
            }
        }
        (self.0.has_one_scope).store(directory.scopes.len() == 1, Relaxed);
        // Of two changes to one key, only the later counts.
        new.retain(|key| Arc::ptr_eq(key, &directory.keys[&key.terms.id]));
        self.swap_secrets(&old, &new);
        if has_keys {
            self.enforce();
        }
    }

    fn swap_secrets(&self, old: &[Arc<Key>], new: &[Arc<Key>]) {
        let mut parts = BTreeMap::new();
        let copy = |first: &u8| Secrets::clone(&self.0.secrets[usize::from(*first)].load());
        for secret in old.iter().flat_map(|key| &key.terms.secrets) {
            let part: &mut Secrets = parts.entry(secret.sha256[0]).or_insert_with_key(copy);
            part.remove(&secret.sha256);
        }
        let has_its_team = |key: &&Arc<Key>| key.team.is_some() == key.terms.team.is_some();
        for key in new.iter().filter(has_its_team) {
            for secret in &key.terms.secrets {
                let until = secret.until.into_iter().chain(key.terms.expires_at).min();
                let part = parts.entry(secret.sha256[0]).or_insert_with_key(copy);
                part.insert(secret.sha256, (Arc::clone(key), until));
            }
        }
        for (first, part) in parts {
            self.0.secrets[usize::from(first)].store(Arc::new(part));
        }
        self.0.generation.fetch_add(1, Release);
    }
}

/// What requests call. Nothing here waits.
impl Tenants {
    /// Whether clients need a key.
    pub fn is_in_force(&self) -> bool {
        self.0.is_in_force.load(Relaxed)
    }

    /// Rises with each change, so that a thread can keep what it has looked up.
    pub fn generation(&self) -> u64 {
        self.0.generation.load(Acquire)
    }

    /// The key with a secret of this SHA-256, and when that stops working, in Unix seconds. The
    /// caller must compare that with the time.
    pub fn find(&self, digest: &[u8; 32]) -> Option<(Arc<Key>, Option<u64>)> {
        let part = self.0.secrets[usize::from(digest[0])].load();
        part.get(digest).cloned()
    }

    /// The aliases and private models.
    pub fn models(&self) -> Arc<Models> {
        self.0.models.load_full()
    }

    /// Whether all keys share their cached prompts, as those of one team do.
    pub fn has_one_scope(&self) -> bool {
        self.0.has_one_scope.load(Relaxed)
    }

    /// Hands usage up. On a node without a store nobody takes it, and the oldest is dropped.
    pub fn record(&self, batch: Vec<UsageRecord>) {
        self.0.usage.force_push(batch);
    }
}

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keys", self.key_count())
    }
}
