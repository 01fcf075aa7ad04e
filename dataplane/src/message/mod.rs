//! Plain data that passes through the node, its readers, and the errors. Nothing here has a socket.

pub(crate) mod body;
mod completed;
pub(crate) mod events;
mod fault;
pub(crate) mod hints;
pub(crate) mod http;
pub(crate) mod marks;
mod members;
mod path;
mod pipe;
mod refusal;
mod request;
pub(crate) mod scan;
pub(crate) mod splice;
mod stored;
mod unasked;
pub(crate) mod watch;

pub(crate) use completed::{CLIENT_LEFT, Completed, Dispatched, Resumed};
pub(crate) use fault::{Blame, Denial, Fault, NoWorker, Retry};
pub(crate) use members::Members;
pub(crate) use path::{LLM, Subpath};
pub(crate) use pipe::{Caller, Piece, Pipe};
pub(crate) use refusal::{JSON, Refusal, Style};
pub(crate) use request::{Entry, Request};
pub(crate) use stored::{IdFinder, Made, ResponseKey, Tenant, is_generated_id, is_plain_id};
pub(crate) use unasked::UsageFilter;
