//! `GET /v1/demand` and `GET /v1/admin/flow`: what is asked of this node, and what it plans.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use otela_common::{GroupDemand, Unserved};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::operation::Operation;
use crate::flow::{self, Edge};
use crate::node::Node;

/// Both lists must be there, so that no other reply passes for an idle node's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Demand {
    pub models: Vec<GroupDemand>,
    pub unserved: Vec<Unserved>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobLoad>,
}

/// This node's requests to the worker of one job of `otela-fleet`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct JobLoad {
    pub cluster: String,
    pub job: u64,
    pub running: u32,
    pub ended: u32,
}

#[derive(Serialize, ToSchema)]
struct Flow {
    total: f64,
    workers: BTreeMap<String, Vec<Edge>>,
    links: BTreeMap<String, Edge>,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::get("/v1/demand", demand)
            .summary("Running, queued and refused requests for each model")
            .reply::<Demand>(200, "As this node has seen them"),
        Operation::get("/v1/admin/flow", flow)
            .summary("The plan that max-flow follows")
            .reply::<Flow>(200, "In requests a second"),
    ]
}

async fn demand(State(node): State<Node>) -> Json<Demand> {
    let demand = node.side.demand();
    let (status, snapshot) = (node.status(), node.side.snapshot());
    let connected = status.rows.iter().filter(|row| row.path().is_some());
    let jobs = connected.filter_map(|row| {
        let labels = &row.node.record.profile.labels;
        let load = &snapshot.peers.get(&row.node.id)?.load;
        Some(JobLoad {
            cluster: labels.get("fleet_cluster")?.clone(),
            job: labels.get("fleet_job")?.parse().ok()?,
            running: load.in_flight(),
            ended: load.ended(),
        })
    });
    Json(Demand {
        models: demand.groups,
        unserved: demand.unserved,
        jobs: jobs.collect(),
    })
}

async fn flow(State(node): State<Node>) -> Json<Flow> {
    let status = node.status();
    let rows = status.rows.iter();
    let connected = rows.filter_map(|row| Some((&row.node, Some(row.path()?))));
    let nodes: Vec<_> = connected.chain([(&status.own, None)]).collect();
    // A copy, or an edit and then the mesh would wait for the plan.
    let local = node.local.borrow().clone();
    let plan = flow::plan(&nodes, &local);
    let total = plan
        .engines
        .values()
        .flatten()
        .fold(0.0, |sum, edge| sum + edge.flow);
    Json(Flow {
        total,
        workers: plan.engines,
        links: plan.links,
    })
}
