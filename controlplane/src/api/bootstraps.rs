//! `GET /v1/dnt/bootstraps`: the addresses at which a new node can join.

use std::time::Instant;

use axum::extract::State;
use axum::{Extension, Json};
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use otela_common::api::Access;
use serde::Serialize;
use utoipa::ToSchema;

use super::operation::Operation;
use super::register::Desk;
use crate::Role;
use crate::net::{Host, Path, is_ordinary};
use crate::node::{Node, Row};
use crate::table::Known;

/// A joining node reads 256 entries, and registered relays need room among them.
const MAX_FROM_TABLE: usize = 192;

#[derive(Serialize, ToSchema)]
struct Bootstraps {
    bootstraps: Vec<String>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/dnt/bootstraps", bootstraps)
            .summary("The addresses at which a new node can join")
            .access(Access::Open)
            .reply::<Bootstraps>(200, "Multiaddrs"),
    ]
}

async fn bootstraps(
    State(node): State<Node>,
    Extension(desk): Extension<Desk>,
) -> Json<Bootstraps> {
    let status = node.status();
    let mut rows: Vec<_> = status.rows.iter().filter(|row| is_usable(row)).collect();
    rows.sort_by_key(|row| {
        (
            row.node.record.role != Role::Head,
            !row.node.record.is_hub(),
        )
    });
    let others = rows.into_iter().flat_map(|row| {
        let claimed = addrs(&row.node).into_iter();
        claimed.filter(|addr| is_credible(addr, row))
    });
    let own = Some(&status.own).filter(|own| !own.left);
    let all = own.into_iter().flat_map(addrs).chain(others);
    let mut list: Vec<_> = all.take(MAX_FROM_TABLE).collect();
    for addr in desk.registry().addrs(Instant::now()) {
        if !list.contains(&addr) {
            list.push(addr);
        }
    }
    let bootstraps = list.iter().map(Multiaddr::to_string).collect();
    Json(Bootstraps { bootstraps })
}

fn is_usable(row: &Row) -> bool {
    let is_direct = row.path().is_some_and(Path::is_direct);
    row.alive && (is_direct || row.node.record.role == Role::Relay)
}

/// Its public TCP address, and the one at which a proxy offers it over WSS.
fn addrs(node: &Known) -> Vec<Multiaddr> {
    let record = &node.record;
    let public = record.public_addr.as_deref().map(Host::parse);
    let tcp = public.map(|host| host.to_multiaddr().with(Protocol::Tcp(record.tcp_port)));
    let is_wss = |addr: &Multiaddr| matches!(addr.iter().skip(2).last(), Some(Protocol::Wss(_)));
    let addrs = tcp.into_iter().chain(record.multiaddrs().find(is_wss));
    addrs.map(|it| it.with(Protocol::P2p(node.id))).collect()
}

/// A peer's word must not send joining nodes to their own machine, unless that is where it is.
fn is_credible(addr: &Multiaddr, row: &Row) -> bool {
    let seen = row.connection.as_ref().and_then(|(_, at)| Host::of(at));
    let is_local = matches!(seen, Some(Host::Ip(ip)) if ip.is_loopback());
    match Host::of(addr) {
        Some(Host::Ip(ip)) => is_ordinary(ip) || ip.is_loopback() && is_local,
        Some(Host::Name(name)) => is_host_name(&name),
        None => false,
    }
}

pub(super) fn is_host_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    (1..=253).contains(&text.len()) && text.bytes().all(is_plain)
}
