//! The conversations of a run: their sizes, their text and when they are due. All follow from the seed.

mod mix;
mod random;
mod replay;
#[cfg(test)]
mod tests;

use std::iter;
use std::time::Duration;

use fastrand::Rng;

use super::api::Api;
use super::args::{Bound, Pace, RunArgs};
use super::body::describe_flags;
use super::conversation::{Conversation, Input};
use super::draw::{Draw, exponential};
use super::prompts::Prompts;
use super::shape::Extent;
use crate::error::{Error, Result};
use crate::table::{name, printable};
use mix::Mix;
use random::Random;
use replay::Replay;

const DEFAULT_REQUESTS: u64 = 100;

/// One time through a workload: a warm-up, or a step that is measured.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) pace: Pace,
    pub(super) bound: Bound,
    /// Decides the sizes, the models and the times.
    pub(super) seed: u64,
    /// With the seed, decides the text. Zero leaves a file's text as it is.
    pub(super) number: u64,
}

enum Source {
    Random(Random),
    Trace(Replay),
    Prompts(Prompts),
}

pub(super) struct Workload {
    source: Source,
    mix: Mix,
    overrides_model: bool,
    think_time: Option<Draw>,
    /// The most that a file's records get.
    prompt_tokens: Option<Draw>,
    output_tokens: Option<Draw>,
    turns: Option<Draw>,
    flags: String,
    pub(super) warnings: Vec<String>,
}

impl Workload {
    pub(super) fn new(args: &RunArgs, api: Api) -> Result<Self> {
        args.check_for(api)?;
        let mut warnings = Vec::new();
        let source = match (&args.trace, &args.prompts) {
            (Some(path), _) => {
                let replay = Replay::new(path, args, api)?;
                warnings.extend(replay.warning.clone());
                Source::Trace(replay)
            }
            (_, Some(path)) => {
                let prompts = Prompts {
                    path: path.clone(),
                    api,
                    has_model: !args.models.is_empty(),
                    splits_messages: args.turns.is_some(),
                };
                warnings.extend(check(&prompts, args)?);
                Source::Prompts(prompts)
            }
            _ => Source::Random(Random::new(args, api)?),
        };
        let is_file = !matches!(source, Source::Random(_));
        let for_file = |draw: &Option<Draw>| draw.clone().filter(|_| is_file);
        Ok(Self {
            mix: Mix::new(&args.models)?,
            overrides_model: args.override_model,
            think_time: args.think_time.clone(),
            prompt_tokens: for_file(&args.prompt_tokens),
            output_tokens: for_file(&args.output_tokens),
            turns: for_file(&args.turns),
            flags: describe_shape(args, api) + &describe_flags(args),
            source,
            warnings,
        })
    }

    /// `sent` is what went out of a trace.
    pub(super) fn describe(&self, sent: Extent) -> String {
        let source = match &self.source {
            Source::Random(random) => random.describe(),
            Source::Trace(_) => sent.to_string(),
            Source::Prompts(Prompts { path, .. }) => {
                let file = path.file_name().unwrap_or_default();
                format!("prompts of {}", printable(file.as_encoded_bytes()))
            }
        };
        source + &self.flags
    }

    /// Fills in what `given` leaves open. If neither part is set afterwards, the file's end is the bound.
    pub(super) fn bound(&self, given: Bound) -> Bound {
        let most = match (&self.source, given.duration) {
            (Source::Trace(replay), _) => Some(replay.len()),
            (Source::Random(_), None) => given.requests.or(Some(DEFAULT_REQUESTS)),
            _ => None,
        };
        Bound {
            requests: given.requests.into_iter().chain(most).min(),
            ..given
        }
    }

    /// Each conversation, and in an open loop the time when it is due. Nothing sensible follows an error.
    pub(super) fn conversations(
        &self,
        pass: Pass,
    ) -> impl Iterator<Item = Result<(Option<Duration>, Conversation)>> {
        let mut random = Rng::with_seed(pass.seed);
        let salt = Rng::with_seed(random.u64(..) ^ pass.number).u64(..);
        let planned = match pass.pace {
            Pace::Poisson(rate) => pass.bound.requests_at(rate),
            _ => 0,
        };
        let mut pauses = pauses(random.u64(..), planned);
        let mut source = self.source(pass, random.fork(), salt);
        let (mut left, mut clock) = (pass.bound.requests.unwrap_or(u64::MAX), 0.0);
        (1..).map_while(move |number| {
            let mut it = match (left > 0).then(|| source.next())?? {
                Ok(conversation) => conversation,
                Err(error) => return Some(Err(error)),
            };
            self.apply_flags(&mut it, &mut random);
            let tag = format!("{:06x}", salt >> 40);
            it.number = number;
            it.session = match it.session {
                Some(own) if pass.number == 0 => Some(own),
                Some(own) => Some(format!("{tag}-{own}")),
                None => (it.turns.len() > 1).then(|| format!("{salt:016x}-{number}")),
            };
            it.mark = (pass.number > 0).then_some(tag);
            it.turns.truncate(left as usize);
            left -= it.turns.len() as u64;
            let due = match pass.pace {
                Pace::Closed(_) => None,
                Pace::Poisson(rate) => Some(Duration::from_secs_f64(clock / rate)),
                Pace::Recorded(_) => it.turns.front().map(|turn| turn.not_before),
            };
            // The rate is one of requests, so a longer conversation is followed by a longer pause.
            clock += pauses.next()? * it.turns.len() as f64;
            Some(Ok((due, it)))
        })
    }

    fn source(
        &self,
        pass: Pass,
        mut random: Rng,
        salt: u64,
    ) -> Box<dyn Iterator<Item = Result<Conversation>> + '_> {
        match (&self.source, pass.pace) {
            (Source::Random(it), _) => {
                Box::new(iter::repeat_with(move || Ok(it.next(&mut random, salt))))
            }
            (Source::Trace(it), Pace::Recorded(speed)) => {
                Box::new(it.conversations(salt, Some(speed)).map(Ok))
            }
            (Source::Trace(it), _) => Box::new(it.conversations(salt, None).map(Ok)),
            (Source::Prompts(prompts), _) => {
                let is_bounded = pass.bound.requests.is_some() || pass.bound.duration.is_some();
                let rounds = if is_bounded && !prompts.is_pipe() {
                    u64::MAX
                } else {
                    1
                };
                Box::new((0..rounds).flat_map(|round| read(prompts, round > 0)))
            }
        }
    }

    fn apply_flags(&self, conversation: &mut Conversation, random: &mut Rng) {
        self.mix.pick(random).clone_into(&mut conversation.model);
        let most = |draw: &Option<Draw>, random: &mut Rng| Some(draw.as_ref()?.count(random));
        if let Some(most) = most(&self.turns, random) {
            conversation.turns.truncate(most as usize);
        }
        for turn in &mut conversation.turns {
            turn.model.take_if(|_| self.overrides_model);
            turn.think = (self.think_time.as_ref().map(|it| it.time(random))).or(turn.think);
            turn.limit = (turn
                .limit
                .into_iter()
                .chain(most(&self.output_tokens, random)))
            .min();
            turn.origin.extent.output_tokens = turn.limit.unwrap_or(0).into();
            if let (Input::Random(texts, _), Some(most)) =
                (&mut turn.input, most(&self.prompt_tokens, random))
                && let [words] = &mut texts[..]
            {
                words.tokens = words.tokens.min(most);
                turn.origin.extent.prompt_tokens = words.tokens.into();
            }
        }
    }
}

/// One time through the file.
fn read(prompts: &Prompts, is_repeat: bool) -> impl Iterator<Item = Result<Conversation>> {
    let (mut reader, error) = match prompts.open() {
        Ok(reader) => (Some(reader), None),
        Err(error) => (None, Some(Err(error))),
    };
    error.into_iter().chain(iter::from_fn(move || {
        let mut next = reader.as_mut()?.next().transpose()?;
        for turn in next.iter_mut().flat_map(|it| &mut it.turns) {
            turn.origin.is_repeat = is_repeat;
        }
        Some(next)
    }))
}

/// Finds a bad record before anything is sent, if it is near the start. Returns a warning.
fn check(prompts: &Prompts, args: &RunArgs) -> Result<Option<String>> {
    if prompts.is_pipe() {
        if !args.policies.is_empty() {
            return Err(Error::new(
                "--prompts names a pipe, whose silence would keep --policy from being restored; save it to a file",
            ));
        }
        let has_passes = args.has_steps() || args.warm_up().is_some();
        let remedy = "--prompts names a pipe, which can be read only once; save it to a file";
        return (!has_passes).then_some(None).ok_or(Error::new(remedy));
    }
    let unused = Vec::from_iter(prompts.check(args.requests.unwrap_or(u64::MAX))?);
    let names = printable(unused.join(", ").as_bytes());
    Ok((!unused.is_empty()).then(|| format!("these fields of the prompts were not sent: {names}")))
}

/// The flags that shape conversations, so that runs which differ in them say so.
fn describe_shape(args: &RunArgs, api: Api) -> String {
    let flag = |name: &str, value: Option<&Draw>| value.map(|it| format!(", --{name} {it}"));
    let limit = args
        .output_tokens
        .as_ref()
        .filter(|_| args.prompts.is_some());
    let parts = [
        matches!(api, Api::Messages | Api::Responses | Api::Embeddings)
            .then(|| format!(", --api {}", name(api))),
        flag("output-tokens", limit),
        flag("turns", args.turns.as_ref()),
        flag("think-time", args.think_time.as_ref()),
        (args.models.len() > 1).then(|| format!(", models {}", args.models.join(" "))),
    ];
    parts.into_iter().flatten().collect()
}

/// Exponential pauses, of which the first `planned` average exactly one. Otherwise chance alone would put a
/// run of 20 requests a fifth off its rate, and a sweep's knee with it.
fn pauses(seed: u64, planned: u64) -> impl Iterator<Item = f64> {
    /// Beyond this many, chance moves the mean by less than 0.1%.
    const ENOUGH: u64 = 1_000_000;
    let draws = move || {
        let mut random = Rng::with_seed(seed);
        iter::repeat_with(move || exponential(&mut random))
    };
    let count = planned.min(ENOUGH) as usize;
    let mean = match count {
        0 => 1.0,
        _ => draws().take(count).sum::<f64>() / count as f64,
    };
    draws().map(move |pause| pause / mean.max(f64::EPSILON))
}
