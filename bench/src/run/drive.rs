//! Applies one load: sends each request when it is due, and tallies what comes back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use nix::time::ClockId;
use tokio::task::JoinSet;

use super::body::Prepared;
use super::endpoint::Endpoint;
use super::exchange::exchange;
use super::occupancy::Occupancy;
use super::results::{Step, Target};
use super::tally::Tally;
use super::workload::{Draft, Pace, Workload};
use crate::system::Interrupt;
use crate::table::figure;

/// Writing a longer prompt on the runtime's threads would hold up the replies that they time.
const SHORT_PROMPT_TOKENS: u32 = 4096;

/// When to stop sending. At least one is set.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub(super) requests: Option<u64>,
    pub(super) duration: Option<Duration>,
}

impl Bound {
    /// How many requests fit at this many a second.
    fn requests_at(self, rate: f64) -> u64 {
        let in_time = self
            .duration
            .map(|time| (rate * time.as_secs_f64()).ceil() as u64);
        self.requests.into_iter().chain(in_time).min().unwrap_or(0)
    }
}

/// An open loop writes a request before it is due, and a closed loop in the task that sends it.
enum Request {
    Written(Prepared),
    Unwritten(Arc<Workload>, Draft),
}

impl Request {
    async fn prepare(self, chat: bool) -> Prepared {
        match self {
            Self::Written(prepared) => prepared,
            Self::Unwritten(workload, draft)
                if draft.shape.prompt_tokens <= SHORT_PROMPT_TOKENS =>
            {
                workload.prepare(&draft, chat)
            }
            Self::Unwritten(workload, draft) => {
                let writing = tokio::task::spawn_blocking(move || workload.prepare(&draft, chat));
                match writing.await {
                    Ok(prepared) => prepared,
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    // The runtime is shutting down, and drops this task next.
                    Err(_) => std::future::pending().await,
                }
            }
        }
    }
}

pub(super) struct Generator {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) workload: Arc<Workload>,
    pub(super) bound: Bound,
    /// The most requests that an open loop may have open.
    pub(super) max_open: usize,
    pub(super) timeout: Duration,
    pub(super) target: Target,
    pub(super) interrupt: Interrupt,
}

impl Generator {
    pub(super) async fn drive(&mut self, pace: Pace, seed: u64) -> Step {
        let (load, max_open, offered_rate) = match pace {
            Pace::Closed(open) => (format!("concurrency {open}"), open, None),
            Pace::Poisson(rate) => (
                format!("{} requests/s", figure(rate)),
                self.max_open,
                Some(rate),
            ),
            Pace::Recorded(speed) => (format!("recorded times x {speed}"), self.max_open, None),
        };
        let sending_time = self.bound.duration.unwrap_or(Duration::MAX);
        let planned = offered_rate.map_or(0, |rate| self.bound.requests_at(rate));
        let chat = self.endpoint.is_chat();
        let mut requests = (self.workload.requests(pace, planned, seed))
            .take(
                self.bound
                    .requests
                    .map_or(usize::MAX, |count| count as usize),
            )
            .take_while(|(due, _)| due.is_none_or(|due| due < sending_time))
            .map(|(due, draft)| match due {
                Some(_) => (due, Request::Written(self.workload.prepare(&draft, chat))),
                None => (due, Request::Unwritten(self.workload.clone(), draft)),
            });
        let mut occupancy = matches!(pace, Pace::Closed(_)).then(|| Occupancy::new(max_open));
        let mut next = requests.next();
        let (mut open, mut tally, mut held_back) = (JoinSet::new(), Tally::new(self.target), false);
        let (bar, mut redraw) = (
            progress_bar(&load),
            tokio::time::interval(Duration::from_millis(100)),
        );
        let (start, cpu_before) = (Instant::now(), cpu_time());

        while next.is_some() || !open.is_empty() {
            let due = next.as_ref().and_then(|(due, _)| Some(start + (*due)?));
            let has_room = open.len() < max_open;
            held_back |= !has_room && due.is_some_and(|due| due < Instant::now());
            tokio::select! {
                () = self.interrupt.wait() => break,
                Some(Ok((sent, outcome))) = open.join_next() => {
                    tally.add(&outcome, start.elapsed());
                    if let Some(occupancy) = &mut occupancy {
                        occupancy.add(sent, outcome.total);
                    }
                }
                () = wait_until(due), if next.is_some() && has_room => {
                    if let Some((_, request)) = next.take().filter(|_| start.elapsed() < sending_time) {
                        let (endpoint, timeout) = (self.endpoint.clone(), self.timeout);
                        open.spawn(async move {
                            let request = request.prepare(chat).await;
                            let due = due.unwrap_or_else(Instant::now);
                            (due - start, exchange(&endpoint, request, due, timeout).await)
                        });
                        next = requests.next();
                    }
                }
                _ = redraw.tick() => show_progress(&bar, self.bound, &tally, open.len()),
            }
            if tally.is_hopeless() {
                break;
            }
        }
        bar.finish_and_clear();

        let (elapsed, hopeless) = (start.elapsed(), tally.is_hopeless());
        let mut step = Step {
            load,
            offered_rate,
            unfinished: open.len() as u64,
            ..tally.finish(elapsed)
        };
        if hopeless {
            step.warnings.push(
                "stopped early, as every request was refused: check --url, --model and --api-key"
                    .to_owned(),
            );
        }
        if held_back {
            step.warnings.push(format!("requests waited because {max_open} were open, the most allowed (--concurrency, ulimit -n)"));
        }
        if let Some(occupancy) = occupancy.filter(|_| open.is_empty()) {
            step.warnings.extend(occupancy.warning());
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        let busy = (cpu_time().saturating_sub(cpu_before)).as_secs_f64() / elapsed.as_secs_f64();
        if busy > 0.8 * cores {
            step.warnings.push(format!(
                "the generator was the limit: it kept {busy:.1} of {cores} cores busy"
            ));
        }
        step
    }
}

async fn wait_until(due: Option<Instant>) {
    // A timer rounds up to the next millisecond, even for a time that has passed.
    if let Some(due) = due.filter(|due| *due > Instant::now()) {
        tokio::time::sleep_until(due.into()).await;
    }
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_PROCESS_CPUTIME_ID
        .now()
        .map(Duration::from)
        .unwrap_or_default()
}

/// It is drawn only on a terminal.
fn progress_bar(load: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {elapsed} {msg}")
        .expect("the template is valid");
    ProgressBar::new(1000)
        .with_style(style.progress_chars("=> "))
        .with_prefix(load.to_owned())
}

fn show_progress(bar: &ProgressBar, bound: Bound, tally: &Tally, open: usize) {
    let (succeeded, failed) = tally.counts();
    let by_count = bound
        .requests
        .map_or(0.0, |all| (succeeded + failed) as f64 / all as f64);
    let by_time = bound
        .duration
        .map_or(0.0, |all| bar.elapsed().div_duration_f64(all));
    bar.set_position((1000.0 * by_count.max(by_time).min(1.0)) as u64);
    bar.set_message(format!("{succeeded} done, {failed} failed, {open} open"));
}
