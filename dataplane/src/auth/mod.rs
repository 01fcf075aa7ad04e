//! Who may ask for what: keys, rates, access policies, and what an engine may be asked.

mod access;
mod address;
mod call;
mod config;
mod confine;
mod context;
mod cost;
mod inference;
mod keys;
mod principal;
mod rate;
mod refusals;
mod verified;
mod wallets;
mod withhold;

pub use access::AccessPolicy;
pub(crate) use address::client_ip;
pub(crate) use call::EngineCall;
pub use config::AuthConfig;
pub(crate) use confine::{check_fields, confine, refuse_private_model, refuse_response_name};
pub(crate) use context::{Auth, authenticate, body_limit, screen};
pub(crate) use cost::PromptSize;
pub use inference::EngineRoutes;
pub(crate) use inference::only_infers;
pub(crate) use keys::BackgroundLease;
pub(crate) use principal::{CacheScope, ClientId, Credential, Permission, Principal};
pub(crate) use rate::RateTable;
pub(crate) use wallets::{TRUSTED, admit_to_engine, admits_dispatcher, client_wallet};
