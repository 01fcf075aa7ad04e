//! The fuzzer's check of what `nvidia-smi`, `rocm-smi` and `amd-smi` print.

use super::{gpus, smi};

/// The first line, unless it is empty, says which devices are visible. Returns whether a GPU was found.
pub(crate) fn gpus(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (visible, output) = text.split_once('\n').unwrap_or(("", &text));
    let variable = |_: &str| Some(visible.to_owned()).filter(|it| !it.is_empty());
    let listed = [smi::nvidia(output, variable), smi::amd(output, variable)];
    assert!(listed.iter().all(|it| it.len() <= output.lines().count()));
    let others = [
        smi::slices(output, visible),
        smi::amd_smi(output, output, variable),
    ];
    let found = Vec::from_iter(listed.into_iter().chain(others).flat_map(gpus::usable));
    assert!(found.iter().all(|gpu| smi::is_name(&gpu.name)));
    !found.is_empty()
}
