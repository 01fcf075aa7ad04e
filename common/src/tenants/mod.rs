//! The keys, teams and model rules that a head serves by, and what each has used.
//!
//! The control plane writes them, and requests read them without a lock. [`Tenants`] is made before
//! either plane starts, and each is given a clone. Usage and the figures that heads exchange travel
//! the other way.

mod account;
mod budget;
mod cache_owner;
mod directory;
mod key;
mod models;
mod period;
mod sharing;
mod terms;
#[cfg(test)]
mod tests;
mod usage;

pub use account::{Account, Excess, Left};
pub use budget::Cost;
pub use cache_owner::CacheOwner;
pub use directory::Tenants;
pub use key::{Key, Team};
pub use models::Models;
pub use period::{Period, Window};
pub use sharing::{HeadCount, Tally};
pub use terms::{
    KEY_PREFIX, KeyTerms, Limits, ModelTerms, Quota, RateLimit, Secret, Target, TeamTerms,
    TokenBudget,
};
pub use usage::{Counts, UsageRecord};
