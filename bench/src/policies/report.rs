//! The tables and plots of `otela bench policies`.

use std::fmt;

use super::CACHE_AWARE;
use super::replay::{Outcome, Router};
use super::rules::Rule;
use crate::spread::Spread;
use crate::svg::{Bar, Chart};
use crate::table::{Table, figure, row};

/// A plot leaves out what is so many times worse than the best, or the rest could not be told apart.
const PLOTTED_RANGE: f64 = 10.0;

type Figure = fn(&Outcome) -> f64;

const MEAN: Figure = |it| it.first_token.mean;
const P99: Figure = |it| it.first_token.p99;
const LATER: Figure = |it| it.later_tokens.mean;

/// What one router has made of one pool, for each seed.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) router: Router,
    pub(super) runs: Vec<Outcome>,
}

impl Row {
    fn mean(&self, figure: Figure) -> f64 {
        self.runs.iter().map(figure).sum::<f64>() / self.runs.len() as f64
    }

    /// Its figure over that of `other`, and with several seeds the least and the most that one gave.
    fn ratio(&self, other: &Self, figure: Figure) -> Option<String> {
        let ratio = Some(self.mean(figure) / other.mean(figure)).filter(|it| it.is_finite())?;
        let runs = self.runs.iter().zip(&other.runs);
        let Spread { min, max, .. } = Spread::of(runs.map(|(a, b)| figure(a) / figure(b)))?;
        Some(match self.runs.len() {
            1 => format!("{ratio:.2}"),
            _ => format!("{ratio:.2} ({min:.2} to {max:.2})"),
        })
    }
}

/// Of the rows whose names are `wanted`, the one with the lowest such figure.
fn best(rows: &[Row], figure: Figure, wanted: impl Fn(&str) -> bool) -> Option<&Row> {
    let rows = rows.iter().filter(|row| wanted(&row.router.name()));
    rows.min_by(|a, b| a.mean(figure).total_cmp(&b.mean(figure)))
}

pub(super) struct Section {
    title: &'static str,
    is_harder: bool,
    rows: Vec<Row>,
}

impl Section {
    /// `all-knowing` becomes one row: whichever baseline has the lowest mean, in hindsight. Each
    /// alone breaks down on some workloads, and would be no yardstick there.
    pub(super) fn new(title: &'static str, is_harder: bool, mut rows: Vec<Row>) -> Self {
        let router = Router::Baseline(Rule::EARLIEST);
        let is_baseline = |name: &str| name == router.name() || name.ends_with("-rule");
        let runs = best(&rows, MEAN, is_baseline).map(|row| row.runs.clone());
        rows.retain(|row| row.router.name() != router.name());
        rows.extend(runs.map(|runs| Row { router, runs }));
        Self {
            title,
            is_harder,
            rows,
        }
    }

    fn ratios(&self) -> Option<String> {
        let ours = best(&self.rows, MEAN, |name| name == CACHE_AWARE)?;
        let other = |figure, end| best(&self.rows, figure, |name| name.ends_with(end));
        let to = |figure, end| ours.ratio(other(figure, end)?, figure);
        let later = to(LATER, "-rule").filter(|_| self.is_harder);
        let heads = other(MEAN, " heads").and_then(|heads| heads.ratio(ours, MEAN));
        let ratios = [
            ("mean / all-knowing", to(MEAN, "all-knowing")),
            ("mean / best peer rule", to(MEAN, "-rule")),
            ("p99 / best peer rule", to(P99, "-rule")),
            ("later tokens / best peer rule", later),
            ("mean / shortest-queue", to(MEAN, "shortest-queue")),
            ("several heads / one", heads),
        ];
        let known = ratios
            .into_iter()
            .filter_map(|(name, ratio)| Some(format!("{name} {}", ratio?)));
        Some(known.collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["first token, s", "mean", "p50", "p99", "cached %"];
        let columns: [Figure; 4] = [
            MEAN,
            |it| it.first_token.p50,
            P99,
            |it| it.cached_share * 100.0,
        ];
        let rows = (self.rows.iter())
            .map(|it| row(it.router.name(), columns.map(|of| figure(it.mean(of)))));
        write!(f, "{}\n{}", self.title, Table::new(1, &heading, rows))?;
        if self.is_harder {
            let heading = ["each later token, ms", "mean", "p99", "preempted"];
            let rows = self.rows.iter().map(|it| {
                let times = [it.mean(LATER), it.mean(|it| it.later_tokens.p99)];
                let [mean, p99] = times.map(|seconds| figure(seconds * 1000.0));
                let preemptions = format!("{:.0}", it.mean(|it| it.preemptions as f64));
                row(it.router.name(), [mean, p99, preemptions])
            });
            write!(f, "{}", Table::new(1, &heading, rows))?;
        }
        self.ratios()
            .map_or(Ok(()), |ratios| write!(f, "  {CACHE_AWARE}: {ratios}"))
    }
}

pub(super) fn plots(sections: &[Section]) -> String {
    let chart = |Section { title, rows, .. }: &Section| {
        let limit = best(rows, MEAN, |_| true).map_or(0.0, |row| row.mean(MEAN)) * PLOTTED_RANGE;
        let bar = |row: &Row| Bar {
            label: row.router.name(),
            value: row.mean(MEAN),
            range: Spread::of(row.runs.iter().map(MEAN))
                .filter(|it| it.min < it.max)
                .map(|it| (it.min, it.max)),
            highlighted: row.router.name().starts_with(CACHE_AWARE),
        };
        let bars = rows.iter().map(bar).filter(|bar| bar.value <= limit);
        let title = format!("{title}: mean first token, s");
        Chart::bars(&title, &bars.collect::<Vec<_>>())
    };
    Chart::grid(&sections.iter().map(chart).collect::<Vec<_>>(), 2)
}
