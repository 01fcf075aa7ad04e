//! Lists GPUs with the vendors' own programs, which every GPU machine has.

use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

/// Without persistence mode, `nvidia-smi` takes seconds for each GPU.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
pub(super) const MAX_GPUS: usize = 64;

/// Memory is in MiB, and zero where the driver does not tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Gpu {
    pub(super) name: String,
    total_memory: u64,
    used_memory: u64,
}

pub(super) async fn detect() -> Vec<Gpu> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let query = "--query-gpu=name,memory.total,memory.used --format=csv,noheader,nounits";
    let output = run("nvidia-smi", query).await;
    let mut gpus = nvidia(&output, &variable("CUDA_VISIBLE_DEVICES"));
    if gpus.is_empty() {
        let output = run("rocm-smi", "--showproductname --showmeminfo vram --csv").await;
        gpus = amd(&output, &variable("ROCR_VISIBLE_DEVICES"));
    }
    gpus.truncate(MAX_GPUS);
    gpus
}

/// The exit status is not asked: one faulty GPU fails the program, which still lists the others.
pub(super) async fn run(program: &str, arguments: &str) -> String {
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

pub(super) fn nvidia(output: &str, visible: &str) -> Vec<Gpu> {
    // Shared memory reads `[N/A]`, and a partitioned GPU's `[Insufficient Permissions]`.
    let mebibytes = |text: &str| text.parse().ok().or(text.starts_with('[').then_some(0));
    let rows = output.lines().filter_map(|line| {
        let mut fields = line.rsplitn(3, ',').map(str::trim);
        Some(Gpu {
            used_memory: mebibytes(fields.next()?)?,
            total_memory: mebibytes(fields.next()?)?,
            name: fields.next()?.to_owned(),
        })
    });
    let mut gpus = only_visible(rows.collect(), visible);
    gpus.retain(|gpu| is_name(&gpu.name));
    gpus
}

pub(super) fn amd(output: &str, visible: &str) -> Vec<Gpu> {
    // Warnings may come before the table.
    let mut lines = output.lines().skip_while(|it| !it.starts_with("device,"));
    let header = lines.next().unwrap_or_default();
    let rows = lines.filter(|it| it.starts_with("card")).map(|line| {
        let field = |column: &str| {
            let mut fields = header.split(',').zip(line.split(','));
            let found = fields.find(|(name, _)| name.trim().eq_ignore_ascii_case(column));
            found.map_or("", |(_, value)| value.trim())
        };
        let mebibytes = |column| field(column).parse().map_or(0, |bytes: u64| bytes >> 20);
        let names = [field("Card series"), field("Card model"), "AMD GPU"];
        Gpu {
            name: names.into_iter().filter(|it| is_name(it)).take(1).collect(),
            total_memory: mebibytes("VRAM Total Memory (B)"),
            used_memory: mebibytes("VRAM Total Used Memory (B)"),
        }
    });
    let dies = only_visible(rows.collect(), visible);
    // A multi-chip module shows each of its two dies as a card.
    let is_module = dies.first().is_some_and(|die| die.name.contains("MCM"));
    let cards = dies.chunks(if is_module { 2 } else { 1 }).map(|dies| Gpu {
        name: dies[0].name.clone(),
        total_memory: dies.iter().map(|die| die.total_memory).sum(),
        used_memory: dies.iter().map(|die| die.used_memory).sum(),
    });
    cards.collect()
}

/// The programs list every GPU that they can open, also those of other jobs on the machine.
/// Anything but a list of valid indices leaves them all.
pub(super) fn only_visible<T: Clone>(gpus: Vec<T>, visible: &str) -> Vec<T> {
    let named = |index: &str| gpus.get(index.trim().parse::<usize>().ok()?).cloned();
    let chosen: Option<_> = visible.split(',').map(named).collect();
    chosen.unwrap_or(gpus)
}

pub(super) fn is_name(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    !text.is_empty() && !text.contains("unknown") && !text.contains("n/a")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(gpus: Vec<Gpu>) -> Vec<String> {
        let show = |gpu: Gpu| format!("{} {}/{}", gpu.name, gpu.used_memory, gpu.total_memory);
        gpus.into_iter().map(show).collect()
    }

    #[test]
    fn nvidia_rows_survive_faulty_neighbours_and_unreadable_memory() {
        let output = "NVIDIA A100-SXM4-40GB, 40960, 35120\r\n\
            [Unknown Error], [Unknown Error], [Unknown Error]\n\
            NVIDIA GB10, [N/A], [N/A]\n\
            Failed, for one reason, or another\n";
        let all = ["NVIDIA A100-SXM4-40GB 35120/40960", "NVIDIA GB10 0/0"];
        for visible in ["", "0,2", "7", "GPU-0123abcd"] {
            assert_eq!(shown(nvidia(output, visible)), all, "{visible}");
        }
        assert_eq!(shown(nvidia(output, "2")), all[1..]);
        assert_eq!(nvidia("No devices were found\n", ""), []);
    }

    #[test]
    fn amd_columns_are_found_by_name_and_the_dies_of_a_module_are_summed() {
        let recent = "WARNING: a device is in a low-power state\n\n\
            device,VRAM Total Memory (B),VRAM Total Used Memory (B),Card Series,Card Model\n\
            card0,4294967296,1048576,AMD Instinct MI300X,0x74a1\n\
            card1,2147483648,N/A,N/A,0x744c\n\n";
        let both = ["AMD Instinct MI300X 1/4096", "0x744c 0/2048"];
        assert_eq!(shown(amd(recent, "")), both);

        let die = "card0,MI200 (MCM) OAM,2097152,1073741824\n";
        let header = "device,Card series,VRAM Total Used Memory (B),VRAM Total Memory (B)\n";
        let modules = header.to_owned() + &die.repeat(4);
        assert_eq!(shown(amd(&modules, "")), ["MI200 (MCM) OAM 4/2048"; 2]);
        assert_eq!(shown(amd(&modules, "3")), ["MI200 (MCM) OAM 2/1024"]);
        assert_eq!(amd("Driver not initialized\n", ""), []);
    }
}
