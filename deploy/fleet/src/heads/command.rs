//! Runs the operator's `launch` and `repoint` commands.

use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// Returns the end of its standard output. Values reach it only as variables.
pub(super) fn run(
    script: &str,
    folder: &Path,
    variables: &[(&str, String)],
    timeout: Duration,
) -> io::Result<String> {
    // A pipe would stay open for as long as a head that the command leaves running.
    let mut output = tempfile::NamedTempFile::new()?;
    let mut child = Command::new("sh")
        .args(["-c", script])
        .current_dir(folder)
        .envs(variables.iter().cloned())
        .stdin(Stdio::null())
        .stdout(output.reopen()?)
        // Interrupting the watcher must not end that head either.
        .process_group(0)
        .spawn()?;
    let deadline = Instant::now() + timeout;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if Instant::now() >= deadline {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            let timeout = humantime::format_duration(timeout);
            return Err(io::Error::other(format!(
                "it did not end within {timeout}; it must start its work in the background"
            )));
        }
        std::thread::sleep(Duration::from_millis(50));
    };
    if !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    let length = output.as_file().metadata()?.len();
    output.seek(io::SeekFrom::Start(length.saturating_sub(MAX_OUTPUT_BYTES)))?;
    let mut bytes = Vec::new();
    output.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_output_or_says_why_not() {
        let run = |script, millis| {
            let variables = [("SEED", "$(a) 'b'".to_owned())];
            run(
                script,
                Path::new("/"),
                &variables,
                Duration::from_millis(millis),
            )
        };
        assert_eq!(run("echo \"$SEED\" $PWD", 60_000).unwrap(), "$(a) 'b' /\n");
        assert_eq!(
            run("exit 3", 60_000).unwrap_err().to_string(),
            "exit status: 3"
        );
        assert!(
            run("sleep 600", 50)
                .unwrap_err()
                .to_string()
                .contains("within 50ms")
        );
    }
}
