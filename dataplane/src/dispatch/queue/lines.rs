//! The waiting requests, and who gives way when there are too many. It is pure.
//!
//! Requests that could go to the same workers stand in one line. Of the lines of one identity group,
//! one is first, or a client could gain a turn for each request by giving each a line of its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::turns::{LONGEST_STREAK, Line, Seat, Standing};
use crate::auth::ClientId;

/// Where a request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(super) group: usize,
    line: u64,
    seat: Seat,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    /// Tells its identity group from others.
    pub(crate) group: usize,
    pub(crate) line: u64,
    pub(crate) standing: Standing,
    /// It had its turn, and found its worker busy after all. It goes back to the front.
    pub(crate) is_returning: bool,
    /// It would only be refused again if it had a turn at once.
    pub(crate) has_just_looked: bool,
}

#[derive(Default)]
pub(crate) struct Lines<T> {
    groups: HashMap<usize, Group<T>>,
    /// Each client's places, by their numbers.
    by_client: HashMap<ClientId, BTreeMap<u64, Place>>,
    by_party: HashMap<ClientId, usize>,
    length: usize,
    arrivals: u64,
}

struct Group<T> {
    lines: HashMap<u64, Line<T>>,
    /// The number of each party's latest turn in any line.
    turns: HashMap<ClientId, u64>,
    turn: u64,
}

impl<T> Group<T> {
    /// A stream's further leg, or the front of the party that has had no turn for longest. The
    /// highest priority has a lead.
    fn first(&self) -> Option<&T> {
        let fronts = || self.lines.values().filter_map(Line::front);
        let highest = fronts().map(|(standing, _)| standing.priority).max()?;
        let rank = |standing: &Standing| {
            let is_lower = standing.priority < highest;
            let turn = self.turns.get(&standing.party).unwrap_or(&0);
            let delay = u64::from(LONGEST_STREAK) * u64::from(is_lower);
            (!standing.is_ahead, turn + delay, is_lower, standing.arrived)
        };
        Some(fronts().min_by_key(|(standing, _)| rank(standing))?.1)
    }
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
        let Arrival {
            group,
            line,
            standing,
            ..
        } = arrival;
        (self.arrivals, self.length) = (self.arrivals + 1, self.length + 1);
        let of_group = self.groups.entry(group).or_insert_with(|| Group {
            lines: HashMap::default(),
            turns: HashMap::default(),
            turn: 0,
        });
        let waiting = of_group.lines.entry(line).or_default();
        let is_returning = arrival.is_returning || standing.is_ahead;
        let seat = waiting.join(self.arrivals, standing, is_returning, request);
        let place = Place { group, line, seat };
        if standing.is_ahead {
            return place;
        }
        let places = self.by_client.entry(standing.client).or_default();
        places.insert(self.arrivals, place);
        *self.by_party.entry(standing.party).or_default() += 1;
        place
    }

    pub(crate) fn leave(&mut self, place: Place) -> Option<T> {
        let group = self.groups.get_mut(&place.group)?;
        let line = group.lines.get_mut(&place.line)?;
        let (standing, request) = line.leave(place.seat)?;
        let Standing { client, party, .. } = standing;
        if line.is_empty() {
            group.lines.remove(&place.line);
        }
        group.turn += 1;
        group.turns.insert(party, group.turn);
        if group.lines.is_empty() {
            self.groups.remove(&place.group);
        } else if group.turns.len() > 2 * self.by_party.len() {
            (group.turns).retain(|party, _| self.by_party.contains_key(party));
        }
        self.length -= 1;
        if standing.is_ahead {
            return Some(request);
        }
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
        let line = self.groups.get(&place.group)?.lines.get(&place.line)?;
        line.front().map(|(_, request)| request)
    }

    pub(crate) fn fronts(&self) -> impl Iterator<Item = &T> {
        self.groups.keys().flat_map(|group| self.fronts_in(*group))
    }

    pub(super) fn fronts_in(&self, group: usize) -> impl Iterator<Item = &T> {
        let lines = self
            .groups
            .get(&group)
            .into_iter()
            .flat_map(|it| it.lines.values());
        lines.filter_map(|line| Some(line.front()?.1))
    }

    /// The front that is to look first in each group.
    pub(super) fn firsts(&self) -> impl Iterator<Item = &T> {
        self.groups.values().filter_map(Group::first)
    }

    pub(super) fn first_in(&self, group: usize) -> Option<&T> {
        self.groups.get(&group)?.first()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Requests are named by a letter, which is their client. A capital one is returning, and each
    /// `e` has a line of its own.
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
                group: 0,
                line: if name == 'e' {
                    self.places.len() as u64 + 2
                } else {
                    1
                },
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
                let (_, index) = *self.lines.firsts().next()?;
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
        assert!(lines.len() == 0 && lines.groups.is_empty());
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
    fn a_client_gains_no_turns_by_giving_each_request_a_line_of_its_own() {
        let (names, numbered) = ("eeeeffffff", |arrived: u64, priority| {
            move |name| Standing {
                arrived: arrived * u64::from(name == 'f'),
                priority: if name == 'f' { priority } else { 0 },
                ..plain(name)
            }
        });
        assert_eq!(Queue::of(names, numbered(1, 0)).serve(8), "efefefef");
        assert_eq!(Queue::of(names, numbered(1, 1)).serve(8), "ffffeffe");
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
    fn a_further_leg_never_gives_way_in_a_full_queue() {
        let mut queue = Queue::of("aaa", |name| Standing {
            is_ahead: true,
            ..plain(name)
        });
        assert_eq!(queue.lines.make_room_for(plain('b')), None);
        assert_eq!(queue.serve(9), "aaa");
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
