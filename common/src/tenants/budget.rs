//! One account's tokens: what is spent, what is reserved, and how much more this head may reserve.
//!
//! Heads hear of each other a few times a second. Between two exchanges each may use an equal part
//! of what was left, after setting aside what the others may have used without its hearing yet.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::period::Window;

/// What an answer of unknown length reserves at first, and later unless that is much of the budget.
const UNKNOWN_COMPLETION: u64 = 4096;
/// The same as a guess for its turn in the queue.
const USUAL_COMPLETION: u64 = 256;
const COUNT_BITS: u32 = 40;
const MOST: u64 = (1 << COUNT_BITS) - 1;

/// What a request says of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// A generous estimate of its prompt's tokens.
    pub prompt: u64,
    /// The most that it lets the engine generate for one answer, if it says.
    pub completion: Option<u64>,
    /// How many answers it asks for.
    pub answers: u64,
}

/// A count that starts again with each window. It is one word, with the window in its upper bits.
#[derive(Debug, Default)]
struct Windowed(AtomicU64);

/// Names a window by its last minute. Two that start together differ in that.
fn tag(window: Window) -> u64 {
    (window.end / 60) << COUNT_BITS
}

impl Windowed {
    fn get(&self, window: Window) -> u64 {
        let word = self.0.load(Relaxed);
        if word & !MOST == tag(window) {
            word & MOST
        } else {
            0
        }
    }

    fn set(&self, window: Window, count: u64) {
        self.0.store(tag(window) | count.min(MOST), Relaxed);
    }

    fn add(&self, window: Window, more: u64) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |word| {
            let count = word & MOST;
            let count = if word & !MOST == tag(window) {
                count
            } else {
                0
            };
            Some(tag(window) | count.saturating_add(more).min(MOST))
        });
    }
}

/// The largest of the recent samples, which a few smaller ones wear down.
#[derive(Debug, Default)]
struct Peak(AtomicU64);

impl Peak {
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn see(&self, sample: u64) {
        let peak = self.get();
        self.0.store(sample.max(peak - peak.div_ceil(8)), Relaxed);
    }
}

#[derive(Debug, Default)]
pub(super) struct Budget {
    spent: Windowed,
    reserved: AtomicU64,
    others_spent: Windowed,
    others_reserved: AtomicU64,
    /// What this head had spent and reserved at the last exchange.
    base: Windowed,
    /// What the other heads may have used that the last exchange did not show.
    unseen: Windowed,
    /// What all heads could use before the exchange that came before that.
    earlier_room: Windowed,
    completion: Peak,
    total: Peak,
    /// By how much prompts have exceeded their estimates.
    shortfall: Peak,
    /// The mean of what requests have cost beyond their prompt's estimate, plus one.
    mean_rest: AtomicU64,
}

/// A budget in its present window.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub(super) tokens: u64,
    pub(super) window: Window,
    pub(super) heads: u64,
}

impl Allowance {
    /// The last request may go a little beyond it, or it could never be used up.
    fn ceiling(self) -> u64 {
        self.tokens + self.tokens / 20
    }
}

/// Why tokens were not reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortage {
    /// Until the window ends.
    Spent,
    /// Until other requests end, or the heads have heard of each other.
    Reserved,
}

impl Budget {
    /// Returns what it has reserved. `has_the_rest` is whether this head may use what is too little
    /// to divide.
    pub(super) fn reserve(
        &self,
        allowance: Allowance,
        cost: Cost,
        has_the_rest: bool,
    ) -> Result<u64, Shortage> {
        let completion = match (cost.completion, self.total.get()) {
            (Some(most), _) => most,
            (None, 0) => UNKNOWN_COMPLETION,
            (None, _) => (self.completion.get()).max(UNKNOWN_COMPLETION.min(allowance.tokens / 10)),
        };
        let completion = completion.saturating_mul(cost.answers);
        let prompt = cost.prompt.saturating_add(self.shortfall.get());
        let estimate = prompt.saturating_add(completion).clamp(1, MOST);
        // Clients ask for far more than they use, so alone a request counts as its forerunners did.
        let likely = estimate.min(self.total.get());
        let (window, ceiling) = (allowance.window, allowance.ceiling());
        let (own, spent) = (self.spent.get(window), self.spent_everywhere(window));
        if spent >= allowance.tokens || (spent > 0 && spent + likely > ceiling) {
            return Err(Shortage::Spent);
        }
        let most = self.base.get(window) + self.grant(allowance);
        // A head that has had no answer yet cannot tell what is likely.
        let fits_its_part = likely > 0 && own + likely <= most;
        // Parts that are too small for a request have not been used.
        let unseen = self.unseen.get(window);
        let unseen = unseen * u64::from(unseen >= likely * (allowance.heads - 1));
        let fits_the_rest = has_the_rest && own <= most && spent + unseen + likely <= ceiling;
        let may_go_alone = (spent == 0 || fits_its_part || fits_the_rest)
            && self.others_reserved.load(Relaxed) == 0;
        let add = |reserved: u64| {
            let fits = own + reserved + estimate <= most;
            (fits || (reserved == 0 && may_go_alone)).then_some(reserved + estimate)
        };
        let added = self.reserved.fetch_update(Relaxed, Relaxed, add);
        added.map(|_| estimate).map_err(|_| Shortage::Reserved)
    }

    /// What this head may add to its base before the next exchange.
    fn grant(&self, allowance: Allowance) -> u64 {
        self.room(allowance) / allowance.heads
    }

    fn room(&self, allowance: Allowance) -> u64 {
        let counts = [&self.others_spent, &self.base, &self.unseen];
        let taken: u64 = counts.iter().map(|it| it.get(allowance.window)).sum();
        let taken = taken.saturating_add(self.others_reserved.load(Relaxed));
        allowance.ceiling().saturating_sub(taken)
    }

    pub(super) fn reserve_more(&self, tokens: u64) {
        self.reserved.fetch_add(tokens, Relaxed);
    }

    /// Turns a reservation into what was really used.
    pub(super) fn settle(&self, window: Window, reserved: u64, used: u64) {
        self.spent.add(window, used);
        self.reserved.fetch_sub(reserved, Relaxed);
    }

    pub(super) fn learn(&self, cost: Cost, prompt: u64, completion: u64) {
        self.completion.see(completion / cost.answers.max(1));
        self.total.see(prompt + completion);
        self.shortfall.see(prompt.saturating_sub(cost.prompt));
    }

    /// A race between two threads loses one sample.
    pub(super) fn learn_mean(&self, cost: Cost, used: u64) {
        let sample = used.saturating_sub(cost.prompt) + 1;
        let mean = match self.mean_rest.load(Relaxed) {
            0 => sample,
            mean => (3 * mean + sample + 2) / 4,
        };
        self.mean_rest.store(mean, Relaxed);
    }

    pub(super) fn expected(&self, cost: Cost) -> u64 {
        cost.prompt
            + match self.mean_rest.load(Relaxed) {
                0 => cost.completion.unwrap_or(u64::MAX).min(USUAL_COMPLETION),
                mean => mean,
            }
    }

    pub(super) fn spent_everywhere(&self, window: Window) -> u64 {
        self.spent.get(window) + self.others_spent.get(window)
    }

    pub(super) fn reserved_everywhere(&self) -> u64 {
        (self.reserved.load(Relaxed)).saturating_add(self.others_reserved.load(Relaxed))
    }

    /// What this head has spent and reserved.
    pub(super) fn own(&self, window: Window) -> (u64, u64) {
        (self.spent.get(window), self.reserved.load(Relaxed))
    }

    /// Starts the next stretch between two exchanges. `others` is what they have spent and reserved,
    /// if that has changed. They may have used as much as this head could, if it `is_active`.
    pub(super) fn exchange(
        &self,
        allowance: Allowance,
        others: Option<(u64, u64)>,
        is_active: bool,
    ) {
        let window = allowance.window;
        let most = self.base.get(window) + self.grant(allowance);
        let room = self.room(allowance) * u64::from(is_active);
        // Heads do not take their turns in step, so theirs may have been the larger of our last two.
        // One that has just joined has had a part of that, and not what this one had alone.
        let theirs =
            room.max(self.earlier_room.get(window) * u64::from(is_active)) / allowance.heads;
        self.unseen.set(window, theirs * (allowance.heads - 1));
        self.earlier_room.set(window, room);
        if let Some((spent, reserved)) = others {
            self.others_spent.set(window, spent);
            self.others_reserved.store(reserved, Relaxed);
        }
        let (spent, reserved) = self.own(window);
        // What a lone request has reserved beyond that is not there for others to use after it.
        self.base
            .set(window, (spent + reserved).min(most.max(spent)));
    }

    /// The others' reservations may end unheard, so they count as spent, which ends with the window.
    pub(super) fn lose_touch(&self, window: Window) {
        (self.others_spent).add(window, self.others_reserved.swap(0, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tenants::Period;

    #[test]
    fn a_head_that_joins_leaves_the_first_one_a_part() {
        let among = |heads| Allowance {
            tokens: 1_000_000,
            window: Period::Day.window(1_800_000_000),
            heads,
        };
        let cost = Cost {
            prompt: 100,
            completion: Some(100),
            answers: 1,
        };
        let budget = Budget::default();
        for heads in [1, 1, 2, 2, 3, 3] {
            budget.exchange(among(heads), None, true);
            assert_eq!(
                budget.reserve(among(heads), cost, false),
                Ok(200),
                "{heads}"
            );
        }
    }
}
