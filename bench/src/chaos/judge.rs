//! Whether the way that a request ended is excused by the faults so far. Pure.
//!
//! Health comes from what was done to the processes, and never from what a head believes.

use std::fmt;
use std::time::Duration;

use super::cast::{Model, Part};
use super::content::Reading;
use super::schedule::Action;

/// The time that the mesh has to take a process back.
const SETTLE: Duration = Duration::from_secs(10);
/// A stopping head owes an answer to requests in the first half of its `shutdown.grace`.
const GRACE: Duration = Duration::from_millis(2500);

/// A fault as it happened. All times count from the start of the load.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outage {
    pub(super) part: Part,
    pub(super) action: Action,
    pub(super) from: Duration,
    /// When the process answered again, and a head said that it was ready.
    pub(super) until: Option<Duration>,
}

#[derive(Debug)]
pub(super) struct Exchange {
    pub(super) head: usize,
    pub(super) model: Model,
    /// It is a stream that any worker of its model can continue.
    pub(super) is_resumable: bool,
    pub(super) sent: Duration,
    pub(super) ended: Duration,
    pub(super) ending: Ending,
}

#[derive(Debug)]
pub(super) enum Ending {
    /// No reply, or one with a status other than 200.
    Failed(String),
    /// The client left before a reply began.
    Left,
    Hung,
    /// Its header names no engine.
    Unsigned,
    Replied {
        worker: usize,
        reading: Reading,
        close: Close,
    },
}

#[derive(Debug)]
pub(super) enum Close {
    /// HTTP's framing said that the reply was complete.
    Clean,
    Error(String),
    Left,
}

/// The endings that are in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    Whole,
    Left,
    CutByFault,
    HeadDown,
    NoHealthyWorker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Offence {
    MixedUp,
    Duplicated,
    CutSilently,
    CutWithoutCause,
    NotResumed,
    Failed,
    Hang,
    Crash,
    NotAtRest,
    WrongUsage,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Whole => "answered in full",
            Self::Left => "left by the client",
            Self::CutByFault => "cut by a fault, with an error",
            Self::HeadDown => "failed while the head was down",
            Self::NoHealthyWorker => "failed with no healthy worker",
        })
    }
}

impl fmt::Display for Offence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MixedUp => "mixed up",
            Self::Duplicated => "duplicated",
            Self::CutSilently => "cut without an error",
            Self::CutWithoutCause => "cut without a cause",
            Self::NotResumed => "cut beside a healthy worker",
            Self::Failed => "failed beside a healthy worker",
            Self::Hang => "hang",
            Self::Crash => "crash",
            Self::NotAtRest => "not at rest",
            Self::WrongUsage => "wrong usage",
        })
    }
}

impl Outage {
    fn touches(&self, exchange: &Exchange) -> bool {
        let (from, settle) = match (self.part, self.action) {
            (Part::Head(_), Action::Drain) if exchange.sent < self.from + GRACE => return false,
            (Part::Head(_), action) if action != Action::Freeze => (self.from, Duration::ZERO),
            _ => (self.from, SETTLE),
        };
        from <= exchange.ended
            && self
                .until
                .is_none_or(|until| exchange.sent < until + settle)
    }

    /// A process that drains finishes its replies, and a relay those that cross it.
    fn may_cut(&self) -> bool {
        self.action != Action::Drain
    }
}

impl Exchange {
    fn outages<'a>(&'a self, of: Part, all: &'a [Outage]) -> impl Iterator<Item = &'a Outage> {
        all.iter()
            .filter(move |it| it.part == of && it.touches(self))
    }

    fn is_spared(&self, part: Part, outages: &[Outage]) -> bool {
        self.outages(part, outages).next().is_none()
    }

    /// A healthy worker that a live head had for this request, or why the request may fail.
    pub(super) fn healthy_worker(&self, outages: &[Outage]) -> Result<usize, Outcome> {
        if !self.is_spared(Part::Head(self.head), outages) {
            return Err(Outcome::HeadDown);
        }
        let is_healthy = |&n: &usize| Part::way_to(n).all(|part| self.is_spared(part, outages));
        self.model
            .workers()
            .find(is_healthy)
            .ok_or(Outcome::NoHealthyWorker)
    }

    pub(super) fn judge(&self, outages: &[Outage]) -> Result<Outcome, (Offence, String)> {
        let (worker, reading, close) = match &self.ending {
            Ending::Left => return Ok(Outcome::Left),
            Ending::Hung => return Err((Offence::Hang, "nothing more came".into())),
            Ending::Unsigned => return Err((Offence::MixedUp, "no engine made the reply".into())),
            Ending::Failed(cause) => {
                return match self.healthy_worker(outages) {
                    Ok(n) => Err((Offence::Failed, format!("worker-{n} was healthy: {cause}"))),
                    Err(excuse) => Ok(excuse),
                };
            }
            Ending::Replied {
                worker,
                reading,
                close,
            } => (*worker, reading, close),
        };
        let mut way = Part::way_to(worker).chain([Part::Head(self.head)]);
        let (offence, what) = match (reading, close) {
            _ if !Model::of(worker).contains(&self.model) => {
                (Offence::MixedUp, "it lacks the model")
            }
            (Reading::MixedUp(what), _) => (Offence::MixedUp, what.as_str()),
            (Reading::Duplicated(what), _) => (Offence::Duplicated, what.as_str()),
            (Reading::Whole, Close::Clean) => return Ok(Outcome::Whole),
            (Reading::Short(bytes), Close::Clean) => (
                Offence::CutSilently,
                &*format!("it ended after {bytes} bytes"),
            ),
            (_, Close::Left) => return Ok(Outcome::Left),
            (_, Close::Error(error)) if self.is_resumable => match self.healthy_worker(outages) {
                Ok(n) => (
                    Offence::NotResumed,
                    &*format!("worker-{n} was healthy: {error}"),
                ),
                Err(_) => return Ok(Outcome::CutByFault),
            },
            (_, Close::Error(_))
                if way.any(|part| self.outages(part, outages).any(Outage::may_cut)) =>
            {
                return Ok(Outcome::CutByFault);
            }
            (_, Close::Error(error)) => (Offence::CutWithoutCause, error.as_str()),
        };
        Err((offence, format!("from worker-{worker}: {what}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Action::{Drain, Freeze, Kill};

    fn outage(part: Part, action: Action, from: u64, until: Option<u64>) -> Outage {
        let (from, until) = (Duration::from_secs(from), until.map(Duration::from_secs));
        Outage {
            part,
            action,
            from,
            until,
        }
    }

    /// For workers 1 and 4 through head 1, from second 100 to 105.
    fn judge(ending: Ending, outages: &[Outage]) -> Result<Outcome, Offence> {
        judge_as(false, ending, outages)
    }

    fn judge_as(
        is_resumable: bool,
        ending: Ending,
        outages: &[Outage],
    ) -> Result<Outcome, Offence> {
        let (sent, ended) = (Duration::from_secs(100), Duration::from_secs(105));
        let exchange = Exchange {
            head: 1,
            model: Model::Pair(1),
            is_resumable,
            sent,
            ended,
            ending,
        };
        exchange.judge(outages).map_err(|(offence, _)| offence)
    }

    fn failed(outages: &[Outage]) -> Result<Outcome, Offence> {
        judge(Ending::Failed("502".into()), outages)
    }

    fn replied(worker: usize, reading: Reading, close: Close) -> Ending {
        Ending::Replied {
            worker,
            reading,
            close,
        }
    }

    #[test]
    fn a_failure_needs_every_worker_of_the_model_to_be_unhealthy() {
        let first = outage(Part::Engine(1), Kill, 99, None);
        assert_eq!(failed(&[]), Err(Offence::Failed));
        assert_eq!(failed(&[first]), Err(Offence::Failed));
        for (part, from, until, is_excuse) in [
            (Part::Worker(4), 104, None, true),
            (Part::Relay, 80, Some(91), true),
            (Part::Relay, 80, Some(90), false),
            (Part::Worker(4), 106, None, false),
            (Part::Worker(5), 99, None, false),
            (Part::Head(0), 99, None, false),
        ] {
            let expected = is_excuse
                .then_some(Outcome::NoHealthyWorker)
                .ok_or(Offence::Failed);
            assert_eq!(
                failed(&[first, outage(part, Kill, from, until)]),
                expected,
                "{part} {from}"
            );
        }
    }

    #[test]
    fn a_head_is_live_from_ready_until_well_into_its_grace() {
        for (action, from, until, is_excuse) in [
            (Kill, 104, None, true),
            (Kill, 90, Some(101), true),
            (Kill, 90, Some(100), false),
            (Freeze, 90, Some(95), true),
            (Drain, 97, None, true),
            (Drain, 98, None, false),
            (Drain, 101, None, false),
        ] {
            let expected = is_excuse
                .then_some(Outcome::HeadDown)
                .ok_or(Offence::Failed);
            assert_eq!(
                failed(&[outage(Part::Head(1), action, from, until)]),
                expected,
                "{action} {from}"
            );
        }
    }

    #[test]
    fn a_cut_needs_an_abrupt_fault_on_its_own_way() {
        for (worker, part, action, is_excuse) in [
            (1, Part::Worker(1), Kill, true),
            (1, Part::Head(1), Freeze, true),
            (4, Part::Relay, Kill, true),
            (4, Part::Relay, Drain, false),
            (1, Part::Relay, Kill, false),
            (1, Part::Worker(4), Kill, false),
            (1, Part::Worker(1), Drain, false),
            (1, Part::Engine(1), Drain, false),
            (1, Part::Head(1), Drain, false),
        ] {
            let cut = replied(worker, Reading::Short(9), Close::Error("reset".into()));
            let expected = is_excuse
                .then_some(Outcome::CutByFault)
                .ok_or(Offence::CutWithoutCause);
            assert_eq!(
                judge(cut, &[outage(part, action, 96, None)]),
                expected,
                "{action} {part}"
            );
        }
    }

    #[test]
    fn a_resumable_stream_may_be_cut_only_if_no_worker_is_healthy() {
        let cut = || replied(1, Reading::Short(9), Close::Error("reset".into()));
        let both = [1, 4].map(|n| outage(Part::Worker(n), Kill, 102, None));
        assert_eq!(judge_as(true, cut(), &both[..1]), Err(Offence::NotResumed));
        assert_eq!(judge_as(true, cut(), &both), Ok(Outcome::CutByFault));
    }

    #[test]
    fn no_fault_excuses_wrong_content_a_silent_cut_or_a_hang() {
        let all: Vec<_> = Part::all()
            .map(|part| outage(part, Kill, 99, None))
            .collect();
        let (text, error) = (String::new, || Close::Error(String::new()));
        for (ending, offence) in [
            (
                replied(1, Reading::MixedUp(text()), Close::Left),
                Offence::MixedUp,
            ),
            (
                replied(1, Reading::Duplicated(text()), error()),
                Offence::Duplicated,
            ),
            (
                replied(1, Reading::Short(9), Close::Clean),
                Offence::CutSilently,
            ),
            (replied(2, Reading::Whole, Close::Clean), Offence::MixedUp),
            (Ending::Unsigned, Offence::MixedUp),
            (Ending::Hung, Offence::Hang),
        ] {
            assert_eq!(judge(ending, &all), Err(offence));
        }
        assert_eq!(
            judge(replied(4, Reading::Whole, Close::Clean), &all),
            Ok(Outcome::Whole)
        );
    }
}
