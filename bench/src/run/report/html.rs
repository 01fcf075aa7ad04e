//! One page with a run's tables and plots. It has no script and loads nothing.

use super::{sections, summary, warnings};
use crate::run::results::{Period, Run, Step};
use crate::svg::{Bar, Chart, escape};
use crate::table::Table;

const PLOTTED_WORKERS: usize = 32;
const STYLE: &str = "body{font:15px/1.5 system-ui,sans-serif;color:#222;background:#fff;max-width:960px;margin:2em auto;\
    padding:0 1em}p{margin:.2em 0;overflow-wrap:anywhere}h2{font-size:1.1em;margin:1.5em 0 .3em}svg{max-width:100%}\
    .plots{margin-top:1.5em}.table{overflow-x:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums}\
    th,td{padding:.2em .7em;border-bottom:1px solid #ddd;text-align:right}.text{text-align:left}\
    .warning{background:#fff3cd;padding:.4em .7em}";

pub(crate) fn html(run: &Run) -> String {
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width\"><title>otela bench: {}</title>\
         <style>{STYLE}</style>\n<h1>otela bench, {}</h1>\n",
        escape(&run.model),
        escape(&run.started),
    );
    page.extend(
        summary(run)
            .iter()
            .map(|line| format!("<p>{}</p>\n", escape(line))),
    );
    page.extend(
        warnings(run)
            .map(|warning| format!("<p class=\"warning\">Warning: {}</p>\n", escape(&warning))),
    );
    let own = match &run.results()[..] {
        [step] => step_charts(step),
        steps => policy_charts(steps),
    };
    let charts = sweep_charts(run).into_iter().chain(own);
    let plots: String = charts.map(|chart| Chart::grid(&[chart], 1)).collect();
    page += &format!("<div class=\"plots\">{plots}</div>\n");
    page.extend(sections(run).iter().map(table));
    page + "</html>\n"
}

fn table((title, table): &(String, Table)) -> String {
    let title = escape(title);
    let mut out = format!("<h2>{title}</h2><div class=\"table\"><table>\n");
    for (number, row) in table.rows.iter().enumerate() {
        let tag = if number == 0 { "th" } else { "td" };
        out += "<tr>";
        for (column, cell) in row.iter().enumerate() {
            let class = if column < table.text_columns {
                " class=\"text\""
            } else {
                ""
            };
            out += &format!("<{tag}{class}>{}</{tag}>", escape(cell));
        }
        out += "</tr>\n";
    }
    out + "</table></div>\n"
}

fn sweep_charts(run: &Run) -> Vec<Chart> {
    let by_rate = |value: fn(&Step) -> Option<f64>| {
        let mut points: Vec<_> = run
            .steps
            .iter()
            .filter_map(|step| step.offered_rate.zip(value(step)))
            .collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points
    };
    let rates = [
        ("served", by_rate(|step| Some(step.requests_per_second))),
        ("goodput", by_rate(|step| step.goodput_per_second)),
    ];
    let times = [
        (
            "total p50",
            by_rate(|step| Some(step.all.total_ms.as_ref()?.p50)),
        ),
        (
            "first token p50",
            by_rate(|step| Some(step.all.first_token_ms.as_ref()?.p50)),
        ),
        (
            "first token p99",
            by_rate(|step| Some(step.all.first_token_ms.as_ref()?.p99)),
        ),
    ];
    let charts = [
        Chart::lines("Requests/s", "offered requests/s", &rates),
        Chart::lines("Latency, ms", "offered requests/s", &times),
    ];
    charts
        .into_iter()
        .flatten()
        .filter(|_| run.is_sweep())
        .collect()
}

/// A chart for each of the four times, with a line for each policy.
fn policy_charts(steps: &[&Step]) -> Vec<Chart> {
    let chart = |index: usize| {
        let title = format!("{}, ms", steps.first()?.latencies()[index].0);
        let curves = Vec::from_iter(steps.iter().filter_map(|step| {
            Some((
                step.policy.as_deref()?,
                step.latencies()[index].1?.curve.clone(),
            ))
        }));
        Chart::lines(&title, "percentile", &curves)
    };
    (0..4).filter_map(chart).collect()
}

fn step_charts(step: &Step) -> Vec<Chart> {
    let curves = step.latencies().into_iter();
    let mut charts: Vec<Chart> = curves
        .filter_map(|(name, times)| {
            Chart::lines("Latency, ms", "percentile", &[(name, times?.curve.clone())])
        })
        .collect();

    let over_time = |value: fn(&Period) -> Option<f64>| {
        step.timeline
            .iter()
            .filter_map(|period| Some((period.end_seconds, value(period)?)))
            .collect()
    };
    let rates = [
        (
            "succeeded",
            over_time(|period| Some(period.requests_per_second)),
        ),
        ("failed", over_time(|period| Some(period.errors_per_second))),
    ];
    charts.extend(Chart::lines("Requests/s", "seconds", &rates));
    charts.extend(Chart::lines(
        "Latency, ms",
        "seconds",
        &[("mean total", over_time(|period| period.mean_total_ms))],
    ));

    let mut workers: Vec<_> = step.workers.iter().collect();
    workers.sort_by_key(|worker| std::cmp::Reverse(worker.group.succeeded));
    let bar = |name: &str, succeeded| {
        // Peer IDs share their beginning.
        let label = name
            .chars()
            .skip(name.chars().count().saturating_sub(12))
            .collect();
        Bar {
            label,
            value: succeeded as f64,
            range: None,
            highlighted: true,
        }
    };
    let bars: Vec<Bar> = workers
        .iter()
        .take(PLOTTED_WORKERS)
        .map(|worker| bar(&worker.name, worker.group.succeeded))
        .collect();
    charts
        .extend((!bars.is_empty()).then(|| Chart::bars("Requests of the busiest workers", &bars)));
    charts
}
