//! The mesh, as the data plane sees it.

mod distance;
mod heads;
mod joining;
mod links;
mod lists;
mod relays;
mod services;
