//! The latest prompts that this node's engines were given, as hashes, for dispatchers to read.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;

use crate::message::marks::{Marks, SeenPrompt};
use crate::transport::link::Wish;

/// With prompts of 64 KiB, they take 3 MiB.
const ENTRIES: u64 = 4096;

/// A ring that all threads write without a lock. It takes no memory until it is first written.
pub(crate) struct Journal {
    slots: OnceLock<Box<[ArcSwapOption<Entry>]>>,
    /// Positions start at random, so that one from before a restart is not mistaken for ours.
    first: u64,
    next: AtomicU64,
}

pub(crate) struct Entry {
    position: u64,
    /// The dispatcher that sent it, and so knows it already.
    origin: u64,
    cost: u32,
    rank: u8,
    is_retracted: bool,
    is_confined: bool,
    hashes: Box<[[u8; 8]]>,
}

/// How a prompt came to an engine.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    /// A hash of its dispatcher's ID.
    pub(crate) origin: u64,
    pub(crate) cost: u32,
    pub(crate) rank: u8,
    /// Its client has kept it from some workers, which may know its team's secret.
    pub(crate) is_confined: bool,
}

/// One dispatcher's place in a journal.
pub(crate) struct Reader {
    pub(crate) next: u64,
    /// It may hear of other dispatchers' confined prompts.
    pub(crate) is_trusted: bool,
    most_hashes: usize,
    dispatcher: u64,
    /// It has just started, so it no longer knows what it sent itself.
    is_new: bool,
}

impl Default for Journal {
    fn default() -> Self {
        let first = fastrand::u64(1..u64::MAX / 2);
        Self {
            slots: OnceLock::new(),
            first,
            next: AtomicU64::new(first),
        }
    }
}

impl Journal {
    /// Notes a prompt. If it `is_retracted`, what was cached before it stays.
    pub(crate) fn add(&self, marks: &Marks, delivery: Delivery, is_retracted: bool) {
        let kept = marks.total.saturating_sub(delivery.cost) * u32::from(is_retracted);
        let hashes: Box<_> = marks.hashes_beyond(kept).map(u64::to_be_bytes).collect();
        if hashes.is_empty() {
            return;
        }
        let make = || (0..ENTRIES).map(|_| ArcSwapOption::empty()).collect();
        let (slots, position) = (self.slots.get_or_init(make), self.next.fetch_add(1, SeqCst));
        slots[(position % ENTRIES) as usize].store(Some(Arc::new(Entry {
            position,
            origin: delivery.origin,
            cost: delivery.cost,
            rank: delivery.rank,
            is_retracted,
            is_confined: delivery.is_confined,
            hashes,
        })));
    }

    pub(crate) fn reader(&self, dispatcher: u64, wish: Wish) -> Reader {
        let is_new = !(self.first..=self.next.load(SeqCst)).contains(&wish.next);
        Reader {
            next: if is_new { self.first } else { wish.next },
            most_hashes: wish.most_hashes.min(Wish::MOST_HASHES) as usize,
            is_trusted: false,
            dispatcher,
            is_new,
        }
    }

    /// What is new to `reader`, oldest first. Where that is too much, the oldest is left out.
    pub(crate) fn read(&self, reader: &mut Reader) -> Vec<Arc<Entry>> {
        let (mut end, mut room) = (self.next.load(SeqCst), reader.most_hashes);
        let mut news = Vec::new();
        let slots = self.slots.get().map_or(&[][..], |slots| slots);
        for position in (reader.next.max(end.saturating_sub(ENTRIES))..end).rev() {
            let slot = slots.get((position % ENTRIES) as usize);
            let entry = slot.and_then(ArcSwapOption::load_full);
            match entry.filter(|entry| entry.position >= position) {
                // Another thread is about to write it, and will then have this called again.
                None => (end, news) = (position, Vec::new()),
                Some(entry) if entry.position > position || entry.hashes.len() > room => break,
                Some(entry) if entry.origin == reader.dispatcher && !reader.is_new => {}
                Some(entry) if !reader.may_hear(&entry) => {}
                Some(entry) => {
                    room -= entry.hashes.len();
                    news.push(entry);
                }
            }
        }
        (reader.next, reader.is_new) = (end, false);
        news.reverse();
        news
    }
}

impl Reader {
    fn may_hear(&self, entry: &Entry) -> bool {
        !entry.is_confined || self.is_trusted || entry.origin == self.dispatcher
    }
}

impl Entry {
    pub(crate) fn seen(&self) -> SeenPrompt<'_> {
        SeenPrompt {
            next: self.position + 1,
            cost: self.cost,
            rank: self.rank,
            is_retracted: self.is_retracted,
            hashes: &self.hashes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::marks::{PrefixKey, Scope};
    use crate::message::scan;

    /// Adds a prompt with three hashes, which is known by its cost.
    fn add(journal: &Journal, origin: u64, cost: u32) {
        let body = format!(r#"{{"prompt":"{}"}}"#, "p".repeat(800));
        let (_, traits) = scan::find(&[], b"", body.as_bytes(), "");
        let marks = Marks::of(&PrefixKey::default(), Scope::default(), &traits);
        journal.add(
            &marks,
            Delivery {
                origin,
                cost,
                rank: 0,
                is_confined: false,
            },
            false,
        );
    }

    fn costs(journal: &Journal, reader: &mut Reader) -> Vec<u32> {
        Vec::from_iter(journal.read(reader).iter().map(|entry| entry.cost))
    }

    fn wish(next: u64, most_hashes: u32) -> Wish {
        Wish { next, most_hashes }
    }

    #[test]
    fn a_dispatcher_hears_its_own_prompts_only_when_it_has_just_started() {
        let journal = Journal::default();
        let mut reader = journal.reader(1, wish(0, 100));
        assert_eq!(costs(&journal, &mut reader), [0; 0]);
        let start = reader.next;
        for (origin, cost) in [(1, 10), (2, 20), (1, 30)] {
            add(&journal, origin, cost);
        }
        assert_eq!(costs(&journal, &mut reader), [20]);
        assert_eq!(costs(&journal, &mut reader), [0; 0]);
        let over_a_new_link = &mut journal.reader(1, wish(start, 100));
        assert_eq!(costs(&journal, over_a_new_link), [20]);
        let restarted = &mut journal.reader(1, wish(0, 100));
        assert_eq!(costs(&journal, restarted), [10, 20, 30]);
    }

    #[test]
    fn a_reader_gets_the_latest_of_what_it_has_room_for_and_the_journal_has_kept() {
        let journal = Journal::default();
        (0..5000).for_each(|cost| add(&journal, 2, cost));
        let mut modest = journal.reader(1, wish(0, 7));
        assert_eq!(costs(&journal, &mut modest), [4998, 4999]);
        assert_eq!(costs(&journal, &mut journal.reader(1, wish(0, 0))), [0; 0]);
        let all = costs(&journal, &mut journal.reader(1, wish(0, u32::MAX)));
        assert_eq!(all, Vec::from_iter(904..5000));
    }
}
