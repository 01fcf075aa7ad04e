//! What was used: summed by the hour, and rolled up by the day and the month as it is written.

mod report;
mod write;

pub(crate) use otela_common::tenants::Counts;

pub(crate) use self::report::Question;
pub(super) use self::report::spent_since;
pub use self::report::{Dimension, UsageRow};
pub(super) use self::write::{ADD, Batch, Sums, Whose, seal, sent};
