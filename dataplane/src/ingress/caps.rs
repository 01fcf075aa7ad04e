//! Caps on the connections to the HTTP port, counted over all threads without a lock.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use otela_common::client_of;

/// Connections beyond a cap that are kept for a moment, to be told why or to prove to be links.
const MAX_WAITING: usize = 256;
/// The descriptors that a node needs for itself, and for each of its threads.
const OWN_FILES: usize = 32;
const THREAD_FILES: usize = 8;
/// A link over the mesh takes two, and so may a peer's connections to the control plane.
const LINK_FILES: usize = 2;

/// An address is counted in one slot of the bucket that it hashes to. A slot holds the rest of the
/// hash above its count, and is free when that is zero.
const BUCKETS: usize = 1 << 13;
const BUCKET_SLOTS: usize = 8;
const COUNT_MASK: u64 = (1 << 24) - 1;

/// The cap that a connection is beyond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cap {
    Total,
    PerAddress,
}

pub(crate) struct Caps {
    /// `None` if it follows `file_limit`.
    most: Option<usize>,
    file_limit: usize,
    threads: usize,
    most_waiting: usize,
    /// Zero for no cap.
    most_per_address: usize,
    open: AtomicUsize,
    waiting: AtomicUsize,
    knocks: AtomicUsize,
    /// Made for the first caller that is not exempt.
    slots: OnceLock<Box<[AtomicU64]>>,
    hasher: RandomState,
}

/// A connection's place, given back on drop.
pub(crate) struct Permit {
    caps: Arc<Caps>,
    slot: Option<u32>,
    /// If set, the connection is not to be served.
    pub(crate) beyond: Option<Cap>,
}

impl Caps {
    pub(crate) fn new(
        most: Option<usize>,
        per_address: usize,
        file_limit: usize,
        threads: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            most,
            file_limit,
            threads,
            most_waiting: (file_limit / 16).min(MAX_WAITING),
            most_per_address: per_address,
            open: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            knocks: AtomicUsize::new(0),
            slots: OnceLock::new(),
            hasher: RandomState::new(),
        })
    }

    /// By default clients leave a quarter of the descriptors to the rest of the node, or more if a
    /// link from each thread to each of `peers` needs more. They always get an eighth.
    fn most(&self, peers: usize) -> usize {
        self.most.unwrap_or_else(|| {
            let links = peers * (self.threads + 1) * LINK_FILES;
            let needed = OWN_FILES + self.threads * THREAD_FILES + self.most_waiting + links;
            let limit = self.file_limit;
            limit - needed.clamp(limit / 4, limit - limit / 8)
        })
    }

    /// Changes whenever the node is full and a connection finds no room even to wait.
    pub(crate) fn knocks(&self) -> usize {
        self.knocks.load(Relaxed)
    }

    /// `ip` is `None` for a caller that is exempt. Fails if there is not even room to wait.
    pub(crate) fn admit(self: &Arc<Self>, ip: Option<IpAddr>, peers: usize) -> Result<Permit, Cap> {
        let permit = |slot, beyond| Permit {
            caps: Arc::clone(self),
            slot,
            beyond,
        };
        let mut cap = Cap::Total;
        if take_one(&self.open, self.most(peers)) {
            let Some(ip) = ip.filter(|_| self.most_per_address > 0) else {
                return Ok(permit(None, None));
            };
            let (slot, count) = self.count(ip);
            let counted = permit(Some(slot), None);
            if count <= self.most_per_address as u64 {
                return Ok(counted);
            }
            cap = Cap::PerAddress;
        }
        let waits = take_one(&self.waiting, self.most_waiting);
        if !waits && cap == Cap::Total {
            self.knocks.fetch_add(1, Relaxed);
        }
        waits.then(|| permit(None, Some(cap))).ok_or(cap)
    }

    fn slots(&self) -> &[AtomicU64] {
        let make = || (0..BUCKETS * BUCKET_SLOTS).map(|_| 0.into()).collect();
        self.slots.get_or_init(make)
    }

    /// Counts a connection. Returns its slot, and how many the address has with it.
    fn count(&self, ip: IpAddr) -> (u32, u64) {
        let hash = self.hasher.hash_one(client_of(ip));
        let (first, tag) = (hash as usize % BUCKETS * BUCKET_SLOTS, hash & !COUNT_MASK);
        let bucket = &self.slots()[first..first + BUCKET_SLOTS];
        let shared = hash as usize / BUCKETS % BUCKET_SLOTS;
        let is_own = |value: u64| value & !COUNT_MASK == tag;
        loop {
            // Its own slot, or a free one. In a full bucket it shares a count with another address.
            let values = bucket.iter().map(|slot| slot.load(SeqCst)).enumerate();
            let best = values.min_by_key(|&(index, value)| {
                (!is_own(value), value & COUNT_MASK != 0, index != shared)
            });
            let (index, before) = best.unwrap_or_default();
            let after = 1 + if before & COUNT_MASK == 0 {
                tag
            } else {
                before
            };
            if (bucket[index].compare_exchange(before, after, SeqCst, SeqCst)).is_ok() {
                // Two threads may each have taken a free slot for it.
                let others = (bucket.iter().enumerate())
                    .filter(|(other, _)| *other != index)
                    .map(|(_, slot)| slot.load(SeqCst));
                let own = others.filter(|value| is_own(*value)).chain([after]);
                let count = own.map(|value| value & COUNT_MASK).sum();
                return ((first + index) as u32, count);
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let caps = &*self.caps;
        if let Some(slot) = self.slot {
            caps.slots()[slot as usize].fetch_sub(1, SeqCst);
        }
        match self.beyond {
            None => caps.open.fetch_sub(1, Relaxed),
            Some(_) => caps.waiting.fetch_sub(1, Relaxed),
        };
    }
}

fn take_one(count: &AtomicUsize, most: usize) -> bool {
    let add = |count| (count < most).then_some(count + 1);
    count.fetch_update(Relaxed, Relaxed, add).is_ok()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn from(caps: &Arc<Caps>, ip: &str) -> Permit {
        caps.admit(Some(ip.parse().unwrap()), 0).unwrap()
    }

    #[test]
    fn an_address_is_a_whole_64_and_gets_its_places_back() {
        let caps = Caps::new(None, 1, 1024, 1);
        let held = [from(&caps, "2001:db8::1"), from(&caps, "192.0.2.1")];
        for (ip, beyond) in [
            ("2001:db8::ffff:2", Some(Cap::PerAddress)),
            ("::ffff:192.0.2.1", Some(Cap::PerAddress)),
            ("2001:db8:0:1::1", None),
            ("::ffff:192.0.2.2", None),
        ] {
            assert_eq!(from(&caps, ip).beyond, beyond, "{ip}");
        }
        drop(held);
        assert_eq!(from(&caps, "2001:db8::2").beyond, None);
    }

    #[test]
    fn the_total_follows_the_file_limit_and_few_wait_beyond_it() {
        let caps = Caps::new(None, 1, 1024, 1);
        let passes: Vec<_> = std::iter::from_fn(|| caps.admit(None, 1).ok()).collect();
        let served = passes.iter().filter(|permit| permit.beyond.is_none());
        assert_eq!((served.count(), passes.len()), (768, 832));
        assert_eq!(caps.admit(None, 1).err(), Some(Cap::Total));
        drop(passes);
        assert_eq!(caps.admit(None, 1).unwrap().beyond, None);
    }

    #[test]
    fn the_total_leaves_room_for_every_link_unless_it_is_given() {
        for (files, threads, peers) in [(256, 4, 8), (1024, 8, 32), (65_536, 16, 1000)] {
            let most = Caps::new(None, 0, files, threads).most(peers);
            assert!(
                most > files / 4 && most + 2 * threads * peers < files,
                "{most}"
            );
        }
        assert_eq!(Caps::new(None, 0, 256, 64).most(1000), 32);
        assert_eq!(Caps::new(Some(200), 0, 256, 64).most(1000), 200);
    }

    #[test]
    fn racing_threads_never_exceed_an_addresss_cap() {
        let (caps, served) = (Caps::new(None, 3, 1024, 1), AtomicUsize::new(0));
        let race = || {
            for _ in 0..5000 {
                let permit = from(&caps, "192.0.2.1");
                if permit.beyond.is_none() {
                    assert!(served.fetch_add(1, SeqCst) < 3);
                    served.fetch_sub(1, SeqCst);
                }
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(race))));
        let passes = [(); 4].map(|()| from(&caps, "192.0.2.1"));
        let beyond = passes.each_ref().map(|permit| permit.beyond.is_some());
        assert_eq!(beyond, [false, false, false, true]);
    }

    #[test]
    fn more_addresses_than_slots_lift_nobodys_cap() {
        let caps = Caps::new(None, 20, 1 << 20, 1);
        let admit = |ip| caps.admit(Some(Ipv4Addr::from_bits(ip).into()), 0).unwrap();
        let crowd: Vec<_> = (1..150_000).map(admit).collect();
        assert!(crowd.iter().all(|permit| permit.beyond.is_none()));
        let late: Vec<_> = (0..200).map(|_| admit(0)).collect();
        let served = late.iter().filter(|permit| permit.beyond.is_none()).count();
        assert!((1..=20).contains(&served), "{served}");
    }
}
