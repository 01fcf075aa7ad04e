//! Keeps the earliest rows of a trace, in whatever order they come, and says when to stop reading.

use std::collections::BTreeMap;
use std::time::Duration;

/// After so many rows in order that all came too late, the rest of the file is taken to be later still.
const ENOUGH_LATE_ROWS: usize = 10_000;

pub(super) struct Earliest<T> {
    most: usize,
    span_micros: u128,
    /// By time, and then by place in the file.
    rows: BTreeMap<(i64, usize), T>,
    seen: usize,
    last_time: i64,
    late_in_a_row: usize,
    was_in_order: bool,
}

impl<T> Earliest<T> {
    pub(super) fn new(most: Option<u64>, span: Option<Duration>) -> Self {
        Self {
            most: most.map_or(usize::MAX, |most| most as usize),
            span_micros: span.map_or(u128::MAX, |span| span.as_micros()),
            rows: BTreeMap::new(),
            seen: 0,
            last_time: i64::MIN,
            late_in_a_row: 0,
            was_in_order: true,
        }
    }

    pub(super) fn add(&mut self, micros: i64, row: T) {
        let (key, is_in_order) = ((micros, self.seen), micros >= self.last_time);
        self.rows.insert(key, row);
        let mut is_late = false;
        while self.rows.len() > self.most || self.span() > self.span_micros {
            is_late |= self.rows.pop_last().is_some_and(|(last, _)| last == key);
        }
        self.late_in_a_row = (self.late_in_a_row + 1) * usize::from(is_late && is_in_order);
        self.was_in_order &= is_in_order;
        self.last_time = micros;
        self.seen += 1;
    }

    fn span(&self) -> u128 {
        let ends = self.rows.first_key_value().zip(self.rows.last_key_value());
        ends.map_or(0, |((first, _), (last, _))| last.0.abs_diff(first.0).into())
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    /// The time of the row that came last.
    pub(super) fn last_time(&self) -> Option<i64> {
        (self.seen > 0).then_some(self.last_time)
    }

    pub(super) fn is_done(&self) -> bool {
        self.late_in_a_row >= ENOUGH_LATE_ROWS
    }

    /// Whether the file has been in order, and has given all that is wanted.
    pub(super) fn is_satisfied(&self) -> bool {
        self.was_in_order && (self.rows.len() == self.most || self.late_in_a_row > 0)
    }

    /// Each row with its time since the first.
    pub(super) fn finish(self) -> impl Iterator<Item = (Duration, T)> {
        let start = self.rows.keys().next().map_or(0, |first| first.0);
        let since = move |micros: i64| Duration::from_micros(micros.abs_diff(start));
        (self.rows.into_iter()).map(move |((micros, _), row)| (since(micros), row))
    }
}
