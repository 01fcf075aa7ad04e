//! Takes the measurements in interleaved rounds, and records the conditions that they were taken in.

use std::fs;

use super::OverheadArgs;
use super::measure::measure;
use super::plan::{Contender, Focus, POLICIES, Scenario};
use super::report::Conditions;
use super::results::{Metric, Row, Sample, subtract_direct_latency};
use super::rig::{Rig, callgrind};
use crate::error::{Context, Error, Result};
use crate::local::{Cores, pin, set_of, version};
use crate::peers::Peer;
use crate::system;
use crate::table::figure;
use crate::traffic::Driver;

pub(super) struct Session<'a> {
    rig: Rig<'a>,
    open_files: u64,
    conditions: Conditions,
    rows: Vec<Row>,
}

impl<'a> Session<'a> {
    /// Finds the peers, drops the rows of those that are missing, and moves this thread off the proxy's core.
    pub(super) fn prepare(
        args: &'a OverheadArgs,
        driver: Driver,
        mut rows: Vec<Row>,
    ) -> Result<Self> {
        let otela = args.otela.clone().map_or_else(system::this_program, Ok)?;
        let mut conditions = Conditions {
            machine: system::machine(),
            ..Conditions::default()
        };
        conditions
            .versions
            .insert("otela".to_owned(), version(&otela)?);
        if let Some(baseline) = &args.baseline {
            let version = version(baseline)?;
            conditions.versions.insert("baseline".to_owned(), version);
        }
        let mut rig = Rig {
            driver,
            cores: Cores::allowed()?,
            otela,
            args,
            peers: Vec::new(),
        };
        for product in rows.iter().filter_map(|row| row.contender.product()) {
            if rig.peer(product).is_some() || conditions.missing_peers.contains(&product.name()) {
                continue;
            }
            if let Some(peer) = Peer::find(product, args.peers.as_deref()) {
                conditions
                    .versions
                    .insert(product.name(), peer.version.clone());
                rig.peers.push(peer);
            } else {
                conditions.missing_peers.insert(product.name());
            }
        }
        rows.retain(|row| {
            row.contender
                .product()
                .is_none_or(|product| rig.peer(product).is_some())
        });

        let needs_ebpf = |row: &Row| row.contender == Contender::OtelaEbpf;
        if rows.iter().any(needs_ebpf) && !may_load_ebpf() {
            rows.retain(|row| !needs_ebpf(row));
            let note = "otela-ebpf is not measured: it needs root, or CAP_BPF and CAP_NET_ADMIN";
            conditions.notes.insert(note.to_owned());
        }

        let needs_valgrind = |row: &Row| row.scenario.focus == Focus::Instructions;
        if rows.iter().any(needs_valgrind) {
            let note =
                "instructions are not counted: that needs valgrind, which is not on the PATH";
            match callgrind::version() {
                Some(version) => drop(conditions.versions.insert("valgrind".to_owned(), version)),
                None if rows.iter().all(needs_valgrind) => return Err(Error::new(note)),
                None => {
                    rows.retain(|row| !needs_valgrind(row));
                    conditions.notes.insert(note.to_owned());
                }
            }
        }

        pin(&set_of(rig.cores.others())?).context("cannot pin the load")?;
        conditions.method = format!(
            "Proxy on core {}; load ({}), backend and workers on {:?}. Medians of {} x {:?}, for one request or event.",
            rig.cores.proxy(1)[0],
            if driver == Driver::Uring {
                "tokio-uring"
            } else {
                "epoll, as io_uring is not allowed here"
            },
            rig.cores.others(),
            args.rounds,
            args.duration,
        );
        Ok(Self {
            rig,
            open_files: system::allow_many_files(),
            conditions,
            rows,
        })
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        self.conditions.notes.insert(note.into());
    }

    pub(super) async fn run(&mut self) -> Result<()> {
        let rounds = self.rig.args.rounds;
        let mut order = Vec::from_iter(0..self.rows.len());
        for round in 1..=rounds {
            order.retain(|&index| self.rows[index].failure.is_none());
            for &index in &order {
                let (scenario, contender) = (self.rows[index].scenario, self.rows[index].contender);
                let outcome = self.measure(scenario, contender).await;
                let summary = match outcome.as_ref().map(Sample::first_key_value) {
                    Ok(Some((metric, &value))) => format!("{} {}", figure(value), metric.heading()),
                    Ok(None) => "not counted".to_owned(),
                    Err(failure) => format!("FAILED: {failure}"),
                };
                let name = scenario.name;
                eprintln!("round {round}/{rounds}  {name:<16} {contender:<18} {summary}");
                match outcome {
                    Ok(sample) => self.rows[index].rounds.push(sample),
                    Err(failure) => self.rows[index].failure = Some(failure.to_string()),
                }
            }
            // Every other round goes backwards, so that a drifting machine favours nobody.
            order.reverse();
        }
        Ok(())
    }

    async fn measure(&mut self, scenario: &Scenario, contender: Contender) -> Result<Sample> {
        let files = 2 * scenario.work.connections + 12 * scenario.workers + 200;
        if files as u64 > self.open_files {
            return Err(Error::new(format!(
                "this needs {files} open files; raise the hard limit (ulimit -Hn)"
            )));
        }
        let mut running = self.rig.deploy(scenario, contender).await?;
        if let (Contender::Otela, Some(driver)) = (contender, running.driver()) {
            self.note(format!("otela chose the {driver} driver"));
        }
        let sample = measure(&self.rig, &running, scenario).await;
        running.check_alive().and(sample)
    }

    pub(super) fn finish(mut self) -> (Conditions, Vec<Row>) {
        let ran = |contender| self.rows.iter().any(|row| row.contender == contender);
        let counts = || {
            self.rows
                .iter()
                .filter(|row| row.scenario.focus == Focus::Counts)
                .flat_map(|row| &row.rounds)
        };
        let notes = [
            (
                cfg!(debug_assertions),
                "this is a debug build, so its times mean little; build with --release",
            ),
            (
                !self.rig.cores.suffice_for(1),
                "there is one core, which the proxy shares with the load",
            ),
            (
                ran(Contender::OtelaTwoThreads) && !self.rig.cores.suffice_for(2),
                "the second thread shares its core with the load, so two threads cannot serve more here",
            ),
            (
                self.rows.iter().any(|row| row.contender.serves_https()),
                "HTTPS is TLS 1.3 with AES-128-GCM, from clients on epoll; handshakes are not in the measurement",
            ),
            (
                POLICIES.iter().copied().any(ran),
                "candidates are real workers' data planes with a link each, all in one process; the head is a \
                 data plane that is handed their list, so no mesh runs",
            ),
            (
                counts().any(|round| round.contains_key(&Metric::Allocations)),
                "allocations are calls to the C library's allocator; a program's own pools are not seen",
            ),
            (
                counts().any(|round| round.len() < 2),
                "counting system calls and allocations needs root, with tracefs at /sys/kernel/tracing",
            ),
        ];
        for (_, note) in notes.into_iter().filter(|(applies, _)| *applies) {
            self.note(note);
        }
        if !self.rig.args.settings.is_empty() {
            self.note(format!(
                "otela ran with {}",
                self.rig.args.settings.join(" ")
            ));
        }
        self.rows
            .retain(|row| !row.rounds.is_empty() || row.failure.is_some());
        subtract_direct_latency(&mut self.rows);
        (self.conditions, self.rows)
    }
}

/// Whether this process has the capabilities, and so the nodes that it starts.
fn may_load_ebpf() -> bool {
    const NET_ADMIN: u64 = 1 << 12;
    const SYS_ADMIN_OR_BPF: u64 = 1 << 21 | 1 << 39;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = held.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    held.is_some_and(|held| held & NET_ADMIN != 0 && held & SYS_ADMIN_OR_BPF != 0)
}
