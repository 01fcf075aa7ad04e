//! The operator's API, called as the data plane calls it.

mod authority;
mod observing;
mod own;
mod registering;
mod routing;
