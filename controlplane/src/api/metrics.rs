//! `GET /metrics`. The data plane counts; this only puts its totals into Prometheus's format.

use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use otela_common::{ControlSide, DURATION_BUCKETS, Plugin, ServiceTotals};
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use prometheus::{TEXT_FORMAT, TextEncoder};

use super::operation::Operation;
use crate::node::Node;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/metrics", metrics)
            .summary("Prometheus series")
            .reply_as(200, "text/plain", "The text format, version 0.0.4"),
    ]
}

async fn metrics(State(node): State<Node>) -> Response {
    let plugin = node.local.borrow().routing.plugin.clone();
    match TextEncoder::new().encode_to_string(&families(&node.side, plugin.as_deref())) {
        Ok(text) => ([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

fn families(side: &ControlSide, plugin: Option<&Plugin>) -> Vec<MetricFamily> {
    let (mut requests, mut durations) = (Vec::new(), Vec::new());
    let (mut fallbacks, mut retries, mut events) = (Vec::new(), Vec::new(), Vec::new());
    for (service, totals) in side.service_totals() {
        requests.extend(counters(&service, "status", &totals.requests));
        fallbacks.extend(counters(&service, "level", &totals.fallbacks));
        retries.extend(counters(&service, "outcome", &totals.retries));
        events.extend(counters(&service, "event", &totals.events));
        durations.push(histogram(&service, &totals));
    }
    let mut in_flight = side.in_flight();
    in_flight.sort();
    let in_flight = in_flight.iter().map(|(peer, count)| {
        let (mut metric, mut gauge) = (
            labelled(&[("peer_id", &peer.to_base58())]),
            Gauge::default(),
        );
        gauge.set_value(f64::from(*count));
        metric.set_gauge(gauge);
        metric
    });
    let faults = plugin.map(|plugin| counter(&[], plugin.faults.load(Relaxed)));
    let families = [
        (
            "policy_faults_total",
            "Picks that the WebAssembly policy failed, since it was loaded.",
            MetricType::COUNTER,
            Vec::from_iter(faults),
        ),
        (
            "requests_total",
            "Dispatched requests, by status.",
            MetricType::COUNTER,
            requests,
        ),
        (
            "request_duration_seconds",
            "Time to the end of the reply.",
            MetricType::HISTOGRAM,
            durations,
        ),
        (
            "fallback_total",
            "Requests, by the fallback level that they asked for.",
            MetricType::COUNTER,
            fallbacks,
        ),
        (
            "retries_total",
            "Failed attempts by number, and how retried requests ended.",
            MetricType::COUNTER,
            retries,
        ),
        (
            "events_total",
            "Busy answers, waits in the queue, hedges and denied retries.",
            MetricType::COUNTER,
            events,
        ),
        (
            "in_flight",
            "Requests that this node has open on a peer.",
            MetricType::GAUGE,
            in_flight.collect(),
        ),
    ];
    let with_series = families
        .into_iter()
        .filter(|(.., metrics)| !metrics.is_empty());
    let families = with_series.map(|(name, help, kind, metrics)| {
        let mut family = MetricFamily::default();
        family.set_name(format!("otela_routing_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(metrics);
        family
    });
    families.collect()
}

fn counters<'a, K: ToString + 'a>(
    service: &str,
    label: &str,
    counts: impl IntoIterator<Item = (&'a K, &'a u64)>,
) -> impl Iterator<Item = Metric> {
    let series = move |(key, count): (&K, &u64)| {
        counter(&[("service", service), (label, &key.to_string())], *count)
    };
    counts.into_iter().map(series)
}

fn counter(labels: &[(&str, &str)], count: u64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), Counter::default());
    counter.set_value(count as f64);
    metric.set_counter(counter);
    metric
}

fn histogram(service: &str, totals: &ServiceTotals) -> Metric {
    let buckets = DURATION_BUCKETS.iter().zip(totals.duration.buckets);
    let buckets = buckets.map(|(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(*bound);
        bucket.set_cumulative_count(count);
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(totals.duration.count);
    histogram.set_sample_sum(totals.duration.sum);
    let mut metric = labelled(&[("service", service)]);
    metric.set_histogram(histogram);
    metric
}

/// Labels come out sorted by name, as other Prometheus clients write them.
fn labelled(labels: &[(&str, &str)]) -> Metric {
    let mut labels = labels.to_vec();
    labels.sort_unstable();
    let pairs = labels.into_iter().map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    });
    let mut metric = Metric::default();
    metric.set_label(pairs.collect());
    metric
}
