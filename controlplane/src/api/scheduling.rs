//! `GET /v1/demand` and `GET /v1/admin/flow`: what is asked of this node, and what it plans.

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::operation::Operation;
use super::schema::*;
use crate::flow;
use crate::node::Node;

pub(super) fn operations() -> Vec<Operation> {
    let group = object([
        ("service", text()),
        ("identity_group", text()),
        ("model", nullable(text())),
        ("workers", count()),
        ("requests", count()),
        ("running", count()),
        ("queued", count()),
        ("refused", count()),
    ]);
    let wish = object([
        ("service", text()),
        ("model", text()),
        ("refused", count()),
        ("idle_seconds", count()),
    ]);
    let asked = object([("models", list(group)), ("unserved", list(wish))]);
    let edge = named("Edge", object([("capacity", number()), ("flow", number())]));
    let plan = object([
        ("total", number()),
        ("workers", map(list(edge.clone()))),
        ("links", map(edge)),
    ]);
    vec![
        Operation::get("/v1/demand", demand)
            .summary("Running, queued and refused requests for each model")
            .reply(200, "As this node has seen them", asked),
        Operation::get("/v1/admin/flow", flow)
            .summary("The plan that max-flow follows")
            .reply(200, "In requests a second", plan),
    ]
}

async fn demand(State(node): State<Node>) -> Json<Value> {
    let demand = node.side.demand();
    let groups = demand.groups.iter().map(|group| {
        json!({
            "service": group.service,
            "identity_group": group.group,
            "model": group.group.strip_prefix("model=").filter(|model| *model != "*"),
            "workers": group.workers,
            "requests": group.requests,
            "running": group.running,
            "queued": group.queued,
            "refused": group.refused,
        })
    });
    let unserved = demand.unserved.iter().map(|wish| {
        json!({
            "service": wish.service,
            "model": wish.model,
            "refused": wish.refused,
            "idle_seconds": wish.idle.as_secs(),
        })
    });
    Json(json!({"models": groups.collect::<Value>(), "unserved": unserved.collect::<Value>()}))
}

async fn flow(State(node): State<Node>) -> Json<Value> {
    let status = node.status();
    let rows = status.rows.iter();
    let connected = rows.filter_map(|row| Some((&row.node, Some(row.path()?))));
    let nodes: Vec<_> = connected.chain([(&status.own, None)]).collect();
    let plan = flow::plan(&nodes, &node.local.borrow());
    let total = plan
        .engines
        .values()
        .flatten()
        .fold(0.0, |sum, edge| sum + edge.flow);
    Json(json!({"total": total, "workers": plan.engines, "links": plan.links}))
}
