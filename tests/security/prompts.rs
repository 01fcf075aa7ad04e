//! Who hears the hashes of a worker's prompts.

use serde_json::json;

use super::trust::Wallet;
use crate::support::{Node, Request, Setup, wait_until};

fn head() -> Setup {
    (Setup::head().flag("lb-policy", "cache-aware")).set("link.transport", "direct")
}

fn prompt(bytes: usize) -> Request {
    let body = json!({"model": "m", "prompt": "p".repeat(bytes)});
    Request::post("/v1/completions", body.to_string())
}

/// A request too short to have a hash keeps the head following.
fn heard(head: &Node) -> u64 {
    head.send(&prompt(2));
    head.metric("otela_routing_prompts_heard_total", &[]) as u64
}

#[test]
fn only_a_head_that_the_worker_trusts_hears_of_a_prompt_that_was_kept_to_some_workers() {
    let wallet = Wallet::new();
    let first = wallet.vouching()(head()).start();
    let workers = [first.add_worker_with("m", wallet.vouching())];
    let trusted = first.add_head(wallet.vouching()(head()), &workers);
    let member = first.add_head(head(), &workers);
    for (name, value) in [
        ("X-Otela-Trust", "2"),
        ("X-Otela-Allowed-Peers", workers[0].id.as_str()),
    ] {
        let before = heard(&trusted);
        wait_until("the trusted head has heard of it", || {
            first.send(&prompt(1000).header(name, value)).expect(200);
            heard(&trusted) > before
        });
    }
    first.send(&prompt(1000)).expect(200);
    wait_until("the member has heard of the last", || heard(&member) > 0);
    assert_eq!(heard(&member), 1);
}

#[test]
fn a_head_that_a_worker_refuses_hears_of_no_prompt() {
    let wallet = Wallet::new();
    let first = wallet.vouching()(head()).start();
    let own_only = |it| wallet.vouching()(it).set("security.access_control.policy", "self");
    let workers = [first.add_worker_with("m", own_only)];
    first.send(&prompt(1000)).expect(200);
    let refused = first.add_head(head(), &workers);
    refused.send(&prompt(2)).expect(403);
    let served = first.add_head(wallet.vouching()(head()), &workers);
    wait_until("the head that is served has heard of it", || {
        heard(&served) > 0
    });
    assert_eq!(heard(&refused), 0);
}
