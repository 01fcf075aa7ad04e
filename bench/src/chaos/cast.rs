//! The processes of a run, and which models each worker serves.

use std::fmt;

pub(super) const HEADS: usize = 2;
pub(super) const WORKERS: usize = 6;

/// What grows with the rate, so that queues are as long at any.
#[derive(Clone, Copy)]
pub(super) struct Size {
    /// Enough that some are left while a frozen process holds the others.
    pub(super) clients: usize,
    /// The `max_concurrency` of the workers that have one.
    pub(super) slots: usize,
}

impl Size {
    pub(super) fn at(rate: u16) -> Self {
        let scale = usize::from(rate / 30).clamp(1, 8);
        Self {
            clients: 48 * scale,
            slots: 2 * scale,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Head(usize),
    Relay,
    Worker(usize),
    Engine(usize),
}

impl Part {
    /// In the order in which they start.
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let hubs = (0..HEADS).map(Self::Head).chain([Self::Relay]);
        hubs.chain((0..WORKERS).flat_map(|n| [Self::Engine(n), Self::Worker(n)]))
    }

    /// What lies between a head and the answers of a worker.
    pub(super) fn way_to(worker: usize) -> impl Iterator<Item = Self> {
        let relay = is_relayed(worker).then_some(Self::Relay);
        [Self::Worker(worker), Self::Engine(worker)]
            .into_iter()
            .chain(relay)
    }

    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Head(_) => "head",
            Self::Relay => "relay",
            Self::Worker(_) => "worker",
            Self::Engine(_) => "engine",
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Relay => f.write_str(self.kind()),
            Self::Head(n) | Self::Worker(n) | Self::Engine(n) => write!(f, "{}-{n}", self.kind()),
        }
    }
}

pub(super) fn is_relayed(worker: usize) -> bool {
    worker >= 4
}

pub(super) fn is_limited(worker: usize) -> bool {
    worker.is_multiple_of(2)
}

/// With few workers for a model, the others cannot hide one that a head has wrongly given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Model {
    Shared,
    Pair(usize),
    Own(usize),
}

impl Model {
    pub(super) fn of(worker: usize) -> [Self; 3] {
        [
            Self::Shared,
            Self::Pair(worker % (WORKERS / 2)),
            Self::Own(worker),
        ]
    }

    pub(super) fn workers(self) -> impl Iterator<Item = usize> {
        (0..WORKERS).filter(move |&worker| Self::of(worker).contains(&self))
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared => f.write_str("shared"),
            Self::Pair(n) => write!(f, "pair-{n}"),
            Self::Own(n) => write!(f, "own-{n}"),
        }
    }
}
