//! The bash that runs on clusters. Values are never spliced into it.

pub(crate) const COMMON: &str = include_str!("common.sh");
pub(crate) const LOGIN: &str = include_str!("login.sh");
pub(crate) const JOB: &str = include_str!("job.sh");
pub(crate) const GUARD: &str = include_str!("guard.sh");
pub(crate) const APPTAINER: &str = include_str!("apptainer.sh");
pub(crate) const ENROOT: &str = include_str!("enroot.sh");
pub(crate) const NO_CONTAINER: &str = include_str!("none.sh");
pub(crate) const TUNNEL: &str = include_str!("tunnel.sh");

/// A script without its first line, which excuses it from defining the variables that it reads.
pub(crate) fn body(script: &str) -> &str {
    script.split_once('\n').unwrap_or_default().1.trim()
}
