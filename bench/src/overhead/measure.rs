//! One measurement of one contender in one scenario.

use std::io;
use std::time::{Duration, Instant};

use super::plan::{Focus, Scenario};
use super::results::{Metric, Sample};
use super::rig::{Counter, Deployment, Rig, callgrind};
use crate::error::{Context, Error, Result};
use crate::local::Process;
use crate::traffic::{Driver, Load, Timings, Work, repeat};

/// Reading a process's memory holds up its page faults, so it is done seldom.
const MEMORY_READINGS: u32 = 4;

pub(super) async fn measure(
    rig: &Rig<'_>,
    running: &Deployment,
    scenario: &Scenario,
) -> Result<Sample> {
    let (driver, duration) = (rig.driver, rig.args.duration);
    if scenario.focus == Focus::Instructions {
        return instructions(driver, running, scenario.work, duration).await;
    }
    let idle_kib = resident_kib(running)?;
    let mut load = Load::start(driver, running.front.clone(), scenario.work).await?;
    load.run_for(duration / 4).await?;

    let mut sample = Sample::new();
    if let (Focus::Counts, Some(proxy)) = (scenario.focus, &running.proxy) {
        // One after the other: probing the allocator slows a process, which then batches more.
        let calls = count(Counter::system_calls(proxy.id()), &mut load, duration / 2).await?;
        sample.extend(calls.map(|calls| (Metric::SystemCalls, calls)));
        let allocations = count(Counter::allocations(proxy.id()), &mut load, duration / 2).await?;
        sample.extend(allocations.map(|allocations| (Metric::Allocations, allocations)));
    } else {
        sample.extend(watch(running, scenario, &mut load, duration, idle_kib).await?);
    }
    running.upstream.end_streams()?;
    load.finish().await?;

    if let (Focus::Recovery, Some(&growth_mib)) =
        (scenario.focus, sample.get(&Metric::MemoryGrowth))
    {
        tokio::time::sleep(rig.args.settle).await;
        let kept_mib = (resident_kib(running)? - idle_kib).max(0.0) / 1024.0;
        sample.insert(
            Metric::MemoryKept,
            100.0 * kept_mib / growth_mib.max(kept_mib).max(f64::MIN_POSITIVE),
        );
    }
    Ok(sample)
}

/// Under valgrind time means nothing, so each millisecond of `duration` stands for a request.
async fn instructions(
    driver: Driver,
    running: &Deployment,
    work: Work,
    duration: Duration,
) -> Result<Sample> {
    let requests = duration.as_millis().max(1) as u64;
    repeat(driver, &running.front, &work, requests / 10).await?;
    let counted = repeat(driver, &running.front, &work, requests);
    let head = running.proxy.as_ref().context("there is no head")?;
    let total = callgrind::count(head, running.dir.path(), counted).await?;
    Ok([(Metric::Instructions, total as f64 / requests as f64)].into())
}

/// What the process under test does while the load is steady.
async fn watch(
    running: &Deployment,
    scenario: &Scenario,
    load: &mut Load,
    duration: Duration,
    idle_kib: f64,
) -> Result<Vec<(Metric, f64)>> {
    let before = (cpu_seconds(&running.workers)?, cpu_seconds(&running.proxy)?);
    let start = Instant::now();
    load.take_timings();
    let mut peak_kib = 0.0_f64;
    for _ in 0..MEMORY_READINGS {
        peak_kib = peak_kib.max(resident_kib(running)?);
        load.run_for(duration / MEMORY_READINGS).await?;
    }
    wait_for_one(load).await?;
    let seconds = start.elapsed().as_secs_f64();
    let proxy_seconds = cpu_seconds(&running.proxy)? - before.1;
    let worker_seconds = cpu_seconds(&running.workers)? - before.0;
    let Timings { delay, gap } = load.take_timings();
    let growth_kib = (peak_kib.max(resident_kib(running)?) - idle_kib).max(0.0);

    let completed = delay.len() as f64;
    let median_nanos = delay.value_at_quantile(0.5) as f64;
    let growth = (Metric::MemoryGrowth, growth_kib / 1024.0);
    let idle = (Metric::IdleMemory, idle_kib / 1024.0);
    Ok(match scenario.focus {
        Focus::Latency => vec![
            (Metric::MedianLatency, median_nanos / 1e3),
            (
                Metric::TailLatency,
                delay.value_at_quantile(0.99) as f64 / 1e3,
            ),
        ],
        Focus::Memory => {
            let kib_a_stream = growth_kib / scenario.work.connections as f64;
            vec![(Metric::MemoryPerStream, kib_a_stream), growth, idle]
        }
        Focus::Recovery => vec![growth, idle],
        Focus::Cpu | Focus::Counts | Focus::Instructions => {
            let mut figures = vec![
                (Metric::Cpu, 1e6 * proxy_seconds / completed),
                (Metric::Rate, completed / seconds),
                (Metric::Busy, 100.0 * proxy_seconds / seconds),
                growth,
            ];
            if !running.workers.is_empty() {
                let all_seconds = proxy_seconds + worker_seconds;
                figures.push((Metric::CpuWithWorkers, 1e6 * all_seconds / completed));
            }
            if scenario.work.event_interval.is_some() {
                figures.push((Metric::EventDelay, median_nanos / 1e6));
                figures.push((Metric::EventGap, gap.value_at_quantile(0.99) as f64 / 1e6));
            }
            figures
        }
    })
}

/// A very short window on a busy machine may hold no reply at all, and nothing can be divided by none.
async fn wait_for_one(load: &mut Load) -> Result<()> {
    for _ in 0..3000 {
        if load.completed() > 0 {
            return Ok(());
        }
        load.run_for(Duration::from_millis(10)).await?;
    }
    Err(Error::new("replies stopped coming"))
}

/// Events for each request or streamed event; `None` where the system does not allow counting.
async fn count(
    counter: io::Result<Counter>,
    load: &mut Load,
    duration: Duration,
) -> Result<Option<f64>> {
    let Ok((Ok(before), counter)) = counter.map(|counter| (counter.count(), counter)) else {
        return Ok(None);
    };
    load.take_timings();
    load.run_for(duration).await?;
    wait_for_one(load).await?;
    Ok(counter
        .count()
        .ok()
        .map(|after| (after - before) as f64 / load.completed() as f64))
}

fn cpu_seconds<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Result<f64> {
    processes
        .into_iter()
        .map(|process| Ok(process.cpu_time()?.as_secs_f64()))
        .sum()
}

fn resident_kib(running: &Deployment) -> Result<f64> {
    running
        .proxy
        .as_ref()
        .map_or(Ok(0.0), Process::resident_kib)
}
