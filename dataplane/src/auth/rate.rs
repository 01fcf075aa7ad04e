//! A token bucket for each address, which all threads share without a lock.
//!
//! A bucket is one word: the moment at which it will be full again. Taking a token is one
//! compare-and-swap, so the limit is exact however many threads there are.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use otela_common::tenants::RateLimit;

/// The lower bits of a word hold the moment, and the rest say whose bucket it is.
const MOMENT: u64 = (1 << 40) - 1;
/// Moments are counted in these parts of the time that one token takes.
const TOKEN: u64 = 64;
const WAYS: usize = 8;
/// Enough to load the console's page four times at once, and then every six seconds.
const CONSOLE: RateLimit = RateLimit {
    per_second: 10.0,
    burst: 256,
};

struct Limit(RateLimit);

impl Limit {
    fn moment(&self, ticks: u64) -> u64 {
        (ticks as f64 * 1e-9 * self.0.per_second * TOKEN as f64) as u64
    }

    fn capacity(&self) -> u64 {
        u64::from(self.0.burst.max(1)) * TOKEN
    }

    /// What is missing from a bucket. Moments wrap, and one beyond any real debt lies in the past.
    fn debt(&self, word: u64, now: u64) -> u64 {
        let debt = word.wrapping_sub(now) & MOMENT;
        if word != 0 && debt <= self.capacity() {
            debt
        } else {
            0
        }
    }

    /// The bucket's next moment, if it has a token.
    fn spend(&self, debt: u64, now: u64) -> Option<u64> {
        (debt + TOKEN <= self.capacity()).then(|| now.wrapping_add(debt + TOKEN) & MOMENT)
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Set([AtomicU64; WAYS]);

/// What each client may still send.
pub(crate) struct RateTable {
    /// 2 MiB, for 262,144 clients whose buckets are not full. A full one needs no room.
    pub(super) requests: Buckets<{ 1 << 15 }>,
    /// For the console's files, so that its page loads under any limit.
    pub(super) console: Buckets<{ 1 << 10 }>,
}

impl RateTable {
    pub(crate) fn new(limit: RateLimit) -> Self {
        Self {
            requests: Buckets::new(limit),
            console: Buckets::new(CONSOLE),
        }
    }
}

/// A bucket for each client, in fixed memory.
pub(super) struct Buckets<const SETS: usize> {
    limit: Limit,
    /// Keyed, so that nobody can choose an address that shares another's bucket.
    hasher: RandomState,
    sets: Box<[Set]>,
}

impl<const SETS: usize> Buckets<SETS> {
    fn new(limit: RateLimit) -> Self {
        Self {
            limit: Limit(limit),
            hasher: RandomState::new(),
            sets: (0..SETS).map(|_| Set::default()).collect(),
        }
    }

    pub(super) fn admit(&self, client: IpAddr, clock: impl Fn() -> u64) -> bool {
        let hash = self.hasher.hash_one(client);
        let (Set(slots), tag) = (&self.sets[hash as usize % SETS], (hash | 1 << 63) & !MOMENT);
        loop {
            let words: [u64; WAYS] = std::array::from_fn(|way| slots[way].load(Acquire));
            let now = self.limit.moment(clock());
            let debt = |way: usize| self.limit.debt(words[way], now);
            let own = words.iter().position(|word| word & !MOMENT == tag);
            // A newcomer takes the place of whoever owes least, so a flood frees no heavy user.
            let way = own
                .or_else(|| (0..WAYS).min_by_key(|way| debt(*way)))
                .unwrap_or(0);
            let Some(moment) = self.limit.spend(own.map_or(0, debt), now) else {
                return false;
            };
            let swap = slots[way].compare_exchange(words[way], tag | moment, AcqRel, Acquire);
            if swap.is_ok() {
                return true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use otela_common::SECOND;

    use super::*;

    const LIMIT: RateLimit = RateLimit {
        per_second: 10.0,
        burst: 1000,
    };

    fn granted(table: &RateTable, client: u32, tries: usize, at: u64) -> usize {
        let client = Ipv4Addr::from_bits(client).into();
        (0..tries)
            .filter(|_| table.requests.admit(client, || at))
            .count()
    }

    #[test]
    fn threads_together_get_exactly_the_burst_and_then_the_rate() {
        let table = RateTable::new(LIMIT);
        let together = |at: u64| -> usize {
            std::thread::scope(|scope| {
                let table = &table;
                let threads = [(); 4].map(|()| scope.spawn(move || granted(table, 1, 2000, at)));
                threads.map(|thread| thread.join().unwrap()).iter().sum()
            })
        };
        assert_eq!(together(SECOND), 1000);
        assert_eq!(together(4 * SECOND + 1000), 30);
        assert_eq!(together(9000 * SECOND), 1000);
    }

    #[test]
    fn a_flood_of_addresses_frees_no_heavy_user() {
        let table = RateTable::new(LIMIT);
        assert_eq!(granted(&table, 0, 2000, SECOND), 1000);
        let flood: usize = (1..300_000)
            .map(|client| granted(&table, client, 1, SECOND))
            .sum();
        assert!(flood >= 299_990, "{flood}");
        assert_eq!(granted(&table, 0, 1, SECOND), 0);
    }

    #[test]
    fn a_bucket_fills_also_where_its_moments_wrap() {
        let limit = RateLimit {
            per_second: 15_625_000.0,
            burst: 2,
        };
        // At this rate a moment is a nanosecond.
        for start in [1000, MOMENT - 100, 5 * MOMENT] {
            let table = RateTable::new(limit);
            assert_eq!(
                [start, start + 66].map(|at| granted(&table, 1, 5, at)),
                [2, 1]
            );
        }
    }
}
