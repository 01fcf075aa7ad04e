//! The state of this node, and of the others as it sees them.

use std::time::Instant;

use otela_common::{PeerLoad, SECOND, ticks};
use strum::VariantNames;

use super::page::Page;
use crate::Role;
use crate::machine::Usage;
use crate::net::Path;
use crate::node::{Node, Row, Status};

pub(super) fn add(page: &mut Page, node: &Node, status: &Status) {
    add_own(page, node, status);
    let connected = status.rows.iter().filter(|row| row.connection.is_some());
    page.gauge("otela_network_peers_connected", "Nodes that answer.")
        .count(&[], connected.count() as u64);
    let serving = || status.rows.iter().filter(|row| !row.node.left);
    for role in Role::ALL {
        for path in Path::VARIANTS.iter().copied().chain(["none"]) {
            let is_meant = |row: &&Row| row.node.record.role == role && path_of(row) == path;
            page.gauge("otela_mesh_peers", "Other nodes, by the path to them.")
                .count(
                    &[("role", &role.to_string()), ("path", path)],
                    serving().filter(is_meant).count() as u64,
                );
        }
    }

    let (snapshot, now) = (node.side.snapshot(), ticks(Instant::now()));
    for row in serving().filter(|row| row.connection.is_some()) {
        add_peer(page, row);
    }
    for peer in snapshot.peers.values() {
        let record = match status.row(peer.id) {
            Some(row) => &row.node.record,
            None if peer.is_self => &status.own.record,
            None => continue,
        };
        if !record.services.is_empty() {
            add_load(page, &peer.name, &peer.load, now);
        }
    }
}

fn path_of(row: &Row) -> &'static str {
    row.path().map_or("none", Path::into)
}

fn add_own(page: &mut Page, node: &Node, status: &Status) {
    let labels = [
        ("peer_id", &*node.id.to_base58()),
        ("role", &*node.config.effective_role().to_string()),
        ("version", &node.config.version),
        ("commit", &node.config.commit),
    ];
    page.gauge("otela_info", "This node.").set(&labels, 1);
    page.gauge("otela_ready", "Whether /v1/ready says 200.")
        .set(&[], status.ready && !node.lacks_keys());
    let help = "Whether a bootstrap that it should be connected to is not.";
    page.gauge("otela_mesh_bootstraps_missing", help)
        .set(&[], status.bootstraps_missing);
    for engine in &node.local.borrow().engines {
        let address = format!("{}:{}", engine.config.host, engine.config.port);
        let labels = [("service", &*engine.config.name), ("address", &address)];
        page.gauge(
            "otela_engine_up",
            "Whether an engine of this node is healthy.",
        )
        .set(&labels, engine.offer().is_some());
    }
    let usage = Usage::now();
    if let Some(seconds) = usage.cpu_seconds {
        page.counter("process_cpu_seconds_total", "Processor time used.")
            .set(&[], seconds);
    }
    if let Some(bytes) = usage.resident_bytes {
        page.gauge("process_resident_memory_bytes", "Memory in use.")
            .count(&[], bytes);
    }
}

fn add_peer(page: &mut Page, row: &Row) {
    let (id, record) = (row.node.id.to_base58(), &row.node.record);
    let relay = match row.connection {
        Some((Path::Relay(relay), _)) => relay.to_base58(),
        _ => String::new(),
    };
    let labels = [
        ("peer_id", &*id),
        ("role", &*record.role.to_string()),
        ("path", path_of(row)),
        ("relay", &relay),
        ("name", record.profile.name().unwrap_or_default()),
        ("cluster", record.profile.cluster().unwrap_or_default()),
        ("trust", &row.trust.to_string()),
        ("version", &record.profile.version),
    ];
    page.gauge("otela_peer_info", "A connected node.")
        .set(&labels, 1);
    if let Some(end) = record.ends_at {
        page.gauge("otela_peer_end_timestamp_seconds", "When its job ends.")
            .count(&[("peer_id", &id)], end);
    }
}

fn add_load(page: &mut Page, id: &str, load: &PeerLoad, now: u64) {
    let labels = &[("peer_id", id)];
    let seconds = |ticks: u64| ticks as f64 / SECOND as f64;
    page.gauge(
        "otela_peer_running",
        "Requests that it runs, for all dispatchers.",
    )
    .set(labels, load.running());
    if let Some(slots) = load.capacity() {
        page.gauge("otela_peer_slots", "How many it runs at most.")
            .set(labels, slots);
    }
    page.gauge(
        "otela_peer_backlog_seconds",
        "Its estimated time to read waiting prompts.",
    )
    .set(labels, seconds(load.backlog(now)));
    if let Some(mean) = load.first_token.get(now) {
        page.gauge(
            "otela_peer_first_token_seconds",
            "Its mean time to a stream's first token in the last minute.",
        )
        .set(labels, mean.as_secs_f64());
    }
    page.gauge("otela_peer_ejected", "Whether it is ejected.")
        .set(labels, load.health.is_ejected(now));
    for (transport, links) in ["direct", "mesh"].into_iter().zip(load.links()) {
        page.gauge("otela_peer_links", "Open links to it.")
            .set(&[("peer_id", id), ("transport", transport)], links);
    }
}
