//! What a run has done and seen so far, and the report made of it.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant, SystemTime};

use super::cast::Part;
use super::judge::{Exchange, Offence, Outage, Outcome};
use super::schedule::Action;
use crate::table::{Table, row};

/// Of each offence. The rest are only counted.
const DESCRIBED: usize = 5;
/// A finding lists the faults that ended less than this before it began.
const RECENT: Duration = Duration::from_secs(20);

pub(super) struct Ledger {
    start: Instant,
    start_time: SystemTime,
    entries: RefCell<Entries>,
}

#[derive(Default)]
struct Entries {
    outages: Vec<Outage>,
    outcomes: BTreeMap<Outcome, usize>,
    requests: usize,
    /// Requests that were not allowed to fail.
    owed: usize,
    offences: BTreeMap<Offence, usize>,
    findings: Vec<String>,
    longest_stall: Duration,
}

impl Ledger {
    pub(super) fn new() -> Self {
        Self {
            start: Instant::now(),
            start_time: SystemTime::now(),
            entries: RefCell::default(),
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    /// To be called before the fault strikes.
    pub(super) fn begin_outage(&self, part: Part, action: Action) {
        let outage = Outage {
            part,
            action,
            from: self.now(),
            until: None,
        };
        self.entries.borrow_mut().outages.push(outage);
    }

    pub(super) fn end_outage(&self, part: Part) {
        let outages = &mut self.entries.borrow_mut().outages;
        if let Some(outage) = outages.iter_mut().rfind(|it| it.part == part) {
            outage.until = Some(self.now());
        }
    }

    pub(super) fn is_struck(&self, part: Part) -> bool {
        (self.outages().iter()).any(|it| it.part == part && it.until.is_none())
    }

    pub(super) fn outages(&self) -> Ref<'_, [Outage]> {
        Ref::map(self.entries.borrow(), |it| it.outages.as_slice())
    }

    pub(super) fn note_stall(&self, stall: Duration) {
        let longest = &mut self.entries.borrow_mut().longest_stall;
        *longest = stall.max(*longest);
    }

    pub(super) fn enter(&self, exchange: &Exchange, name: impl FnOnce() -> String) {
        let mut entries = self.entries.borrow_mut();
        entries.requests += 1;
        entries.owed += usize::from(exchange.healthy_worker(&entries.outages).is_ok());
        match exchange.judge(&entries.outages) {
            Ok(outcome) => *entries.outcomes.entry(outcome).or_default() += 1,
            Err((offence, what)) => {
                drop(entries);
                let (head, sent) = (Part::Head(exchange.head), self.clock(exchange.sent));
                let what = format!("{}, sent to {head} at {sent}: {what}", name());
                self.accuse(offence, exchange.sent, &what);
            }
        }
    }

    /// Records something that fails the run, which began at `since`.
    pub(super) fn accuse(&self, offence: Offence, since: Duration, what: &str) {
        let mut entries = self.entries.borrow_mut();
        let count = entries.offences.entry(offence).or_default();
        *count += 1;
        if *count > DESCRIBED {
            return;
        }
        let mut finding = format!("{} {offence}: {what}\n", self.clock(self.now()));
        eprint!("{finding}");
        for Outage {
            part,
            action,
            from,
            until,
        } in &entries.outages
        {
            if until.is_none_or(|until| until + RECENT > since) {
                let back = until.map_or("not back yet".into(), |at| {
                    format!("back at {}", self.clock(at))
                });
                finding += &format!("    after {} {action} {part}, {back}\n", self.clock(*from));
            }
        }
        entries.findings.push(finding);
    }

    /// The time of day in UTC, as the logs have it.
    fn clock(&self, at: Duration) -> String {
        let stamp = humantime::format_rfc3339_millis(self.start_time + at).to_string();
        stamp["2000-01-01T".len()..]
            .trim_end_matches('Z')
            .to_owned()
    }

    pub(super) fn answered(&self) -> usize {
        self.entries
            .borrow()
            .outcomes
            .get(&Outcome::Whole)
            .map_or(0, |count| *count)
    }

    pub(super) fn offences(&self) -> usize {
        self.entries.borrow().offences.values().sum()
    }

    pub(super) fn progress(&self) -> String {
        let (entries, seconds) = (self.entries.borrow(), self.now().as_secs());
        let (faults, requests) = (entries.outages.len(), entries.requests);
        format!(
            "{seconds} s: {faults} faults, {requests} requests, {} findings",
            self.offences()
        )
    }

    pub(super) fn summary(&self) -> String {
        let entries = self.entries.borrow();
        let titles = Action::ALL.map(|action| action.to_string());
        let mut faults = vec![row("", titles)];
        for kind in ["worker", "engine", "relay", "head"] {
            let of_kind = entries.outages.iter().filter(|it| it.part.kind() == kind);
            let count = |action| {
                of_kind
                    .clone()
                    .filter(|it| it.action == action)
                    .count()
                    .to_string()
            };
            faults.push(row(kind, Action::ALL.map(count)));
        }
        format!(
            "Faults: {}\n{}\nRequests: {}, of which {} had a live head and a healthy worker\n{}\n\
             The machine kept this command waiting for {} ms at most.\n",
            entries.outages.len(),
            unheaded(faults),
            entries.requests,
            entries.owed,
            counts(&entries.outcomes),
            entries.longest_stall.as_millis(),
        )
    }

    pub(super) fn findings(&self) -> String {
        let entries = self.entries.borrow();
        if entries.findings.is_empty() {
            return String::new();
        }
        format!(
            "\nFindings\n{}\n{}",
            counts(&entries.offences),
            entries.findings.concat()
        )
    }
}

fn counts(counts: &BTreeMap<impl Display, usize>) -> Table {
    let rows = counts
        .iter()
        .map(|(what, count)| row(what, [count.to_string()]));
    unheaded(rows.collect())
}

fn unheaded(rows: Vec<Vec<String>>) -> Table {
    Table {
        text_columns: 1,
        rows,
    }
}
