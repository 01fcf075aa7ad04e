//! The fuzzer's check of what `nvidia-smi` and `rocm-smi` print.

use super::{gpu_load, gpus};

/// The first line says which devices are visible. Returns whether a GPU was found.
pub(crate) fn gpus(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (visible, output) = text.split_once('\n').unwrap_or(("", &text));
    let found = [gpus::nvidia(output, visible), gpus::amd(output, visible)].concat();
    assert!(found.iter().all(|gpu| gpus::is_name(&gpu.name)));
    for loads in [gpu_load::nvidia(output), gpu_load::amd(output)] {
        assert!(loads.len() <= output.lines().count());
    }
    !found.is_empty()
}
