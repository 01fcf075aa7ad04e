//! Which replicas stay beyond the plan, while their model's new ones do not serve yet.

use crate::placement::Case;

/// Returns them for each way. They stay where the budget has GPUs to spare. A model's last one
/// stays in any case, and holds up whoever waits for its GPUs, if `may_hold_up` that model.
/// `ready` are the planned replicas that surely serve, and `serving` all that may.
pub(super) fn stand_ins(
    case: &Case,
    plan: &[usize],
    ready: &[usize],
    serving: &[usize],
    mut may_hold_up: impl FnMut(usize) -> bool,
) -> Vec<usize> {
    let (mut has, planned) = (case.capacities(ready), case.capacities(plan));
    let (mut room, mut kept) = (case.room(plan), vec![0; plan.len()]);
    for only_last in [true, false] {
        for (index, way) in case.ways.iter().enumerate() {
            let Some(model) = way.model else { continue };
            while plan[index] + kept[index] < serving[index]
                && has[model] < planned[model].min(case.demand[model]) * (1.0 - 1e-9)
                && (has[model] == 0.0) == only_last
                && (way.fitting(&room) > 0 || only_last && may_hold_up(model))
            {
                kept[index] += 1;
                has[model] += way.capacity;
                if let Some(budget) = way.budget {
                    room[budget] = room[budget].saturating_sub(way.gpus);
                }
            }
        }
    }
    kept
}
