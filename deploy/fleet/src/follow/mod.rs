//! Keeps the replicas of a fleet with budgets at the plan for its demand. Nothing here does I/O or
//! reads a clock.
//!
//! Each reading of the heads updates every model's `Trend` and every entry's `Meter`. Those and
//! the queues make a `Choice`, which is decided again only when it differs from the last.

mod choice;
#[cfg(test)]
mod day;
mod handover;
mod member;
mod meter;
mod others;
#[cfg(test)]
mod tests;
mod trend;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::fleet::Fleet;
use crate::placement::Case;
use crate::plan::{Goal, Key};
use crate::scale::{Answers, Reading};
use crate::slurm::{Job, model_tag};
use choice::{Choice, Place};
use member::{Jobs, Member};
use others::Others;
use trend::{Setting, Trend};

/// Keeps a replica that costs nothing from staying for ever.
const LEAST_COST: f64 = 1e-3;

#[derive(Default)]
pub(crate) struct Follower {
    /// The file's figures. Its ways are the members, and its models the models.
    base: Case,
    members: Vec<Member>,
    models: Vec<Model>,
    /// The fleet's jobs, for each cluster that has been looked at.
    jobs: BTreeMap<String, Vec<Job>>,
    unreadable: BTreeSet<String>,
    /// The heads' last answers, and when they came.
    answers: Option<(Instant, Answers)>,
    decided: Option<Choice>,
}

#[derive(Default)]
struct Model {
    name: String,
    members: Vec<usize>,
    trend: Trend,
    others: Others,
    /// Since when its last replica has kept GPUs from another job, with none of its own queued.
    holding_up_since: Option<Instant>,
}

impl Follower {
    /// `learnt` gives an entry's capacity as an earlier watcher found it.
    pub(crate) fn handle_file(&mut self, fleet: &Fleet, learnt: &dyn Fn(&Key) -> Option<f64>) {
        if fleet.budgets.is_empty() {
            *self = Self::default();
            return;
        }
        let mut members =
            BTreeMap::from_iter(self.members.drain(..).map(|it| (it.key.clone(), it)));
        for entry in &fleet.entries {
            let mut member = members
                .remove(&entry.key())
                .unwrap_or_else(|| Member::new(entry));
            member.entry = entry.clone();
            member.planned = member.planned.min(entry.replicas.most());
            member.meter.capacity = member.meter.capacity.or_else(|| learnt(&member.key));
            self.members.push(member);
        }
        let names;
        (self.base, names) = Case::of(fleet);
        let mut models = BTreeMap::from_iter(self.models.drain(..).map(|it| (it.name.clone(), it)));
        for (name, members) in names.into_iter().zip(self.base.ways_by_model()) {
            let known = models.remove(&name).unwrap_or_default();
            self.models.push(Model {
                name,
                members,
                ..known
            });
        }
        self.decided = None;
    }

    /// Sets the replicas of the goal's wants that have a range. An entry starts from the jobs that
    /// it is found with, so that neither a restart nor an edit costs any.
    pub(crate) fn handle_queue(&mut self, now: Instant, goal: &mut Goal, jobs: &[Job]) {
        let own: Vec<_> = jobs.iter().filter(|job| goal.owns(job)).cloned().collect();
        let members = self
            .members
            .iter_mut()
            .filter(|it| it.key.0 == goal.cluster);
        for (index, member) in members.enumerate() {
            let (want, range) = (&goal.wants[index], &member.entry.replicas);
            let (least, most) = (range.least(), range.most());
            if member.handle_jobs(Jobs::of(goal, want, &own)) {
                member.planned = goal.found(want, jobs).clamp(least, most);
                member.held_until = member
                    .cool_down()
                    .filter(|_| member.planned > least)
                    .map(|time| now + time);
            }
            let want = &mut goal.wants[index];
            (want.replicas, want.stand_ins) = (member.planned.max(least), member.stand_ins);
            (want.may_borrow, want.is_unplanned) = (member.may_borrow, !member.is_planned);
        }
        self.unreadable.remove(&goal.cluster);
        self.jobs.insert(goal.cluster.clone(), own);
    }

    /// It can get no further jobs, and those that it has go on for as long as a head has them.
    pub(crate) fn handle_unreadable(&mut self, cluster: &str) {
        self.unreadable.insert(cluster.to_owned());
        let members = self.members.iter_mut().filter(|it| it.key.0 == cluster);
        members.for_each(Member::handle_unreadable);
    }

    /// What has been learnt of an entry's capacity, and why it is passed over.
    pub(crate) fn findings(&self, key: &Key) -> (Option<f64>, Option<String>) {
        let member = self.members.iter().find(|member| member.key == *key);
        member.map_or((None, None), |it| {
            (it.meter.capacity, it.passed_over.clone())
        })
    }

    /// `is_complete` is whether every head has answered. Returns the lines for the log.
    pub(crate) fn handle_demand(
        &mut self,
        now: Instant,
        answers: Answers,
        is_complete: bool,
        place: Place,
    ) -> Vec<String> {
        let (mut news, has_answer) = (Vec::new(), !answers.is_empty());
        for member in &mut self.members {
            if has_answer {
                member.handle_heads(&answers);
            }
            // A silent head may have any number of requests.
            if !is_complete {
                member.held_until = member.cool_down().map(|time| now + time);
            }
        }
        let earlier = self.answers.take().filter(|(at, _)| *at < now);
        if let Some((at, earlier)) = &earlier {
            self.measure(now, now - *at, &answers, earlier);
        }
        self.answers = Some((now, answers));
        let is_seen = |it: &Member| it.jobs.is_some() || self.unreadable.contains(&it.key.0);
        if earlier.is_none() || !self.members.iter().all(is_seen) {
            return news;
        }
        if has_answer {
            self.count_others(now);
        }
        self.judge(&mut news);
        let mut choice = self.choice(now);
        self.lend(&mut choice);
        if self.decided.as_ref() != Some(&choice) {
            let plan = choice.decide(place);
            self.adopt(&choice.case, &plan, &mut news);
            (choice.case.ways.iter_mut().zip(plan)).for_each(|(way, count)| way.current = count);
        }
        (self.members.iter_mut()).for_each(|it| it.is_planned |= is_complete);
        let mut case = choice.case.clone();
        if !is_complete {
            case.demand.fill(f64::INFINITY);
        }
        self.hand_over(now, &case, &mut news);
        self.decided = Some(choice);
        news
    }

    /// The file's case, with what has been learnt of capacities.
    fn known_case(&self) -> Case {
        let mut case = self.base.clone();
        for (way, member) in case.ways.iter_mut().zip(&self.members) {
            way.capacity = member
                .entry
                .capacity
                .or(member.meter.capacity)
                .unwrap_or(0.0);
            (way.cost, way.current) = (way.cost.max(LEAST_COST), member.planned);
        }
        case.estimate_capacities();
        case
    }

    fn measure(&mut self, now: Instant, span: Duration, answers: &Answers, earlier: &Answers) {
        let serving = Vec::from_iter(self.members.iter().map(|it| it.serving().len()));
        let capacities = self.known_case().capacities(&serving);
        let loads = meter::loads(answers, earlier);
        for (model, capacity) in self.models.iter_mut().zip(capacities) {
            let members = || model.members.iter().map(|it| &self.members[*it]);
            let ranges = || members().filter_map(|it| it.entry.replicas.scaling());
            let Some(cool_down) = ranges().map(|it| it.cool_down).max() else {
                continue;
            };
            let setting = Setting {
                cool_down,
                requests_each: ranges()
                    .map(|it| it.requests_each as usize)
                    .min()
                    .unwrap_or(1),
                has_capacity: members().all(|it| it.entry.capacity.is_some()),
                is_starting: members().any(|it| it.starting() > 0),
                capacity,
            };
            let reading = Reading::of(&model.name, answers, earlier);
            let is_full = model.trend.handle_reading(now, span, reading, &setting);

            let loads_of = |member: &Member| {
                let load = |id: &u64| loads.get(&(member.key.0.as_str(), *id)).copied();
                Vec::from_iter(member.serving().iter().filter_map(load))
            };
            // An attempt that a worker turns away as busy ends too, but serves nothing.
            let ended: f64 = members().flat_map(loads_of).map(|load| load.ended).sum();
            let served =
                reading.arrived.saturating_sub(reading.refused) as f64 + reading.running as f64;
            let part = (served / ended.max(1.0)).min(1.0);
            for index in &model.members {
                let member = &mut self.members[*index];
                let range = member.entry.replicas.scaling();
                let each = range.map_or(setting.requests_each as f64, |it| it.requests_each.into());
                for load in loads_of(member) {
                    let busy = if is_full {
                        1.0
                    } else {
                        (load.running / each).min(1.0)
                    };
                    (member.meter).handle_sample(load.ended * part, busy * span.as_secs_f64());
                }
            }
        }
    }

    fn judge(&mut self, news: &mut Vec<String>) {
        for model in &self.models {
            for index in &model.members {
                let is_other = |it: &&usize| {
                    let way = &self.base.ways[**it];
                    *it != index && way.min < way.max && way.fitting(&self.base.budgets) > 0
                };
                let others = model
                    .members
                    .iter()
                    .filter(is_other)
                    .map(|it| &self.members[*it]);
                let others = others.filter(|it| it.passed_over.is_none());
                let shortest = others.filter_map(|it| it.wait().ok()).min();
                let member = &mut self.members[*index];
                if let (true, Some(cause)) = (member.judge(shortest), &member.passed_over) {
                    let (title, name) = (member.entry.title(), &model.name);
                    news.push(format!("passing over {title} for {name}: {cause}"));
                }
            }
        }
    }

    fn choice(&self, now: Instant) -> Choice {
        let mut case = self.known_case();
        let mut late_max = Vec::from_iter(case.ways.iter().map(|way| way.max));
        let mut anchors = Vec::new();
        for (number, model) in self.models.iter().enumerate() {
            let members = || model.members.iter().map(|it| (*it, &self.members[*it]));
            let capacity = members().map(|(it, _)| case.ways[it].capacity).sum::<f64>()
                / members().len() as f64;
            let others = model.others.count() as f64;
            case.demand[number] = match capacity > 0.0 {
                true => model.trend.rate() - others * capacity,
                false => model.trend.replicas() - others,
            }
            .max(0.0);
            let can_start =
                members().any(|(it, member)| member.wait().is_ok() && self.base.ways[it].max > 0);
            for (index, member) in members() {
                let way = &mut case.ways[index];
                if capacity == 0.0 {
                    way.capacity = 1.0;
                }
                if member.passed_over.is_none() {
                    continue;
                }
                way.max = way.max.min(member.lasting());
                let mut coming = way.max;
                if member.wait().is_err() {
                    // One job keeps trying if no other entry can.
                    late_max[index] = late_max[index].min(way.max + usize::from(!can_start));
                    coming = late_max[index];
                }
                // Jobs of a `min` that come late or never take their GPUs, and another entry
                // stands in.
                let dead = way.min.saturating_sub(coming);
                way.min -= dead;
                way.max = way.max.max(way.min);
                if let Some(budget) = way.budget {
                    case.budgets[budget] -= way.gpus * dead as u64;
                }
                if dead > 0 {
                    case.demand[number] = case.demand[number].max(way.capacity * dead as f64);
                }
            }
            let running = members().filter(|(it, member)| member.planned > 0 && late_max[*it] > 0);
            let anchor = running.max_by_key(|(_, member)| member.serving().len());
            let anchor = anchor.filter(|_| case.demand[number] > 0.0);
            anchors.extend(anchor.map(|(index, _)| index));
        }
        self.hold(now, &mut case);
        Choice {
            case,
            late_max,
            anchors,
        }
    }

    /// A last replica that is near its end or outdated borrows GPUs for its successor, if nobody
    /// loses their last.
    fn lend(&mut self, Choice { case, anchors, .. }: &mut Choice) {
        let mut least = case.minimums();
        anchors.iter().for_each(|it| least[*it] = least[*it].max(1));
        let spare = case.room(&least);
        self.members.iter_mut().for_each(|it| it.may_borrow = false);
        for model in &self.models {
            let Some(&index) = model.members.iter().find(|it| anchors.contains(it)) else {
                continue;
            };
            let mut others = model.members.iter().filter(|it| **it != index);
            let is_alone = others.all(|it| self.members[*it].serving().is_empty());
            let (way, member) = (case.ways[index].clone(), &mut self.members[index]);
            member.may_borrow = is_alone && way.fitting(&spare) > 0;
            let is_renewing = member.jobs.as_ref().is_some_and(|jobs| {
                member.serving().len() + jobs.left_behind == 1 && jobs.current <= member.starting()
            });
            if let Some(budget) = way.budget
                && is_alone
                && is_renewing
                && member.planned == 1
                && way.fitting(&case.room(&least)) > 0
            {
                case.budgets[budget] -= way.gpus;
            }
        }
    }

    /// Raises the minimums of the entries that are held, as far as the budgets allow.
    fn hold(&self, now: Instant, case: &mut Case) {
        let mut room = case.room(&case.minimums());
        for (way, member) in case.ways.iter_mut().zip(&self.members) {
            if Some(now) < member.held_until {
                let more = member
                    .planned
                    .min(way.max)
                    .saturating_sub(way.min)
                    .min(way.fitting(&room));
                way.min += more;
                if let Some(budget) = way.budget {
                    room[budget] -= way.gpus * more as u64;
                }
            }
        }
    }

    fn count_others(&mut self, now: Instant) {
        let own = Vec::from_iter(self.models.iter().map(|model| self.workers_of(model)));
        for (model, own) in self.models.iter_mut().zip(own) {
            let members = || model.members.iter().map(|it| &self.members[*it]);
            let staying: usize = members().map(Member::ready).sum();
            let running = members().filter(|it| it.planned > 0);
            let delay = running.filter_map(Member::cool_down).max();
            let [least, most] = [own, staying].map(|it| model.trend.workers().saturating_sub(it));
            (model.others).handle_bounds(now, least, most, delay.unwrap_or_default());
        }
    }

    /// The most of the heads' workers of a model that can be this fleet's.
    fn workers_of(&self, model: &Model) -> usize {
        let tag = Some(model_tag(&model.name));
        let count = |(cluster, jobs): (&String, &Vec<Job>)| {
            let is_its = |job: &&Job| {
                let mut keys = model.members.iter().map(|it| &self.members[*it].key);
                job.tag().is_some_and(|it| it.model == tag)
                    || keys.any(|key| (&key.0, &key.1) == (cluster, &job.name))
            };
            jobs.iter().filter(is_its).count()
        };
        let planned: usize = model
            .members
            .iter()
            .map(|it| self.members[*it].planned)
            .sum();
        planned.max(self.jobs.iter().map(count).sum())
    }

    fn adopt(&mut self, case: &Case, plan: &[usize], news: &mut Vec<String>) {
        for (model, demand) in self.models.iter().zip(&case.demand) {
            let members = || {
                model
                    .members
                    .iter()
                    .map(|it| (&self.members[*it], plan[*it]))
            };
            let moves = members().filter(|(member, count)| member.planned != *count);
            let moves =
                Vec::from_iter(moves.map(|(it, count)| format!("{count} of {}", it.entry.title())));
            if moves.is_empty() {
                continue;
            }
            let before: usize = members().map(|(member, _)| member.planned).sum();
            let after: usize = members().map(|(_, count)| count).sum();
            let (name, rate, moves) = (&model.name, model.trend.mean(), moves.join(", "));
            news.push(format!(
                "scaling {name} from {before} to {after} ({rate:.2} requests a second): {moves}"
            ));
            if after == 0 && members().any(|(member, _)| !member.serving().is_empty()) {
                let cause = match *demand > 0.0 {
                    true => "the budget has no room for it",
                    false if model.trend.is_needed() => {
                        "workers outside this fleet serve its demand"
                    }
                    false => "nobody has asked for it within its cool-down",
                };
                news.push(format!("draining the last replica of {name}: {cause}"));
            }
        }
        (self.members.iter_mut().zip(plan)).for_each(|(member, count)| member.planned = *count);
    }

    fn hand_over(&mut self, now: Instant, case: &Case, news: &mut Vec<String>) {
        let plan = Vec::from_iter(self.members.iter().map(|it| it.planned));
        let serving = Vec::from_iter(self.members.iter().map(|it| it.serving().len()));
        let ready = Vec::from_iter(self.members.iter().map(Member::ready));
        let since = Vec::from_iter(self.models.iter_mut().map(|it| it.holding_up_since.take()));
        // Two models that swap places would wait for each other for ever.
        let may_hold_up = |number: usize| {
            let model = &mut self.models[number];
            let members = || model.members.iter().map(|it| &self.members[*it]);
            if members().any(|it| it.planned > 0 && it.starting() > 0) {
                return true;
            }
            let since = *model.holding_up_since.insert(since[number].unwrap_or(now));
            let may = Some(now - since) < members().filter_map(Member::cool_down).max();
            if !may && members().any(|it| it.stand_ins > 0) {
                let cause = "the budget has no room for its replacement beside it";
                news.push(format!(
                    "draining the last replica of {}: {cause}",
                    model.name
                ));
            }
            may
        };
        let kept = handover::stand_ins(case, &plan, &ready, &serving, may_hold_up);
        (self.members.iter_mut().zip(kept)).for_each(|(member, kept)| member.stand_ins = kept);
    }
}
