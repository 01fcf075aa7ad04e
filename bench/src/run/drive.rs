//! Applies one load: sends each request when it is due, and tallies what comes back.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use nix::time::ClockId;
use tokio::task::JoinSet;

use super::args::{Bound, Pace};
use super::occupancy::Occupancy;
use super::records::Records;
use super::results::{Step, Target};
use super::sender::{Open, Sender, Sent, When, wait_until};
use super::shape::Extent;
use super::tally::Tally;
use super::workload::{Pass, Workload};
use crate::error::Error;
use crate::system::Interrupt;
use crate::table::figure;

/// What a pass is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    WarmUp,
    Measure { policy: Option<&'a str> },
}

/// What a pass gave.
#[derive(Default)]
pub(super) struct Driven {
    pub(super) step: Step,
    /// What it sent of a trace.
    pub(super) extent: Extent,
    /// Why more requests would have been in vain.
    pub(super) reason_to_stop: Option<&'static str>,
    /// Some prompt could not be marked as this pass's own.
    pub(super) lacks_mark: bool,
    /// It stopped because of a file, after the open requests had ended.
    pub(super) failure: Option<Error>,
}

pub(super) struct Generator<'a> {
    pub(super) sender: Arc<Sender>,
    pub(super) workload: &'a Workload,
    /// The most conversations that an open loop may have open.
    pub(super) max_open: usize,
    pub(super) target: Target,
    pub(super) interrupt: Interrupt,
    pub(super) records: Option<Records>,
}

/// What a pass counts beside its tally.
#[derive(Default)]
struct Notes {
    held_back: bool,
    repeated: u64,
    dropped_turns: usize,
    empty_replies: u64,
}

impl Generator<'_> {
    pub(super) async fn drive(&mut self, pass: Pass, purpose: Purpose<'_>) -> Driven {
        let (load, max_open, offered_rate) = match pass.pace {
            Pace::Closed(open) => (format!("concurrency {open}"), open, None),
            Pace::Poisson(rate) => (
                format!("{} requests/s", figure(rate)),
                self.max_open,
                Some(rate),
            ),
            Pace::Recorded(speed) => (format!("recorded times x {speed}"), self.max_open, None),
        };
        let mut driven = Driven::default();
        driven.step.load = load;
        let (bar, mut records) = match purpose {
            Purpose::WarmUp => (progress_bar("warm-up"), None),
            Purpose::Measure { policy } => {
                driven.step.policy = policy.map(str::to_owned);
                (progress_bar(&driven.step.name()), self.records.as_mut())
            }
        };
        records
            .iter_mut()
            .for_each(|it| it.begin_step(&driven.step));

        let (sender, sending_time) = (&self.sender, pass.bound.duration.unwrap_or(Duration::MAX));
        let mut conversations = self.workload.conversations(pass);
        let mut take_next = |failure: &mut Option<Error>| {
            let next = conversations.next().filter(|_| failure.is_none())?;
            let (due, conversation) = next.map_err(|error| *failure = Some(error)).ok()?;
            let is_in_time = due.is_none_or(|due| due < sending_time);
            is_in_time.then(|| (due, sender.open(conversation, due.is_some())))
        };
        let mut next = take_next(&mut driven.failure);
        let mut occupancy = matches!(pass.pace, Pace::Closed(_)).then(|| Occupancy::new(max_open));
        let (mut open, mut tally) = (
            JoinSet::<(Open, Option<Sent>)>::new(),
            Tally::new(self.target),
        );
        let (mut redraw, mut notes) = (
            tokio::time::interval(Duration::from_millis(100)),
            Notes::default(),
        );
        let (start, cpu_before) = (Instant::now(), cpu_time());
        let end = pass.bound.duration.map(|time| start + time);
        sender.begun.store(0, Ordering::Relaxed);

        while (next.is_some() || !open.is_empty()) && tally.reason_to_stop().is_none() {
            let due = next.as_ref().and_then(|(due, _)| Some(start + (*due)?));
            let has_room = open.len() < max_open;
            notes.held_back |= !has_room && due.is_some_and(|due| due < Instant::now());
            tokio::select! {
                () = self.interrupt.wait() => break,
                Some(Ok((mut talk, sent))) = open.join_next() => {
                    let mut goes_on = false;
                    if let Some(Sent { label, due, mut outcome }) = sent {
                        tally.add(&outcome, start.elapsed());
                        driven.extent.add(label.origin.extent);
                        driven.lacks_mark |= outcome.asked.lacks_mark;
                        notes.repeated += u64::from(label.origin.is_repeat);
                        if let Some(Err(error)) = records.as_mut().map(|it| it.add(&label, due - start, &outcome)) {
                            (driven.failure, next) = (Some(error), None);
                        }
                        let answer = outcome.failure.is_none().then_some(std::mem::take(&mut outcome.answer));
                        let is_sent_back = talk.conversation.turns.front().is_some_and(|it| it.continues);
                        notes.empty_replies += u64::from(is_sent_back && answer.as_ref().is_some_and(String::is_empty));
                        notes.dropped_turns += talk.conversation.handle_reply(answer);
                        goes_on = driven.failure.is_none() && !talk.conversation.turns.is_empty();
                    }
                    if goes_on {
                        open.spawn(sender.clone().send(talk, When::AfterReply { start, end }));
                    } else if let Some((occupancy, (began, ended))) = occupancy.as_mut().zip(talk.span) {
                        occupancy.add(began - start, ended - began);
                    }
                }
                () = wait_until(due), if next.is_some() && has_room => {
                    if let Some((_, talk)) = next.take().filter(|_| start.elapsed() < sending_time) {
                        open.spawn(sender.clone().send(talk, due.map_or(When::Written, When::At)));
                        next = take_next(&mut driven.failure);
                    }
                }
                _ = redraw.tick() => show_progress(&bar, pass.bound, &tally, open.len()),
            }
        }
        let (elapsed, all_ended) = (start.elapsed(), open.is_empty());
        open.shutdown().await;
        bar.finish_and_clear();

        let mut warnings = notes.warnings(max_open);
        // A refusal is over so soon that the time between two of them is much of the whole.
        let (succeeded, failed) = tally.counts();
        let occupancy = occupancy.filter(|_| all_ended && succeeded > failed);
        warnings.extend(occupancy.and_then(|it| it.warning()));
        warnings.extend(cpu_warning(cpu_time().saturating_sub(cpu_before), elapsed));
        driven.reason_to_stop = tally.reason_to_stop();
        driven.step = Step {
            load: driven.step.load,
            policy: driven.step.policy,
            offered_rate,
            ..tally.finish(elapsed)
        };
        let step = &mut driven.step;
        step.unfinished = sender.begun.load(Ordering::Relaxed) - step.ended();
        step.warnings.extend(warnings);
        driven
    }
}

impl Notes {
    fn warnings(&self, max_open: usize) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.held_back {
            warnings.push(format!("requests waited because {max_open} were open, the most allowed (--concurrency, ulimit -n)"));
        }
        if let count @ 1.. = self.repeated {
            warnings.push(format!(
                "the file ran out, so {count} prompts were sent again, and a cache may have held them"
            ));
        }
        if let count @ 1.. = self.dropped_turns {
            warnings.push(format!(
                "{count} turns were not sent, as the turn before them failed"
            ));
        }
        if let count @ 1.. = self.empty_replies {
            warnings.push(format!(
                "{count} replies had no text to send back, so their conversations grew less; \
                 reasoning and tool calls are not sent back"
            ));
        }
        warnings
    }
}

fn cpu_warning(used: Duration, elapsed: Duration) -> Option<String> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    let busy = used.div_duration_f64(elapsed);
    (busy > 0.8 * cores)
        .then(|| format!("the generator was the limit: it kept {busy:.1} of {cores} cores busy"))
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
