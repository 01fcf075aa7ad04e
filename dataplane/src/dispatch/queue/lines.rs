//! The waiting requests, and who gives way when there are too many. It is pure.
//!
//! Requests that could go to the same workers stand in one line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::turns::{Line, Seat, Standing};
use crate::auth::ClientId;

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    line: u64,
    seat: Seat,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) line: u64,
    pub(crate) standing: Standing,
    /// It had its turn, and found its worker busy after all. It goes back to the front.
    pub(crate) is_returning: bool,
    /// It would only be refused again if it had a turn at once.
    pub(crate) has_just_looked: bool,
}

#[derive(Default)]
pub(crate) struct Lines<T> {
    lines: HashMap<u64, Line<T>>,
    /// Each client's places, by their numbers.
    by_client: HashMap<ClientId, BTreeMap<u64, Place>>,
    by_party: HashMap<ClientId, usize>,
    length: usize,
    arrivals: u64,
}

impl<T> Lines<T> {
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Takes the newest request of a client that has less right to its room than `new`: one of a
    /// lower priority, or one that would still have more waiting. A party's only request stays.
    pub(crate) fn make_room_for(&mut self, new: Standing) -> Option<T> {
        let of_party = |party| self.by_party.get(&party).copied().unwrap_or(0);
        let own = self.by_client.get(&new.client).map_or(0, BTreeMap::len);
        let own_party = of_party(new.party);
        let rivals = self.by_client.values().filter_map(|places| {
            let (_, newest) = places.last_key_value()?;
            let (Reverse(priority), party) = newest.seat.party;
            let (theirs, ours) = match party == new.party {
                true => (places.len(), own),
                false => (of_party(party), own_party),
            };
            let gives_way = match priority.cmp(&new.priority) {
                std::cmp::Ordering::Less => theirs > 1,
                std::cmp::Ordering::Equal => theirs > ours + 1,
                std::cmp::Ordering::Greater => theirs > 1 && ours == 0,
            };
            gives_way.then_some(((Reverse(priority), of_party(party), places.len()), *newest))
        });
        let (_, place) = rivals.max_by_key(|(greed, _)| *greed)?;
        self.leave(place)
    }

    pub(crate) fn join(&mut self, arrival: Arrival, request: T) -> Place {
        let Arrival { line, standing, .. } = arrival;
        (self.arrivals, self.length) = (self.arrivals + 1, self.length + 1);
        let waiting = self.lines.entry(line).or_default();
        let seat = waiting.join(self.arrivals, standing, arrival.is_returning, request);
        let place = Place { line, seat };
        let places = self.by_client.entry(standing.client).or_default();
        places.insert(self.arrivals, place);
        *self.by_party.entry(standing.party).or_default() += 1;
        place
    }

    pub(crate) fn leave(&mut self, place: Place) -> Option<T> {
        let line = self.lines.get_mut(&place.line)?;
        let (Standing { client, party, .. }, request) = line.leave(place.seat)?;
        if line.is_empty() {
            self.lines.remove(&place.line);
        }
        self.length -= 1;
        let places = self.by_client.entry(client).or_default();
        places.remove(&place.seat.rank.1);
        if places.is_empty() {
            self.by_client.remove(&client);
        }
        let count = self.by_party.entry(party).or_insert(1);
        *count -= 1;
        if *count == 0 {
            self.by_party.remove(&party);
        }
        Some(request)
    }

    pub(crate) fn front_of(&self, place: Place) -> Option<&T> {
        self.lines.get(&place.line)?.front()
    }

    pub(crate) fn fronts(&self) -> impl Iterator<Item = &T> {
        self.lines.values().filter_map(Line::front)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Requests are named by a letter, which is their client. A capital one is returning.
    #[derive(Default)]
    struct Queue {
        lines: Lines<(char, usize)>,
        places: Vec<Place>,
    }

    fn plain(name: char) -> Standing {
        Standing::of(ClientId::Key(name.to_ascii_lowercase().into()))
    }

    impl Queue {
        fn of(names: &str, standing: impl Fn(char) -> Standing) -> Self {
            let mut queue = Self::default();
            names
                .chars()
                .for_each(|it| _ = queue.join(it, standing(it)));
            queue
        }

        fn join(&mut self, name: char, standing: Standing) -> Place {
            let arrival = Arrival {
                line: 1,
                standing,
                is_returning: name.is_uppercase(),
                has_just_looked: false,
            };
            let place = self.lines.join(arrival, (name, self.places.len()));
            self.places.push(place);
            place
        }

        fn serve(&mut self, count: usize) -> String {
            let next = |_| {
                let (_, index) = *self.lines.fronts().next()?;
                Some(self.lines.leave(self.places[index])?.0)
            };
            (0..count).filter_map(next).collect()
        }
    }

    #[test]
    fn clients_take_turns_and_a_latecomer_joins_the_present_round() {
        let mut queue = Queue::of("aaaaabb", plain);
        assert_eq!(queue.serve(3), "aba");
        "ccB".chars().for_each(|it| _ = queue.join(it, plain(it)));
        assert_eq!(queue.serve(9), "Bbcacaa");
        let lines = &queue.lines;
        assert!(lines.len() == 0 && lines.lines.is_empty());
        assert!(lines.by_client.is_empty() && lines.by_party.is_empty());
    }

    #[test]
    fn a_returning_request_that_leaves_takes_no_round_with_it() {
        let mut queue = Queue::of("bB", plain);
        for name in ['a', 'A'] {
            let place = queue.join(name, plain(name));
            queue.lines.leave(place);
        }
        queue.join('a', plain('a'));
        assert_eq!(queue.serve(3), "Bba");
    }

    #[test]
    fn teams_get_equal_tokens_however_many_keys_they_have_and_their_keys_take_turns() {
        let queue = Queue::of("aaaabbccxxx", |name| Standing {
            party: ClientId::Key(u64::from(name == 'x')),
            cost: if name == 'x' { 300 } else { 100 },
            ..plain(name)
        });
        assert_eq!({ queue }.serve(11), "axbcaxbcaxa");
    }

    #[test]
    fn a_higher_priority_goes_first_until_a_lower_one_is_overdue() {
        let at = |arrived: u64| {
            move |name: char| Standing {
                priority: name as i32,
                arrived,
                overdue: arrived + 10,
                ..plain(name)
            }
        };
        let mut queue = Queue::of("abaczzzzz", at(0));
        assert_eq!(queue.serve(4), "zzzz");
        (0..7).for_each(|_| _ = queue.join('z', at(10)('z')));
        assert_eq!(queue.serve(12), "azzzbzzzazzc");
    }

    #[test]
    fn a_full_queue_makes_room_only_at_the_cost_of_a_greedier_client() {
        let mut queue = Queue::of("aaab", plain);
        let room_for = |name| Some(queue.lines.make_room_for(plain(name))?.0);
        assert_eq!(
            ['a', 'b', 'b', 'c', 'd'].map(room_for),
            [None, Some('a'), None, Some('a'), None]
        );
    }

    #[test]
    fn a_lower_priority_gives_way_in_a_full_queue_but_keeps_one_place() {
        let ranked = |name: char| Standing {
            priority: name as i32,
            ..plain(name)
        };
        let mut queue = Queue::of("bbzzzz", ranked);
        let room_for = |name| Some(queue.lines.make_room_for(ranked(name))?.0);
        assert_eq!(
            ['b', 'z', 'z', 'a'].map(room_for),
            [None, Some('b'), None, Some('z')]
        );
    }
}
