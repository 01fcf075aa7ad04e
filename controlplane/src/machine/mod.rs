//! What a node's record says about its machine: GPUs, memory and the SLURM job.

#[cfg(test)]
pub(crate) mod fuzz;
mod gpus;
mod meter;
mod smi;

use std::env;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::gpus::Gpu;
pub(crate) use self::meter::{Meter, Reading, Usage};

/// Memory is in MiB, and zero where it is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Hardware {
    gpus: Option<Vec<Gpu>>,
    host_memory: u64,
    host_memory_used: u64,
}

impl Hardware {
    pub(crate) fn is_unknown(&self) -> bool {
        self.host_memory == 0 && self.gpus.as_ref().is_none_or(Vec::is_empty)
    }

    /// Such as `4 × NVIDIA H100`.
    pub(crate) fn gpu_summary(&self) -> Option<String> {
        match self.gpus.as_deref()? {
            [] => None,
            [gpu] => Some(gpu.name.clone()),
            all @ [first, ..] => Some(match all.iter().all(|gpu| gpu.name == first.name) {
                true => format!("{} × {}", all.len(), first.name),
                false => format!("{} and {} more", first.name, all.len() - 1),
            }),
        }
    }

    pub(crate) async fn measure() -> Self {
        let gpus = gpus::usable(gpus::measure().await);
        let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let (host_memory, host_memory_used) = host_memory(&meminfo).unwrap_or_default();
        Self {
            gpus: Some(gpus).filter(|gpus| !gpus.is_empty()),
            host_memory,
            host_memory_used,
        }
    }
}

/// The job that the node runs in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct Slurm {
    pub(crate) job_id: String,
    pub(crate) cluster: String,
    partition: String,
    pub(crate) node: String,
}

impl Slurm {
    pub(crate) fn of_this_process() -> Option<Self> {
        let variable = |name| env::var(name).unwrap_or_default();
        let job = Self {
            job_id: variable("SLURM_JOB_ID"),
            cluster: variable("SLURM_CLUSTER_NAME"),
            partition: variable("SLURM_JOB_PARTITION"),
            node: variable("SLURMD_NODENAME"),
        };
        Some(job).filter(|job| !job.job_id.is_empty())
    }
}

/// Total and used, in MiB.
fn host_memory(meminfo: &str) -> Option<(u64, u64)> {
    let field = |name| Some(meter::field(meminfo, name)? >> 10);
    let total = field("MemTotal:")?;
    let available = field("MemAvailable:").unwrap_or(total);
    Some((total, total.saturating_sub(available)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_cache_does_not_count_as_used_memory() {
        let meminfo = "MemTotal:  8388608 kB\nMemFree:  1024 kB\nMemAvailable:  6291456 kB\n";
        assert_eq!(host_memory(meminfo), Some((8192, 2048)));
        assert_eq!(host_memory(""), None);
    }
}
