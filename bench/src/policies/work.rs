//! The requests to replay: those of a trace, or those of generated agents.

use std::time::Duration;

use fastrand::Rng;

use crate::run::Shape;

/// Agents are of so many kinds, each with a system prompt of its own.
const KINDS: u64 = 4;
const SYSTEM_TOKENS: u32 = 8000;
const TASK_TOKENS: (f64, f64) = (200.0, 2000.0);
const REPLY_TOKENS: (f64, f64) = (30.0, 600.0);
const TOOL_TOKENS: (f64, f64) = (100.0, 5000.0);
/// A task ends when its context has grown to this, and the agent begins another.
const CONTEXT_TOKENS: (f64, f64) = (24_000.0, 120_000.0);
/// Most tools answer at once, and a few take long.
const QUICK_SHARE: f64 = 0.86;
const QUICK_SECONDS: (f64, f64) = (0.05, 1.0);
const SLOW_SECONDS: (f64, f64) = (1.0, 60.0);
const START_SECONDS: f64 = 60.0;

/// One request.
pub(super) struct Job {
    /// It is sent after the reply to the job before it, and not at a set time.
    pub(super) follows: bool,
    /// From that reply's end, or else from the start.
    pub(super) pause: Duration,
    pub(super) prompt_tokens: u32,
    /// At least one.
    pub(super) output_tokens: u32,
    /// The prompt's leading blocks. The rest of it is like no other.
    pub(super) blocks: Vec<u64>,
}

impl From<Shape> for Job {
    fn from(shape: Shape) -> Self {
        Self {
            follows: false,
            pause: shape.at,
            prompt_tokens: shape.prompt_tokens,
            output_tokens: shape.output_tokens.max(1),
            blocks: shape.blocks,
        }
    }
}

/// So many requests in all. Each of an agent's holds its last one, the reply and a tool's result.
pub(super) fn agents(count: usize, requests: usize, block_tokens: u32, seed: u64) -> Vec<Job> {
    let (mut jobs, random) = (Vec::with_capacity(requests), &mut Rng::with_seed(seed));
    for agent in 0..count {
        let (mut task, mut tokens, mut limit) = (0, 0, 0);
        for turn in 0..(requests + agent) / count {
            if tokens >= limit {
                task = random.u64(..);
                tokens = SYSTEM_TOKENS + draw(TASK_TOKENS, random) as u32;
                limit = draw(CONTEXT_TOKENS, random) as u32;
            }
            let block = |index: u32| match index < SYSTEM_TOKENS / block_tokens {
                true => (task % KINDS) << 32 | u64::from(index),
                false => task.wrapping_add(index.into()),
            };
            let seconds = match turn {
                0 => START_SECONDS * random.f64(),
                _ if random.f64() < QUICK_SHARE => draw(QUICK_SECONDS, random),
                _ => draw(SLOW_SECONDS, random),
            };
            let output_tokens = draw(REPLY_TOKENS, random) as u32;
            jobs.push(Job {
                follows: turn > 0,
                pause: Duration::from_secs_f64(seconds),
                prompt_tokens: tokens,
                output_tokens,
                blocks: (0..tokens / block_tokens).map(block).collect(),
            });
            tokens += output_tokens + draw(TOOL_TOKENS, random) as u32;
        }
    }
    jobs
}

/// Each doubling in the range is as likely as any other.
fn draw((least, most): (f64, f64), random: &mut Rng) -> f64 {
    least * (most / least).powf(random.f64())
}
