//! What each API offers for continuing an answer from its middle.
//!
//! A worker's probe and a head's further legs write their requests and read their events with the
//! same code, so a probe that passes has tried what a head will do.

mod abilities;
mod reading;
mod request;
mod tally;
#[cfg(test)]
mod tests;

pub use crate::resuming::{Interruption, Obstacle};
pub use abilities::Abilities;
pub use reading::{Kind, Openers, Reading};
pub use request::{Resumable, Said};
pub use tally::{LIMITS, TOKENIZE_PATH, Tally};
