//! Turns the best plan on paper into one for a fleet that runs: what will serve soon comes first,
//! no model in use loses its last replica to another, and a small gain moves nothing.

use crate::placement::Case;

/// The part by which some model's share must grow for replicas to move.
const WORTH_MOVING: f64 = 1.05;
const MAX_PINNINGS: usize = 3;

pub(super) type Place<'a> = &'a dyn Fn(&Case) -> Vec<usize>;

#[derive(Clone, PartialEq)]
pub(super) struct Choice {
    /// Its ways' maximums leave out replicas that would come late or never.
    pub(super) case: Case,
    /// Each way's maximum with those, which get only the GPUs that are left over.
    pub(super) late_max: Vec<usize>,
    /// For each model in use that runs, a way that has a replica.
    pub(super) anchors: Vec<usize>,
}

impl Choice {
    pub(super) fn decide(&self, place: Place) -> Vec<usize> {
        let mut case = self.case.clone();
        let mut plan = self.plan(&case, place);
        for pinning in 1..=MAX_PINNINGS {
            let (capacities, before) = (case.capacities(&plan), case.minimums());
            let mut anchors = self.lacking(&capacities);
            // The next plan may drop others in their place, so the last pinning takes all.
            if pinning == MAX_PINNINGS && !anchors.is_empty() {
                anchors.extend(self.lacking(&case.capacities(&before)));
            }
            for anchor in anchors {
                if case.ways[anchor].fitting(&case.room(&case.minimums())) > 0 {
                    let way = &mut case.ways[anchor];
                    (way.min, way.max) = (1, way.max.max(1));
                }
            }
            if case.minimums() == before {
                break;
            }
            plan = self.plan(&case, place);
        }
        let current = Vec::from_iter(case.ways.iter().map(|way| way.current));
        let shares = case.sorted_shares(&plan).into_iter();
        let serves_more =
            (shares.zip(case.sorted_shares(&current))).any(|(new, old)| new > old * WORTH_MOVING);
        let is_cheaper = case.cost(&plan) < case.cost(&current) * (1.0 - 1e-9);
        match case.allows(&current) && !serves_more && !is_cheaper {
            true => current,
            false => plan,
        }
    }

    /// The anchors of the models that have none of these capacities.
    fn lacking(&self, capacities: &[f64]) -> Vec<usize> {
        let model = |anchor: usize| self.case.ways[anchor].model;
        let lacks = |anchor: &usize| model(*anchor).is_some_and(|it| capacities[it] == 0.0);
        self.anchors.iter().copied().filter(lacks).collect()
    }

    fn plan(&self, case: &Case, place: Place) -> Vec<usize> {
        let (plan, mut late) = (place(case), case.clone());
        let has_late = (case.ways.iter().zip(&self.late_max)).any(|(way, max)| way.max < *max);
        if !has_late || case.worst_share(&plan) == 1.0 {
            return plan;
        }
        for ((way, count), max) in late.ways.iter_mut().zip(plan).zip(&self.late_max) {
            (way.min, way.max) = (count, count.max(*max));
        }
        place(&late)
    }
}
