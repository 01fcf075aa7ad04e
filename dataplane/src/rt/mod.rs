//! The event loop, sockets and buffers. Only this layer names monoio, so that it can be replaced.

mod bind;
mod buf;
mod cipher;
mod deadline;
mod driver;
mod file;
mod handshake;
mod listener;
mod operation;
mod resume;
mod signal;
mod socket;
mod timer;

use std::cell::Cell;
use std::future::{Future, poll_fn};
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

pub(crate) use bind::bind;
pub(crate) use buf::{Buf, Unread, trim_pool};
pub(crate) use deadline::{Deadline, pause, sleep};
pub use driver::Driver;
pub(crate) use file::read_small;
pub(crate) use handshake::shake_hands;
pub(crate) use listener::Listener;
use monoio::{IoUringDriver, LegacyDriver, RuntimeBuilder};
use nix::time::ClockId;
pub(crate) use otela_common::file_limit;
pub(crate) use resume::{note_running, resumed_at};
pub(crate) use signal::Signal;
pub(crate) use socket::Socket;

const RING_ENTRIES: u32 = 1024;
/// Each open connection can complete at any time, and an overflowing queue is slow.
const COMPLETION_ENTRIES: u32 = 8192;
/// From this size on, a block is mapped by itself. See [`map_large_blocks`].
pub(crate) const MAPPED_BYTES: usize = 1 << 20;

thread_local! {
    static USES_EPOLL: Cell<bool> = const { Cell::new(false) };
}

pub(crate) enum Runtime {
    IoUring(monoio::Runtime<IoUringDriver>),
    Epoll(monoio::Runtime<LegacyDriver>),
}

impl Runtime {
    pub(crate) fn new(driver: Driver) -> io::Result<Self> {
        match driver {
            Driver::Auto => Self::io_uring().or_else(|_| Self::epoll()),
            Driver::IoUring => Self::io_uring(),
            Driver::Epoll => Self::epoll(),
        }
    }

    fn io_uring() -> io::Result<Self> {
        let build = |ring| {
            let builder = RuntimeBuilder::<IoUringDriver>::new().with_entries(RING_ENTRIES);
            builder.uring_builder(ring).build()
        };
        let mut tuned = io_uring::IoUring::builder();
        tuned.setup_single_issuer().setup_defer_taskrun();
        tuned.setup_cqsize(COMPLETION_ENTRIES);
        // The flags need Linux 6.1; older kernels get a plain ring.
        let runtime = build(tuned).or_else(|_| build(io_uring::IoUring::builder()))?;
        if !monoio::utils::detect_uring() {
            return Err(io::Error::other("the kernel lacks operations that we need"));
        }
        Ok(Self::IoUring(runtime))
    }

    fn epoll() -> io::Result<Self> {
        let builder = RuntimeBuilder::<LegacyDriver>::new().with_entries(RING_ENTRIES);
        builder.build().map(Self::Epoll)
    }

    pub(crate) fn driver(&self) -> Driver {
        match self {
            Self::IoUring(_) => Driver::IoUring,
            Self::Epoll(_) => Driver::Epoll,
        }
    }

    /// Fails if the thread's timers do.
    pub(crate) fn run<T>(&mut self, main: impl Future<Output = T>) -> io::Result<T> {
        USES_EPOLL.set(matches!(self, Self::Epoll(_)));
        let (mut timers, mut main) = (pin!(timer::start()?), pin!(main));
        let both = poll_fn(|cx| match timers.as_mut().poll(cx) {
            Poll::Ready(error) => Poll::Ready(Err(error)),
            Poll::Pending => main.as_mut().poll(cx).map(Ok),
        });
        match self {
            Self::IoUring(runtime) => runtime.block_on(both),
            Self::Epoll(runtime) => runtime.block_on(both),
        }
    }
}

pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    monoio::spawn(task);
}

/// Has the task polled again after the others that are ready. A task that wakes itself would go to
/// the front of monoio's queue, so another task does the waking.
pub(crate) fn yield_later(cx: &Context<'_>) {
    let waker = cx.waker().clone();
    spawn(async move { waker.wake() });
}

/// Runs `work` until it ends, or gives `None` if `stop` is ready first.
pub(crate) async fn unless<T>(stop: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let (mut stop, mut work) = (pin!(stop), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => stop.as_mut().poll(cx).map(|_| None),
    })
    .await
}

/// Has each large block mapped by itself, so that it grows without a copy and is given back when it
/// is freed. Left to itself, glibc soon serves blocks of up to 32 MiB from heaps that keep the
/// pages.
#[allow(unsafe_code)]
pub(crate) fn map_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt takes no pointer, and locks the allocator itself.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_BYTES as libc::c_int);
        // The first setting stops this one from adapting, and its default would shrink a heap
        // often.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

/// Whether the process or the system has no descriptor left.
pub(crate) fn is_out_of_files(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Gives the allocator's free pages back to the kernel.
#[allow(unsafe_code)]
pub(crate) fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The time of day, in fewer instructions than `SystemTime` takes. Before 1970 it is zero.
pub(crate) fn unix_time() -> Duration {
    let now = ClockId::CLOCK_REALTIME.now().ok();
    (now.filter(|now| now.tv_sec() >= 0)).map_or(Duration::ZERO, Duration::from)
}
