//! What gets installed: help, completions, packages, and the files in `deploy/`.

mod containers;
pub(crate) mod files;
mod help;
pub(crate) mod https;
mod kubernetes;
mod packages;
mod two_heads;
mod units;

const OTELA: &str = env!("CARGO_BIN_EXE_otela");
const FLEET: &str = env!("CARGO_BIN_EXE_otela-fleet");
