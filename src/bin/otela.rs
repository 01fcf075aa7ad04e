//! The `otela` command.

fn main() {}
