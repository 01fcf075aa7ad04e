//! The cheapest replicas that give one model a capacity, at given prices: a small knapsack.

use super::case::{ROUNDING, Way};

const MAX_STEPS: usize = 2000;

pub(super) struct Cover {
    /// For each of the ways given.
    pub(super) counts: Vec<usize>,
    /// No cover is cheaper. It is this one's price, unless the search was cut short.
    pub(super) bound: f64,
}

/// A way that can take further replicas.
struct Item {
    position: usize,
    price: f64,
    capacity: f64,
    spare: usize,
}

struct Search {
    /// The cheapest for each request first.
    items: Vec<Item>,
    added: Vec<usize>,
    best: (f64, Vec<usize>),
    steps: usize,
}

/// `need` must be within what the ways' maximums serve.
pub(super) fn cheapest(ways: &[&Way], need: f64, price: impl Fn(&Way) -> f64) -> Cover {
    let mut counts = Vec::from_iter(ways.iter().map(|way| way.min));
    let at_minimum =
        |of: &dyn Fn(&Way) -> f64| -> f64 { ways.iter().map(|way| of(way) * way.min as f64).sum() };
    let lacking = need * (1.0 - ROUNDING) - at_minimum(&|way| way.capacity);
    let open = ways.iter().enumerate().filter(|(_, way)| way.min < way.max);
    let mut items = Vec::from_iter(open.map(|(position, way)| Item {
        position,
        price: price(way),
        capacity: way.capacity,
        spare: way.max - way.min,
    }));
    items.retain(|item| item.capacity > 0.0);
    items.sort_by(|a, b| a.rate().total_cmp(&b.rate()));
    let (mut left, mut spent, mut relaxed) = (lacking, 0.0, 0.0);
    let first = Vec::from_iter(items.iter().map(|item| {
        let count = item.most(left);
        relaxed += item.rate() * left.clamp(0.0, item.capacity * count as f64);
        spent += item.price * count as f64;
        left -= item.capacity * count as f64;
        count
    }));
    let mut search = Search {
        added: vec![0; items.len()],
        best: (spent, first),
        steps: 0,
        items,
    };
    search.visit(0, lacking, 0.0);
    let (spent, added) = search.best;
    for (item, added) in search.items.iter().zip(added) {
        counts[item.position] += added;
    }
    let is_whole = search.steps < MAX_STEPS;
    Cover {
        counts,
        bound: at_minimum(&price) + if is_whole { spent } else { relaxed },
    }
}

impl Item {
    fn rate(&self) -> f64 {
        self.price / self.capacity
    }

    fn most(&self, lacking: f64) -> usize {
        self.spare.min((lacking / self.capacity).ceil() as usize)
    }
}

impl Search {
    fn visit(&mut self, depth: usize, lacking: f64, spent: f64) {
        if lacking <= 0.0 && spent < self.best.0 {
            self.best = (spent, self.added.clone());
        }
        let Some(item) = self.items.get(depth).filter(|_| lacking > 0.0) else {
            return;
        };
        let (price, capacity) = (item.price, item.capacity);
        let next_rate = self.items.get(depth + 1).map_or(f64::INFINITY, Item::rate);
        for count in (0..=item.most(lacking)).rev() {
            let lacking = lacking - capacity * count as f64;
            let spent = spent + price * count as f64;
            // With fewer of this item, what dearer ones must add only grows.
            if self.steps >= MAX_STEPS
                || lacking > 0.0 && spent + lacking * next_rate >= self.best.0
            {
                break;
            }
            (self.steps, self.added[depth]) = (self.steps + 1, count);
            self.visit(depth + 1, lacking, spent);
        }
        self.added[depth] = 0;
    }
}
