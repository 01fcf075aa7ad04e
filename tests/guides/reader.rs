//! Follows a guide as a reader does, with one shell and a fresh home folder on each machine.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use super::output::is_as_shown;
use super::script::{Step, steps};
use crate::support::{PATIENCE, wait_until_within, write_script};

pub(super) const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
/// The longest command is a build.
const LONGEST_COMMAND: Duration = Duration::from_secs(900);

pub(super) struct Reader {
    shells: BTreeMap<String, Child>,
    /// It holds `bin`, and a home folder for each machine.
    dir: TempDir,
}

impl Reader {
    pub(super) fn new() -> Self {
        let reader = Self {
            shells: BTreeMap::new(),
            dir: TempDir::new().unwrap(),
        };
        // The machines share one disk, so `MACHINE:PATH` is a path below that machine's home.
        let scp = r#"for word; do
                [[ $word == *:* ]] && word=$HOME/../home-${word%%[.:]*}/${word#*:}
                words+=("$word")
            done
            exec cp "${words[@]}""#;
        reader.add_script("scp", scp);
        reader.add_program(Path::new(env!("CARGO_BIN_EXE_otela")));
        reader.add_program(Path::new(env!("CARGO_BIN_EXE_otela-fleet")));
        reader
    }

    /// Puts a script on every machine's PATH.
    pub(super) fn add_script(&self, name: &str, body: &str) {
        write_script(&self.dir.path().join("bin").join(name), body);
    }

    pub(super) fn add_program(&self, path: &Path) {
        let bin = self.dir.path().join("bin");
        symlink(path, bin.join(path.file_name().unwrap())).unwrap();
    }

    pub(super) fn home(&self, machine: &str) -> PathBuf {
        self.dir.path().join(format!("home-{machine}"))
    }

    /// Opens the shell of the prompt `machine$`, in this thread's network. It has mounts of its own,
    /// and all that it starts ends with it.
    pub(super) fn log_in(&mut self, machine: &str) {
        let (home, bin) = (self.home(machine), self.dir.path().join("bin"));
        fs::create_dir_all(&home).unwrap();
        let mut shell = Command::new("unshare");
        shell.args("--pid --fork --kill-child --mount-proc --ipc bash".split(' '));
        shell.env_clear().env("HOME", &home).current_dir(home);
        shell.env("PATH", format!("{}:/usr/bin:/usr/sbin", bin.display()));
        shell.stdin(Stdio::piped()).stderr(Stdio::null());
        self.shells.insert(machine.into(), shell.spawn().unwrap());
    }

    /// Gives a machine what the guide says that the reader already has.
    pub(super) fn prepare(&mut self, machine: &str, command: &str) {
        let (succeeded, printed) = self.run(machine, command);
        assert!(succeeded, "{command} failed:\n{printed}");
    }

    /// From now on, this machine's changes to `folder` are its own, and end with it.
    pub(super) fn keep_changes_private(&mut self, machine: &str, folder: &str) {
        let overlay = format!(
            "(at={} && layer=$(mktemp -d -p ~ .layer.XXXX) && mount -t tmpfs tmpfs $layer &&
              mkdir $layer/{{upper,work}} &&
              mount -t overlay overlay -o \"lowerdir=$at,upperdir=$layer/upper,workdir=$layer/work\" \"$at\")",
            shell_words::quote(folder)
        );
        self.prepare(machine, &overlay);
    }

    /// Runs every command of `docs/guides/NAME.md`, and checks what each prints.
    pub(super) fn follow(&mut self, name: &str) {
        let path = format!("{REPOSITORY}/docs/guides/{name}.md");
        let steps = steps(&fs::read_to_string(&path).unwrap());
        assert!(!steps.is_empty());
        for step in steps {
            println!("{path}:{}: {}$ {}", step.line, step.machine, step.command);
            let deadline = std::time::Instant::now() + PATIENCE;
            while let Err(printed) = self.attempt(&step) {
                assert!(
                    step.repeats && std::time::Instant::now() < deadline,
                    "{path}:{} shows:\n{}\nThe command {printed}",
                    step.line,
                    step.shown
                );
                std::thread::sleep(Duration::from_millis(300));
            }
        }
    }

    fn attempt(&mut self, step: &Step) -> Result<(), String> {
        let (succeeded, printed) = self.run(&step.machine, &step.command);
        if succeeded && is_as_shown(&step.shown, &printed, step.figures_vary) {
            print!("{printed}");
            return Ok(());
        }
        let outcome = if succeeded { "succeeded" } else { "failed" };
        Err(format!("{outcome}, and printed:\n{printed}"))
    }

    /// Whether the command succeeded, and both of its output streams.
    fn run(&mut self, machine: &str, command: &str) -> (bool, String) {
        let files = TempDir::new_in(self.dir.path()).unwrap();
        let [script, output, status] =
            ["script", "output", "status"].map(|it| files.path().join(it));
        fs::write(&script, command).unwrap();
        let shell = self.shells.get_mut(machine).expect("an unknown prompt");
        let line = format!("source {script:?} >{output:?} 2>&1 </dev/null; echo $? >{status:?}");
        writeln!(shell.stdin.as_ref().unwrap(), "{line}").unwrap();
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        wait_until_within(LONGEST_COMMAND, command, || {
            assert_eq!(shell.try_wait().unwrap(), None, "the shell has ended");
            read(&status).ends_with('\n')
        });
        // Bash reports a killed job during whichever command comes next.
        let is_about_a_job = |line: &str| line.contains(": line ") && line.contains(" Killed ");
        let output = read(&output);
        let lines = output.split_inclusive('\n');
        let printed = lines.filter(|it| !is_about_a_job(it)).collect();
        (read(&status) == "0\n", printed)
    }
}

impl Drop for Reader {
    /// After a failure, it prints the end of each `*.log` that the guide has made.
    fn drop(&mut self) {
        for machine in Vec::from_iter(self.shells.keys().cloned()) {
            let mut shell = self.shells.remove(&machine).unwrap();
            let _ = shell.kill();
            let _ = shell.wait();
            if std::thread::panicking() {
                let mut tail = Command::new("sh");
                let tail = tail.args(["-c", "tail -v -n 20 *.log"]);
                let logs = tail.current_dir(self.home(&machine)).output().unwrap();
                eprintln!(
                    "--- {machine} ---\n{}",
                    String::from_utf8_lossy(&logs.stdout)
                );
            }
        }
    }
}
