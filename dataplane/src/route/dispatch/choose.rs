//! Reads a request for the selector, and keeps track of where it has been.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use otela_common::{Event, Service, stable_hash, ticks};
use smallvec::SmallVec;

use super::select::{NoPick, Pick, Selection, Selector, is_sound, tier_of};
use super::{Dispatch, Flight, Tally};
use crate::fault::Fault;
use crate::http::Known;
use crate::link::Terms;
use crate::policy::Subject;
use crate::scan::{Text, Traits, Values};

#[derive(Default)]
pub(super) struct Progress<'a> {
    /// The body is scanned again only if the service's keys change.
    scanned: Option<(Arc<[String]>, Values)>,
    pub(super) traits: Traits<'a>,
    subject: Subject,
    pub(super) tried: SmallVec<[u64; 2]>,
    pub(super) busy: Vec<u64>,
    handed_back: u32,
    /// Set once the request has found its group.
    pub(super) tally: Option<Tally>,
}

pub(super) struct Chosen {
    pub(super) flight: Flight,
    pub(super) group: Text,
    pub(super) terms: Terms,
}

pub(super) enum NotChosen {
    Full,
    Shed,
    Nobody(NoPick),
}

/// What an attempt is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The request's first look for a worker.
    Arrival,
    /// It has waited its turn, or is being retried.
    Admitted,
    /// A second copy, which is worth sending only to a sound worker with a backlog below this.
    Extra { backlog: u64 },
}

impl<'a> Dispatch<'a> {
    /// Picks a worker, and counts the request against it.
    pub(super) fn choose(&self, purpose: Purpose, now: Instant) -> Result<Chosen, NotChosen> {
        let (shard, at) = (self.shard, ticks(now));
        let current = shard.current();
        let service = current.snapshot.services.get(self.service);
        let service = service.ok_or(NotChosen::Nobody(NoPick::NoService))?;
        let selection = self.select(service, purpose, at);
        let progress = &mut *self.progress.borrow_mut();
        let mut count_in = |pool| {
            let tally = || Tally::new(service, pool, shard, self.demands.fallback, now);
            progress.tally.get_or_insert_with(tally);
        };
        let pick @ Pick { candidate, pool } = match selection {
            Selection::Worker(pick) => pick,
            Selection::Nobody(reason) => return Err(NotChosen::Nobody(reason)),
            Selection::Full(pool) => {
                count_in(pool);
                return Err(NotChosen::Full);
            }
            Selection::Shed(pool) => {
                pool.load
                    .refused
                    .fetch_add((purpose == Purpose::Arrival).into(), Relaxed);
                return Err(NotChosen::Shed);
            }
        };
        if let Purpose::Extra { backlog } = purpose
            && (!is_sound(pick, at) || candidate.peer.load.backlog(at) > backlog)
        {
            return Err(NotChosen::Full);
        }
        count_in(pool);
        progress.tried.push(candidate.key);
        if let Some(tally) = progress
            .tally
            .as_mut()
            .filter(|tally| tally.group_name.is_some())
        {
            (tally.last_worker, tally.attempts) =
                (Some(Arc::clone(&candidate.peer)), tally.attempts + 1);
        }
        let streams = progress.traits.streams;
        let mut flight = Flight::begin(shard, candidate, streams, at);
        let prompt = progress.subject.prompt.as_ref();
        flight.forecast = prompt.map(|prompt| shard.shared.prefixes.record(prompt, candidate, at));
        flight.response_id = self.request.response_finder(self.rest);
        flight.tier = tier_of(pool);
        let terms = Terms {
            at_most_once: !current.snapshot.routing.retry_after_send,
            streams,
            cost: flight
                .forecast
                .and_then(|forecast| NonZeroU32::new(forecast.cost)),
            backlog_limit: (flight.forecast)
                .and_then(|forecast| forecast.backlog_limit(progress.handed_back)),
        };
        let group = Text::from_slice(pool.group.as_bytes());
        Ok(Chosen {
            flight,
            group,
            terms,
        })
    }

    /// The worker has declined the request, which is no failure. It may be asked again, unless its
    /// reason was the caller.
    pub(super) fn note_declined(&self, flight: &Flight, fault: Fault) {
        match fault {
            Fault::Busy => self.record(Event::Busy),
            Fault::Outdated => self.record(Event::HandedBack),
            _ => {}
        }
        let progress = &mut *self.progress.borrow_mut();
        progress
            .tried
            .retain(|key| *key != flight.key || fault == Fault::Denied);
        match fault {
            Fault::Busy => progress.busy.push(flight.key),
            Fault::Outdated => progress.handed_back += 1,
            _ => {}
        }
        if let (Some(prompt), Some(forecast)) = (&progress.subject.prompt, flight.forecast) {
            self.shard
                .shared
                .prefixes
                .retract(prompt, flight.key, forecast);
        }
    }

    /// Whether a retry would have a sound worker to go to, now or after a wait.
    pub(super) fn has_alternative(&self) -> bool {
        let (current, now) = (self.shard.current(), ticks(Instant::now()));
        let service = current.snapshot.services.get(self.service);
        service.is_some_and(
            |service| match self.select(service, Purpose::Admitted, now) {
                Selection::Worker(pick) => is_sound(pick, now),
                Selection::Full(_) => true,
                Selection::Shed(_) | Selection::Nobody(_) => false,
            },
        )
    }

    fn select<'s>(&self, service: &'s Service, purpose: Purpose, now: u64) -> Selection<'s> {
        let current = self.shard.current();
        let progress = &mut *self.progress.borrow_mut();
        progress.scanned.take_if(|(keys, _)| *keys != service.keys);
        let (_, values) = progress.scanned.get_or_insert_with(|| {
            let values;
            (values, progress.traits) = self.request.scan(&service.keys, self.rest);
            (Arc::clone(&service.keys), values)
        });
        let session = self
            .request
            .head
            .field(Known::SessionId)
            .filter(|id| !id.is_empty());
        let scope = || {
            let texts = values.iter().filter_map(|value| value.as_str());
            texts
                .chain([self.service])
                .fold(0, |sum, text| sum ^ stable_hash(text.as_bytes()))
        };
        let prefixes = &self.shard.shared.prefixes;
        (progress.subject).read(
            current.policy.reads,
            &progress.traits,
            session,
            scope,
            prefixes,
        );
        Selector {
            values,
            subject: &progress.subject,
            demands: self.demands,
            tried: &progress.tried,
            busy: &progress.busy,
            is_admitted: purpose == Purpose::Admitted,
            admission: &current.snapshot.routing.admission,
            policy: &current.policy,
            now,
            random: &mut self.shard.random.borrow_mut(),
        }
        .select(service)
    }
}
