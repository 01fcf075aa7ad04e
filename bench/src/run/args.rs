//! The command line of `otela bench run`.

use std::path::PathBuf;
use std::time::Duration;

use hyper::header::{HeaderName, HeaderValue};
use otela_common::Plugin;
use otela_common::scalars::period;
use serde_json::{Map, Value};

use super::api::Api;
use super::draw::Draw;
use super::prompts::MAX_TURNS;
use super::shape::MAX_TOKENS;
use super::threshold::Threshold;
use super::trace::TimeUnit;
use crate::error::Error;

const DEFAULT_SWEEP_STEP: Duration = Duration::from_secs(20);

const ENDPOINT: &str = "Endpoint";
const LOAD: &str = "Load";
const PROMPTS: &str = "Prompts";
const CONVERSATIONS: &str = "Conversations";
const POLICIES: &str = "Policies";
const RESULTS: &str = "Results";

#[derive(Debug, clap::Parser)]
pub(crate) struct RunArgs {
    /// The server, its base URL (.../v1), or the whole URL of an API, such as .../chat/completions
    #[arg(long, help_heading = ENDPOINT)]
    pub(super) url: String,
    /// The API to speak [default: that of --url, or chat]
    #[arg(long, help_heading = ENDPOINT)]
    pub(super) api: Option<Api>,
    /// The model to ask for, where a file names none; repeat it for a mix, each as NAME or NAME=WEIGHT
    #[arg(long = "model", value_name = "MODEL", required_unless_present_any = ["trace", "prompts"], help_heading = ENDPOINT)]
    pub(super) models: Vec<String>,
    /// Ask for --model also where a file names another
    #[arg(long, requires = "models", help_heading = ENDPOINT)]
    pub(super) override_model: bool,
    /// Sent as a bearer token
    #[arg(long, value_name = "KEY", env = "OTELA_BENCH_API_KEY", hide_env_values = true, help_heading = ENDPOINT)]
    pub(super) api_key: Option<String>,
    /// A further request header (repeatable)
    #[arg(long = "header", value_name = "NAME:VALUE", value_parser = header, help_heading = ENDPOINT)]
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    /// Trust the certificates in this PEM file, instead of the system's
    #[arg(long, value_name = "FILE", help_heading = ENDPOINT)]
    pub(super) ca_file: Option<PathBuf>,
    /// Speak HTTP/2, with up to 100 requests on a connection
    #[arg(long, help_heading = ENDPOINT)]
    pub(super) http2: bool,
    /// Give up on a request after this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = period, help_heading = ENDPOINT)]
    pub(super) timeout: Duration,

    /// Keep this many requests or conversations open; with --rate or --sweep, allow no more than this [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000), help_heading = LOAD)]
    pub(super) concurrency: Option<u32>,
    /// Send this many requests a second, at Poisson times, however slow the replies are
    #[arg(long, value_parser = positive, help_heading = LOAD)]
    pub(super) rate: Option<f64>,
    /// Search for the highest rate that is served well, starting from --rate if given
    #[arg(long, help_heading = LOAD)]
    pub(super) sweep: bool,
    /// Replay a Mooncake (JSON lines) or Azure or BurstGPT (CSV) trace: at its own times, unless a load is given
    #[arg(long, value_name = "FILE", help_heading = LOAD)]
    pub(super) trace: Option<PathBuf>,
    /// The unit of the trace's timestamps [default: ms, or s for BurstGPT]
    #[arg(long, value_name = "UNIT", requires = "trace", help_heading = LOAD)]
    pub(super) time_unit: Option<TimeUnit>,
    /// Replay the trace this many times faster
    #[arg(long, value_name = "FACTOR", value_parser = positive, requires = "trace", help_heading = LOAD)]
    #[arg(conflicts_with_all = ["rate", "sweep", "concurrency"])]
    pub(super) speed: Option<f64>,
    /// Stop sending after this many requests [default: 100, or the whole file]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = LOAD)]
    pub(super) requests: Option<u64>,
    /// Stop sending after this long [default in a sweep: 20s a step]
    #[arg(long, value_name = "TIME", value_parser = period, help_heading = LOAD)]
    pub(super) duration: Option<Duration>,
    /// First send this many requests that are not counted
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = LOAD)]
    warmup_requests: Option<u64>,
    /// First send requests that are not counted, for this long
    #[arg(long, value_name = "TIME", value_parser = period, help_heading = LOAD)]
    warmup_duration: Option<Duration>,

    /// Send these prompts: JSON lines with messages or prompt, an OpenAI batch file, or ShareGPT
    #[arg(long, value_name = "FILE", conflicts_with_all = ["trace", "prompt_tokens", "prefix_tokens"], help_heading = PROMPTS)]
    pub(super) prompts: Option<PathBuf>,
    /// Words in a prompt, each one token in common tokenizers; with --trace, the most. A number, LOW..HIGH,
    /// normal:MEAN,SD, lognormal:MEAN,SD or exponential:MEAN [default: 256]
    #[arg(long, value_name = "N", value_parser = lengths, help_heading = PROMPTS)]
    pub(super) prompt_tokens: Option<Draw>,
    /// max_tokens of a request; with a file, the most. A number or a distribution [default: 64]
    #[arg(long, value_name = "N", value_parser = lengths, help_heading = PROMPTS)]
    pub(super) output_tokens: Option<Draw>,
    /// Put this many random images in each prompt
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64), help_heading = PROMPTS)]
    #[arg(conflicts_with_all = ["trace", "prompts"])]
    pub(super) images: Option<u32>,
    /// Their size in pixels
    #[arg(long, value_name = "WIDTHxHEIGHT", default_value = "512x512", value_parser = size, requires = "images", help_heading = PROMPTS)]
    pub(super) image_size: (u32, u32),
    /// Put this many texts in each request for embeddings [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=2048), help_heading = PROMPTS)]
    #[arg(conflicts_with_all = ["trace", "prompts"])]
    pub(super) embedding_inputs: Option<u32>,
    /// Begin each prompt with this many tokens of a shared prefix
    #[arg(long, value_name = "N", value_parser = tokens(), conflicts_with = "trace", help_heading = PROMPTS)]
    pub(super) prefix_tokens: Option<u32>,
    /// How many different shared prefixes there are
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = tokens(), requires = "prefix_tokens", help_heading = PROMPTS)]
    pub(super) prefixes: u32,
    /// The tokens that one of a trace's hash_ids stands for
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = tokens(), requires = "trace", help_heading = PROMPTS)]
    pub(super) block_tokens: u32,
    /// Ask the engine to make all of max_tokens (vLLM, SGLang, llama.cpp)
    #[arg(long, help_heading = PROMPTS)]
    pub(super) ignore_eos: bool,
    /// Ask for whole replies instead of streams
    #[arg(long, help_heading = PROMPTS)]
    pub(super) no_stream: bool,
    /// A JSON object to merge into each request; null removes a field
    #[arg(long, value_name = "JSON", value_parser = object, help_heading = PROMPTS)]
    pub(super) extra_body: Option<Map<String, Value>>,
    /// Repeat an earlier run's prompts and times [default: random, so that no cache is warm]
    #[arg(long, help_heading = PROMPTS)]
    pub(super) seed: Option<u32>,

    /// Requests in a conversation, each with the replies so far; with --prompts, the most. A number or a distribution
    #[arg(long, value_name = "N", value_parser = turns, conflicts_with = "trace", help_heading = CONVERSATIONS)]
    pub(super) turns: Option<Draw>,
    /// The pause between a reply and the next turn: a time, or a distribution such as 1s..5s
    #[arg(long, value_name = "TIME", value_parser = Draw::of_times, help_heading = CONVERSATIONS)]
    pub(super) think_time: Option<Draw>,
    /// The header that names a request's conversation
    #[arg(long, value_name = "NAME", default_value = "X-Session-Id", help_heading = CONVERSATIONS)]
    pub(super) session_header: HeaderName,

    /// Run the load under each of these policies of an otela head, and then restore the one that it had
    #[arg(long = "policy", value_name = "NAME,...", value_delimiter = ',', value_parser = policy, help_heading = POLICIES)]
    #[arg(conflicts_with = "sweep")]
    pub(super) policies: Vec<String>,
    /// A head whose policy to set; repeat it for each head behind --url [default: the server of --url]
    #[arg(long = "admin-url", value_name = "URL", requires = "policies", help_heading = POLICIES)]
    pub(super) admin_urls: Vec<String>,
    /// The heads' admin token. Give one for all, or one for each --admin-url, with commas between them
    #[arg(long = "admin-token", value_name = "TOKEN", value_delimiter = ',', help_heading = POLICIES)]
    #[arg(env = "OTELA_BENCH_ADMIN_TOKEN", hide_env_values = true)]
    pub(super) admin_tokens: Vec<String>,

    /// Goodput counts requests whose first token came within this time
    #[arg(long, value_name = "TIME", value_parser = period, help_heading = RESULTS)]
    pub(super) target_first_token: Option<Duration>,
    /// Goodput counts requests whose later tokens took at most this long on average
    #[arg(long, value_name = "TIME", value_parser = period, conflicts_with = "no_stream", help_heading = RESULTS)]
    pub(super) target_per_token: Option<Duration>,
    /// Goodput counts requests that ended within this time
    #[arg(long, value_name = "TIME", value_parser = period, help_heading = RESULTS)]
    pub(super) target_total: Option<Duration>,
    /// Exit with status 3 unless this holds, such as 'first-token.p99<500ms' or 'failed<=1%' (repeatable)
    #[arg(long = "require", value_name = "THRESHOLD", value_parser = Threshold::parse, help_heading = RESULTS)]
    pub(super) thresholds: Vec<Threshold>,
    /// Write a line for each request here: CSV if the name ends in .csv, and otherwise JSON
    #[arg(long, value_name = "FILE", help_heading = RESULTS)]
    pub(super) records: Option<PathBuf>,
    /// Write the results here, for `otela bench compare` and for scripts
    #[arg(long, value_name = "FILE", help_heading = RESULTS)]
    pub(super) json: Option<PathBuf>,
    /// Write a self-contained page of plots here
    #[arg(long, value_name = "FILE", help_heading = RESULTS)]
    pub(super) html: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pace {
    /// A conversation begins whenever fewer than this many are open.
    Closed(usize),
    /// Requests a second.
    Poisson(f64),
    /// A trace's own times, this many times faster.
    Recorded(f64),
}

/// When to stop sending.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub(super) requests: Option<u64>,
    pub(super) duration: Option<Duration>,
}

impl Bound {
    /// How many requests fit at this many a second. Zero if there is no bound.
    pub(super) fn requests_at(self, rate: f64) -> u64 {
        let in_time = self
            .duration
            .map(|time| (rate * time.as_secs_f64()).ceil() as u64);
        self.requests.into_iter().chain(in_time).min().unwrap_or(0)
    }
}

impl RunArgs {
    /// That of the first step.
    pub(super) fn pace(&self) -> Pace {
        match (self.rate, self.concurrency) {
            // A sweep first learns what a request costs with no load.
            _ if self.sweep => Pace::Closed(1),
            (Some(rate), _) => Pace::Poisson(rate),
            (None, Some(open)) => Pace::Closed(open as usize),
            (None, None) if self.trace.is_some() => Pace::Recorded(self.speed.unwrap_or(1.0)),
            (None, None) => Pace::Closed(1),
        }
    }

    pub(super) fn bound(&self) -> Bound {
        let step = (self.sweep && self.requests.is_none()).then_some(DEFAULT_SWEEP_STEP);
        Bound {
            requests: self.requests,
            duration: self.duration.or(step),
        }
    }

    pub(super) fn warm_up(&self) -> Option<Bound> {
        let (requests, duration) = (self.warmup_requests, self.warmup_duration);
        (requests.is_some() || duration.is_some()).then_some(Bound { requests, duration })
    }

    /// Whether the workload is measured more than once.
    pub(super) fn has_steps(&self) -> bool {
        self.sweep || self.policies.len() > 1
    }

    /// Refuses flags that would have no effect.
    pub(super) fn check_for(&self, api: Api) -> Result<(), Error> {
        let embeds = api == Api::Embeddings;
        let has_turns = self.turns.is_some() || self.prompts.is_some() || self.trace.is_some();
        let faults = [
            (
                self.images.is_some() && !api.takes_images(),
                "--images needs the API chat, messages or responses",
            ),
            (
                self.embedding_inputs.is_some() && !embeds,
                "--embedding-inputs needs --api embeddings",
            ),
            (
                embeds && (self.turns.is_some() || self.target_per_token.is_some()),
                "embeddings give no tokens, so --turns and --target-per-token do not apply",
            ),
            (
                self.think_time.is_some() && !has_turns,
                "--think-time is the pause between turns, so give --turns",
            ),
        ];
        let fault = faults.into_iter().find(|(is_it, _)| *is_it);
        fault.map_or(Ok(()), |(_, message)| Err(Error::new(message)))
    }
}

fn lengths(text: &str) -> Result<Draw, String> {
    Draw::of_counts(text, MAX_TOKENS)
}

fn turns(text: &str) -> Result<Draw, String> {
    Draw::of_counts(text, MAX_TURNS)
}

fn size(text: &str) -> Result<(u32, u32), &'static str> {
    let side = |text: &str| text.parse().ok().filter(|it| (1..=4096).contains(it));
    let sides = text.split_once(['x', 'X', '×']);
    (sides.and_then(|(width, height)| side(width).zip(side(height))))
        .ok_or("expected a size such as 640x480, with sides of up to 4096")
}

fn policy(text: &str) -> Result<String, String> {
    let (name, known) = (text.trim(), otela_dataplane::policy_names());
    match known.contains(&name) || name.starts_with(Plugin::PREFIX) {
        true => Ok(name.to_owned()),
        false => Err(format!("expected {}, or wasm:FILE", known.join(", "))),
    }
}

fn tokens() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_TOKENS))
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| (1e-4..=1e9).contains(number))
        .ok_or("expected a number above zero")
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    parsed.ok_or("expected a header such as 'X-Otela-Fallback: 1'")
}

fn object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

/// The arguments of a command line, whose words hold no spaces.
#[cfg(test)]
pub(super) fn parse(flags: &str) -> RunArgs {
    clap::Parser::parse_from(["run"].into_iter().chain(flags.split_whitespace()))
}
