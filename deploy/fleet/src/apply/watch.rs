//! `apply --watch`: this thread follows the files and the demand, and each cluster has a `Keeper`.
//!
//! Everything that matters is in SLURM, so the process can be killed and restarted at any time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use otela_controlplane::api::Declaration;

use super::Args;
use super::claim::Claim;
use super::footprint::Footprint;
use super::keeper::Keeper;
use super::target::Target;
use crate::config::Directory;
use crate::error::{Error, Result};
use crate::fleet::{Entry, Fleet};
use crate::follow::Follower;
use crate::head::HeadList;
use crate::notes::Notes;
use crate::output::{Trouble, event, warn};
use crate::parallel::lock;
use crate::placement::{Case, patience, place};
use crate::plan::Rollout;
use crate::scale::Scaler;
use crate::site::Effort;

/// The heads list the fleet's models for so long after it last said so, or four intervals if longer.
const DECLARED_FOR: Duration = Duration::from_mins(5);

/// What all threads share.
pub(super) struct Watch<'a> {
    pub(super) args: &'a Args,
    pub(super) directory: &'a Directory,
    pub(super) footprint: Footprint,
    /// One lock, so that no plan sees a new file with the old file's rollout or replicas.
    pub(super) desired: Mutex<Desired>,
}

pub(super) struct Desired {
    pub(super) fleet: Arc<Fleet>,
    pub(super) rollout: Rollout,
    /// The first has the entries if the file has no budgets, and the second if it has.
    pub(super) scaler: Scaler,
    pub(super) follower: Follower,
}

pub(super) fn run(directory: &Directory, args: &Args, fleet: Fleet) -> Result<()> {
    check_heads(args, &fleet)?;
    each_target(&fleet, directory, |mut target| target.open_binary(None))?;
    each_target(&fleet, directory, |target| target.check_mesh_secret())?;
    let footprint = Footprint::of(&fleet);
    let mut to_visit = footprint.clusters(&fleet, directory, args.all_clusters)?;
    let notes = Notes::load(&fleet.name)?;
    Claim::check(&fleet, &args.file)?.take()?;
    event(
        "fleet",
        format!("watching {} as fleet {}", args.file.display(), fleet.name),
    );
    let watch = Watch {
        args,
        directory,
        footprint,
        desired: Mutex::new(Desired::new(fleet, &notes)),
    };
    thread::scope(|scope| {
        let mut threads = BTreeMap::<String, thread::ScopedJoinHandle<()>>::new();
        let (mut last_read, mut trouble) = (String::new(), Trouble::default());
        let (mut demand_trouble, mut listing_trouble) = (Trouble::default(), Trouble::default());
        let (mut claim, mut has_declared) = (None, false);
        loop {
            claim = claim.or_else(|| Notes::claim(&watch.fleet().name).ok().flatten());
            threads.retain(|_, thread| !thread.is_finished());
            let named = watch
                .fleet()
                .clusters
                .iter()
                .map(|c| c.name.clone())
                .collect::<Vec<_>>();
            to_visit.extend(named.into_iter().map(|name| (name, Effort::Full)));
            for (name, effort) in std::mem::take(&mut to_visit) {
                let keeper = Keeper::new(&watch, name.clone(), effort);
                threads
                    .entry(name)
                    .or_insert_with(|| scope.spawn(|| keeper.run()));
            }
            let failure = watch.declare(&mut has_declared).err();
            listing_trouble.report(
                "fleet",
                failure.map(|error| {
                    format!("the heads do not list models without a replica: {error}")
                }),
            );
            thread::sleep(args.interval);
            let failure = watch.reload(&mut last_read).err();
            trouble.report(
                "fleet",
                failure.map(|error| format!("ignoring the edit: {error}")),
            );
            let silence = watch.follow_demand();
            demand_trouble.report(
                "fleet",
                silence.map(|error| format!("no scaling down until every head answers: {error}")),
            );
        }
    })
}

fn each_target(
    fleet: &Fleet,
    directory: &Directory,
    check: fn(Target) -> Result<()>,
) -> Result<()> {
    let mut names = fleet.clusters.iter().map(|cluster| &cluster.name);
    names.try_for_each(|name| check(Target::new(fleet, name, directory)?))
}

pub(super) fn heads(args: &Args, fleet: &Fleet) -> Option<HeadList> {
    HeadList::chosen(
        &args.head,
        args.admin_token_file.as_deref(),
        fleet.heads.clone(),
    )
}

fn check_heads(args: &Args, fleet: &Fleet) -> Result<()> {
    if fleet.scales() && heads(args, fleet).is_none() {
        return Err(Error::Usage(format!(
            "{}: a range of replicas needs the heads' demand; list their URLs under `head`",
            args.file.display()
        )));
    }
    Ok(())
}

impl Desired {
    fn new(fleet: Fleet, notes: &Notes) -> Self {
        let mut desired = Self {
            fleet: Arc::new(fleet),
            rollout: Rollout::default(),
            scaler: Scaler::default(),
            follower: Follower::default(),
        };
        desired.take_up_file(notes);
        desired
    }

    fn take_up_file(&mut self, notes: &Notes) {
        let wanted = (self.fleet.entries.iter()).filter(|entry| entry.replicas.most() > 0);
        self.rollout.handle_file(wanted.map(Entry::key).collect());
        self.scaler.handle_file(&self.fleet.scaled_alone());
        (self.follower).handle_file(&self.fleet, &|key| notes.of(key)?.capacity);
    }
}

impl Watch<'_> {
    pub(super) fn fleet(&self) -> Arc<Fleet> {
        lock(&self.desired).fleet.clone()
    }

    /// Returns why some heads gave no answer.
    fn follow_demand(&self) -> Option<Error> {
        let fleet = self.fleet();
        let heads = heads(self.args, &fleet).filter(|_| fleet.scales())?;
        let (answers, silence) = heads.demand();
        let (desired, is_complete) = (&mut *lock(&self.desired), silence.is_none());
        // One decision may take several plans, and every keeper waits for it.
        let time_left = patience();
        let place = |case: &Case| place(case, &time_left).replicas;
        let lines = match fleet.budgets.is_empty() {
            true => (desired.scaler).handle_demand(Instant::now(), answers, is_complete),
            false => (desired.follower).handle_demand(Instant::now(), answers, is_complete, &place),
        };
        lines.iter().for_each(|line| event("fleet", line));
        silence
    }

    /// Tells the heads of the models that it would start, or once that there are none any more.
    fn declare(&self, has_declared: &mut bool) -> Result<()> {
        let fleet = self.fleet();
        let entries = fleet.entries.iter().filter(|it| it.replicas.most() > 0);
        let lasting = DECLARED_FOR.max(self.args.interval * 4);
        let declaration = Declaration {
            fleet: fleet.name.clone(),
            models: entries.filter_map(|it| it.model.clone()).collect(),
            seconds: lasting.as_secs() as u32,
        };
        let has_models = !declaration.models.is_empty();
        let is_due = std::mem::replace(has_declared, has_models) || has_models;
        let heads = heads(self.args, &fleet).filter(|_| is_due);
        heads.map_or(Ok(()), |heads| heads.declare(&declaration))
    }

    /// Takes up an edit once it has read the same twice: a half-saved file can be valid.
    fn reload(&self, last_read: &mut String) -> Result<()> {
        let before = std::mem::take(last_read);
        let (fleet, current) = (Fleet::open(&self.args.file, self.directory)?, self.fleet());
        if fleet.name != current.name {
            return Err(Error::Usage(
                "another `name` is another fleet; restart to switch".into(),
            ));
        }
        check_heads(self.args, &fleet)?;
        each_target(&fleet, self.directory, |target| target.check_mesh_secret())?;
        *last_read = format!("{fleet:?}");
        if *last_read == before && before != format!("{current:?}") {
            event("fleet", "the files have changed");
            fleet.warnings.iter().for_each(warn);
            let mut desired = lock(&self.desired);
            desired.fleet = Arc::new(fleet);
            desired.take_up_file(&Notes::default());
        }
        Ok(())
    }
}
