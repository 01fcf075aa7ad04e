//! What the data plane has counted: requests by service, and the load of each identity group.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::dialect::resume::{Interruption, Obstacle};
use otela_common::{DURATION_BUCKETS, Distribution, ServiceTotals};
use strum::VariantNames;

use super::page::{Family, Page};
use crate::node::Node;

/// Among more groups than this, which are then mostly adapters, only those in use have series.
const MAX_UNUSED_GROUPS: usize = 1024;

pub(super) fn add(page: &mut Page, node: &Node) {
    for (service, mut totals) in node.side.service_totals() {
        // A series that began at one would hide its first stream from a rate.
        if service == "llm" {
            let show = |map: &mut BTreeMap<_, u64>, name| _ = map.entry(name).or_default();
            (Interruption::VARIANTS.iter()).for_each(|it| show(&mut totals.resumed, *it));
            (Obstacle::VARIANTS.iter()).for_each(|it| show(&mut totals.not_resumed, *it));
        }
        add_service(page, &service, &totals);
    }
    let mut groups = node.side.demand().groups;
    if groups.len() > MAX_UNUSED_GROUPS {
        groups.retain(|group| group.requests > 0);
    }
    for group in groups {
        let labels = &[
            ("service", &*group.service),
            ("identity_group", &group.group),
        ];
        page.gauge("otela_group_workers", "Connected workers that offer it.")
            .count(labels, group.workers as u64);
        page.gauge("otela_group_running", "Its requests that a worker has.")
            .set(labels, group.running);
        page.gauge("otela_group_queued", "Its requests that wait for a worker.")
            .set(labels, group.queued);
        page.counter("otela_group_requests_total", "Requests that matched it.")
            .count(labels, group.requests);
    }
    for (peer, count) in node.side.in_flight() {
        page.gauge("otela_routing_in_flight", "Requests open on a peer.")
            .set(&[("peer_id", &peer.to_base58())], count);
    }

    let counters = node.side.counters();
    for (cause, count) in counters.refusals() {
        let help = "Requests and connections that this node refused.";
        page.counter("otela_routing_refusals_total", help)
            .count(&[("cause", cause)], count);
    }
    page.counter("otela_routing_ejections_total", "Ejections of a worker.")
        .count(&[], counters.ejections.load(Relaxed));
    let help = "Prompts that workers have said that they were given.";
    page.counter("otela_routing_prompts_heard_total", help)
        .count(&[], counters.prompts_heard.load(Relaxed));
    page.counter("otela_access_log_dropped_total", "Lines not logged.")
        .count(&[], counters.access_log_dropped.load(Relaxed));
    if let Some(plugin) = &node.local.borrow().routing.plugin {
        let help = "Picks that the WebAssembly policy failed, since it was loaded.";
        page.counter("otela_routing_policy_faults_total", help)
            .count(&[], plugin.faults.load(Relaxed));
    }
}

fn add_service(page: &mut Page, service: &str, totals: &ServiceTotals) {
    let help = "Dispatched requests, by status.";
    let family = page.counter("otela_routing_requests_total", help);
    split(family, service, "status", &totals.requests);
    let help = "Requests, by the fallback level that they asked for.";
    let family = page.counter("otela_routing_fallback_total", help);
    split(family, service, "level", &totals.fallbacks);
    let help = "Answered requests, by the tier of the worker that answered.";
    let family = page.counter("otela_routing_tier_total", help);
    split(family, service, "tier", &totals.tiers);
    let help = "Failed attempts by number, and how retried requests ended.";
    let family = page.counter("otela_routing_retries_total", help);
    split(family, service, "outcome", &totals.retries);
    let help = "Busy answers, waits in the queue, hedges and denied retries.";
    let family = page.counter("otela_routing_events_total", help);
    split(family, service, "event", &totals.events);
    let help = "Tokens that replies reported.";
    let family = page.counter("otela_routing_tokens_total", help);
    split(family, service, "kind", &totals.tokens);
    let help = "Moves of a stream to another worker, by their cause.";
    let family = page.counter("otela_routing_resumed_total", help);
    split(family, service, "cause", &totals.resumed);
    let help = "Streams that were cut although resuming is on, by what ruled it out.";
    let family = page.counter("otela_routing_not_resumed_total", help);
    split(family, service, "reason", &totals.not_resumed);

    let mut times = |name, help, times: &Distribution| {
        let buckets = DURATION_BUCKETS.into_iter().zip(times.buckets);
        page.histogram(name, help).distribute(
            &[("service", service)],
            buckets,
            (times.count, times.sum),
        );
    };
    times(
        "otela_routing_request_duration_seconds",
        "Time to the end of the reply.",
        &totals.duration,
    );
    times(
        "otela_routing_first_token_seconds",
        "Time to a stream's first token, with any wait and retries.",
        &totals.first_token,
    );
    times(
        "otela_routing_queue_wait_seconds",
        "Time in this node's queue, of the requests that had to wait.",
        &totals.queue_wait,
    );
    times(
        "otela_routing_resume_pause_seconds",
        "Time from noticing that a stream must move until it goes on.",
        &totals.resume_pause,
    );
}

fn split<K: ToString>(
    family: &mut Family,
    service: &str,
    label: &'static str,
    counts: &BTreeMap<K, u64>,
) {
    for (key, count) in counts {
        family.count(&[("service", service), (label, &key.to_string())], *count);
    }
}
