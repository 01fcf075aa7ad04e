//! One function for each thing that is measured. Heads are only ever observed as their clients.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use otela_controlplane::api::Record;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::client::SHORT_PAUSE;
use super::rig::{Rig, SHARED_MODEL, Worker, stop, until_ended};
use crate::error::{Error, Result};
use crate::local::{peer_id, until};

/// Lets the last joins' duplicate connections close.
const SETTLE: Duration = Duration::from_secs(2);
/// As long as the slowest timer that a trial waits for, so that a random pause meets every phase.
const PHASE: Duration = Duration::from_secs(2);
const CLIENTS_A_HEAD: usize = 4;

pub(super) struct Idle {
    /// Each second, sent and received.
    pub(super) bytes_a_worker: Option<f64>,
    pub(super) head_mib: f64,
    pub(super) head_cpu_percent: f64,
}

pub(super) struct Departure {
    pub(super) time: Duration,
    /// Requests.
    pub(super) failed: usize,
}

/// The head's figures are those of the costlier one.
pub(super) async fn idle(rig: &mut Rig, length: Duration) -> Result<Idle> {
    sleep(SETTLE).await;
    let cpu_times = rig.heads.iter().map(|head| head.process.cpu_time());
    let cpu_before: Vec<_> = cpu_times.collect::<Result<_>>()?;
    let (bytes_before, start) = (rig.network.bytes_carried()?, Instant::now());
    sleep(length).await;
    let (bytes, seconds) = (rig.network.bytes_carried()?, start.elapsed().as_secs_f64());
    rig.check_alive()?;

    let carried = bytes
        .zip(bytes_before)
        .map(|(now, before)| (now - before) as f64);
    let mut idle = Idle {
        bytes_a_worker: carried.map(|bytes| bytes / seconds / rig.workers as f64),
        head_mib: 0.0,
        head_cpu_percent: 0.0,
    };
    for (head, before) in rig.heads.iter().zip(cpu_before) {
        let busy = (head.process.cpu_time()? - before).as_secs_f64();
        idle.head_cpu_percent = idle.head_cpu_percent.max(100.0 * busy / seconds);
        idle.head_mib = idle.head_mib.max(head.process.resident_kib()? / 1024.0);
    }
    // Last, because serving the table costs a head time and memory.
    rig.on_every_head(async |head| recount(&head.table().await?, rig.workers))
        .await?;
    (rig.heads.iter()).try_for_each(|head| check_none_lost(&head.process.log()))?;
    Ok(idle)
}

/// A worker that a head has taken for lost is back in its table a moment later.
fn check_none_lost(log: &str) -> Result<()> {
    match log.lines().find(|line| line.contains("Lost worker")) {
        Some(line) => Err(Error::new(format!(
            "a head gave up a healthy worker: {line}"
        ))),
        None => Ok(()),
    }
}

/// A mesh that has lost workers idles cheaply, and its figures mean nothing.
fn recount(table: &[Record], workers: usize) -> Result<()> {
    match table.iter().filter(|row| row.is_serving()).count() {
        listed if listed == workers => Ok(()),
        listed => Err(Error::new(format!(
            "after idling, a head lists {listed} of {workers} workers"
        ))),
    }
}

/// From starting a worker beside a healthy engine to an answer through every head.
pub(super) async fn start(rig: &Rig) -> Result<(Worker, Duration)> {
    let (engine, start) = (rig.engine()?, Instant::now());
    let worker = rig.worker(rig.network.host(), engine)?;
    rig.until_routable(&worker.model).await?;
    Ok((worker, start.elapsed()))
}

/// From the moment that a waiting worker's engine is healthy to an answer through every head.
pub(super) async fn turn_healthy(rig: &Rig) -> Result<Duration> {
    let (engine, model) = rig.engine()?;
    engine.condition.send_modify(|it| it.unhealthy = true);
    let mut worker = rig.worker(rig.network.host(), (engine, model))?;
    peer_id(&mut worker.process).await?;
    // By then the worker checks its engine as rarely as it ever does.
    sleep(PHASE.mul_f64(0.5 + fastrand::f64() / 4.0)).await;

    let start = Instant::now();
    worker
        .engine
        .condition
        .send_modify(|it| it.unhealthy = false);
    rig.until_routable(&worker.model).await?;
    let time = start.elapsed();
    stop(&mut worker.process).await?;
    Ok(time)
}

/// From SIGTERM under load until no head routes to the worker and its engine has had its last request.
pub(super) async fn leave(rig: &Rig, worker: &mut Worker) -> Result<Departure> {
    let (mut clients, done) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
    for head in rig
        .heads
        .iter()
        .flat_map(|head| [head.client; CLIENTS_A_HEAD])
    {
        let done = Arc::clone(&done);
        clients.spawn(async move {
            let mut failed = 0;
            while !done.load(Relaxed) {
                failed += usize::from(!head.complete(SHARED_MODEL).await);
            }
            failed
        });
    }
    until("the worker is under load", SHORT_PAUSE, async || {
        Ok(worker.engine.requests() > 50)
    })
    .await?;

    let start = Instant::now();
    worker.process.signal(Signal::SIGTERM)?;
    rig.until_unroutable(&worker.model).await?;
    let unroutable = Instant::now();
    until_ended(&mut worker.process).await?;
    done.store(true, Relaxed);
    let failed = clients.join_all().await.into_iter().sum();
    let last_request = worker.engine.condition.borrow().last_request;
    Ok(Departure {
        time: unroutable.max(last_request.unwrap_or(start)) - start,
        failed,
    })
}

/// From dropping a worker's packets until no head routes to it or lists it, and the requests that
/// waited on it have been answered by another. `None` if packets cannot be dropped here.
pub(super) async fn silent_loss(rig: &Rig, round: u8) -> Result<Option<Departure>> {
    let Some(island) = rig.network.island(round)? else {
        return Ok(None);
    };
    let engine = rig.engine()?;
    let mut worker = island.host.run(|| rig.worker(island.addr, engine))?;
    let id = peer_id(&mut worker.process).await?;
    rig.until_routable(&worker.model).await?;
    sleep(PHASE.mul_f64(fastrand::f64())).await;

    worker.engine.condition.send_modify(|it| it.mute = true);
    let mut requests = JoinSet::new();
    for head in rig.heads.iter().map(|head| head.client) {
        let before = worker.engine.requests();
        until("a request waits on the worker", SHORT_PAUSE, async || {
            requests.spawn(head.complete(SHARED_MODEL));
            Ok(worker.engine.requests() > before)
        })
        .await?;
    }

    let start = Instant::now();
    island.cut_off()?;
    rig.until_unroutable(&worker.model).await?;
    rig.on_every_head(async |head| {
        until("a lost worker is unlisted", rig.table_pause(), async || {
            Ok(!head.lists(&id).await?)
        })
        .await
    })
    .await?;
    let answered = requests.join_all().await;
    Ok(Some(Departure {
        time: start.elapsed(),
        failed: answered.into_iter().filter(|answered| !answered).count(),
    }))
}

/// From starting a head until its table has every worker, which on a head means connected.
pub(super) async fn fresh_head(rig: &Rig) -> Result<Duration> {
    let start = Instant::now();
    let mut head = rig.head().await?;
    until(
        "a fresh head has the table",
        rig.table_pause(),
        async || {
            let table = head.client.table().await?;
            Ok(table.iter().filter(|row| row.is_serving()).count() >= rig.workers)
        },
    )
    .await?;
    let time = start.elapsed();
    stop(&mut head.process).await?;
    sleep(SETTLE / 2).await;
    Ok(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_lost_while_idling_fails_the_trial() {
        let rows = r#"[{"id": "head", "service": []}, {"id": "worker", "connected": true, "service": [{}]}]"#;
        let table: Vec<Record> = serde_json::from_str(rows).unwrap();
        assert!(recount(&table, 1).is_ok());
        let error = recount(&table, 2).unwrap_err().to_string();
        assert!(error.contains("1 of 2 workers"), "{error}");
        assert!(check_none_lost("Connected to worker A\n").is_ok());
        assert!(check_none_lost("Lost worker A: silent\nConnected to worker A\n").is_err());
    }
}
