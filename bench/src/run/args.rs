//! The command line of `otela bench run`.

use std::path::PathBuf;
use std::time::Duration;

use hyper::header::{HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::workload::MAX_TOKENS;
use crate::system::duration;

const ENDPOINT: &str = "Endpoint";
const LOAD: &str = "Load";
const PROMPTS: &str = "Prompts";
const RESULTS: &str = "Results";

#[derive(Debug, clap::Parser)]
pub(crate) struct RunArgs {
    /// The server, its base URL (.../v1), or a whole .../chat/completions or .../completions URL
    #[arg(long, help_heading = ENDPOINT)]
    pub(super) url: String,
    /// The model to ask for
    #[arg(long, help_heading = ENDPOINT)]
    pub(super) model: String,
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
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration, help_heading = ENDPOINT)]
    pub(super) timeout: Duration,

    /// Keep this many requests open; with --rate or --sweep, allow no more than this [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000), help_heading = LOAD)]
    pub(super) concurrency: Option<u32>,
    /// Send this many requests a second, at Poisson times, however slow the replies are
    #[arg(long, value_parser = positive, help_heading = LOAD)]
    pub(super) rate: Option<f64>,
    /// Search for the highest rate that is served well, starting from --rate if given
    #[arg(long, help_heading = LOAD)]
    pub(super) sweep: bool,
    /// Replay a Mooncake (JSON lines) or Azure (CSV) trace: at its own times, unless a load is given
    #[arg(long, value_name = "FILE", help_heading = LOAD)]
    pub(super) trace: Option<PathBuf>,
    /// Replay the trace this many times faster
    #[arg(long, value_name = "FACTOR", value_parser = positive, requires = "trace", help_heading = LOAD)]
    #[arg(conflicts_with_all = ["rate", "sweep", "concurrency"])]
    pub(super) speed: Option<f64>,
    /// Stop sending after this many requests [default: 100, or the whole trace]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = LOAD)]
    pub(super) requests: Option<u64>,
    /// Stop sending after this long [default in a sweep: 20s a step]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = LOAD)]
    pub(super) duration: Option<Duration>,

    /// Words in a prompt, each one token in common tokenizers; with --trace, the most [default: 256]
    #[arg(long, value_name = "N", value_parser = tokens(), help_heading = PROMPTS)]
    pub(super) prompt_tokens: Option<u32>,
    /// max_tokens of a request; with --trace, the most [default: 64]
    #[arg(long, value_name = "N", value_parser = tokens(), help_heading = PROMPTS)]
    pub(super) output_tokens: Option<u32>,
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

    /// Goodput counts requests whose first token came within this time
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = RESULTS)]
    pub(super) target_first_token: Option<Duration>,
    /// Goodput counts requests whose later tokens took at most this long on average
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "no_stream", help_heading = RESULTS)]
    pub(super) target_per_token: Option<Duration>,
    /// Goodput counts requests that ended within this time
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = RESULTS)]
    pub(super) target_total: Option<Duration>,
    /// Write the results here, for `otela bench compare` and for scripts
    #[arg(long, value_name = "FILE", help_heading = RESULTS)]
    pub(super) json: Option<PathBuf>,
    /// Write a self-contained page of plots here
    #[arg(long, value_name = "FILE", help_heading = RESULTS)]
    pub(super) html: Option<PathBuf>,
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
