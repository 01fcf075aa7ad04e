//! Asks this node's engines for their ranks and their load, while a dispatcher follows the node.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use otela_common::dialect::Figures;
use otela_common::{Engine, MAX_RANKS, SECOND, ticks};

use super::context::Worker;
use super::ranks::Finding;
use super::reports::record_change;
use crate::message::LLM;
use crate::rt;

/// A page that an engine lacks, as llama.cpp does without `--metrics`, is tried again after this.
const ABSENCE: Duration = Duration::from_secs(30);
/// An engine that takes longer does not hold up the figures of the others.
const PATIENCE: Duration = Duration::from_secs(3);
/// Older findings are not good enough for a new follower.
const FRESH_FOR: u64 = 3 * SECOND;

/// Called once a second.
pub(crate) fn survey_if_followed(worker: &Rc<Worker>) {
    let is_wanted = worker.state.thread == 0 && worker.reporter.ledger.shares.is_followed();
    if is_wanted && !worker.surveys.is_running.replace(true) {
        let worker = Rc::clone(worker);
        rt::spawn(async move {
            survey(&worker).await;
            worker.surveys.is_running.set(false);
        });
    }
}

pub(super) async fn survey_unless_fresh(worker: &Worker) {
    let last = worker.reporter.ledger.surveyed_at.load(Relaxed);
    if last == 0 || ticks(Instant::now()) > last + FRESH_FOR {
        survey(worker).await;
    }
}

/// If an engine does not answer, its ranks keep their numbers and lose their figures.
async fn survey(worker: &Worker) {
    let ledger = &worker.reporter.ledger;
    let mut engines = worker.state.snapshot().local.clone();
    engines.retain(|engine| engine.service.name == LLM);
    let (mut findings, mut running) = (Vec::new(), 0);
    for engine in &engines {
        let answer = rt::unless(rt::sleep(PATIENCE), figures(worker, engine)).await;
        let blank = || vec![Figures::default(); ledger.ranks.of_engine(engine.key).count()];
        let ranks = answer.flatten().unwrap_or_else(blank);
        if !ranks.is_empty() {
            running += engine.running.load(Relaxed);
        }
        let finding = |number: usize| Finding {
            engine: engine.key,
            number: (ranks.len() > 1).then_some(number as u32),
            figures: ranks.get(number).copied().unwrap_or_default(),
        };
        if !ranks.is_empty() || engines.len() > 1 {
            findings.extend((0..ranks.len().max(1)).map(finding));
        }
    }
    // A dispatcher can choose among ranks only if each can take every request.
    let is_alike = (engines.windows(2)).all(|it| it[0].service.groups == it[1].service.groups);
    if !is_alike || findings.len() > MAX_RANKS {
        findings = vec![Finding {
            figures: Figures::merged(findings.iter().map(|it| it.figures)),
            ..Finding::default()
        }];
    }
    let now = ticks(Instant::now());
    ledger.surveyed_at.store(now, Relaxed);
    if ledger.ranks.set(&findings, running, now) {
        record_change(&worker.reporter, None, 0);
    }
}

/// Empty if the engine has none, and `None` if it does not answer.
async fn figures(worker: &Worker, engine: &Engine) -> Option<Vec<Figures>> {
    let absent = &worker.surveys.absent;
    absent.borrow_mut().retain(|_, at| at.elapsed() < ABSENCE);
    for path in engine.service.figure_paths {
        if absent.borrow().contains_key(&(engine.key, *path)) {
            continue;
        }
        let ranks = Figures::by_rank(&worker.page(engine, path).await?);
        if !ranks.is_empty() {
            return Some(ranks);
        }
        (absent.borrow_mut()).insert((engine.key, *path), Instant::now());
    }
    Some(Vec::new())
}
