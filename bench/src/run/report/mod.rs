//! A run's results for people. The terminal and the page show the same tables.

mod compare;
mod html;

pub(crate) use compare::{CompareArgs, compare};
pub(super) use html::html;

use super::results::{Distribution, Group, Named, Run, Step, Target};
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
    lines.extend(target(run.target));
    if run.is_sweep() {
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
    lines.extend(
        run.failure
            .as_ref()
            .map(|it| format!("The run failed: {it}")),
    );
    lines
}

fn target(target: Target) -> Option<String> {
    let limits = [
        ("first token", target.first_token_ms),
        ("per token", target.per_token_ms),
        ("total", target.total_ms),
    ];
    let limit = |(name, millis): (_, Option<f64>)| Some(format!("{name} {} ms", millis?));
    let limits = Vec::from_iter(limits.into_iter().filter_map(limit));
    target
        .is_set()
        .then(|| format!("Target: {}", limits.join(", ")))
}

fn warnings(run: &Run) -> impl Iterator<Item = String> {
    let of_steps = run.steps.iter().flat_map(|step| {
        let warnings = step.warnings.iter();
        warnings.map(|warning| format!("at {}, {warning}", step.name()))
    });
    of_steps.chain(run.warnings.iter().cloned())
}

/// A step's single figures, by name.
fn figures(step: &Step) -> [(&'static str, Option<f64>); 11] {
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
            step.within_target.map(|within| step.percent(within)),
        ),
    ]
}

/// A step's figures and times, with the same names in the same order for any step.
fn comparable(step: &Step) -> Vec<(String, Option<f64>)> {
    let mut all = Vec::from(figures(step).map(|(name, value)| (name.to_owned(), value)));
    for (name, times) in step.latencies() {
        let statistics = Distribution::NAMES.iter().enumerate();
        all.extend(statistics.map(|(index, statistic)| {
            (
                format!("{name} {statistic}, ms"),
                times.map(|times| times.values()[index]),
            )
        }));
    }
    all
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
fn key_latencies(group: &Group) -> [Option<f64>; 3] {
    let (first, total) = (group.first_token_ms.as_ref(), group.total_ms.as_ref());
    [
        first.map(|first| first.p50),
        first.map(|first| first.p99),
        total.map(|total| total.p50),
    ]
}

/// The tables that have something below their heading, with their titles.
fn sections(run: &Run) -> Vec<(String, Table)> {
    let mut sections = vec![("Sweep (times in ms)".to_owned(), sweep_table(run))];
    let steps = run.results();
    match steps[..] {
        [] => {}
        [step] => sections.extend(totals(step).map(|(title, it)| (title.to_owned(), it))),
        [first, ..] => sections.push((format!("Policies at {}", first.load), policy_table(&steps))),
    }
    for step in &run.steps {
        let errors = (step.errors.iter())
            .map(|it| vec![it.count.to_string(), it.cause.clone(), it.example.clone()]);
        let title = match run.steps.len() {
            1 => "Errors".to_owned(),
            _ => format!("Errors at {}", step.name()),
        };
        sections.push((title, Table::new(3, &["count", "cause", "example"], errors)));
    }
    for step in &steps {
        let policy = step.policy.as_ref().map(|it| format!(" under {it}"));
        let policy = policy.unwrap_or_default();
        let models = if step.models.len() > 1 {
            &step.models[..]
        } else {
            &[]
        };
        sections.extend([
            (
                format!("Models{policy} (times in ms)"),
                group_table("model", models),
            ),
            (
                format!("Workers{policy} (times in ms)"),
                group_table("worker", &step.workers),
            ),
        ]);
    }
    sections.push(("Thresholds".to_owned(), threshold_table(run)));
    sections.retain(|(_, table)| table.rows.len() > 1);
    sections
}

fn totals(step: &Step) -> [(&'static str, Table); 2] {
    let totals = figures(step)
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .map(|(name, value)| row(name, [value]));
    let times = (step.latencies().into_iter())
        .filter_map(|(name, times)| Some(row(name, times?.values().map(Some))));
    let time_heading = [&[""][..], &Distribution::NAMES].concat();
    [
        ("Requests", Table::new(1, &["load", &step.name()], totals)),
        ("Latency, ms", Table::new(1, &time_heading, times)),
    ]
}

fn policy_table(steps: &[&Step]) -> Table {
    let columns = Vec::from_iter(steps.iter().map(|step| comparable(step)));
    let rows = columns[0]
        .iter()
        .enumerate()
        .filter_map(|(index, (name, _))| {
            let values = columns.iter().map(|column| column[index].1);
            (values.clone().any(|it| it.is_some())).then(|| row(name, values))
        });
    let names = steps.iter().filter_map(|step| step.policy.as_deref());
    Table::new(1, &Vec::from_iter([""].into_iter().chain(names)), rows)
}

fn group_table(kind: &str, groups: &[Named]) -> Table {
    let rows = groups.iter().map(|Named { name, label, group }| {
        // Workers choose their labels, so the end of the ID tells two with the same one apart.
        let end = &name[name.floor_char_boundary(name.len().saturating_sub(8))..];
        let name = label
            .as_ref()
            .map_or(name.clone(), |it| format!("{it} ({end})"));
        let counts = [group.succeeded, group.failed, group.output_tokens];
        let counts = counts.into_iter().map(|count| Some(count as f64));
        let cached = group.cached_share.map(|share| 100.0 * share);
        row(&name, counts.chain([cached]).chain(key_latencies(group)))
    });
    let counts = [kind, "succeeded", "failed", "tokens", "cached %"];
    Table::new(1, &[&counts[..], &KEY_LATENCIES].concat(), rows)
}

fn threshold_table(run: &Run) -> Table {
    let rows = run.thresholds.iter().map(|it| {
        let measured = it.measured.map(|value| cell(Some(value)) + &it.unit);
        let policy = it.policy.as_ref().map(|it| format!(" under {it}"));
        vec![
            it.threshold.clone() + &policy.unwrap_or_default(),
            measured.unwrap_or("not measured".to_owned()),
            if it.held { "held" } else { "MISSED" }.to_owned(),
        ]
    });
    Table::new(1, &["threshold", "measured", ""], rows)
}

fn sweep_table(run: &Run) -> Table {
    let mut steps: Vec<&Step> = run.steps.iter().filter(|_| run.is_sweep()).collect();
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
