//! Lists GPUs with the vendors' own programs, which every GPU machine has.

use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use utoipa::ToSchema;

use super::smi::{self, Device};

/// Without persistence mode, `nvidia-smi` takes seconds for each GPU.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_DEVICES: usize = 64;
/// In the names of AMD's modules of two dies, by the driver's version.
const TWO_DIES: [&str; 2] = ["MCM", "MI250"];

/// As a record has it. Memory is in MiB, and zero where the driver does not tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(super) struct Gpu {
    pub(super) name: String,
    total_memory: u64,
    used_memory: u64,
}

/// The devices that this process's job may use, as they are just now.
pub(super) async fn measure() -> Vec<Device> {
    let variable = |name: &str| std::env::var(name).ok();
    let mut devices = smi::nvidia(&run("nvidia-smi", smi::NVIDIA_QUERY).await, variable);
    if let Some(visible) = variable("CUDA_VISIBLE_DEVICES").filter(|it| it.contains("MIG-")) {
        devices.extend(smi::slices(&run("nvidia-smi", "-L").await, &visible));
    }
    if devices.is_empty() {
        devices = smi::amd(&run("rocm-smi", smi::AMD_QUERY).await, variable);
    }
    if devices.is_empty() {
        let names = run("amd-smi", smi::AMD_SMI_NAMES).await;
        let figures = run("amd-smi", smi::AMD_SMI_FIGURES).await;
        devices = smi::amd_smi(&names, &figures, variable);
    }
    devices.truncate(MAX_DEVICES);
    devices
}

/// The exit status is not asked: one faulty GPU fails the program, which may still list the others.
async fn run(program: &str, arguments: &str) -> String {
    let mut output = Vec::new();
    let read = async {
        let mut child = Command::new(program)
            .args(arguments.split(' '))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .ok()?;
        let mut stdout = child.stdout.take()?.take(MAX_OUTPUT_BYTES);
        stdout.read_to_end(&mut output).await.ok()
    };
    if tokio::time::timeout(PATIENCE, read).await.is_err() {
        tracing::warn!("{program} did not answer within {PATIENCE:?}; its GPUs may not be listed");
    }
    String::from_utf8_lossy(&output).into_owned()
}

/// Leaves out the faulty devices, and joins the dies of each module.
pub(super) fn usable(mut devices: Vec<Device>) -> Vec<Gpu> {
    devices.retain(|device| smi::is_name(&device.name));
    devices.sort_by_key(|device| device.index);
    let is_die = |device: &Device| TWO_DIES.iter().any(|mark| device.name.contains(mark));
    let modules = devices.chunk_by(|a, b| is_die(a) && is_die(b) && a.index / 2 == b.index / 2);
    let gpus = modules.map(|dies| {
        let sum = |of: fn(&Device) -> _| dies.iter().filter_map(of).fold(0, u64::saturating_add);
        Gpu {
            name: dies[0].name.clone(),
            total_memory: sum(|die| die.memory_total),
            used_memory: sum(|die| die.memory_usage),
        }
    });
    gpus.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(devices: Vec<Device>) -> Vec<String> {
        let show = |gpu: Gpu| format!("{} {}/{}", gpu.name, gpu.used_memory, gpu.total_memory);
        usable(devices).into_iter().map(show).collect()
    }

    #[test]
    fn a_faulty_gpu_is_left_out_and_unreadable_memory_is_zero() {
        let output = "0, GPU-a, 50, 9, 35120, 40960, NVIDIA A100-SXM4-40GB\n\
            1, GPU-b, [N/A], [N/A], [N/A], [N/A], [GPU is lost]\n\
            2, GPU-c, 40, 0, [N/A], [N/A], NVIDIA GB10\n";
        let expected = ["NVIDIA A100-SXM4-40GB 35120/40960", "NVIDIA GB10 0/0"];
        assert_eq!(shown(smi::nvidia(output, |_| None)), expected);
    }

    #[test]
    fn the_dies_of_a_module_are_summed_under_any_of_its_names() {
        let memory = |name: &str, visible: &str| {
            let header = "device,Card series,VRAM Total Used Memory (B),VRAM Total Memory (B)\n";
            let rows = [0, 1, 2, 3].map(|index| format!("card{index},{name},2097152,1073741824\n"));
            let variable = |name: &str| name.starts_with("ROCR").then(|| visible.to_owned());
            let gpus = shown(smi::amd(&(header.to_owned() + &rows.concat()), variable));
            gpus.concat().replace(name, "")
        };
        for name in [
            "AMD INSTINCT MI200 (MCM) OAM",
            "Aldebaran/MI200 [Instinct MI250X/MI250]",
        ] {
            assert_eq!(memory(name, "0,2,1,3"), " 4/2048 4/2048");
            assert_eq!(memory(name, "1,2"), " 2/1024 2/1024");
        }
        let single = "Aldebaran/MI200 [Instinct MI210]";
        assert_eq!(memory(single, "0,1"), " 2/1024 2/1024");
    }
}
