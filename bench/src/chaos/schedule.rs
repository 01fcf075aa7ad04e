//! Which fault strikes which process, and when. Pure: the seed and the length decide it all.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::cast::{Part, WORKERS};

/// Longer than the default `--patience`, so that a request which only ends with the thaw is a hang.
const ENDLESS_FREEZE: Duration = Duration::from_secs(70);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(super) enum Action {
    /// SIGKILL, and a new process after the pause.
    Kill,
    /// SIGSTOP, and SIGCONT after the pause.
    Freeze,
    /// SIGTERM, and a new process when the old one has ended and the pause is over.
    Drain,
    /// SIGKILL, and a new process at once.
    Restart,
}

impl Action {
    pub(super) const ALL: [Self; 4] = [Self::Kill, Self::Freeze, Self::Drain, Self::Restart];
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::table::name(*self))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fault {
    pub(super) at: Duration,
    pub(super) part: Part,
    pub(super) action: Action,
    pub(super) pause: Duration,
}

pub(super) const LANES: usize = WORKERS + 2;

/// The faults of one lane never overlap. A worker shares a lane with its engine.
pub(super) fn lane(part: Part) -> usize {
    match part {
        Part::Worker(n) | Part::Engine(n) => n,
        Part::Relay => WORKERS,
        Part::Head(_) => WORKERS + 1,
    }
}

/// Faults are dealt from a shuffled deck, so that even a short run has most kinds.
///
/// The first head is spared and the first worker is only frozen: a leak ends with its process.
pub(super) fn schedule(seed: u64, length: Duration) -> Vec<Fault> {
    let mut random = Rng::with_seed(seed);
    let (mut faults, mut deck) = (Vec::new(), Vec::new());
    let (mut at, mut busy_until) = (Duration::ZERO, [Duration::ZERO; LANES]);
    loop {
        at += Duration::from_millis(random.u64(200..6000));
        if at >= length {
            return faults;
        }
        if deck.is_empty() {
            deck = new_deck(faults.is_empty(), &mut random);
        }
        let is_free = |part: &Part| busy_until[lane(*part)] <= at;
        let playable = deck
            .iter()
            .enumerate()
            .find_map(|(index, &(kind, action))| {
                let free: Vec<_> = victims(kind, action).filter(is_free).collect();
                Some((index, random.choice(free)?, action))
            });
        let Some((index, part, action)) = playable else {
            continue;
        };
        deck.remove(index);
        let pause = pause(part, action, length - at, &mut random);
        busy_until[lane(part)] = at + pause;
        faults.push(Fault {
            at,
            part,
            action,
            pause,
        });
    }
}

/// After the first deck, the relay and the head are struck less often, or little would be healthy.
fn new_deck(is_first: bool, random: &mut Rng) -> Vec<(&'static str, Action)> {
    let kinds = [
        "head", "relay", "worker", "engine", "worker", "engine", "worker",
    ];
    let kinds = kinds
        .into_iter()
        .take(if is_first { 4 } else { kinds.len() });
    let mut deck: Vec<_> = kinds
        .flat_map(|kind| Action::ALL.map(|action| (kind, action)))
        .collect();
    random.shuffle(&mut deck);
    deck
}

fn victims(kind: &str, action: Action) -> impl Iterator<Item = Part> {
    Part::all().filter(move |&part| match part {
        Part::Head(0) => false,
        Part::Worker(0) if action != Action::Freeze => false,
        _ => part.kind() == kind,
    })
}

fn pause(part: Part, action: Action, left: Duration, random: &mut Rng) -> Duration {
    let may_be_endless = matches!(part, Part::Worker(_)) && left > ENDLESS_FREEZE;
    let millis = match action {
        Action::Freeze if may_be_endless && random.u8(..8) == 0 => return ENDLESS_FREEZE,
        // On both sides of the time after which a silent peer is given up.
        Action::Freeze => random.u64(500..12_000),
        Action::Kill => random.u64(500..6000),
        Action::Drain => random.u64(..2000),
        Action::Restart => 0,
    };
    Duration::from_millis(millis).min(left)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const HALF_HOUR: Duration = Duration::from_secs(1800);

    #[test]
    fn the_seed_decides_the_schedule() {
        assert_eq!(schedule(1, HALF_HOUR), schedule(1, HALF_HOUR));
        assert_ne!(schedule(1, HALF_HOUR), schedule(2, HALF_HOUR));
    }

    #[test]
    fn every_kind_comes_first_and_no_lane_overlaps() {
        for seed in 0..50 {
            let faults = schedule(seed, HALF_HOUR);
            let kinds = faults[..16].iter().map(|it| (it.part.kind(), it.action));
            assert_eq!(kinds.collect::<BTreeSet<_>>().len(), 16);
            assert!(faults.iter().any(|it| it.pause == ENDLESS_FREEZE));
            let mut busy_until = [Duration::ZERO; LANES];
            for fault in faults {
                let end = fault.at + fault.pause;
                let free = std::mem::replace(&mut busy_until[lane(fault.part)], end);
                assert!(free <= fault.at && end <= HALF_HOUR, "{fault:?}");
                assert_ne!(fault.part, Part::Head(0));
                assert!(fault.part != Part::Worker(0) || fault.action == Action::Freeze);
            }
        }
    }
}
