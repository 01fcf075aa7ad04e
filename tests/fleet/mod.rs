//! `otela-fleet` as its users run it. Many tests start a real SLURM cluster, which needs root and
//! what `.ci/install/fleet` installs.

mod accounts;
mod apply;
mod budgets;
mod declared;
mod desk;
mod files;
mod heads;
mod images;
mod jobs;
mod login;
mod mesh;
mod names;
mod plan;
mod preemption;
mod relays;
mod resume;
mod runtimes;
mod scale;
pub(crate) mod slurm;
mod stored;
mod watch;
mod why;
