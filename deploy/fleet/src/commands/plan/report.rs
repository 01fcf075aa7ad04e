//! A plan as it is shown, in tables or as JSON.

use std::fmt;

use otela_common::terminal;
use serde::Serialize;

use crate::fleet::{Entry, Fleet};
use crate::placement::{Case, Placement, Way};

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    version: u32,
    models: Vec<Model<'a>>,
    clusters: Vec<Cluster<'a>>,
    deployments: Vec<Deployment<'a>>,
    solver: Solver,
}

#[derive(Serialize)]
struct Model<'a> {
    model: &'a str,
    demand: f64,
    capacity: f64,
    share: f64,
    /// What keeps it from having more replicas, or fewer.
    limits: Vec<String>,
}

#[derive(Serialize)]
struct Cluster<'a> {
    cluster: &'a str,
    gpus: u64,
    budget: Option<u32>,
    /// Whether a model that lacks capacity would use more of it.
    binds: bool,
}

#[derive(Serialize)]
struct Deployment<'a> {
    cluster: &'a str,
    backend: &'a str,
    preset: &'a str,
    model: Option<&'a str>,
    replicas: usize,
    current: usize,
    /// Of one replica, as are the next two.
    gpus: u64,
    capacity: Option<f64>,
    cost: f64,
    #[serde(skip)]
    entry: &'a Entry,
}

#[derive(Serialize)]
struct Solver {
    worst_share: f64,
    worst_share_bound: f64,
    cost: f64,
    cost_bound: f64,
    gap: f64,
    optimal: bool,
}

impl<'a> Report<'a> {
    pub(super) fn new(
        fleet: &'a Fleet,
        names: &'a [String],
        case: &Case,
        placement: &Placement,
        obstacles: &[Option<String>],
    ) -> Self {
        let plan = &placement.replicas;
        let (shares, capacities) = (case.shares(plan), case.capacities(plan));
        let (mut models, mut binding) = (Vec::new(), Vec::new());
        for (model, ways) in case.ways_by_model().into_iter().enumerate() {
            let mut limits = Vec::new();
            for index in ways {
                let (way, entry, count) = (&case.ways[index], &fleet.entries[index], plan[index]);
                let is_idle = capacities[model] - way.capacity >= case.demand[model];
                let limit = match &obstacles[index] {
                    _ if shares[model] == 1.0 && count > 0 && count == way.min && is_idle => {
                        format!("the minimum at {}", entry.place)
                    }
                    _ if shares[model] == 1.0 => continue,
                    Some(obstacle) => format!("{}: {obstacle}", entry.place),
                    None if count == way.max => format!("the maximum at {}", entry.place),
                    None => {
                        binding.push(&entry.cluster);
                        format!("the budget of {}", entry.cluster)
                    }
                };
                limits.extend((!limits.contains(&limit)).then_some(limit));
            }
            models.push(Model {
                model: &names[model],
                demand: case.demand[model],
                capacity: capacities[model],
                share: shares[model],
                limits,
            });
        }
        let deployment = |((entry, way), count): ((&'a Entry, &Way), &usize)| Deployment {
            cluster: &entry.cluster,
            backend: &entry.deployment.backend,
            preset: &entry.deployment.preset.name,
            model: entry.model.as_deref(),
            replicas: *count,
            current: way.current,
            gpus: way.gpus,
            capacity: Some(way.capacity).filter(|it| *it > 0.0),
            cost: way.cost,
            entry,
        };
        let deployments = Vec::from_iter(
            fleet
                .entries
                .iter()
                .zip(&case.ways)
                .zip(plan)
                .map(deployment),
        );
        let cluster = |name: &'a String| {
            let there = deployments.iter().filter(|it| it.cluster == name);
            Cluster {
                cluster: name,
                gpus: there.map(|it| it.gpus * it.replicas as u64).sum(),
                budget: fleet.budgets.get(name).copied(),
                binds: binding.contains(&name),
            }
        };
        Self {
            version: JSON_VERSION,
            models,
            clusters: fleet.clusters.iter().map(|it| cluster(&it.name)).collect(),
            deployments,
            solver: Solver {
                worst_share: case.worst_share(plan),
                worst_share_bound: placement.share_bound,
                cost: case.cost(plan),
                cost_bound: placement.cost_bound,
                gap: placement.gap(case),
                optimal: placement.is_proven,
            },
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let models = self.models.iter().map(|it| {
            let limits = if it.limits.is_empty() {
                "its demand".into()
            } else {
                it.limits.join(", ")
            };
            [
                it.model.into(),
                number(it.demand),
                number(it.capacity),
                percent(it.share),
                limits,
            ]
        });
        table(
            out,
            ["Model", "Demand", "Capacity", "Served", "Limited by"],
            models,
        )?;
        let clusters = self.clusters.iter().map(|it| {
            let budget = it.budget.map_or("none".into(), |gpus| gpus.to_string());
            [
                it.cluster.into(),
                it.gpus.to_string(),
                budget + if it.binds { " (binds)" } else { "" },
            ]
        });
        table(out, ["Cluster", "GPUs", "Budget"], clusters)?;
        let entries = self.deployments.iter().map(|it| {
            let change = match it.replicas as i64 - it.current as i64 {
                0 => String::new(),
                change => format!("{change:+}"),
            };
            let model = it.model.unwrap_or("-").into();
            [
                it.entry.title(),
                model,
                it.current.to_string(),
                it.replicas.to_string(),
                change,
            ]
        });
        table(out, ["Entry", "Model", "Now", "Planned", "Change"], entries)?;
        let solver = &self.solver;
        write!(out, "The cost is {}. ", number(solver.cost))?;
        match solver.optimal {
            true => write!(out, "No plan is better."),
            false => write!(
                out,
                "The plan is within {} of the solver's bound: no plan serves more than {} of the \
                 worst-off model's demand, or as much of each model's for less than {}.",
                percent(solver.gap),
                percent(solver.worst_share_bound),
                number(solver.cost_bound)
            ),
        }
    }
}

fn table<const N: usize>(
    out: &mut fmt::Formatter,
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows = [titles.map(str::to_owned)].into_iter().chain(rows);
    let lines = terminal::table(&Vec::from_iter(rows.map(Vec::from)), |_| false);
    writeln!(out, "{}\n", lines.join("\n"))
}

fn number(value: f64) -> String {
    ((value * 1000.0).round() / 1000.0).to_string()
}

fn percent(part: f64) -> String {
    format!("{}%", (part * 1000.0).round() / 10.0)
}
