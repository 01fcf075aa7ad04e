//! Answers a request that has been admitted: the URL table says where it goes, and its reply is
//! delivered and recorded.

mod access_log;
mod answer;
mod background;
mod context;
mod deliver;
mod journal;
mod keep_alive;
mod meter;
mod models;
mod style;
mod table;
#[cfg(test)]
mod tests;
mod trace;
mod usage;

pub(crate) use access_log::AccessLog;
pub(crate) use answer::{refuse, respond};
pub(crate) use context::{Assignment, Incoming, Server};
pub(crate) use deliver::{Delivery, deliver};
pub(crate) use keep_alive::KeptAlive;
pub(crate) use style::unread_error_style;
pub(crate) use table::{Route, permission_for};
pub(crate) use usage::UsageLog;
