//! Shedding load while workers are missing.

use std::collections::BTreeMap;

/// Refuses a share of requests while fewer workers are available than expected.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Admission {
    /// Off, nothing is shed.
    pub enabled: bool,
    /// How many candidates a request should have. Zero sheds nothing.
    pub expected_workers: u32,
    /// Replaces `expected_workers` for requests that match one of these identity groups.
    pub expected_by_group: BTreeMap<String, u32>,
}

impl Admission {
    /// The probability of refusing a request that has `available` candidates in `group`.
    pub fn shed_probability(&self, group: &str, available: usize) -> f64 {
        if !self.enabled {
            return 0.0;
        }
        let expected = self.expected_by_group.get(group);
        let expected = f64::from(*expected.unwrap_or(&self.expected_workers));
        if expected == 0.0 {
            return 0.0;
        }
        (1.0 - available as f64 / expected).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sheds_the_missing_share_and_a_group_has_its_own_target() {
        let mut admission = Admission {
            enabled: true,
            expected_workers: 4,
            expected_by_group: [("model=small".to_owned(), 1)].into(),
        };
        assert_eq!(admission.shed_probability("model=big", 1), 0.75);
        assert_eq!(admission.shed_probability("model=big", 9), 0.0);
        assert_eq!(admission.shed_probability("model=small", 1), 0.0);
        admission.enabled = false;
        assert_eq!(admission.shed_probability("model=big", 1), 0.0);
    }
}
