//! The Prometheus series of a node. Others count; this reads their totals when it is asked.
//!
//! So a peer's series last exactly as long as the peer is known. No label takes its value from a
//! client: services and groups are those that workers offer.

mod aggregate;
mod mesh;
mod network;
mod page;
mod routing;

use prometheus::TextEncoder;

#[cfg(test)]
pub(crate) use self::aggregate::fuzz;
pub(crate) use self::aggregate::{Gathered, gather};
use self::page::Page;
use crate::node::Node;

/// This node's own series, in the text format.
pub(crate) fn own_series(node: &Node, gathered: &Gathered) -> prometheus::Result<String> {
    let (mut page, status) = (Page::default(), node.status());
    routing::add(&mut page, node);
    mesh::add(&mut page, node, &status);
    network::add(&mut page, &node.side.telemetry());
    if let Some(head) = node.store_head() {
        page.gauge(
            "otela_store_up",
            "Whether the last look at the store, and the last write of usage, succeeded.",
        )
        .set(&[], u8::from(head.is_well()));
    }
    if node.config.metrics.aggregate {
        gathered.add_own_series(&mut page, &status);
    }
    let text = TextEncoder::new().encode_to_string(&page.into_families())?;
    // A gauge with a counter's name fails Prometheus's lint, and the crate cannot write `untyped`.
    let (name, known) = ("otela_network_peers_total", status.rows.len());
    Ok(text
        + &format!(
            "# HELP {name} Other nodes that are known.\n# TYPE {name} untyped\n{name} {known}\n"
        ))
}
