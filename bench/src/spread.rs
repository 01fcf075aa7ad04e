//! What a few rounds of one measurement say together.

use serde::Serialize;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Spread {
    pub(crate) fn of(rounds: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted = Vec::from_iter(rounds);
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        Some(Self {
            median: sorted[last / 2].midpoint(sorted[sorted.len() / 2]),
            min: sorted[0],
            max: sorted[last],
        })
    }
}
