//! A run's results for people. The terminal and the page show the same tables.

mod compare;
mod html;

pub(crate) use compare::{CompareArgs, compare};
pub(super) use html::html;

use super::results::{Distribution, Run, Step};
use crate::table::{self, Table, figure};

pub(super) fn text(run: &Run) -> String {
    let mut out = summary(run).join("\n") + "\n";
    for (title, table) in sections(run) {
        out += &format!("\n{title}\n{table}");
    }
    out.extend(warnings(run).map(|warning| format!("\nWarning: {warning}\n")));
    out
}

fn summary(run: &Run) -> Vec<String> {
    let mut lines = vec![
        format!("{} at {}", run.model, run.url),
        format!("{}; seed {}", run.workload, run.seed),
    ];
    if run.steps.len() > 1 {
        lines.push(match run.knee {
            Some(knee) => format!("The knee is at {} requests/s.", figure(knee)),
            None if run.steps.iter().all(|step| step.served_well != Some(true)) => {
                "No rate was served well.".to_owned()
            }
            None => "No knee was reached: every rate was served well.".to_owned(),
        });
    }
    lines.extend(
        run.interrupted
            .then(|| "Interrupted: these are the results so far.".to_owned()),
    );
    lines
}

fn warnings(run: &Run) -> impl Iterator<Item = String> {
    run.steps.iter().flat_map(|step| {
        step.warnings
            .iter()
            .map(|warning| format!("at {}, {warning}", step.load))
    })
}

/// A step's single figures, by name.
fn figures(step: &Step) -> [(&'static str, Option<f64>); 11] {
    let ended = (step.all.succeeded + step.all.failed).max(1) as f64;
    let unless_zero = |value: f64| (value > 0.0).then_some(value);
    [
        ("succeeded", Some(step.all.succeeded as f64)),
        ("failed", Some(step.all.failed as f64)),
        ("unfinished", unless_zero(step.unfinished as f64)),
        (
            "resent on a new connection",
            unless_zero(step.resent as f64),
        ),
        ("seconds", Some(step.seconds)),
        ("requests/s", Some(step.requests_per_second)),
        ("output tokens/s", Some(step.output_tokens_per_second)),
        (
            "prompt tokens/s",
            unless_zero(step.prompt_tokens_per_second),
        ),
        (
            "cached prompt tokens, %",
            step.all.cached_share.map(|share| 100.0 * share),
        ),
        ("goodput, requests/s", step.goodput_per_second),
        (
            "within target, %",
            step.within_target
                .map(|within| 100.0 * within as f64 / ended),
        ),
    ]
}

fn latencies(step: &Step) -> [(&'static str, Option<&Distribution>); 4] {
    [
        ("first token", step.all.first_token_ms.as_ref()),
        ("inter-token", step.inter_token_ms.as_ref()),
        ("per token", step.per_token_ms.as_ref()),
        ("total", step.all.total_ms.as_ref()),
    ]
}

/// Counts appear without decimals, and what was not measured as a dash.
fn cell(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| {
        if value.fract() == 0.0 {
            value.to_string()
        } else {
            figure(value)
        }
    })
}

fn row(name: &str, values: impl IntoIterator<Item = Option<f64>>) -> Vec<String> {
    table::row(name, values.into_iter().map(cell))
}

const KEY_LATENCIES: [&str; 3] = ["first p50", "first p99", "total p50"];

/// The median and p99 of the first token, and the median of the whole request.
fn key_latencies(group: &super::results::Group) -> [Option<f64>; 3] {
    let (first, total) = (group.first_token_ms.as_ref(), group.total_ms.as_ref());
    [
        first.map(|first| first.p50),
        first.map(|first| first.p99),
        total.map(|total| total.p50),
    ]
}

/// The tables that have something below their heading, with their titles.
fn sections(run: &Run) -> Vec<(&'static str, Table)> {
    let Some(step) = run.main_step() else {
        return Vec::new();
    };
    let totals = figures(step)
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .map(|(name, value)| row(name, [value]));
    let times = latencies(step)
        .into_iter()
        .filter_map(|(name, times)| Some(row(name, times?.values().map(Some))));
    let errors = step.errors.iter().map(|error| {
        vec![
            error.count.to_string(),
            error.cause.clone(),
            error.example.clone(),
        ]
    });
    let workers = step.workers.iter().map(|worker| {
        let group = &worker.group;
        let counts =
            [group.succeeded, group.failed, group.output_tokens].map(|count| Some(count as f64));
        row(
            &worker.name,
            counts
                .into_iter()
                .chain([group.cached_share.map(|share| 100.0 * share)])
                .chain(key_latencies(group)),
        )
    });
    let worker_heading = [
        &["worker", "succeeded", "failed", "tokens", "cached %"][..],
        &KEY_LATENCIES,
    ]
    .concat();
    let time_heading = [&[""][..], &Distribution::NAMES].concat();
    let mut sections = vec![
        ("Sweep (times in ms)", sweep_table(run)),
        ("Requests", Table::new(1, &["load", &step.load], totals)),
        ("Latency, ms", Table::new(1, &time_heading, times)),
        (
            "Errors",
            Table::new(3, &["count", "cause", "example"], errors),
        ),
        (
            "Workers (times in ms)",
            Table::new(1, &worker_heading, workers),
        ),
    ];
    sections.retain(|(_, table)| table.rows.len() > 1);
    sections
}

fn sweep_table(run: &Run) -> Table {
    let mut steps: Vec<&Step> = run.steps.iter().filter(|_| run.steps.len() > 1).collect();
    steps.sort_by(|a, b| {
        a.offered_rate
            .unwrap_or(0.0)
            .total_cmp(&b.offered_rate.unwrap_or(0.0))
    });
    let rows = steps.into_iter().map(|step| {
        let rates = [
            step.requests_per_second,
            step.output_tokens_per_second,
            step.all.failed as f64,
        ]
        .map(Some);
        let mut cells = row(
            &step.load,
            rates.into_iter().chain(key_latencies(&step.all)),
        );
        cells.push(
            step.served_well
                .map_or("", |well| if well { "well" } else { "badly" })
                .to_owned(),
        );
        cells
    });
    let rates = ["load", "requests/s", "tokens/s", "failed"];
    Table::new(1, &[&rates[..], &KEY_LATENCIES, &["served"]].concat(), rows)
}
