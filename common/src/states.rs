//! The states in which the overview shows a node.

/// As the API spells them, the most urgent first.
pub const NODE_STATES: [&str; 8] = [
    "ejected",
    "lossy",
    "no engine",
    "drained",
    "full",
    "serving",
    "up",
    "listed",
];
