//! An operator's commands: naming workers, reaching heads, and starting nodes as people do.

mod names;
mod reaching;
mod starting;
