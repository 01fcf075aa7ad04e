//! One modelled rank. It reads one prompt at a time, skips the leading blocks that it has cached,
//! and decodes a token for each running request in every step.
//!
//! In the simple model a step always takes as long, and running requests need no memory. In the
//! harder one, steps slow down with the batch and carry a chunk of the prompt that is being read.
//! A prompt waits until its blocks are free, and when replies outgrow the memory, the newest
//! request is preempted and has to be read again.

use std::collections::VecDeque;

use foldhash::HashMap;
use otela_common::dialect::Figures;

use super::memory::Memory;
use super::work::Job;

const STEP_SECONDS: f64 = 0.025;
/// In the harder model, so many decoding requests double the time of a step.
const CROWD: f64 = 32.0;
const CHUNK_TOKENS: f64 = 2048.0;
/// Less than this of a token is rounding.
const CRUMB: f64 = 1e-6;

#[derive(Clone, Copy, Debug)]
pub(super) struct Spec {
    /// Prompt tokens a second.
    pub(super) rate: f64,
    pub(super) cache_blocks: usize,
    pub(super) block_tokens: u32,
    pub(super) is_harder: bool,
}

/// What a request's client is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Output {
    FirstToken(usize),
    End(usize),
}

#[derive(Clone, Copy)]
struct Task {
    request: usize,
    /// The tokens of its reply so far.
    generated: f64,
    /// The tokens that are left to read. While it waits, that is a guess.
    unread: f64,
    /// The blocks that it holds and cannot share.
    own_blocks: usize,
}

pub(super) struct Rank<'a> {
    spec: Spec,
    jobs: &'a [Job],
    memory: Memory,
    waiting: VecDeque<Task>,
    /// The blocks of the waiting prompts, which will be cached for those that come after them.
    coming: HashMap<u64, u32>,
    /// The oldest first. Only the last may be unread.
    running: Vec<Task>,
    /// The seconds of a step without a chunk.
    pace: f64,
    pub(super) tokens_read: u64,
    pub(super) preemptions: u64,
}

impl<'a> Rank<'a> {
    pub(super) fn new(spec: Spec, jobs: &'a [Job]) -> Self {
        Self {
            spec,
            jobs,
            memory: Memory::new(spec.cache_blocks),
            waiting: VecDeque::new(),
            coming: HashMap::default(),
            running: Vec::new(),
            pace: STEP_SECONDS,
            tokens_read: 0,
            preemptions: 0,
        }
    }

    pub(super) fn requests(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    pub(super) fn batch(&self) -> usize {
        self.running.len() - usize::from(self.is_reading())
    }

    pub(super) fn figures(&self) -> Figures {
        Figures {
            running: self.running.len() as u32,
            waiting: self.waiting.len() as u32,
            memory: self.memory.held() as f32 / self.memory.capacity as f32,
        }
    }

    /// The tokens of a new prompt that it would have to read.
    pub(super) fn uncached(&self, job: &Job) -> f64 {
        self.beyond(job, |id| {
            self.memory.has(id) || self.coming.contains_key(id)
        })
    }

    /// The tokens that it has yet to read.
    pub(super) fn unread(&self) -> f64 {
        let tasks = self.waiting.iter().chain(self.running.last());
        tasks.map(|task| task.unread).sum()
    }

    /// The prompt tokens of all its requests.
    pub(super) fn active_tokens(&self) -> f64 {
        let tasks = self.waiting.iter().chain(&self.running);
        (tasks.map(|task| f64::from(self.jobs[task.request].prompt_tokens))).sum()
    }

    /// In how many seconds a request that came now would have its first token.
    pub(super) fn first_token_in(&self, job: &Job) -> f64 {
        let wait = (self.unread() / self.reading_rate()).max(self.wait_for_memory(job));
        wait + self.reading_time(job)
    }

    /// In how many seconds it would read what it has not cached of a new prompt.
    pub(super) fn reading_time(&self, job: &Job) -> f64 {
        self.uncached(job) / self.reading_rate()
    }

    /// Running requests free their blocks as they end. Those that wait then take their place.
    fn wait_for_memory(&self, job: &Job) -> f64 {
        if !self.spec.is_harder {
            return 0.0;
        }
        let job_of = |task: &Task| &self.jobs[task.request];
        let ahead = self.waiting.iter().map(job_of);
        let needed: usize = ahead.chain([job]).map(|it| self.needs(it, 0.0)).sum();
        let mut lack = (self.memory.held() + needed) as f64 - self.memory.capacity as f64;
        let mut ends = Vec::from_iter(self.running.iter().map(|task| {
            let (job, held) = (job_of(task), self.memory.held() as f64);
            let steps = f64::from(job.output_tokens) - task.generated;
            (steps * self.pace, held / self.running.len() as f64)
        }));
        ends.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut wait = 0.0;
        for (end, blocks) in ends {
            if lack <= 0.0 {
                return wait;
            }
            (wait, lack) = (end, lack - blocks);
        }
        wait * (1.0 + lack.max(0.0) / self.memory.capacity as f64)
    }

    pub(super) fn admit(&mut self, request: usize) {
        let task = self.begin_waiting(request, 0.0);
        self.waiting.push_back(task);
    }

    pub(super) fn set_pace(&mut self, batch: usize) {
        if self.spec.is_harder {
            self.pace = STEP_SECONDS * (1.0 + batch as f64 / CROWD);
        }
    }

    pub(super) fn work(&mut self, seconds: f64) {
        let (read, steps) = (seconds * self.reading_rate(), seconds / self.step_seconds());
        for task in &mut self.running {
            match task.unread > 0.0 {
                // It stays unread until it is settled.
                true => task.unread = (task.unread - read).max(CRUMB),
                false => task.generated += steps,
            }
        }
    }

    /// The seconds until a prompt has been read, or a reply ends or needs another block.
    pub(super) fn until_due(&self) -> Option<f64> {
        let due = |task: &Task| match task.unread > 0.0 {
            true => task.unread / self.reading_rate(),
            false => (self.room(task) - task.generated).max(0.0) * self.step_seconds(),
        };
        self.running.iter().map(due).reduce(f64::min)
    }

    /// Ends, grows, preempts and begins whatever is due.
    pub(super) fn settle(&mut self, outputs: &mut Vec<Output>) {
        for mut task in std::mem::take(&mut self.running) {
            if task.unread == CRUMB {
                if task.generated == 0.0 {
                    outputs.push(Output::FirstToken(task.request));
                }
                (task.unread, task.generated) = (0.0, task.generated.max(1.0));
            }
            let output_tokens = f64::from(self.jobs[task.request].output_tokens);
            if task.generated + CRUMB >= output_tokens {
                outputs.push(Output::End(task.request));
                self.release(task);
                continue;
            }
            if task.unread == 0.0 && task.generated + CRUMB >= self.room(&task) {
                task.own_blocks += 1;
                self.memory.hold(&[], 1);
            }
            self.running.push(task);
        }
        while self.running.len() > 1 && self.memory.held() > self.memory.capacity {
            self.preempt();
        }
        self.begin_next();
    }

    fn preempt(&mut self) {
        if let Some(task) = self.running.pop() {
            self.preemptions += 1;
            self.release(task);
            let task = self.begin_waiting(task.request, task.generated.floor());
            self.waiting.push_front(task);
        }
    }

    fn begin_waiting(&mut self, request: usize, generated: f64) -> Task {
        let job = &self.jobs[request];
        let unread = self.uncached(job) + generated;
        (job.blocks.iter()).for_each(|id| *self.coming.entry(*id).or_default() += 1);
        Task {
            request,
            generated,
            unread,
            own_blocks: 0,
        }
    }

    fn begin_next(&mut self) {
        let Some(mut task) = self.waiting.front().copied().filter(|_| !self.is_reading()) else {
            return;
        };
        let job = &self.jobs[task.request];
        let fits = || self.memory.held() + self.needs(job, task.generated) <= self.memory.capacity;
        if self.spec.is_harder && !self.running.is_empty() && !fits() {
            return;
        }
        self.waiting.pop_front();
        for id in &job.blocks {
            match self.coming.get_mut(id) {
                Some(prompts) if *prompts > 1 => *prompts -= 1,
                _ => _ = self.coming.remove(id),
            }
        }
        task.unread = self.beyond(job, |id| self.memory.has(id)) + task.generated;
        self.tokens_read += task.unread as u64;
        if self.spec.is_harder {
            task.own_blocks = self.own_blocks(job, task.generated);
            self.memory.hold(&job.blocks, task.own_blocks);
        } else {
            self.memory.release(&job.blocks, 0);
        }
        self.running.push(task);
    }

    fn release(&mut self, task: Task) {
        if self.spec.is_harder {
            let blocks = &self.jobs[task.request].blocks;
            self.memory.release(blocks, task.own_blocks);
        }
    }

    fn is_reading(&self) -> bool {
        self.running.last().is_some_and(|task| task.unread > 0.0)
    }

    fn step_seconds(&self) -> f64 {
        match self.spec.is_harder && self.is_reading() {
            true => self.pace + CHUNK_TOKENS / self.spec.rate,
            false => self.pace,
        }
    }

    fn reading_rate(&self) -> f64 {
        match self.spec.is_harder {
            true => CHUNK_TOKENS / (self.pace + CHUNK_TOKENS / self.spec.rate),
            false => self.spec.rate,
        }
    }

    /// The tokens of a prompt after its leading blocks that are cached. The last is always read.
    fn beyond(&self, job: &Job, is_cached: impl Fn(&u64) -> bool) -> f64 {
        let blocks = job.blocks.iter().take_while(|id| is_cached(id)).count();
        (f64::from(job.prompt_tokens) - blocks as f64 * f64::from(self.spec.block_tokens)).max(1.0)
    }

    /// The blocks beyond its shared ones that a request needs, to go on after so many tokens.
    fn own_blocks(&self, job: &Job, generated: f64) -> usize {
        let tokens = f64::from(job.prompt_tokens) + generated + 2.0;
        let blocks = (tokens / f64::from(self.spec.block_tokens)).ceil() as usize;
        blocks.saturating_sub(job.blocks.len())
    }

    fn needs(&self, job: &Job, generated: f64) -> usize {
        self.memory.unheld(&job.blocks) + self.own_blocks(job, generated)
    }

    /// The length that its reply can reach with the blocks that it has.
    fn room(&self, task: &Task) -> f64 {
        let job = &self.jobs[task.request];
        let tokens =
            (job.blocks.len() + task.own_blocks) as f64 * f64::from(self.spec.block_tokens);
        match self.spec.is_harder {
            true => (tokens - f64::from(job.prompt_tokens)).min(job.output_tokens.into()),
            false => job.output_tokens.into(),
        }
    }
}
