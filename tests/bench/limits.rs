//! `bench run` with a key whose limits are lower than what the pool can serve.

use super::Bench;
use crate::support::{Setup, Sim, create_key};

#[test]
fn a_keys_limit_is_not_taken_for_the_pools_and_a_spent_budget_ends_the_run() {
    let (sim, head) = (Sim::start(Sim::INSTANT), Setup::head().start());
    let _worker = Setup::worker(sim.port).serve(&head);
    let run = |terms, flags| {
        let key = create_key(&head, terms);
        let flags = format!("--api-key {key} --prompt-tokens 90 --output-tokens 10 {flags}");
        Bench::at(head.addr.port()).load(&flags)
    };

    let report = run(
        "slow --rate 0.001 --burst 5",
        "--sweep --rate 100 --requests 6",
    );
    (report.expect(0).says("No rate was served well"))
        .says("Errors at 100 requests/s count cause example 6 status 429 rate limit exceeded (this key may")
        .says("at 100 requests/s, 6 requests got status 429; if that is a limit on your key");

    let report = run("poor --token-budget 250/month", "--duration 1h");
    let report = (report.expect(1).says("status 429 token budget exceeded"))
        .says("stopped early, as the key's token budget is spent");
    assert!(!report.text.contains("requests were open"));
}
