//! Collects figures that were counted elsewhere into the prometheus crate's families.

use std::collections::BTreeMap;

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

/// In characters. Identity groups, the longest values that mean something, fit.
const MAX_LABEL: usize = otela_common::MAX_GROUP_BYTES;

#[derive(Default)]
pub(super) struct Page(BTreeMap<&'static str, Family>);

pub(super) struct Family {
    help: &'static str,
    kind: MetricType,
    /// By labels, so that no series can stand twice.
    series: BTreeMap<Vec<(&'static str, String)>, Metric>,
}

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Page {
    pub(super) fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::COUNTER)
    }

    pub(super) fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::GAUGE)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::HISTOGRAM)
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        let series = BTreeMap::new();
        self.0.entry(name).or_insert(Family { help, kind, series })
    }

    pub(super) fn into_families(self) -> Vec<MetricFamily> {
        let with_series = self.0.into_iter().filter(|(_, it)| !it.series.is_empty());
        let families = with_series.map(|(name, Family { help, kind, series })| {
            let metrics = series.into_iter().map(|(labels, mut metric)| {
                metric.set_label(labels.into_iter().map(pair).collect());
                metric
            });
            let mut family = MetricFamily::default();
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            family.set_field_type(kind);
            family.set_metric(metrics.collect());
            family
        });
        families.collect()
    }
}

impl Family {
    pub(super) fn set(&mut self, labels: Labels<'_>, value: impl Into<f64>) {
        let mut metric = Metric::default();
        if self.kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value.into());
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value.into());
            metric.set_gauge(gauge);
        }
        self.insert(labels, metric);
    }

    pub(super) fn count(&mut self, labels: Labels<'_>, count: u64) {
        self.set(labels, count as f64);
    }

    /// `buckets` are upper bounds with cumulative counts.
    pub(super) fn distribute(
        &mut self,
        labels: Labels<'_>,
        buckets: impl Iterator<Item = (f64, u64)>,
        (count, sum): (u64, f64),
    ) {
        let buckets = buckets.map(|(bound, count)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        });
        let (mut metric, mut histogram) = (Metric::default(), Histogram::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(count);
        histogram.set_sample_sum(sum);
        metric.set_histogram(histogram);
        self.insert(labels, metric);
    }

    /// Labels come out sorted by name, as other Prometheus clients write them.
    pub(super) fn insert(&mut self, labels: Labels<'_>, metric: Metric) {
        let mut labels = Vec::from_iter(labels.iter().map(|(name, it)| (*name, tame(it))));
        labels.sort_unstable();
        self.series.insert(labels, metric);
    }
}

/// A peer's text as a label's value. Prometheus's parser stops at a zero byte.
pub(super) fn tame(text: &str) -> String {
    let visible = |it: char| if it.is_control() { ' ' } else { it };
    text.chars().take(MAX_LABEL).map(visible).collect()
}

fn pair((name, value): (&str, String)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value);
    pair
}
