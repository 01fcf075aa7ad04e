//! The order in which waiting requests are served. It is pure.
//!
//! Requests that could go to the same workers stand in one line. A line serves its clients in
//! rounds, one request each, so a client with a thousand waiting does not hold up one with one.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::auth::ClientId;

/// Where a request stands. A lower rank, its round and then its number, is served sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    line: u64,
    rank: (u64, u64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) line: u64,
    pub(crate) client: ClientId,
    /// It had its turn, and found its worker busy after all. It goes back to the front.
    pub(crate) is_returning: bool,
    /// It would only be refused again if it had a turn at once.
    pub(crate) has_just_looked: bool,
}

#[derive(Default)]
pub(crate) struct Lines<T> {
    lines: HashMap<u64, Line<T>>,
    by_client: HashMap<ClientId, usize>,
    length: usize,
    arrivals: u64,
}

struct Line<T> {
    waiting: BTreeMap<(u64, u64), (ClientId, T)>,
    /// The round being served, and each client's last while that is not past.
    round: u64,
    last_rounds: HashMap<ClientId, u64>,
}

impl<T> Lines<T> {
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// Takes the newest request of the client with the most, if it has more than `client` would.
    pub(crate) fn make_room_for(&mut self, client: ClientId) -> Option<T> {
        let (greediest, most) = self.by_client.iter().max_by_key(|(_, count)| **count)?;
        if *most <= self.by_client.get(&client).unwrap_or(&0) + 1 {
            return None;
        }
        let newest = self
            .lines
            .iter()
            .filter_map(|(line, Line { waiting, .. })| {
                let (rank, _) = waiting.iter().rfind(|(_, (owner, _))| owner == greediest)?;
                Some(Place {
                    line: *line,
                    rank: *rank,
                })
            });
        self.leave(newest.max_by_key(|place| place.rank.1)?)
    }

    pub(crate) fn join(&mut self, arrival: Arrival, request: T) -> Place {
        let line = self.lines.entry(arrival.line).or_insert_with(|| Line {
            waiting: BTreeMap::new(),
            round: 1,
            last_rounds: HashMap::default(),
        });
        let round = if arrival.is_returning {
            0
        } else {
            let last = line.last_rounds.entry(arrival.client).or_default();
            *last = line.round.max(*last + 1);
            *last
        };
        self.arrivals += 1;
        let rank = (round, self.arrivals);
        line.waiting.insert(rank, (arrival.client, request));
        *self.by_client.entry(arrival.client).or_default() += 1;
        self.length += 1;
        Place {
            line: arrival.line,
            rank,
        }
    }

    pub(crate) fn leave(&mut self, place: Place) -> Option<T> {
        let line = self.lines.get_mut(&place.line)?;
        let was_first = line
            .waiting
            .first_key_value()
            .is_some_and(|(rank, _)| *rank == place.rank);
        let (client, request) = line.waiting.remove(&place.rank)?;
        if was_first {
            line.round = line.round.max(place.rank.0);
        } else if let Some(last) = line
            .last_rounds
            .get_mut(&client)
            .filter(|last| **last == place.rank.0 && **last > 0)
        {
            // A turn that was never served is not held against its client.
            *last -= 1;
        }
        if line.waiting.is_empty() {
            self.lines.remove(&place.line);
        } else if line.last_rounds.len() > 2 * line.waiting.len() {
            let waiting = line.waiting.values().map(|(client, _)| *client);
            let kept = waiting.filter_map(|client| Some((client, *line.last_rounds.get(&client)?)));
            line.last_rounds = kept.collect();
        }
        self.length -= 1;
        let count = self.by_client.entry(client).or_insert(1);
        *count -= 1;
        if *count == 0 {
            self.by_client.remove(&client);
        }
        Some(request)
    }

    pub(crate) fn front_of(&self, place: Place) -> Option<&T> {
        let (_, request) = self.lines.get(&place.line)?.waiting.values().next()?;
        Some(request)
    }

    pub(crate) fn fronts(&self) -> impl Iterator<Item = &T> {
        let fronts = self
            .lines
            .values()
            .filter_map(|line| line.waiting.values().next());
        fronts.map(|(_, request)| request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(lines: &mut Lines<char>, name: char) -> Place {
        let client = ClientId::Key(name.to_ascii_lowercase().into());
        let is_returning = name.is_uppercase();
        lines.join(
            Arrival {
                line: 1,
                client,
                is_returning,
                has_just_looked: false,
            },
            name,
        )
    }

    fn serve(lines: &mut Lines<char>, count: usize) -> String {
        let next = |_| {
            let rank = *lines.lines.get(&1)?.waiting.keys().next()?;
            lines.leave(Place { line: 1, rank })
        };
        (0..count).filter_map(next).collect()
    }

    fn lines(names: &str) -> Lines<char> {
        let mut lines = Lines::default();
        names.chars().for_each(|name| _ = join(&mut lines, name));
        lines
    }

    #[test]
    fn clients_take_turns_and_a_latecomer_joins_the_present_round() {
        let mut lines = lines("aaaaabb");
        assert_eq!(serve(&mut lines, 3), "aba");
        "ccB".chars().for_each(|name| _ = join(&mut lines, name));
        assert_eq!(serve(&mut lines, 9), "Bbcacaa");
        assert!(lines.len() == 0 && lines.lines.is_empty() && lines.by_client.is_empty());
    }

    #[test]
    fn a_returning_request_that_leaves_takes_no_round_with_it() {
        let mut lines = lines("bB");
        for name in ['a', 'A'] {
            let place = join(&mut lines, name);
            lines.leave(place);
        }
        join(&mut lines, 'a');
        assert_eq!(serve(&mut lines, 3), "Bba");
    }

    #[test]
    fn a_full_queue_makes_room_only_at_the_cost_of_a_greedier_client() {
        let mut lines = lines("aaab");
        let mut room_for = |name: u8| lines.make_room_for(ClientId::Key(name.into()));
        assert_eq!(
            [b'a', b'b', b'b', b'c', b'd'].map(&mut room_for),
            [None, Some('a'), None, Some('a'), None]
        );
    }
}
