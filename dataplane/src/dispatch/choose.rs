//! Reads a request for the selector, once for all its attempts.

use std::hash::BuildHasher;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::time::Instant;

use foldhash::quality::FixedState;
use otela_common::dialect::Api;
use otela_common::dialect::resume::Abilities;
use otela_common::{Candidate, GroupLoad, Pool, SECOND, Service, Snapshot, Tier, ticks};

use super::blame::Client;
use super::constraints::Constraints;
use super::context::{Current, Dispatcher};
use super::follow;
use super::in_flight::InFlight;
use super::machine::{Conditions, Machine, Pick, Purpose, Selection};
use super::policy::{self, Reads, Subject};
use super::prefix::Forecast;
use super::select::{Selector, context_wanted, pools};
use super::stored::Making;
use super::target::{Scan, Target, session_of};
use crate::message::http::Known;
use crate::message::watch::ReplyWatch;
use crate::message::{Fault, NoWorker, Retry};
use crate::state::Owner;
use crate::transport::link::SendOptions;

/// For this long after the last worker of a group has gone, requests wait a little for its return.
const RETURN_WINDOW: u64 = 60 * SECOND;

/// What a request says that bears on the choice of its worker.
pub(super) struct Chooser<'a> {
    pub(super) constraints: Constraints<'a>,
    scan: LatestScan<'a>,
    subject: Subject,
    api: Option<Api>,
    client: Client,
    /// The logarithm of the context that it waits for; zero if any will do.
    context_class: u32,
}

/// The body is scanned again only if the service's keys change.
struct LatestScan<'a> {
    first: &'a Scan<'a>,
    again: Option<Box<Scan<'a>>>,
}

impl<'a> Deref for LatestScan<'a> {
    type Target = Scan<'a>;

    fn deref(&self) -> &Scan<'a> {
        self.again.as_deref().unwrap_or(self.first)
    }
}

impl<'a> Chooser<'a> {
    /// `constraints` are those of the request's header.
    #[inline]
    pub(super) fn new(
        target: &'a Target<'a>,
        mut constraints: Constraints<'a>,
        owner: Option<Owner>,
    ) -> Self {
        constraints.owner = owner;
        constraints.is_read = owner.is_some() && target.call.reads_response();
        if target.call.principal.confined_to().is_some() {
            // A worker in group `all` may run any model.
            constraints.fallback = constraints.fallback.min(Tier::Wildcard);
        }
        if let Some(further) = target.further {
            (constraints.fallback, constraints.continues) = (Tier::Exact, further.needs);
        }
        Self {
            constraints,
            scan: LatestScan {
                first: &target.scan,
                again: None,
            },
            subject: Subject::default(),
            api: target.call.api(),
            client: target.client(),
            context_class: 0,
        }
    }

    pub(super) fn streams(&self) -> bool {
        self.scan.traits().streams
    }

    /// Also returns the service that it looked in.
    pub(super) fn select<'s>(
        &mut self,
        target: &Target<'a>,
        current: &'s Current,
        machine: &Machine,
        purpose: Purpose,
        now: u64,
    ) -> (Selection<'s>, Option<&'s Service>) {
        let snapshot = &*current.snapshot;
        self.constraints.learnt = machine.learnt();
        // A drained worker still serves its stored responses.
        let standby = (snapshot.standby.as_ref()).filter(|it| self.has_owner(&it.everyone));
        let service = standby.or_else(|| snapshot.services.get(target.call.service));
        let selection = match service {
            None => Selection::Nobody(NoWorker::NoService),
            Some(service) => {
                self.read(target, current, service);
                Selector {
                    values: self.scan.values(),
                    subject: &self.subject,
                    constraints: self.constraints,
                    tried: machine.tried(),
                    busy: machine.busy(),
                    prompt_bytes: self.prompt_bytes(),
                    shunned: target.dispatcher.failing_clients.failed_at(self.client),
                    is_admitted: machine.is_admitted(purpose),
                    admission: &snapshot.routing.admission,
                    policy: &current.policy,
                    now,
                    random: &mut target.dispatcher.state.random.borrow_mut(),
                }
                .select(service)
            }
        };
        match selection {
            Selection::Nobody(reason) if self.expects_worker(target, snapshot, reason, now) => {
                (Selection::NotYet(reason), service)
            }
            Selection::Worker(Pick { pool, .. })
                if self.subject.is_known()
                    && follow::is_catching_up(target.dispatcher, pool, now)
                    && machine.can_wait() =>
            {
                (Selection::NotYet(NoWorker::Connecting), service)
            }
            Selection::Full(pool) => {
                let wanted = context_wanted(pool, self.prompt_bytes());
                self.context_class = wanted.checked_ilog2().unwrap_or(0);
                (selection, service)
            }
            _ => (selection, service),
        }
    }

    fn prompt_bytes(&self) -> usize {
        self.scan.traits().prompt_bytes() * usize::from(self.api.is_some_and(Api::generates))
    }

    /// Whether a worker is still in a group that the request matches.
    pub(super) fn is_offered(&self, target: &Target<'_>, snapshot: &Snapshot, worker: u64) -> bool {
        let service = snapshot.services.get(target.call.service);
        service.is_some_and(|service| {
            let (values, _) = target.call.scan(&service.keys);
            let mut pools = Tier::ALL
                .into_iter()
                .flat_map(|tier| pools(service, &values, tier));
            pools.any(|pool| pool.connected.iter().any(|it| it.key == worker))
        })
    }

    fn read(&mut self, target: &Target<'a>, current: &Current, service: &Service) {
        if self.scan.keys.as_ref() != Some(&service.keys) {
            let again = self.scan.again.insert(Box::default());
            again.fill(target.call, Some(&service.keys));
        }
        if current.policy.reads != Reads::Nothing {
            self.read_subject(target, current.policy.reads);
        }
    }

    #[inline(never)]
    fn read_subject(&mut self, target: &Target<'a>, reads: Reads) {
        let model = (reads == Reads::Prompt).then(|| target.model());
        let model = model.as_ref().and_then(|model| model.as_str());
        let (scope, prefixes) = (target.call.cache_scope(model), &target.dispatcher.prefixes);
        let session = session_of(&target.call.request.header);
        (self.subject).read(reads, self.scan.traits(), session, scope, prefixes);
    }

    fn expects_worker(
        &self,
        target: &Target<'_>,
        snapshot: &Snapshot,
        reason: NoWorker,
        now: u64,
    ) -> bool {
        match reason {
            _ if snapshot.catching_up => true,
            NoWorker::NoService | NoWorker::NoMatch => match self.constraints.owner {
                Some(_) => self.owner_may_return(snapshot),
                // There the answer would be final, and workers take a moment to find a new head.
                None if snapshot.expected.is_joining && target.call.request.is_at_root() => true,
                None => {
                    (self.withdrawn_at(target, snapshot)).is_some_and(|at| now < at + RETURN_WINDOW)
                }
            },
            _ => reason == NoWorker::Connecting,
        }
    }

    /// When the request's service, or the last group that it may use, lost its last worker.
    pub(super) fn withdrawn_at(&self, target: &Target<'_>, snapshot: &Snapshot) -> Option<u64> {
        if !snapshot.services.contains_key(target.call.service) {
            return snapshot.withdrawn.service(target.call.service);
        }
        (self.groups())
            .filter_map(|group| snapshot.withdrawn.group(target.call.service, &group))
            .max()
    }

    /// The identity groups that the request may use.
    pub(super) fn groups(&self) -> impl Iterator<Item = String> {
        let (keys, values) = (
            self.scan.keys.as_deref().unwrap_or_default(),
            self.scan.values(),
        );
        let exact = (keys.iter().zip(values))
            .filter_map(|(key, value)| Some((Tier::Exact, format!("{key}={}", value.as_str()?))));
        let wildcards = keys.iter().map(|key| (Tier::Wildcard, format!("{key}=*")));
        (exact.chain(wildcards))
            .chain([(Tier::CatchAll, "all".to_owned())])
            .filter(|(tier, _)| *tier <= self.constraints.fallback)
            .map(|(_, group)| group)
    }

    /// Whether the worker that made the request's stored response is still a member of the mesh.
    pub(super) fn owner_may_return(&self, snapshot: &Snapshot) -> bool {
        let mut services = snapshot.services.values();
        (snapshot.lost.iter()).any(|key| self.constraints.owner == Some(Owner::with_key(*key)))
            || services.any(|service| self.has_owner(&service.everyone))
    }

    fn has_owner(&self, pool: &Pool) -> bool {
        let mut workers = pool.connected.iter().chain(&pool.connecting);
        (self.constraints.owner)
            .is_some_and(|owner| workers.any(|it| owner == Owner::with_key(it.key)))
    }

    /// Counts an attempt against its worker, and gives the options to send it with.
    pub(super) fn begin(
        &self,
        target: &Target<'_>,
        Pick { candidate, pool }: Pick<'_>,
        conditions: Conditions,
        now: u64,
    ) -> (Box<InFlight>, SendOptions) {
        let (dispatcher, streams) = (target.dispatcher, self.scan.traits().streams);
        let may_be_silent = conditions.has_stalled || self.scan.traits().hides_reasoning;
        let mut in_flight = InFlight::begin(dispatcher, candidate, (streams, may_be_silent), now);
        in_flight.making = Making::of(target);
        if self.constraints.is_read {
            in_flight.stop_counting(false);
        }
        in_flight.tier = pool.tier;
        in_flight.is_chosen_by_model =
            streams && pool.tier == Tier::Exact && pool.group.starts_with("model=");
        (in_flight.watch, in_flight.client) = (ReplyWatch::new(self.api), self.client);
        if dispatcher.timing_headers {
            in_flight.sent_at = ticks(Instant::now());
        }
        let mut options = SendOptions {
            at_most_once: conditions.at_most_once,
            is_suspect: conditions.is_suspect,
            knows_denials: true,
            streams,
            ..SendOptions::default()
        };
        if target.has_tally() {
            options.has_tally = true;
            options.may_count = candidate.continues.covers(Abilities::TOKENIZE);
        }
        if self.subject.is_known() {
            let forecast;
            (options.rank, forecast) = self.place(target, candidate, now);
            options.cost = forecast.and_then(|forecast| NonZeroU32::new(forecast.cost));
            options.backlog_limit =
                (forecast.filter(|_| conditions.may_hand_back)).and_then(Forecast::backlog_limit);
            options.is_confined = self.constraints.is_confined();
            in_flight.forecast = forecast;
        }
        (in_flight, options)
    }

    /// Picks the rank, and notes that it is getting the prompt.
    #[inline(never)]
    fn place(
        &self,
        target: &Target<'_>,
        candidate: &Candidate,
        now: u64,
    ) -> (Option<u8>, Option<Forecast>) {
        let dispatcher = target.dispatcher;
        let random = &mut dispatcher.state.random.borrow_mut();
        // The admin may have named a rank.
        let is_steered = self.scan.traits().router_field.is_some()
            || (target.call.request.header.field(Known::ForRouter)).is_some();
        let rank = policy::pick_rank(&self.subject, candidate, now, random).filter(|_| !is_steered);
        rank.inspect(|rank| candidate.peer.load.begin_on(*rank));
        let place = (candidate, rank.unwrap_or(0));
        let prompt = self.subject.prompt.as_deref();
        (
            rank,
            prompt.map(|prompt| dispatcher.prefixes.record(prompt, place, now)),
        )
    }

    /// A worker whose engine never began the request has not cached its prompt.
    pub(super) fn retract(&self, dispatcher: &Dispatcher, in_flight: &InFlight, fault: Fault) {
        if let (Some(prompt), Some(forecast), Retry::Later | Retry::Elsewhere) =
            (&self.subject.prompt, in_flight.forecast, fault.retry())
        {
            dispatcher.prefixes.retract(prompt, in_flight.key, forecast);
        }
    }

    /// Its line in the queue, which it shares with the requests that could go to the same workers.
    pub(super) fn line(&self, group: &GroupLoad, machine: &Machine, was_refused: bool) -> u64 {
        let group = std::ptr::from_ref(group);
        let needs = (self.constraints, self.context_class);
        FixedState::default().hash_one((group, needs, machine.tried(), was_refused))
    }
}
