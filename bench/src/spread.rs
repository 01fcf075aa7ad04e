//! What a few rounds of one measurement say together.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_number_lies_between_the_middle_two() {
        let Spread { median, min, max } = Spread::of([9.0, 1.0, 4.0, 2.0]).unwrap();
        assert_eq!([median, min, max], [3.0, 1.0, 9.0]);
        assert_eq!(Spread::of([]), None);
    }
}
