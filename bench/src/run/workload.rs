//! The requests of a run: their sizes, their text and when they are due. All follow from the seed.

use std::iter;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;

use super::args::RunArgs;
use super::body::{Prepared, Template, describe_flags};
use super::trace;
use crate::error::{Error, Result};

pub(super) const MAX_TOKENS: u32 = 10_000_000;

/// With a space in front, each of these is one token in common tokenizers.
static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "air area art back bank bed book box boy car case child city class cold day dog door early end eye face fact \
     family field fire fish food form friend game girl good great green ground group hand head heart high home \
     hour house idea job king land large law letter life light line long man map money month moon morning music \
     name new night number old open page paper part people place plan plant point power rain red river road rock \
     room school sea ship short side small snow song sound star state stone story street sun table team thing time \
     town tree voice wall warm water way week white wind window woman wood word work world year young"
        .split(' ')
        .collect()
});

/// The size of one request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shape {
    /// When a trace recorded it, counted from the trace's first request.
    pub(crate) at: Duration,
    pub(crate) prompt_tokens: u32,
    pub(crate) output_tokens: u32,
    /// The prompt's leading blocks. Equal ids become equal text, and the rest of the prompt is like no other.
    pub(crate) blocks: Vec<u64>,
}

/// A request whose text is decided but not yet written.
pub(super) struct Draft {
    pub(super) shape: Shape,
    salt: u64,
    own_seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pace {
    /// A request is sent whenever fewer than this many are open.
    Closed(usize),
    /// Requests a second.
    Poisson(f64),
    /// A trace's own times, this many times faster.
    Recorded(f64),
}

enum Source {
    Uniform { shape: Shape, prefixes: u64 },
    Trace(Vec<Shape>),
}

pub(super) struct Workload {
    source: Source,
    block_tokens: u32,
    template: Template,
    pub(super) description: String,
}

impl Workload {
    pub(super) fn new(args: &RunArgs) -> Result<Self> {
        let (source, mut description) = match &args.trace {
            Some(path) => {
                let mut shapes = trace::load(path, args.block_tokens)?;
                for shape in &mut shapes {
                    shape.prompt_tokens = shape
                        .prompt_tokens
                        .min(args.prompt_tokens.unwrap_or(MAX_TOKENS));
                    shape.output_tokens = shape
                        .output_tokens
                        .min(args.output_tokens.unwrap_or(MAX_TOKENS));
                }
                let description = trace::describe(&shapes);
                (Source::Trace(shapes), description)
            }
            None => uniform(args)?,
        };
        description += &describe_flags(args);
        let block_tokens = args.prefix_tokens.unwrap_or(args.block_tokens);
        Ok(Self {
            source,
            block_tokens,
            template: Template::new(args)?,
            description,
        })
    }

    /// The number of requests in a trace. Other workloads never end.
    pub(super) fn len(&self) -> Option<u64> {
        if let Source::Trace(shapes) = &self.source {
            Some(shapes.len() as u64)
        } else {
            None
        }
    }

    /// Each request, and in an open loop the time when it is due. `planned` is how many the bound allows.
    pub(super) fn requests(
        &self,
        pace: Pace,
        planned: u64,
        seed: u64,
    ) -> impl Iterator<Item = (Option<Duration>, Draft)> {
        let (mut random, mut clock) = (Rng::with_seed(seed), 0.0_f64);
        let salt = random.u64(..);
        let mut pauses = pauses(random.u64(..), planned);
        (0..).map_while(move |index| {
            let shape = match &self.source {
                Source::Trace(shapes) => shapes.get(index)?.clone(),
                Source::Uniform { shape, prefixes: 0 } => shape.clone(),
                Source::Uniform { shape, prefixes } => Shape {
                    blocks: vec![random.u64(..*prefixes)],
                    ..shape.clone()
                },
            };
            let due = match pace {
                Pace::Closed(_) => None,
                Pace::Poisson(rate) => Some(clock / rate),
                Pace::Recorded(speed) => Some(shape.at.as_secs_f64() / speed),
            };
            clock += pauses.next()?;
            let own_seed = random.u64(..);
            Some((
                due.map(Duration::from_secs_f64),
                Draft {
                    shape,
                    salt,
                    own_seed,
                },
            ))
        })
    }

    pub(super) fn prepare(&self, draft: &Draft, chat: bool) -> Prepared {
        let prompt = self.prompt(&draft.shape, draft.salt, draft.own_seed);
        self.template.fill(prompt, draft.shape.output_tokens, chat)
    }

    fn prompt(&self, shape: &Shape, salt: u64, own_seed: u64) -> String {
        let words = |seed| {
            let mut random = Rng::with_seed(seed);
            iter::repeat_with(move || WORDS[random.usize(..WORDS.len())])
        };
        let shared = shape.blocks.iter().flat_map(|id| {
            words(Rng::with_seed(salt ^ id).u64(..)).take(self.block_tokens as usize)
        });
        shared
            .chain(words(own_seed))
            .take(shape.prompt_tokens as usize)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// Exponential pauses, of which the first `planned` average exactly one. Otherwise chance alone would put a
/// run of 20 requests a fifth off its rate, and a sweep's knee with it.
fn pauses(seed: u64, planned: u64) -> impl Iterator<Item = f64> {
    /// Beyond this many, chance moves the mean by less than 0.1%.
    const ENOUGH: u64 = 1_000_000;
    let draws = move || {
        let mut random = Rng::with_seed(seed);
        iter::repeat_with(move || -(1.0 - random.f64()).ln())
    };
    let count = planned.clamp(1, ENOUGH) as usize;
    let mean = draws().take(count).sum::<f64>() / count as f64;
    draws().map(move |pause| pause / mean.max(f64::EPSILON))
}

fn uniform(args: &RunArgs) -> Result<(Source, String)> {
    let (prompt_tokens, output_tokens) = (
        args.prompt_tokens.unwrap_or(256),
        args.output_tokens.unwrap_or(64),
    );
    let mut description = format!("{prompt_tokens} tokens in, {output_tokens} out");
    if let Some(shared) = args.prefix_tokens {
        if shared > prompt_tokens {
            return Err(Error::new(format!(
                "the prefix is part of the prompt: raise --prompt-tokens to {shared} or more"
            )));
        }
        description += &format!(
            ", the first {shared} from {} shared prefixes",
            args.prefixes
        );
    }
    let shape = Shape {
        at: Duration::ZERO,
        prompt_tokens,
        output_tokens,
        blocks: Vec::new(),
    };
    Ok((
        Source::Uniform {
            shape,
            prefixes: args.prefix_tokens.map_or(0, |_| args.prefixes.into()),
        },
        description,
    ))
}

#[cfg(test)]
mod tests {
    use super::super::args::parse;
    use super::*;

    fn workload(flags: &str) -> Workload {
        Workload::new(&parse(&format!("--url u --model m {flags}"))).unwrap()
    }

    #[test]
    fn equal_block_ids_become_equal_text() {
        let workload = workload("");
        let words = |blocks: &[u64], own_seed| {
            let shape = Shape {
                at: Duration::ZERO,
                prompt_tokens: 1100,
                output_tokens: 1,
                blocks: blocks.to_vec(),
            };
            workload
                .prompt(&shape, 7, own_seed)
                .split(' ')
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let (a, b, c) = (words(&[0, 1], 1), words(&[0, 2], 2), words(&[0, 1], 3));
        assert_eq!(a.len(), 1100);
        assert_eq!(a[..512], b[..512]);
        assert_ne!(a[512..520], b[512..520]);
        assert_eq!(a[..1024], c[..1024]);
        assert_ne!(a[1024..], c[1024..]);
    }

    #[test]
    fn poisson_pauses_are_exponential_and_follow_the_seed() {
        let workload = workload("--prompt-tokens 1");
        let times = |seed| -> Vec<f64> {
            let requests = workload
                .requests(Pace::Poisson(50.0), 4999, seed)
                .take(5000);
            requests
                .map(|(due, _)| due.unwrap().as_secs_f64())
                .collect()
        };
        let due = times(1);
        assert!((due[4999] - 4999.0 / 50.0).abs() < 1e-6, "{}", due[4999]);
        // 1/e of exponential pauses are longer than their mean.
        let long = due
            .windows(2)
            .filter(|pair| pair[1] - pair[0] > 0.02)
            .count();
        assert!((1740..1940).contains(&long), "{long}");
        assert_eq!(due, times(1));
        assert_ne!(due, times(2));
    }

    #[test]
    fn flags_that_change_the_requests_are_in_the_description() {
        assert_eq!(workload("").description, "256 tokens in, 64 out");
        assert_eq!(
            workload(r#"--no-stream --ignore-eos --extra-body {"top_p":1,"n":2}"#).description,
            r#"256 tokens in, 64 out, --ignore-eos, --no-stream, --extra-body {"n":2,"top_p":1}"#
        );
    }
}
