//! What the flags make of a run's conversations.

use super::*;
use crate::run::args::parse;
use crate::run::body::Template;

fn workload(flags: &str) -> (Workload, RunArgs) {
    let args = parse(&format!("--url u {flags}"));
    let workload = Workload::new(&args, args.api.unwrap_or_default()).unwrap();
    (workload, args)
}

fn conversations(flags: &str, seed: u64, number: u64) -> Vec<(f64, Conversation)> {
    let (workload, args) = workload(flags);
    let all = workload.conversations(Pass {
        pace: args.pace(),
        bound: workload.bound(args.bound()),
        seed,
        number,
    });
    let timed = |(due, it): (Option<Duration>, _)| (due.unwrap_or_default().as_secs_f64(), it);
    all.map(|it| timed(it.unwrap())).collect()
}

#[test]
fn poisson_pauses_are_exponential_and_follow_the_seed() {
    let times = |seed| {
        let all = conversations("--model m --rate 50 --requests 5000", seed, 0);
        Vec::from_iter(all.iter().map(|(due, _)| *due))
    };
    let due = times(1);
    // All 5000 pauses take 100 s, and the last follows the last request.
    assert!((99.9..100.0).contains(&due[4999]), "{}", due[4999]);
    // 1/e of exponential pauses are longer than their mean.
    let long = due.windows(2).filter(|it| it[1] - it[0] > 0.02).count();
    assert!((1740..1940).contains(&long), "{long}");
    assert_eq!(due, times(1));
    assert_ne!(due, times(2));
}

#[test]
fn a_rate_and_a_bound_count_requests_and_models_follow_their_weights() {
    let flags = "--model a=3 --model b --turns 1..7 --rate 100 --requests 8000";
    let all = conversations(flags, 1, 0);
    assert_eq!(all.iter().map(|it| it.1.turns.len()).sum::<usize>(), 8000);
    assert!((72.0..88.0).contains(&all[all.len() - 1].0));
    let share = all.iter().filter(|it| it.1.model == "a").count() as f64 / all.len() as f64;
    assert!((0.72..0.78).contains(&share), "{share}");
}

#[test]
fn another_pass_has_the_same_sizes_and_times_but_other_text_and_sessions() {
    let flags =
        "--model m --turns 2 --prompt-tokens 20..90 --prefix-tokens 9 --rate 1 --requests 8";
    let template = Template::new(&workload(flags).1).unwrap();
    let [one, other] = [1, 2].map(|number| conversations(flags, 7, number));
    for ((due, mut one), (other_due, mut other)) in one.into_iter().zip(other) {
        let [one, other] = [&mut one, &mut other].map(|it| it.write_next(&template).unwrap().1);
        assert_eq!(
            (due, one.asked.prompt_words),
            (other_due, other.asked.prompt_words)
        );
        assert_ne!(one.body[..70], other.body[..70]);
        assert_ne!(one.session, other.session);
    }
}

#[test]
fn flags_that_change_the_requests_are_in_the_description() {
    let describe = |flags| {
        workload(&format!("--model m {flags}"))
            .0
            .describe(Extent::default())
    };
    assert_eq!(describe(""), "256 tokens in, 64 out");
    assert_eq!(
        describe(r#"--no-stream --ignore-eos --extra-body {"top_p":1,"n":2}"#),
        r#"256 tokens in, 64 out, --ignore-eos, --no-stream, --extra-body {"n":2,"top_p":1}"#
    );
    assert_eq!(
        describe("--api messages --prompt-tokens 1..9 --images 2 --turns 3 --think-time 1s"),
        "1..9 tokens in, 64 out, 2 images of 512x512, --api messages, --turns 3, --think-time 1s"
    );
}
