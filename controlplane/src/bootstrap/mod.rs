//! Finding the first peers.

mod source;

pub use source::{BootstrapError, BootstrapSource};
