//! The tables and plots of `otela bench policies`.

use std::fmt;

use super::CACHE_AWARE;
use super::replay::Outcome;
use crate::svg::{Bar, Chart};
use crate::table::{Table, figure, row};

/// A plot leaves out what is so many times worse than the best, or the rest could not be told apart.
const PLOTTED_RANGE: f64 = 10.0;

pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) rows: Vec<Outcome>,
}

impl Section {
    /// The lowest mean and the lowest p99 among the rows whose names are `wanted`.
    fn best(&self, wanted: impl Fn(&str) -> bool) -> Option<(f64, f64)> {
        let rows = self.rows.iter().filter(|row| wanted(&row.router.name()));
        rows.map(|row| (row.mean(), row.percentile(99)))
            .reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))
    }

    fn ratios(&self) -> Option<String> {
        let (mean, p99) = self.best(|name| name == CACHE_AWARE)?;
        let to_mean_of = |other| self.best(|name| name == other).map(|it| mean / it.0);
        let peers = self.best(|name| name.ends_with("-rule"));
        let several = self.best(|name| name.ends_with(" heads"));
        let ratios = [
            ("mean / all-knowing", to_mean_of("all-knowing")),
            ("mean / best peer rule", peers.map(|it| mean / it.0)),
            ("p99 / best peer rule", peers.map(|it| p99 / it.1)),
            ("mean / shortest-queue", to_mean_of("shortest-queue")),
            ("several heads / one", several.map(|it| it.0 / mean)),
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
                it.mean(),
                it.percentile(50),
                it.percentile(99),
                it.cached_share * 100.0,
            ];
            row(it.router.name(), figures.map(figure))
        });
        write!(f, "{}\n{}", self.title, Table::new(1, &heading, rows))?;
        self.ratios()
            .map_or(Ok(()), |ratios| write!(f, "  {CACHE_AWARE}: {ratios}"))
    }
}

pub(super) fn plots(sections: &[Section]) -> String {
    let chart = |section: &Section| {
        let limit = section.best(|_| true).map_or(0.0, |(mean, _)| mean) * PLOTTED_RANGE;
        let bars = section
            .rows
            .iter()
            .filter(|row| row.mean() <= limit)
            .map(|row| Bar {
                label: row.router.name(),
                value: row.mean(),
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
