//! What otela's two planes share. It depends on no async runtime.
//!
//! The control plane describes the mesh as a [`View`]. [`ControlSide::publish`] indexes it into a
//! [`Snapshot`] and swaps that in; the data plane reads it through [`DataSide`] without a lock.
//! Counters ([`PeerLoad`], [`ServiceStats`]) and sockets ([`Call`], [`Handover`]) travel back.

mod accounts;
mod admission;
pub mod api;
pub mod blocks;
mod bridge;
mod clock;
mod counters;
mod demand;
pub mod dialect;
mod expected;
mod files;
mod group;
mod hash;
mod health;
mod index;
mod intake;
mod load;
mod networks;
mod observer;
mod origins;
mod pasted;
mod peer_names;
mod rank;
mod recent;
mod resuming;
pub mod scalars;
mod secret;
mod snapshot;
pub mod spreadsheet;
mod stats;
mod telemetry;
pub mod tenants;
pub mod terminal;
mod text;
mod token;
mod trace;
mod view;
mod withdrawn;
pub mod yaml;

pub use accounts::Accounts;
pub use admission::Admission;
pub use bridge::{Call, ControlSide, DataSide, Handover, Inbox, Origin, Ticket, bridge};
pub use clock::{SECOND, span, ticks};
pub use counters::NodeCounters;
pub use demand::{Demand, GroupDemand, GroupLoad, Unserved};
pub use expected::Expected;
pub use files::{expand_tilde, file_limit, raise_file_limit, read_up_to};
pub use group::{IdentityGroup, MAX_GROUP_BYTES, Tier, is_service_name};
pub use hash::{short_digest, stable_hash, stir};
pub use health::Health;
pub use intake::{Intake, Rates};
pub use libp2p_identity::{Keypair, PeerId};
pub use load::{Following, PeerLoad, Report};
pub use networks::{Networks, client_of};
pub use observer::{Carrier, Observed, Observer, Sighting};
pub use origins::{FOREIGN_ORIGIN, Origins};
pub use pasted::is_unexpanded;
pub use peer_names::{NamedPeer, PeerNames, Unresolved, is_whole_peer_id};
pub use rank::{ASSUMED_PREFILL_SPEED, MAX_RANKS, RankLoad, RankReport};
pub use recent::{RecentCount, RecentMean};
pub use secret::{MAX_MESH_SECRETS, SHORTEST_RANDOM_SEED, parse_mesh_secrets};
pub use snapshot::{Candidate, Engine, KeyPools, Peer, Pool, Service, Snapshot};
pub use stats::{
    DURATION_BUCKETS, Distribution, Event, RetryOutcome, ServiceStats, ServiceTotals, Starts,
    StatsShard, Usage,
};
pub use telemetry::{
    PeerTelemetry, QuicTraffic, RTT_BUCKETS_MICROS, RttHistogram, Telemetry, TelemetrySource,
};
pub use text::decode_text;
pub use token::{TokenCheck, Verdict};
pub use trace::{Decision, Detours, Trace};
pub use view::{
    Endpoint, EngineSigns, HedgeAfter, LocalService, Offer, PeerView, Plugin, Reach, Routing, View,
};
pub use withdrawn::Withdrawn;
