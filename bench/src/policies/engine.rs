//! The modelled engine: its ranks, and the time that passes for them.

use otela_common::SECOND;

use super::rank::{Output, Rank, Spec};
use super::work::Job;

pub(super) struct Engine<'a> {
    pub(super) ranks: Vec<Rank<'a>>,
    /// The time that its ranks have reached.
    now: u64,
}

impl<'a> Engine<'a> {
    pub(super) fn new(spec: Spec, ranks: usize, jobs: &'a [Job]) -> Self {
        let ranks = (0..ranks).map(|_| Rank::new(spec, jobs)).collect();
        Self { ranks, now: 0 }
    }

    /// Left to itself, it takes the rank with the fewest requests.
    pub(super) fn admit(&mut self, request: usize, rank: Option<usize>, now: u64) {
        self.advance(now);
        let idlest = (0..self.ranks.len()).min_by_key(|rank| self.ranks[*rank].requests());
        self.ranks[rank.or(idlest).unwrap_or(0)].admit(request);
    }

    /// `now` must not be beyond the next step.
    pub(super) fn advance(&mut self, now: u64) {
        let seconds = (now - std::mem::replace(&mut self.now, now)) as f64 / SECOND as f64;
        self.ranks.iter_mut().for_each(|rank| rank.work(seconds));
    }

    /// Does what is due, and returns the tokens that clients are told of.
    pub(super) fn step(&mut self, now: u64) -> Vec<Output> {
        self.advance(now);
        let mut outputs = Vec::new();
        (self.ranks.iter_mut()).for_each(|rank| rank.settle(&mut outputs));
        // Ranks step together, so the largest batch sets the pace.
        let batch = self.ranks.iter().map(Rank::batch).max().unwrap_or(0);
        self.ranks.iter_mut().for_each(|rank| rank.set_pace(batch));
        outputs
    }

    pub(super) fn next_step(&self) -> Option<u64> {
        let seconds = self
            .ranks
            .iter()
            .filter_map(Rank::until_due)
            .reduce(f64::min)?;
        Some(self.now + (seconds * SECOND as f64) as u64 + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SPEC: Spec = Spec {
        rate: 2048.0,
        cache_blocks: 10,
        block_tokens: 100,
        is_harder: true,
    };

    fn job(first_block: u64, blocks: u32, output_tokens: u32) -> Job {
        Job {
            follows: false,
            pause: Duration::ZERO,
            prompt_tokens: blocks * 100,
            output_tokens,
            blocks: (first_block..first_block + u64::from(blocks)).collect(),
        }
    }

    /// What an engine that is given all jobs at once gives out, at which millisecond, with the
    /// tokens that it read and its preemptions.
    fn run(spec: Spec, jobs: &[Job]) -> (Vec<(Output, u64)>, u64, u64) {
        let (mut engine, mut outputs, mut due) = (Engine::new(spec, 1, jobs), Vec::new(), Some(0));
        (0..jobs.len()).for_each(|request| engine.admit(request, None, 0));
        while let Some(now) = due {
            outputs.extend(engine.step(now).into_iter().map(|it| (it, now / 1_000_000)));
            due = engine.next_step();
        }
        (
            outputs,
            engine.ranks[0].tokens_read,
            engine.ranks[0].preemptions,
        )
    }

    fn order(outputs: &[(Output, u64)]) -> Vec<Output> {
        Vec::from_iter(outputs.iter().map(|it| it.0))
    }

    #[test]
    fn the_simple_model_reads_in_turn_and_decodes_at_a_steady_pace() {
        let spec = Spec {
            rate: 1000.0,
            is_harder: false,
            ..SPEC
        };
        let (outputs, read, _) = run(spec, &[job(0, 8, 41), job(0, 9, 1)]);
        let times = Vec::from_iter(outputs.iter().map(|it| it.1));
        assert_eq!((times, read), (vec![800, 900, 900, 1800], 900));
    }

    #[test]
    fn a_prompt_waits_for_memory_unless_it_shares_the_blocks() {
        use Output::{End, FirstToken};
        let (apart, ..) = run(SPEC, &[job(0, 6, 50), job(100, 6, 50)]);
        assert_eq!(
            order(&apart),
            [FirstToken(0), End(0), FirstToken(1), End(1)]
        );
        let (shared, read, _) = run(SPEC, &[job(0, 6, 50), job(0, 6, 60)]);
        assert_eq!(
            order(&shared),
            [FirstToken(0), FirstToken(1), End(0), End(1)]
        );
        assert_eq!(read, 601);
    }

    #[test]
    fn replies_that_outgrow_the_memory_preempt_the_newest_which_is_read_again() {
        use Output::{End, FirstToken};
        let (outputs, read, preemptions) = run(SPEC, &[job(0, 3, 450), job(100, 3, 450)]);
        assert_eq!(
            order(&outputs),
            [FirstToken(0), FirstToken(1), End(0), End(1)]
        );
        assert!(preemptions == 1 && read > 800, "{preemptions}, {read}");
    }

    #[test]
    fn reading_a_prompt_holds_up_the_replies_that_run() {
        let end = |jobs: &[Job]| {
            let spec = Spec {
                cache_blocks: 1000,
                ..SPEC
            };
            let (outputs, ..) = run(spec, jobs);
            outputs.iter().find(|it| it.0 == Output::End(0)).unwrap().1
        };
        let (alone, beside) = (end(&[job(0, 1, 41)]), end(&[job(0, 1, 41), job(9, 41, 1)]));
        assert!(
            (1990..2010).contains(&(beside - alone)),
            "{alone}, {beside}"
        );
    }
}
