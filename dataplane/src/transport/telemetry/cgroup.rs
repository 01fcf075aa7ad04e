//! The cgroup that the programs attach to. They run for every socket in it, and in those below it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{fmt, process};

const PREFIX: &str = "otela-telemetry-";
/// Written to a `cgroup.procs`, it moves the writer there with all its threads.
const MYSELF: &[u8] = b"0";
/// Another node that starts just then can remove a new cgroup while it is still empty.
const ATTEMPTS: u32 = 4;

pub(super) struct Cgroup {
    path: PathBuf,
    /// If this node made it: the `cgroup.procs` of the one that it came from.
    way_back: Option<Arc<File>>,
}

impl Cgroup {
    pub(super) fn current() -> Result<Self, String> {
        let read = |path| read(Path::new(path));
        let path = locate(&read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?);
        Ok(Self {
            path: path.ok_or("this node's cgroup is in no mounted cgroup2 file system")?,
            way_back: None,
        })
    }

    pub(super) fn open(&self) -> Result<File, String> {
        File::open(&self.path).map_err(|error| format!("{self} cannot be opened: {error}"))
    }

    pub(super) fn is_ours_alone(&self) -> Result<bool, String> {
        let own_id = process::id().to_string();
        let is_empty = |child: PathBuf| {
            read(&child.join("cgroup.events")).is_ok_and(|events| events.contains("populated 0"))
        };
        let members = read(&self.path.join("cgroup.procs"))?;
        Ok(members.lines().eq([own_id]) && self.children().all(is_empty))
    }

    /// Limits that were set on this cgroup go on applying to the child.
    pub(super) fn move_into_child(self) -> Result<Self, String> {
        self.remove_leftovers();
        let mut made = self.try_child();
        for _ in 1..ATTEMPTS {
            made = made.or_else(|_| self.try_child());
        }
        made.map_err(|error| {
            format!(
                "this node shares {self} and cannot make a cgroup of its own there: {error}. \
                 Run it as a systemd service, with Delegate=yes if it has a subprocess"
            )
        })
    }

    fn try_child(&self) -> io::Result<Self> {
        let members = |cgroup: &Path| {
            File::options()
                .write(true)
                .open(cgroup.join("cgroup.procs"))
        };
        let way_back = Some(Arc::new(members(&self.path)?));
        // Not the process ID, which nodes in different containers can share.
        let path = (self.path).join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
        fs::create_dir(&path)?;
        let child = Self { path, way_back };
        members(&child.path)?.write_all(MYSELF)?;
        Ok(child)
    }

    /// A node that is killed leaves its cgroup empty. The kernel removes none that is in use.
    fn remove_leftovers(&self) {
        for child in self.children() {
            let name = child.file_name().and_then(|name| name.to_str());
            if name.is_some_and(|name| name.starts_with(PREFIX)) {
                let _ = fs::remove_dir(child);
            }
        }
    }

    fn children(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|it| it.is_dir())
    }

    #[allow(unsafe_code)]
    pub(super) fn keep_out(&self, command: &mut Command) {
        if let Some(way_back) = self.way_back.clone() {
            // SAFETY: between fork and exec it makes one `write` call, with no lock or allocation.
            unsafe { command.pre_exec(move || (&*way_back).write_all(MYSELF)) };
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Some(way_back) = &self.way_back {
            // After a failure it is left to the next start.
            let _ = (&**way_back).write_all(MYSELF);
            let _ = fs::remove_dir(&self.path);
        }
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = fs::read(path).map_err(|e| format!("{} cannot be read: {e}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The folder of a process's cgroup. A container may have only a part of the tree mounted.
pub(super) fn locate(memberships: &str, mountinfo: &str) -> Option<PathBuf> {
    let own = memberships.lines().find_map(|it| it.strip_prefix("0::"))?;
    let unescape = |field: &str| field.replace("\\040", " ").replace("\\134", "\\");
    // A later mount hides an earlier one at the same place.
    mountinfo.lines().rev().find_map(|line| {
        let mut fields = line.split_once(" - cgroup2 ")?.0.split(' ').skip(3);
        let (root, mount_point) = (unescape(fields.next()?), unescape(fields.next()?));
        let below = Path::new(own).strip_prefix(root).ok()?;
        (!below.starts_with("..")).then(|| Path::new(&mount_point).join(below))
    })
}
