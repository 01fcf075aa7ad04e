//! A folder as a home and config folder: its files, and commands that run in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Process, assert_has, otela_in};

pub(crate) trait Home: AsRef<Path> {
    /// `otela` with the words of `line`, in which paths may be relative to this folder.
    fn otela(&self, line: &str) -> Command {
        let mut command = otela_in(self.as_ref(), line);
        command.current_dir(self);
        command
    }

    /// Runs a command that must succeed, and returns its trimmed output.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        Process::run(&mut self.otela(line)).trim().to_owned()
    }

    /// Runs a command that must fail with these words.
    #[track_caller]
    fn fails(&self, line: &str, words: &str) {
        assert_has(&Process::fail(&mut self.otela(line)), words);
    }

    fn file(&self, name: &str) -> PathBuf {
        self.as_ref().join(name)
    }

    /// Makes a private file, and its folder.
    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.file(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    fn mode(&self, name: &str) -> u32 {
        self.file(name).metadata().unwrap().permissions().mode() & 0o777
    }
}

impl Home for Path {}
impl Home for tempfile::TempDir {}
