//! The tables and plots of `otela bench policies`.

use std::fmt;

use super::CACHE_AWARE;
use super::replay::Outcome;
use crate::svg::{Bar, Chart};
use crate::table::{Table, figure, row};

/// A plot leaves out what is so many times worse than the best, or the rest could not be told apart.
const PLOTTED_RANGE: f64 = 10.0;

type Figure = fn(&Outcome) -> f64;

const MEAN: Figure = |it| it.first_tokens.mean();
const P99: Figure = |it| it.first_tokens.percentile(99);
const LATER: Figure = |it| it.later_tokens.mean();

pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) is_harder: bool,
    pub(super) rows: Vec<Outcome>,
}

impl Section {
    /// The lowest such figure among the rows whose names are `wanted`.
    fn best(&self, figure: Figure, wanted: impl Fn(&str) -> bool) -> Option<f64> {
        let rows = self.rows.iter().filter(|row| wanted(&row.router.name()));
        rows.map(figure).reduce(f64::min)
    }

    fn ratios(&self) -> Option<String> {
        let ours = |figure| self.best(figure, |name| name == CACHE_AWARE);
        let to = |figure, end| Some(ours(figure)? / self.best(figure, |it| it.ends_with(end))?);
        let later = to(LATER, "-rule").filter(|it| self.is_harder && it.is_finite());
        let ratios = [
            ("mean / all-knowing", Some(to(MEAN, "all-knowing")?)),
            ("mean / best peer rule", to(MEAN, "-rule")),
            ("p99 / best peer rule", to(P99, "-rule")),
            ("later tokens / best peer rule", later),
            ("mean / shortest-queue", to(MEAN, "shortest-queue")),
            ("several heads / one", to(MEAN, " heads").map(f64::recip)),
        ];
        let known = ratios
            .into_iter()
            .filter_map(|(name, ratio)| Some(format!("{name} {:.2}", ratio?)));
        Some(known.collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["first token, s", "mean", "p50", "p99", "cached %"];
        let rows = self.rows.iter().map(|it| {
            let figures = [
                MEAN(it),
                it.first_tokens.percentile(50),
                P99(it),
                it.cached_share * 100.0,
            ];
            row(it.router.name(), figures.map(figure))
        });
        write!(f, "{}\n{}", self.title, Table::new(1, &heading, rows))?;
        if self.is_harder {
            let heading = ["each later token, ms", "mean", "p99", "preempted"];
            let rows = self.rows.iter().map(|it| {
                let times = [LATER(it), it.later_tokens.percentile(99)];
                let [mean, p99] = times.map(|seconds| figure(seconds * 1000.0));
                row(it.router.name(), [mean, p99, it.preemptions.to_string()])
            });
            write!(f, "{}", Table::new(1, &heading, rows))?;
        }
        self.ratios()
            .map_or(Ok(()), |ratios| write!(f, "  {CACHE_AWARE}: {ratios}"))
    }
}

pub(super) fn plots(sections: &[Section]) -> String {
    let chart = |section: &Section| {
        let limit = section.best(MEAN, |_| true).unwrap_or(0.0) * PLOTTED_RANGE;
        let bars = section
            .rows
            .iter()
            .filter(|row| MEAN(row) <= limit)
            .map(|row| Bar {
                label: row.router.name(),
                value: MEAN(row),
                range: None,
                highlighted: row.router.name().starts_with(CACHE_AWARE),
            });
        Chart::bars(
            &format!("{}: mean first token, s", section.title),
            &bars.collect::<Vec<_>>(),
        )
    };
    Chart::grid(&sections.iter().map(chart).collect::<Vec<_>>(), 2)
}
