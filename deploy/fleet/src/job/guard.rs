//! Keeps other accounts from an engine whose command names only a port.
//!
//! vLLM and llama.cpp take the job's key from the environment. But vLLM's key leaves routes such as
//! `/invocations` open, so it is moved to the job's socket, and SGLang takes a key only from its
//! arguments or a file. Each therefore gets a flag.

use crate::config::Cluster;

pub(super) const SOCKET: &str = "SERVICE_SOCKET";
pub(super) const KEY_FLAGS: &str = "SGLANG_KEY_FLAGS";

const VLLM: [&str; 2] = ["vllm serve", "vllm.entrypoints.openai.api_server"];
const SGLANG: [&str; 2] = ["sglang serve", "sglang.launch_server"];
/// An engine that one of these starts may not see the job's folder.
const LAUNCHERS: [&str; 7] = [
    "apptainer",
    "docker",
    "enroot",
    "podman",
    "singularity",
    "srun",
    "ssh",
];

/// The command as a job runs it.
pub(super) fn guarded(cluster: &Cluster, cmd: &str) -> String {
    let has_any = |parts: &[&str]| parts.iter().any(|part| cmd.contains(part));
    let is_nested = cmd.split_whitespace().any(|word| LAUNCHERS.contains(&word));
    // A second mention of the port is something else that expects the engine there.
    let suits_socket =
        cmd.matches("SERVICE_PORT").count() == 1 && !has_any(&["--uds", "multi-port"]);
    // SGLang takes only one --config.
    let suits_key = cluster.worker.makes_key() && !has_any(&["--config ", "--config=", KEY_FLAGS]);
    let (at, flags) = match (port_flag(cmd, VLLM), port_flag(cmd, SGLANG)) {
        _ if cluster.worker.is_unguarded || is_nested => return cmd.to_owned(),
        (Some(at), _) if suits_socket => (at, format!("--uds ${SOCKET}")),
        (_, Some(at)) if suits_key => (at, format!("${{{KEY_FLAGS}-}}")),
        _ => return cmd.to_owned(),
    };
    format!("{}{flags} {}", &cmd[..at], &cmd[at..])
}

/// What to tell the operator whose command for one of these engines could not be given its flag.
pub(super) fn doubt(cluster: &Cluster, cmd: &str) -> Option<&'static str> {
    let cmd = guarded(cluster, cmd);
    let runs = |programs: [&str; 2]| programs.iter().any(|program| cmd.contains(program));
    if cluster.worker.is_unguarded || cmd.contains(SOCKET) {
        None
    } else if runs(VLLM) {
        Some(
            "leaves vLLM on a port, where other accounts could use it, so its job will stop; give it `--uds $SERVICE_SOCKET`",
        )
    } else if runs(SGLANG) && cluster.worker.makes_key() && !cmd.contains(KEY_FLAGS) {
        Some(
            "leaves SGLang without a key, so other accounts could use it, and its job will stop; give it `$SGLANG_KEY_FLAGS`, \
             in place of any --config",
        )
    } else {
        None
    }
}

/// Where `--port $SERVICE_PORT` begins, if it is an argument of one of `programs`.
fn port_flag(cmd: &str, programs: [&str; 2]) -> Option<usize> {
    let start = programs.iter().find_map(|program| cmd.find(program))?;
    let (arguments, rest) = cmd[start..].split_once("--port")?;
    let is_one_command = !(arguments.replace("\\\n", " ")).contains(['\n', ';', '&', '|']);
    let value = rest.trim_start_matches([' ', '=', '"', '$', '{']);
    (is_one_command
        && arguments.ends_with(char::is_whitespace)
        && value.starts_with("SERVICE_PORT"))
    .then_some(start + arguments.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::cluster_with;

    const VLLM: &str = "vllm serve m --port $SERVICE_PORT";
    const SGLANG: &str = "python3 -m sglang.launch_server --port $SERVICE_PORT --tp 4";

    #[test]
    fn vllm_moves_to_the_socket_and_sglang_gets_the_key() {
        let (socket, key) = (
            "--uds $SERVICE_SOCKET --port",
            "${SGLANG_KEY_FLAGS-} --port",
        );
        for (cmd, flags) in [
            (VLLM, socket),
            (
                "cd /w && vllm serve m \\\n  --port=\"${SERVICE_PORT}\"",
                socket,
            ),
            (
                "python3 -m vllm.entrypoints.openai.api_server --port $SERVICE_PORT",
                socket,
            ),
            (SGLANG, key),
            (
                "echo $SERVICE_PORT; sglang serve m --port $SERVICE_PORT",
                key,
            ),
        ] {
            assert_eq!(
                guarded(&cluster_with(&[]), cmd),
                cmd.replace("--port", flags)
            );
        }
    }

    #[test]
    fn a_command_that_the_flag_could_break_stays_as_it_is() {
        for cmd in [
            "llama-server --port $SERVICE_PORT",
            "vllm serve m --uds $SERVICE_SOCKET --port $SERVICE_PORT",
            "vllm serve m & proxy --port $SERVICE_PORT",
            "vllm serve m --port 8000 --x $SERVICE_PORT",
            "vllm serve m --port $SERVICE_PORT & warm-up $SERVICE_PORT; wait",
            "podman run image vllm serve m --port $SERVICE_PORT",
            "sglang serve --config my.yaml --port $SERVICE_PORT",
            "sglang serve $SGLANG_KEY_FLAGS --port $SERVICE_PORT",
        ] {
            assert_eq!(guarded(&cluster_with(&[]), cmd), cmd);
        }
        for (cmd, is_doubted) in [
            (VLLM, false),
            (SGLANG, false),
            ("podman run image vllm serve m --port $SERVICE_PORT", true),
            ("sglang serve --config my.yaml --port $SERVICE_PORT", true),
        ] {
            assert_eq!(
                doubt(&cluster_with(&[]), cmd).is_some(),
                is_doubted,
                "{cmd}"
            );
        }
        let with = |line| cluster_with(&[("seed: text-seed", line)]);
        assert_eq!(guarded(&with("guard_engine: false"), VLLM), VLLM);
        assert_eq!(
            guarded(&with("settings: {Service: {api-key: k}}"), SGLANG),
            SGLANG
        );
    }
}
