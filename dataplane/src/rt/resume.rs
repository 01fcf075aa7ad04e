//! Notices that this thread has not run for a while: it was stopped, or its machine was paused.
//!
//! Peers may have hung up on its silence, and its timers are all due at once. What goes wrong just
//! after that says nothing about anyone else.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sys::time::TimeValLike;
use nix::time::ClockId;

/// With [`note_running`] called once a second, a longer gap is a pause. Peers wait longer than
/// this.
const LONGEST_GAP_MILLIS: i64 = 2500;
/// Time for both planes to find their connections closed, and to open new ones.
const RECOVERY: Duration = Duration::from_secs(5);

thread_local! {
    static LAST_RAN: Cell<i64> = const { Cell::new(i64::MAX) };
    static RESUMED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// To be called once a second.
pub(crate) fn note_running() {
    resumed_at();
    LAST_RAN.set(millis_since_boot());
}

/// When the thread came back from a pause, if it is still recovering from that.
pub(crate) fn resumed_at() -> Option<Instant> {
    let now = millis_since_boot();
    if now - LAST_RAN.get() > LONGEST_GAP_MILLIS {
        LAST_RAN.set(now);
        RESUMED_AT.set(Some(Instant::now()));
    }
    RESUMED_AT.set(RESUMED_AT.get().filter(|at| at.elapsed() < RECOVERY));
    RESUMED_AT.get()
}

/// Unlike `Instant`, this clock goes on while the machine is suspended.
fn millis_since_boot() -> i64 {
    (ClockId::CLOCK_BOOTTIME.now()).map_or(0, |time| time.num_milliseconds())
}
