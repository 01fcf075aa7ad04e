//! The machine's load just now: processors, memory and GPUs. Nothing is measured unless asked for.

use std::fs;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use utoipa::ToSchema;

use super::gpus;
use super::smi::Device;

/// However many ask, the machine is measured this often at most.
const FRESH: Duration = Duration::from_secs(1);
/// The processors' use is taken since the last reading if that is recent, and else over a window.
const RECENT: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_millis(200);
/// A slower GPU program goes on behind, and a later reading has its figures.
const GPU_WAIT: Duration = Duration::from_millis(1500);

/// The fields that OpenTela takes from Go's runtime hold the nearest figures of this process.
#[derive(Clone, Serialize, ToSchema)]
#[schema(as = SystemStats)]
pub(crate) struct Reading {
    cpu: Cpu,
    memory: Memory,
    gpu: Vec<Device>,
    /// Since the GPUs were asked; `None` before their first answer.
    gpu_age_seconds: Option<u64>,
}

#[derive(Clone, Serialize, ToSchema)]
struct Cpu {
    num_cpu: usize,
    /// Threads.
    num_goroutine: u64,
    /// Of all the machine's processors.
    usage_percent: f64,
    load_average: Vec<f64>,
}

#[derive(Clone, Serialize, ToSchema)]
struct Memory {
    /// Resident.
    alloc_bytes: u64,
    /// The most that has been resident.
    total_alloc_bytes: u64,
    /// Mapped.
    sys_bytes: u64,
    num_gc: u64,
    host_total_bytes: u64,
    host_used_bytes: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Meter(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    last: Option<(Instant, Ticks, Reading)>,
    gpus: Option<(Instant, Vec<Device>)>,
    asking: Option<JoinHandle<(Instant, Vec<Device>)>>,
}

impl Meter {
    pub(crate) async fn read(&self) -> Reading {
        let state = &mut *self.0.lock().await;
        let recent = match &state.last {
            Some((at, _, reading)) if at.elapsed() < FRESH => return reading.clone(),
            Some((at, ticks, _)) if at.elapsed() < RECENT => Some(*ticks),
            _ => None,
        };
        let processors = async {
            let before = recent.unwrap_or_else(Ticks::now);
            if recent.is_none() {
                sleep(WINDOW).await;
            }
            (before, Ticks::now())
        };
        let ((before, ticks), ()) = tokio::join!(processors, state.ask_gpus());

        let (host, own) = (read("/proc/meminfo"), read("/proc/self/status"));
        let bytes = |text: &str, name| field(text, name).unwrap_or_default() << 10;
        let loads = read("/proc/loadavg");
        let loads = loads.split(' ').take(3).filter_map(|it| it.parse().ok());
        let host_total_bytes = bytes(&host, "MemTotal:");
        let reading = Reading {
            cpu: Cpu {
                num_cpu: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
                num_goroutine: field(&own, "Threads:").unwrap_or_default(),
                usage_percent: ticks.busy_percent_since(before),
                load_average: loads.collect(),
            },
            memory: Memory {
                alloc_bytes: bytes(&own, "VmRSS:"),
                total_alloc_bytes: bytes(&own, "VmHWM:"),
                sys_bytes: bytes(&own, "VmSize:"),
                num_gc: 0,
                host_total_bytes,
                host_used_bytes: host_total_bytes.saturating_sub(bytes(&host, "MemAvailable:")),
            },
            gpu: state.gpus.clone().map(|it| it.1).unwrap_or_default(),
            gpu_age_seconds: state.gpus.as_ref().map(|it| it.0.elapsed().as_secs()),
        };
        state.last = Some((Instant::now(), ticks, reading.clone()));
        reading
    }
}

impl State {
    async fn ask_gpus(&mut self) {
        let ask = || tokio::spawn(async { (Instant::now(), gpus::measure().await) });
        // An answer that came after its asker had gone may be very old.
        if let Some(late) = self.asking.take_if(|it| it.is_finished()) {
            self.gpus = late.await.ok();
        }
        if let Ok(answer) = timeout(GPU_WAIT, self.asking.get_or_insert_with(ask)).await {
            (self.gpus, self.asking) = (answer.ok(), None);
        }
    }
}

/// The time of all processors since boot.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Ticks {
    idle: u64,
    all: u64,
}

impl Ticks {
    fn now() -> Self {
        Self::parse(&read("/proc/stat"))
    }

    /// Waiting for a disk is idle. The columns after the eighth are parts of earlier ones.
    fn parse(stat: &str) -> Self {
        let columns = stat.lines().next().unwrap_or_default().split_whitespace();
        let columns = columns.skip(1).take(8).map(|it| it.parse().unwrap_or(0));
        Self {
            idle: columns.clone().skip(3).take(2).sum(),
            all: columns.sum(),
        }
    }

    fn busy_percent_since(self, before: Self) -> f64 {
        let all = self.all.saturating_sub(before.all);
        let busy = all.saturating_sub(self.idle.saturating_sub(before.idle));
        (busy * 1000 / all.max(1)) as f64 / 10.0
    }
}

/// This process's figures that Prometheus's clients export. Each is `None` without `/proc`.
pub(crate) struct Usage {
    pub(crate) cpu_seconds: Option<f64>,
    pub(crate) resident_bytes: Option<u64>,
}

impl Usage {
    pub(crate) fn now() -> Self {
        /// Linux reports to programs in hundredths, whatever its own clock.
        const TICKS_A_SECOND: f64 = 100.0;
        let stat = read("/proc/self/stat");
        let ticks = stat.rsplit_once(") ").and_then(|(_, after_name)| {
            let user_and_system = after_name.split(' ').skip(11).take(2);
            user_and_system
                .map(|it| it.parse::<f64>().ok())
                .sum::<Option<f64>>()
        });
        Self {
            cpu_seconds: ticks.map(|ticks| ticks / TICKS_A_SECOND),
            resident_bytes: field(&read("/proc/self/status"), "VmRSS:").map(|kib| kib << 10),
        }
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number on the line that starts with `name`.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_a_disk_is_idle_and_guests_are_not_counted_twice() {
        let before = Ticks::parse("cpu  100 0 100 700 100 0 0 0 50 0\ncpu0 1 1 1 1");
        let after = Ticks::parse("cpu  160 0 110 800 125 1 2 2 110 0\ncpu0 9 9 9 9");
        assert_eq!(after.busy_percent_since(before), 37.5);
        assert_eq!(before.busy_percent_since(after), 0.0);
        assert_eq!(Ticks::parse(""), Ticks { idle: 0, all: 0 });
    }
}
