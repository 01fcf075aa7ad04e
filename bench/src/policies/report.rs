//! The tables and plots of `otela bench policies`.

use std::fmt;

use super::CACHE_AWARE;
use super::replay::{Outcome, Router};
use super::rules::Rule;
use crate::svg::{Bar, Chart};
use crate::table::{Table, figure, row};

/// A plot leaves out what is so many times worse than the best, or the rest could not be told apart.
const PLOTTED_RANGE: f64 = 10.0;

pub(super) struct Row {
    router: Router,
    /// Of the time to the first token, in seconds.
    mean: f64,
    median: f64,
    p99: f64,
    cached_share: f64,
}

impl Row {
    pub(super) fn new(router: Router, outcome: Outcome) -> Self {
        let mut times = outcome.first_tokens;
        times.sort_by(f64::total_cmp);
        let percentile = |percent: usize| times.get(times.len() * percent / 100).copied();
        Self {
            router,
            mean: times.iter().sum::<f64>() / times.len() as f64,
            median: percentile(50).unwrap_or(0.0),
            p99: percentile(99).unwrap_or(0.0),
            cached_share: outcome.cached_share,
        }
    }

    fn name(&self) -> String {
        match self.router {
            Router::Ours { policy, heads: 1 } => policy.to_owned(),
            Router::Ours { policy, heads } => format!("{policy}, {heads} heads"),
            Router::Baseline(rule) => rule.name().to_owned(),
        }
    }
}

pub(super) struct Section {
    pub(super) is_mixed: bool,
    pub(super) is_crowded: bool,
    pub(super) rows: Vec<Row>,
}

impl Section {
    fn title(&self) -> String {
        let pool = if self.is_mixed { "Mixed" } else { "Even" };
        let model = if self.is_crowded {
            ", requests slow each other"
        } else {
            ""
        };
        format!("{pool} pool{model}")
    }

    /// The lowest `figure` among the rows that are `wanted`.
    fn best(&self, figure: fn(&Row) -> f64, wanted: impl Fn(Router) -> bool) -> Option<f64> {
        let rows = self.rows.iter().filter(|row| wanted(row.router));
        rows.map(figure).min_by(f64::total_cmp)
    }

    fn ratios(&self) -> Option<String> {
        let (mean, p99) = (|row: &Row| row.mean, |row: &Row| row.p99);
        let alone = |name| {
            move |router| {
                router
                    == Router::Ours {
                        policy: name,
                        heads: 1,
                    }
            }
        };
        let is_peer = |router| matches!(router, Router::Baseline(Rule::Sglang | Rule::Dynamo));
        let ours = self.best(mean, alone(CACHE_AWARE))?;
        let several = self.best(mean, |router| {
            matches!(router, Router::Ours { heads: 2.., .. })
        });
        let ratios = [
            (
                "mean / all-knowing",
                Some(ours),
                self.best(mean, |r| r == Router::Baseline(Rule::AllKnowing)),
            ),
            (
                "mean / best peer rule",
                Some(ours),
                self.best(mean, is_peer),
            ),
            (
                "p99 / best peer rule",
                self.best(p99, alone(CACHE_AWARE)),
                self.best(p99, is_peer),
            ),
            (
                "mean / shortest-queue",
                Some(ours),
                self.best(mean, alone("shortest-queue")),
            ),
            ("several heads / one", several, Some(ours)),
        ];
        let known = ratios
            .iter()
            .filter_map(|(name, a, b)| Some(format!("{name} {:.2}", (*a)? / (*b)?)));
        Some(known.collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["first token, s", "mean", "p50", "p99", "cached %"];
        let rows = self.rows.iter().map(|it| {
            let figures = [it.mean, it.median, it.p99, it.cached_share * 100.0];
            row(it.name(), figures.map(figure))
        });
        write!(f, "{}\n{}", self.title(), Table::new(1, &heading, rows))?;
        self.ratios()
            .map_or(Ok(()), |ratios| write!(f, "  {CACHE_AWARE}: {ratios}"))
    }
}

pub(super) fn plots(sections: &[Section]) -> String {
    let chart = |section: &Section| {
        let limit = section.best(|row| row.mean, |_| true).unwrap_or(0.0) * PLOTTED_RANGE;
        let bars = section
            .rows
            .iter()
            .filter(|row| row.mean <= limit)
            .map(|row| Bar {
                label: row.name(),
                value: row.mean,
                range: None,
                highlighted: matches!(
                    row.router,
                    Router::Ours {
                        policy: CACHE_AWARE,
                        ..
                    }
                ),
            });
        Chart::bars(
            &format!("{}: mean first token, s", section.title()),
            &bars.collect::<Vec<_>>(),
        )
    };
    Chart::grid(&sections.iter().map(chart).collect::<Vec<_>>(), 2)
}
