//! Which workers may get a request: identity tiers, allowed peers, trust and admission.

use crate::support::{Call, NO_MATCH, Node, Request, Setup, Worker};

fn add_worker_in(head: &Node, group: &str) -> Worker {
    head.add_worker_with("spare", |setup| setup.flag("service.identity_group", group))
}

fn with_fallback(request: Request, level: &str) -> Request {
    request.header("X-Otela-Fallback", level)
}

#[test]
fn the_best_permitted_tier_is_used() {
    let (head, [exact]) = Setup::head().with_workers();
    let (wildcard, all) = (add_worker_in(&head, "model=*"), add_worker_in(&head, "all"));
    let keyless = || Request::post("/v1/service/llm/v1/completions", "{}");
    let null = Request::post("/v1/service/llm/v1/completions", r#"{"model":null}"#);
    for (request, level, worker) in [
        (Request::chat("m"), "0", &exact),
        (Request::chat("m"), "2", &exact),
        (Request::chat("other"), "1", &wildcard),
        (Request::chat("other"), "2", &wildcard),
        (null, "1", &wildcard),
        (keyless(), "2", &all),
    ] {
        let request = with_fallback(request, level);
        for _ in 0..10 {
            assert_eq!(head.send(&request).worker(), worker.id, "level {level}");
        }
    }
    // The tier that was used is counted apart from the level that was asked for.
    for (tier, count) in [("exact", 20), ("catch_all", 10)] {
        head.wait_for_metric("otela_routing_tier_total", &[("tier", tier)], count);
    }
    head.wait_for_metric("otela_routing_fallback_total", &[("level", "2")], 30);
    assert_eq!(head.chat("other").refusal(503), NO_MATCH);
    assert_eq!(
        head.send(&with_fallback(keyless(), "1")).refusal(503),
        NO_MATCH
    );
    for level in ["0", "3", "-1", "yes", ""] {
        let request = with_fallback(Request::chat("other"), level);
        assert_eq!(head.send(&request).refusal(503), NO_MATCH, "{level:?}");
    }
}

#[test]
fn a_lower_tier_takes_over_when_the_better_one_fails_or_is_excluded() {
    let (head, [exact]) = Setup::head().with_workers();
    let all = add_worker_in(&head, "all");
    let request = with_fallback(Request::chat("m"), "2");

    let only_all = request.clone().only(&all.id);
    assert_eq!(head.send(&only_all).worker(), all.id);

    exact.engine.script(Call::reset);
    assert_eq!(head.send(&request).worker(), all.id);
    assert_eq!(exact.engine.call_count(), 1);

    head.chat("m").refusal(502);
    assert_eq!(all.engine.call_count(), 2, "fallback needs permission");
}

#[test]
fn the_group_header_is_matched_instead_of_the_body() {
    let (head, [by_body]) = Setup::head().with_workers();
    let by_header = add_worker_in(&head, "tenant=a=b");
    let send = |group| head.send(&Request::chat("m").header("X-Otela-Identity-Group", group));
    assert_eq!(send("tenant=a=b").worker(), by_header.id);
    assert_eq!(send("model=spare").worker(), by_header.id);
    assert_eq!(send("no equals sign").worker(), by_body.id);
    assert_eq!(send("tenant=a").refusal(503), NO_MATCH);
}

#[test]
fn only_strings_match_exactly() {
    let head = Setup::head().start();
    let worker = add_worker_in(&head, "shard.id=7");
    let send = |body| head.send(&Request::post("/v1/service/llm/run", body));
    assert_eq!(send(r#"{"shard.id":"7"}"#).worker(), worker.id);
    assert_eq!(send(r#"{"shard.id":7}"#).refusal(503), NO_MATCH);
    assert_eq!(send(r#"{"shard":{"id":"7"}}"#).refusal(503), NO_MATCH);
}

#[test]
fn allowed_peers_narrow_the_candidates() {
    let (head, [first, second, excluded]) = Setup::head().with_workers();
    let allowing = |list: &str| Request::chat("m").only(list);
    let two = allowing(&format!("{} , unknown,{}", first.id, second.id));
    for _ in 0..40 {
        head.send(&two).expect(200);
    }
    assert!(first.engine.call_count() > 0 && second.engine.call_count() > 0);

    first.engine.script(Call::reset);
    head.send(&allowing(&first.id)).refusal(502);
    assert_eq!(
        head.send(&allowing(&head.id)).refusal(503),
        "no billing-affordable provider for the requested service."
    );
    assert_eq!(excluded.engine.call_count(), 0);
}

#[test]
fn admission_control_sheds_the_missing_share() {
    let (head, [_first]) = Setup::head()
        .set("scalability.admission_control", true)
        .set("scalability.expected_workers", 2)
        .with_workers();
    let refusals = || {
        let mut client = head.connect();
        let responses = (0..200).map(|_| client.send(&Request::chat("m")));
        Vec::from_iter(responses.filter(|response| response.status != 200))
    };
    let shed = refusals();
    // Half are expected; the bounds are seven standard deviations away.
    assert!((50..150).contains(&shed.len()), "{} were shed", shed.len());
    for response in shed {
        assert_eq!(response.header("retry-after"), Some("5"));
        assert_eq!(response.refusal(503), "Service degraded, try again later");
    }
    let _second = head.add_worker("m");
    assert_eq!(refusals().len(), 0);
}

#[test]
fn a_request_waits_for_a_worker_that_pauses_while_its_link_opens() {
    let (head, [mut worker]) = Setup::head().with_workers();
    worker.node.process.signal(libc::SIGSTOP);
    let mut client = head.begin(&Request::chat("m"));
    std::thread::sleep(std::time::Duration::from_millis(200));
    worker.node.process.signal(libc::SIGCONT);
    assert_eq!(client.response().worker(), worker.id);
}
