//! Reads a file of the user's own prompts, a conversation at a time.

mod messages;
mod record;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::api::Api;
use super::conversation::Conversation;
use super::input::{MAX_RECORD_BYTES, Objects, Text};
use crate::error::{Context, Error, Result};

pub(super) const MAX_TURNS: u32 = 1000;
/// A mistake is usually near the start, and a large file must not hold up the run.
const CHECKED_BYTES: usize = 32 << 20;
const MAX_UNUSED_FIELDS: usize = 10;

#[derive(Clone)]
pub(super) struct Prompts {
    pub(super) path: PathBuf,
    /// For the records that name none.
    pub(super) api: Api,
    /// Whether there is a model for the records that name none.
    pub(super) has_model: bool,
    /// Whether the user's messages in `messages` are sent one at a time, as ShareGPT's are.
    pub(super) splits_messages: bool,
}

impl Prompts {
    /// A pipe can be read only once.
    pub(super) fn is_pipe(&self) -> bool {
        self.path
            .metadata()
            .is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    pub(super) fn open(&self) -> Result<Reader> {
        let text = Text::open(&self.path).context(self.path.display())?;
        Ok(Reader {
            prompts: self.clone(),
            objects: Objects::new(text),
            ahead: None,
            has_given_any: false,
            unused: BTreeSet::new(),
        })
    }

    /// Reads the file's beginning, up to so many `requests`. Returns the fields there that are not sent.
    pub(super) fn check(&self, requests: u64) -> Result<BTreeSet<String>> {
        let (mut reader, mut turns, mut bytes) = (self.open()?, 0, 0);
        while turns < requests && bytes < CHECKED_BYTES {
            let Some(next) = reader.next()? else { break };
            turns += next.turns.len() as u64;
            bytes += next.bytes;
        }
        Ok(reader.unused)
    }
}

pub(super) struct Reader {
    prompts: Prompts,
    objects: Objects,
    /// The record that turned out to be of another session.
    ahead: Option<Conversation>,
    has_given_any: bool,
    unused: BTreeSet<String>,
}

impl Reader {
    pub(super) fn next(&mut self) -> Result<Option<Conversation>> {
        let next = self.next_session();
        next.context(self.prompts.path.display())
    }

    /// Records of one session that follow each other are one conversation.
    fn next_session(&mut self) -> Result<Option<Conversation>> {
        let first = match self.ahead.take() {
            None => self.next_record()?,
            ahead => ahead,
        };
        let Some(mut all) = first else {
            let empty = Error::new("the file holds no prompts");
            return self.has_given_any.then_some(None).ok_or(empty);
        };
        self.has_given_any = true;
        while all.session.is_some()
            && all.turns.len() < MAX_TURNS as usize
            && all.bytes < MAX_RECORD_BYTES
        {
            self.ahead = self.next_record()?;
            let Some(next) = self.ahead.take_if(|it| it.session == all.session) else {
                break;
            };
            all.turns.extend(next.turns);
            all.bytes += next.bytes;
        }
        Ok(Some(all))
    }

    fn next_record(&mut self) -> Result<Option<Conversation>> {
        while let Some((place, mut object, bytes)) = self.objects.next()? {
            let mut conversation = record::read(&mut object, &self.prompts).context(place)?;
            conversation.bytes += bytes;
            for turn in &mut conversation.turns {
                turn.origin.line = Some(place.line);
            }
            let room = MAX_UNUSED_FIELDS - self.unused.len();
            self.unused.extend(object.keys().take(room).cloned());
            // ShareGPT has conversations in which the user says nothing.
            if !conversation.turns.is_empty() {
                return Ok(Some(conversation));
            }
        }
        Ok(None)
    }
}
