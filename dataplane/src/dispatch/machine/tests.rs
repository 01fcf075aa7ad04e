use std::time::Duration;

use otela_common::dialect::resume::Abilities;
use otela_common::{Pool, Snapshot};

use super::absence::WORKER_PATIENCE;
use super::*;

use crate::message::NoWorker;
use crate::testing::{snapshot, worker};

/// One request, and a pool whose workers are picked in order.
struct Rig {
    machine: Machine,
    mesh: std::sync::Arc<Snapshot>,
    budgets: Budgets,
    is_full: bool,
    now: u64,
    /// The workers that it was sent to, with the conditions.
    sent: Vec<(u64, Conditions)>,
    ending: Option<Result<u64, Fault>>,
}

impl Rig {
    fn start(workers: u8, is_full: bool) -> Self {
        Self::of(Machine::new(Repetition::InTurn), workers, is_full)
    }

    fn of(machine: Machine, workers: u8, is_full: bool) -> Self {
        let mut rig = Self {
            machine,
            mesh: snapshot((1..=workers).map(|number| worker(number, &["all"]))),
            budgets: Budgets::default(),
            is_full,
            now: SECOND,
            sent: Vec::new(),
            ending: None,
        };
        rig.tell(Machine::handle_start);
        rig
    }

    fn tell(&mut self, handle: impl FnOnce(&mut Machine, &Context<'_>)) {
        let cx = Context {
            routing: &self.mesh.routing,
            budgets: &self.budgets,
            first_byte_timeout: Duration::from_secs(100),
            now: self.now,
        };
        let (machine, pool): (_, &Pool) = (&mut self.machine, &self.mesh.services["llm"].everyone);
        handle(machine, &cx);
        let mut picked = 0;
        while let Some(action) = machine.poll_action() {
            match action {
                Action::Select(purpose) => {
                    let mut all = pool.connected.iter();
                    let selection = match all.find(|it| !machine.tried().contains(&it.key)) {
                        None => Selection::Nobody(NoWorker::Tried),
                        Some(_) if self.is_full => Selection::Full(pool),
                        Some(candidate) => {
                            picked = candidate.key;
                            Selection::Worker(Pick { candidate, pool })
                        }
                    };
                    machine.handle_selection(purpose, selection, false, &cx);
                }
                Action::Send(conditions) => self.sent.push((picked, conditions)),
                Action::Deliver(worker) => self.ending = Some(Ok(worker)),
                Action::Fail(fault) => self.ending = Some(Err(fault)),
                _ => {}
            }
        }
    }

    fn fail(&mut self, fault: Fault) {
        let worker = self.sent.last().unwrap().0;
        self.tell(|it, cx| it.handle_failure(worker, fault, &PeerLoad::default(), cx));
    }

    fn reply(&mut self) {
        let worker = self.sent.last().unwrap().0;
        self.tell(|it, _| it.handle_reply(worker, 200));
        assert_eq!(self.ending.take(), Some(Ok(worker)));
    }

    fn run_timer(&mut self) {
        self.now = self.machine.poll_timeout(&self.mesh.routing).unwrap();
        self.tell(Machine::handle_timeout);
    }
}

#[test]
fn one_attempt_that_succeeds_allocates_nothing() {
    let mut rig = Rig::start(2, false);
    rig.reply();
    let it = &rig.machine;
    assert!(!it.actions.spilled() && !it.attempts.spilled() && !it.history.tried.spilled());
    assert_eq!(it.history.busy.capacity(), 0);
}

#[test]
fn only_time_in_the_queue_counts_against_its_limit() {
    let mut rig = Rig::start(2, true);
    (rig.now, rig.is_full) = (rig.now + 10 * SECOND, false);
    rig.tell(|it, cx| it.handle_turn(Ok(()), cx));
    (rig.now, rig.is_full) = (rig.now + 50 * SECOND, true);
    rig.fail(Fault::LinkLost);
    let requeued = rig.now;
    rig.run_timer();
    assert_eq!(rig.now - requeued, 20 * SECOND);
    assert_eq!(rig.ending, Some(Err(Fault::QueueTimeout)));
    assert_eq!(rig.machine.queue_time(), Some(30 * SECOND));
}

#[test]
fn refusals_spend_no_retry_but_slow_ones_run_out_of_time() {
    let mut rig = Rig::start(70, false);
    (0..60).for_each(|_| rig.fail(Fault::Draining));
    (0..3).for_each(|_| rig.fail(Fault::LinkLost));
    assert_eq!((rig.sent.len(), rig.ending), (64, None));
    rig.fail(Fault::LinkLost);
    assert_eq!(rig.ending, Some(Err(Fault::CrashesEngines)));

    let mut rig = Rig::start(70, false);
    while rig.ending.is_none() {
        rig.now += 10 * SECOND;
        rig.fail(Fault::Unreachable);
    }
    assert_eq!(rig.sent.len(), 3);
}

#[test]
fn an_only_worker_that_stays_listed_is_tried_again_for_a_while_after_its_link_is_lost() {
    // A request that may have arrived spends a retry. One that was never sent spends only time.
    for (fault, attempts, cause) in [
        (Fault::LinkLost, 4, Fault::CrashesEngines),
        (Fault::Unreachable, 11, Fault::Unreachable),
    ] {
        let mut rig = Rig::start(1, false);
        while rig.ending.is_none() {
            let sent = rig.sent.len();
            rig.fail(fault);
            while rig.ending.is_none() && rig.sent.len() == sent {
                rig.run_timer();
            }
        }
        assert_eq!((rig.sent.len(), rig.ending), (attempts, Some(Err(cause))));
        assert!(rig.now <= SECOND + WORKER_PATIENCE);
    }
}

#[test]
fn a_suspect_that_finds_no_worker_to_itself_shares_one_in_the_end() {
    let mut rig = Rig::start(3, false);
    rig.fail(Fault::Broken);
    rig.run_timer();
    assert!(rig.sent[1].1.is_suspect && rig.sent[1].1.at_most_once);
    rig.is_full = true;
    rig.fail(Fault::Busy);
    rig.is_full = false;
    rig.run_timer();
    assert_eq!(rig.now, SECOND + ISOLATION_PATIENCE);
    assert!(!rig.sent[2].1.is_suspect);
}

#[test]
fn after_an_engine_was_down_no_worker_sends_the_request_twice() {
    let mut rig = Rig::start(3, false);
    rig.fail(Fault::Draining);
    rig.fail(Fault::EngineDown);
    let once = Vec::from_iter(rig.sent.iter().map(|(_, it)| it.at_most_once));
    assert_eq!(once, [false, false, true]);
}

#[test]
fn a_reply_that_was_cut_is_dispatched_again_within_the_same_limits() {
    let mut rig = Rig::start(9, false);
    for _ in 0..4 {
        assert_eq!(rig.ending, None);
        rig.reply();
        rig.fail(Fault::LinkLost);
    }
    assert_eq!(
        (rig.sent.len(), rig.ending),
        (4, Some(Err(Fault::CrashesEngines)))
    );
}

#[test]
fn a_head_that_was_stopped_reads_what_has_arrived_before_it_blames_a_worker() {
    let mut rig = Rig::start(1, false);
    rig.now += 150 * SECOND;
    rig.tell(Machine::handle_timeout);
    let due = rig.machine.poll_timeout(&rig.mesh.routing);
    assert_eq!((rig.ending, due), (None, Some(rig.now + PAUSE)));
    rig.reply();
}

fn further() -> Further {
    Further {
        needs: Abilities::REASONING,
        ..Further::default()
    }
}

#[test]
fn a_further_leg_is_a_suspect_after_a_crash_and_has_only_the_retries_that_are_left() {
    let further = Further {
        has_crashed: true,
        retries: (Routing::default().max_retries - 1).into(),
        ..further()
    };
    let mut rig = Rig::of(Machine::further(&further), 5, false);
    assert!(rig.sent[0].1.is_suspect && rig.sent[0].1.at_most_once);
    rig.fail(Fault::LinkLost);
    rig.fail(Fault::LinkLost);
    assert!(rig.sent.len() == 2 && rig.ending.is_some());
}

#[test]
fn a_further_leg_waits_for_a_lost_worker_only_if_that_could_continue_it() {
    for (lost, silent, seconds) in [
        (Abilities::REASONING, 0, 30),
        (Abilities::REASONING, 20, 10),
        (Abilities::REASONING, 40, 0),
        (Abilities::TOKENIZE, 0, 0),
    ] {
        let mut rig = Rig::of(Machine::further(&Further { lost, ..further() }), 1, false);
        rig.machine = Machine::further(&Further {
            lost,
            silence: Duration::from_secs(silent),
            left: vec![rig.sent[0].0],
            ..further()
        });
        rig.tell(Machine::handle_start);
        while rig.ending.is_none() {
            rig.run_timer();
        }
        assert_eq!((rig.sent.len(), rig.now / SECOND - 1), (1, seconds));
    }
}

#[test]
fn a_stream_that_has_spoken_moves_at_once_and_never_crashes_the_last_engine_of_three_or_more() {
    // Beside the worker that it has come from.
    for (workers, suspects) in [(2, &[false][..]), (3, &[false, true]), (9, &[false, true])] {
        let further = Further {
            has_crashed: true,
            has_spoken: true,
            ..further()
        };
        let mut rig = Rig::of(Machine::further(&further), workers, false);
        while rig.ending.is_none() {
            rig.fail(Fault::Broken);
            if rig.ending.is_none() {
                rig.run_timer();
            }
        }
        let sent = Vec::from_iter(rig.sent.iter().map(|(_, it)| it.is_suspect));
        assert_eq!(sent, suspects);
    }
}
