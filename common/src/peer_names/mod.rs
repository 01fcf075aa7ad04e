//! Finds the node that a person means by its name, or by the beginning or the end of its peer ID.
//!
//! A node chooses its own name, and can try keys until its ID ends as it likes. So nothing outranks
//! anything else here: a text that fits two nodes means neither. A whole ID is never looked up, and
//! no name can stand for one. A lookup is a few binary searches, however many nodes fit.

mod index;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use self::index::Index;
use crate::PeerId;

/// How long a node that has gone or been renamed keeps others from what it was called.
const HELD_FOR: Duration = Duration::from_hours(24);
const MAX_GONE: usize = 65_536;
/// Beyond these, a node's later names are not held, so that it alone cannot use up the room.
const MAX_FORMER_NAMES: usize = 8;
const MAX_NAME_BYTES: usize = 128;
const MAX_LISTED: usize = 8;
/// Every Ed25519 key's ID starts so.
const COMMON_START: &str = "12D3KooW";
/// So many characters of an ID cannot be found by trying them on a head.
const UNGUESSABLE: usize = 8;

/// A node, and what it is called.
#[derive(Clone, Debug)]
pub struct NamedPeer {
    /// Its identity.
    pub id: PeerId,
    /// The same in base58.
    pub whole: String,
    name: Option<String>,
    gone_since: Option<Instant>,
}

/// The nodes of the table, and those that were in it lately.
#[derive(Debug, Default)]
pub struct PeerNames {
    known: HashMap<PeerId, Arc<NamedPeer>>,
    present: Index,
    gone: Arc<Index>,
    /// The earliest `gone_since`.
    oldest: Option<Instant>,
    /// When there was last no room to remember a node.
    overflowed_at: Option<Instant>,
}

/// Why a text stands for no node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unresolved {
    /// None fits.
    Unknown,
    /// Several do. These are the first of them, described for people.
    Ambiguous(Vec<String>),
    /// Whether another node was called so is not known.
    Forgotten,
}

/// Whether `text` has the form of a whole peer ID: 46 characters for a hashed key, or else at least 52.
pub fn is_whole_peer_id(text: &[u8]) -> bool {
    let is_hashed = text.len() == 46 && !text.starts_with(COMMON_START.as_bytes());
    (is_hashed || text.len() >= 52) && text.iter().all(u8::is_ascii_alphanumeric)
}

impl NamedPeer {
    /// Whether `text`, which fits it, is its name or too much of its ID to be guessed.
    pub fn is_known_by(&self, text: &str) -> bool {
        self.name.as_deref() == Some(text)
            || text.len() >= UNGUESSABLE && self.whole.ends_with(text)
            || text.len() >= UNGUESSABLE + COMMON_START.len()
    }

    fn describe(&self) -> String {
        let name = self.name.iter().map(|it| format!("{it:.64}"));
        let name = String::from_iter(name.map(|it| format!(" named {it:?}")));
        let gone = self.gone_since.map_or("", |_| " until lately");
        format!("{}{name}{gone}", self.whole)
    }
}

impl PeerNames {
    /// What they become with these `nodes` in the table, or `None` if that changes nothing.
    pub fn updated<'a>(
        &self,
        nodes: impl Iterator<Item = (PeerId, Option<&'a str>)> + Clone,
        now: Instant,
    ) -> Option<Self> {
        let nodes = nodes.map(|(id, name)| (id, name.filter(|it| it.len() <= MAX_NAME_BYTES)));
        let is_over = |since: Instant| now >= since + HELD_FOR;
        let has_lapsed = self
            .oldest
            .into_iter()
            .chain(self.overflowed_at)
            .any(is_over);
        let same = |(id, name)| (self.known.get(&id)).filter(|it| it.name.as_deref() == name);
        if !has_lapsed
            && nodes.clone().count() == self.known.len()
            && nodes.clone().all(|node| same(node).is_some())
        {
            return None;
        }
        let entry = |(id, name): (PeerId, Option<&str>)| {
            let new = || NamedPeer {
                id,
                whole: id.to_base58(),
                name: name.map(str::to_owned),
                gone_since: None,
            };
            (self.known.get(&id).filter(|it| it.name.as_deref() == name))
                .map_or_else(|| Arc::new(new()), Arc::clone)
        };
        let known: HashMap<_, _> = nodes.map(|node| (node.0, entry(node))).collect();
        let is_in = |map: &HashMap<PeerId, Arc<NamedPeer>>, peer: &NamedPeer| {
            map.get(&peer.id).is_some_and(|it| it.name == peer.name)
        };
        let arrived = Vec::from_iter(known.values().filter(|it| !is_in(&self.known, it)).cloned());
        let departed = self.known.values().filter(|it| !is_in(&known, it));
        let departed = departed.filter(|it| self.gone.count(&it.whole) < MAX_FORMER_NAMES);
        let mut departed = Vec::from_iter(departed.map(|it| {
            Arc::new(NamedPeer {
                gone_since: Some(now),
                ..NamedPeer::clone(it)
            })
        }));
        let is_held = |it: &NamedPeer| !it.gone_since.is_some_and(is_over) && !is_in(&known, it);
        let held = self.gone.all().filter(|it| is_held(it)).count();
        let overflows = held + departed.len() > MAX_GONE;
        departed.truncate(MAX_GONE - held);
        let gone = match departed.is_empty() && held == self.gone.all().len() {
            true => Arc::clone(&self.gone),
            false => Arc::new(self.gone.changed(is_held, &departed)),
        };
        Some(Self {
            present: self.present.changed(|it| is_in(&known, it), &arrived),
            oldest: gone.all().filter_map(|it| it.gone_since).min(),
            overflowed_at: (overflows.then_some(now))
                .or(self.overflowed_at.filter(|at| !is_over(*at))),
            gone,
            known,
        })
    }

    /// The node that an operator means. A name passes to the node that has it now, and a part of an
    /// ID never does.
    pub fn find(&self, text: &str) -> Result<&NamedPeer, Unresolved> {
        only(self.for_operator(text))
    }

    /// The same, where the nodes of `others` may be meant too.
    pub fn find_beside<'a>(
        &'a self,
        others: &'a Self,
        text: &str,
    ) -> Result<&'a NamedPeer, Unresolved> {
        only([self.for_operator(text), others.for_operator(text)].concat())
    }

    fn for_operator(&self, text: &str) -> Vec<&NamedPeer> {
        let mut matches = self.present.matches(text);
        matches.extend(match matches.is_empty() {
            true => self.gone.matches(text),
            false => self.gone.matches_by_id(text),
        });
        matches
    }

    /// The node that may have the prompts meant for `text`: one in the table, if no other was called so.
    pub fn find_for_prompts(&self, text: &str) -> Result<&NamedPeer, Unresolved> {
        let mut matches = self.present.matches(text);
        if matches.is_empty() {
            return Err(Unresolved::Unknown);
        }
        matches.extend(self.gone.matches(text));
        let found = only(matches)?;
        (self.overflowed_at.is_none().then_some(found)).ok_or(Unresolved::Forgotten)
    }
}

fn only(matches: Vec<&NamedPeer>) -> Result<&NamedPeer, Unresolved> {
    let mut distinct = Vec::<&NamedPeer>::new();
    for peer in matches {
        if distinct.iter().all(|it| it.id != peer.id) {
            distinct.push(peer);
        }
    }
    match distinct[..] {
        [] => Err(Unresolved::Unknown),
        [peer] => Ok(peer),
        _ => Err(Unresolved::Ambiguous(Vec::from_iter(
            distinct.iter().take(MAX_LISTED + 1).map(|it| it.describe()),
        ))),
    }
}

impl Unresolved {
    /// What is wrong with `text`.
    pub fn error(&self, text: &str) -> String {
        let kind = match self {
            Self::Unknown => "unknown",
            Self::Ambiguous(_) | Self::Forgotten => "ambiguous",
        };
        format!("{kind} peer {:?}", format!("{text:.128}"))
    }

    /// What to do about it. It is only for those who may read the table.
    pub fn hint(&self) -> String {
        match self {
            Self::Unknown => {
                "give a node's name, its ID, or 4 or more characters from either end of its ID; \
                 `otela status` and /v1/dnt/table list them"
                    .to_owned()
            }
            Self::Ambiguous(matches) => {
                let (listed, rest) = matches.split_at(matches.len().min(MAX_LISTED));
                let more = if rest.is_empty() { "" } else { ", and more" };
                format!("it fits {}{more}; give the ID", listed.join(", "))
            }
            Self::Forgotten => {
                "too many nodes have gone lately to know who else was called so; give the whole ID"
                    .to_owned()
            }
        }
    }
}
