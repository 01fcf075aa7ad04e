//! Counts another process's system calls and allocations with the kernel's performance events.
//! Both need root, or CAP_PERFMON and CAP_SYS_ADMIN.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::FromRawFd;

use nix::libc;

const TRACEPOINT: u32 = 2;
const CLOSE_ON_EXEC: libc::c_ulong = 8;
const ALLOCATORS: [&CStr; 4] = [c"malloc", c"calloc", c"realloc", c"posix_memalign"];

/// The start of the kernel's `perf_event_attr`, up to its second published size.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    unused: [u64; 5],
    probe_path: u64,
    probe_offset: u64,
}

/// Counts from its creation, over the threads that the process had then.
pub(crate) struct Counter(Vec<File>);

impl Counter {
    pub(crate) fn system_calls(pid: u32) -> io::Result<Self> {
        let config = read_number("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id")?.into();
        Self::open(
            pid,
            [Attributes {
                kind: TRACEPOINT,
                config,
                ..Attributes::default()
            }],
        )
    }

    /// Calls to the C library's allocator. A program's own pools, or an allocator linked into it, are not seen.
    pub(crate) fn allocations(pid: u32) -> io::Result<Self> {
        let kind = read_number("/sys/bus/event_source/devices/uprobe/type")?;
        let probe = |name| {
            let (library, probe_offset) = locate(name).ok_or(io::ErrorKind::NotFound)?;
            Ok(Attributes {
                kind,
                probe_path: library as u64,
                probe_offset,
                ..Attributes::default()
            })
        };
        Self::open(
            pid,
            ALLOCATORS
                .into_iter()
                .map(probe)
                .collect::<io::Result<Vec<_>>>()?,
        )
    }

    pub(crate) fn count(&self) -> io::Result<u64> {
        let read = |mut event: &File| {
            let mut count = [0; 8];
            event
                .read_exact(&mut count)
                .map(|()| u64::from_ne_bytes(count))
        };
        self.0.iter().map(read).sum()
    }

    fn open(pid: u32, events: impl IntoIterator<Item = Attributes>) -> io::Result<Self> {
        let tasks = fs::read_dir(format!("/proc/{pid}/task"))?;
        let threads: Vec<libc::pid_t> = tasks
            .filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        let mut files = Vec::new();
        for mut event in events {
            event.size = size_of::<Attributes>() as u32;
            for &thread in &threads {
                // SAFETY: `event` has the kernel's layout and states its size, and its path, if any, is the
                // dynamic loader's own string, which lives as long as this process.
                let fd = unsafe {
                    libc::syscall(
                        libc::SYS_perf_event_open,
                        &raw const event,
                        thread,
                        -1,
                        -1,
                        CLOSE_ON_EXEC,
                    )
                };
                if fd >= 0 {
                    // SAFETY: the call has just made this descriptor, and nothing else owns it.
                    files.push(unsafe { File::from_raw_fd(fd as i32) });
                } else if nix::Error::last() != nix::Error::ESRCH {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        Ok(Self(files))
    }
}

fn read_number(path: &str) -> io::Result<u32> {
    fs::read_to_string(path)?
        .trim()
        .parse()
        .map_err(io::Error::other)
}

/// The library that holds a function, and the function's offset in it.
fn locate(function: &CStr) -> Option<(*const c_char, u64)> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: the name ends in a NUL, `dladdr` accepts any address, and it fills `found` when it returns non-zero.
    let (address, found) = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr());
        (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| (address, found.assume_init()))?
    };
    Some((found.dli_fname, address as u64 - found.dli_fbase as u64))
}
