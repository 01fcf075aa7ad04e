//! The environment definition file (EDF) that `srun --environment` reads at CSCS.
//!
//! Its reader expands `${NAME}` itself. It holds no value from `env_from_host`.

use crate::config::{Cluster, NCCL_VARIANT, Runtime};
use crate::shell::RemoteText;

pub(crate) fn render_edf(cluster: &Cluster, image: &RemoteText) -> String {
    let container = &cluster.container;
    let mut lines = vec![
        format!("# Written by otela-fleet for cluster {}.", cluster.name),
        format!("image = {}", string(image)),
        "entrypoint = false".into(),
    ];
    // A folder that the container lacks would fail the job.
    if container.mounts.iter().any(is_on_home) {
        lines.push("workdir = \"${HOME}\"".into());
    }
    lines.push("mounts = [".into());
    let cache = container.hf_cache.iter().map(RemoteText::mounted_in_place);
    let mounts = container.mounts.iter().cloned().chain(cache);
    lines.extend(mounts.map(|mount| format!("    {},", string(&mount))));
    // Jobs share this file, so it names the parent of their folders, which every node has.
    lines.push("    \"/tmp:/run/otela-tmp\",".into());
    lines.push("]\n\n[env]".into());
    // The image's own value would win over an inherited one.
    if let Some(path) = &container.hf_cache
        && container.env.iter().all(|(name, _)| name != "HF_HOME")
    {
        lines.push(format!("HF_HOME = {}", string(path)));
    }
    let env = container.env.iter();
    lines.extend(env.map(|(name, value)| format!("{name} = {}", string(value))));
    lines.push("\n[annotations]".into());
    lines.push("com.hooks.aws_ofi_nccl.enabled = \"true\"".into());
    let variant = match &container.runtime {
        Runtime::Enroot {
            nccl_variant: Some(variant),
            ..
        } => variant,
        _ => NCCL_VARIANT,
    };
    lines.push(format!("com.hooks.aws_ofi_nccl.variant = \"{variant}\"\n"));
    lines.join("\n")
}

fn is_on_home(mount: &RemoteText) -> bool {
    let mount = mount.with_doubled_dollars();
    (mount.split(':').nth(1)).is_some_and(|place| place.trim_end_matches('/') == "${HOME}")
}

/// JSON's escapes are all TOML's too, and TOML also wants DEL escaped.
fn string(text: &RemoteText) -> String {
    let json = serde_json::Value::from(text.with_doubled_dollars());
    json.to_string().replace('\u{7f}', r"\u007f")
}
