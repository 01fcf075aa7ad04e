//! The order within one line of the queue. It is pure.
//!
//! A higher priority goes first. Within a priority, the party that has been given the fewest tokens
//! is next, and the clients of one party take turns. So a client with a thousand waiting does not
//! hold up one with one, and a team gains nothing from more keys.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::auth::ClientId;

/// After so many turns in a row for the highest priority, one goes to an overdue request.
pub(super) const LONGEST_STREAK: u32 = 3;
/// The counts of so many parties with nothing waiting are always kept.
const REMEMBERED_PARTIES: usize = 64;

/// Whose a request is, and what it weighs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) client: ClientId,
    /// The client's team, or else itself.
    pub(crate) party: ClientId,
    pub(crate) priority: i32,
    /// The tokens that it is expected to use.
    pub(crate) cost: u64,
    /// When it came, in ticks.
    pub(crate) arrived: u64,
    /// From then on it no longer gives way to every request of a higher priority.
    pub(crate) overdue: u64,
    /// It goes on with a stream, so it goes before new requests, and needs no room of theirs.
    pub(crate) is_ahead: bool,
}

impl Standing {
    /// For a client of whose requests nothing is known, so that they all weigh the same.
    pub(crate) fn of(client: ClientId) -> Self {
        Self {
            client,
            party: client,
            priority: 0,
            cost: 1000,
            arrived: 0,
            overdue: u64::MAX,
            is_ahead: false,
        }
    }
}

/// A party within one priority.
pub(super) type PartyId = (Reverse<i32>, ClientId);

/// Where a request stands in its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    pub(super) party: PartyId,
    /// Its round among its party's requests, and its number. Round zero is for those that return.
    pub(super) rank: (u64, u64),
}

/// A party's priority, its tokens, the number of its first request, and the party.
type Order = (Reverse<i32>, u64, u64, ClientId);

pub(super) struct Line<T> {
    returning: BTreeMap<u64, (Seat, Standing, T)>,
    parties: HashMap<PartyId, Party<T>>,
    /// The parties that have a request waiting.
    order: BTreeSet<Order>,
    /// For each priority, the tokens of the party that was last served. Idleness earns no more.
    floors: HashMap<Reverse<i32>, u64>,
    /// The time of the latest arrival. Only arrivals can keep a request waiting without end.
    now: u64,
    streak: u32,
}

struct Party<T> {
    tokens: u64,
    waiting: BTreeMap<(u64, u64), (Standing, T)>,
    /// The round being served, and each client's last while that is not past.
    round: u64,
    last_rounds: HashMap<ClientId, u64>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self {
            returning: BTreeMap::new(),
            parties: HashMap::default(),
            order: BTreeSet::new(),
            floors: HashMap::default(),
            now: 0,
            streak: 0,
        }
    }
}

impl<T> Party<T> {
    fn order(&self, (priority, party): PartyId) -> Option<Order> {
        let ((_, number), _) = self.waiting.first_key_value()?;
        Some((priority, self.tokens, *number, party))
    }

    fn remove(&mut self, rank: (u64, u64), is_served: bool) -> Option<(Standing, T)> {
        let (standing, request) = self.waiting.remove(&rank)?;
        if is_served {
            self.round = self.round.max(rank.0);
            self.tokens = self.tokens.saturating_add(standing.cost);
        } else if let Some(last) = self.last_rounds.get_mut(&standing.client) {
            // A turn that was never served is not held against its client.
            *last -= u64::from(*last == rank.0);
        }
        if self.last_rounds.len() > 2 * self.waiting.len() {
            let waiting = self.waiting.values().map(|(it, _)| it.client);
            let kept = waiting.filter_map(|it| Some((it, *self.last_rounds.get(&it)?)));
            self.last_rounds = kept.collect();
        }
        Some((standing, request))
    }
}

impl<T> Line<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.returning.is_empty() && self.order.is_empty()
    }

    /// `number` rises with each arrival. A request that `is_returning` has had its turn already.
    pub(super) fn join(
        &mut self,
        number: u64,
        it: Standing,
        is_returning: bool,
        request: T,
    ) -> Seat {
        let id = (Reverse(it.priority), it.party);
        self.now = self.now.max(it.arrived);
        let mut seat = Seat {
            party: id,
            rank: (0, number),
        };
        if is_returning {
            self.returning.insert(number, (seat, it, request));
            return seat;
        }
        let party = self.parties.entry(id).or_insert_with(|| Party {
            tokens: 0,
            waiting: BTreeMap::new(),
            round: 1,
            last_rounds: HashMap::default(),
        });
        match party.order(id) {
            Some(order) => _ = self.order.remove(&order),
            None => party.tokens = party.tokens.max(*self.floors.get(&id.0).unwrap_or(&0)),
        }
        let last = party.last_rounds.entry(it.client).or_default();
        *last = party.round.max(*last + 1);
        seat.rank.0 = *last;
        party.waiting.insert(seat.rank, (it, request));
        self.order.extend(party.order(id));
        seat
    }

    /// A request that leaves from the front counts as served.
    pub(super) fn leave(&mut self, seat: Seat) -> Option<(Standing, T)> {
        if seat.rank.0 == 0 {
            let (_, standing, request) = self.returning.remove(&seat.rank.1)?;
            return Some((standing, request));
        }
        let is_served = self.next().is_some_and(|(next, ..)| next == seat);
        let (highest, lowest) = (self.order.first()?.0, self.order.last()?.0);
        let party = self.parties.get_mut(&seat.party)?;
        let (before, tokens) = (party.order(seat.party)?, party.tokens);
        let left = party.remove(seat.rank, is_served)?;
        self.order.remove(&before);
        self.order.extend(party.order(seat.party));
        if is_served {
            self.floors.insert(seat.party.0, tokens);
            let passes_others = seat.party.0 == highest && highest != lowest;
            self.streak = (self.streak.saturating_add(1)) * u32::from(passes_others);
        }
        if self.parties.len() > 2 * self.order.len() + REMEMBERED_PARTIES {
            self.parties.retain(|_, party| !party.waiting.is_empty());
            let waiting = BTreeSet::from_iter(self.order.iter().map(|it| it.0));
            self.floors.retain(|priority, _| waiting.contains(priority));
        }
        Some(left)
    }

    pub(super) fn front(&self) -> Option<(&Standing, &T)> {
        let returning = self.returning.values().next();
        let returning = returning.map(|(_, standing, request)| (standing, request));
        returning.or_else(|| {
            self.next()
                .map(|(_, standing, request)| (standing, request))
        })
    }

    /// The first among those that have not had a turn.
    fn next(&self) -> Option<(Seat, &Standing, &T)> {
        let first_of = |&(priority, _, _, party): &Order| {
            let party = (priority, party);
            let (rank, (standing, request)) =
                self.parties.get(&party)?.waiting.first_key_value()?;
            Some((Seat { party, rank: *rank }, standing, request))
        };
        let highest = self.order.first()?;
        let next_priority = |above: &&Order| {
            let priority = Reverse(above.0.0.checked_sub(1)?);
            self.order.range((priority, 0, 0, highest.3)..).next()
        };
        let lower = std::iter::successors(Some(highest), next_priority).skip(1);
        let overdue = lower
            .filter_map(first_of)
            .filter(|it| it.1.overdue <= self.now);
        let overdue = (self.streak >= LONGEST_STREAK).then(|| overdue.min_by_key(|it| it.0.rank.1));
        overdue.flatten().or_else(|| first_of(highest))
    }
}
