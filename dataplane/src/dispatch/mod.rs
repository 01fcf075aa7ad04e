//! A head's side of a request: which workers get it, and when.

pub(crate) mod machine;
#[cfg(test)]
mod simulation;
