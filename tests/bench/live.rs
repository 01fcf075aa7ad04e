//! `bench run --policy`, which changes the policy of live heads and must always change it back.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::Bench;
use crate::scheduling::undisturbed::{nodes, undisturbed};
use crate::support::{
    ADMIN_TOKEN, Engine, Node, Setup, assert_has, create_key, next_call, script_all, wait_until,
};

/// Its runs go to `port`, with the admin token.
fn as_admin_at(port: u16) -> Bench {
    let mut bench = Bench::at(port);
    bench.target += &format!(" --admin-token {ADMIN_TOKEN}");
    bench
}

fn policy(head: &Node) -> Value {
    head.read("/v1/admin/routing").json()["lb-policy"].take()
}

#[test]
fn each_policy_gets_the_same_load_with_cold_caches_and_every_head_gets_its_own_back() {
    let (head, workers) = Setup::head().set("lb-policy", "p2c").with_workers::<2>();
    let bench = as_admin_at(head.addr.port());
    script_all(&workers, |call| call.stream_one_token());
    let other = head.add_head(Setup::head(), &workers);
    other
        .patch_routing(json!({"lb-policy": "peak-ewma"}))
        .expect(200);
    let key = create_key(&head, "bench");
    bench.write("prompts", r#"{"turns": ["A", "B", "C", "D", "E", "F"]}"#);
    let flags = format!(
        "--policy session,round-robin --admin-url http://{} --admin-url http://{} --api-key {key} \
         --prompts prompts --require failed<=0 --json run.json --html run.html",
        head.addr, other.addr
    );
    let (earlier, report) = undisturbed(&[&head], &nodes(&workers), |_| {
        let earlier = workers.each_ref().map(|it| it.engine.call_count());
        (earlier, bench.load(&flags))
    });
    (report.expect(0).says("session round-robin succeeded 6 6"))
        .says("failed<=0 under round-robin 0 held");
    assert_eq!([policy(&head), policy(&other)], ["p2c", "peak-ewma"]);
    assert_has(&other.process.log(), "lb-policy is now \"round-robin\"");

    let run = bench.json("run.json");
    let spread = |step: usize| run["steps"][step]["workers"].as_array().unwrap().len();
    assert_eq!([spread(0), spread(1)], [1, 2]);
    let mut openings = BTreeMap::new();
    let calls = workers.iter().map(|it| it.engine.calls());
    for call in calls
        .zip(earlier)
        .flat_map(|(all, earlier)| all.into_iter().skip(earlier))
    {
        *openings
            .entry(call.json()["messages"][0].to_string())
            .or_insert(0) += 1;
    }
    assert_eq!(Vec::from_iter(openings.into_values()), [6, 6]);
    assert!(bench.read("run.html").contains("first token, ms"));
    assert!(!bench.read("run.json").contains(ADMIN_TOKEN));
}

#[test]
fn the_policy_is_restored_after_a_signal_or_a_failure() {
    let (head, workers) = Setup::head()
        .set("lb-policy", "p2c")
        .with_holding_workers::<1>();
    let bench = as_admin_at(head.addr.port());

    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut process = bench.begin_load("--policy round-robin,random");
        let _open = next_call(&workers);
        assert_eq!(policy(&head), "round-robin");
        process.signal(signal);
        assert_eq!(process.wait().code(), Some(130));
        assert_eq!(policy(&head), "p2c");
    }

    script_all(&workers, |call| call.stream_one_token());
    for (flags, cause) in [
        (
            "--policy random,wasm:absent --requests 1",
            "cannot set the policy wasm:absent",
        ),
        ("--policy random --model typo", "was refused"),
        (
            "--policy random --model typo --warmup-requests 200",
            "of a warm-up failed",
        ),
    ] {
        bench.load(flags).expect(1).says(cause);
        assert_eq!(policy(&head), "p2c");
    }
}

#[test]
fn a_policy_that_the_operator_sets_meanwhile_stays() {
    let (head, workers) = Setup::head().with_holding_workers::<1>();
    let bench = as_admin_at(head.addr.port());
    let start = |policy| {
        let process = bench.begin_load("--policy round-robin,session --requests 1");
        let (_, call) = next_call(&workers);
        head.patch_routing(json!({"lb-policy": policy})).expect(200);
        (process, call)
    };
    let (mut process, call) = start("p2c");
    call.stream_one_token();
    next_call(&workers).1.stream_one_token();
    assert!(process.wait().success());
    assert!(process.log().contains("changed during the step"));
    assert_eq!(policy(&head), "p2c");

    let (mut process, _open) = start("peak-ewma");
    process.signal(libc::SIGINT);
    assert_eq!(process.wait().code(), Some(130));
    assert_eq!(policy(&head), "peak-ewma");
}

#[test]
fn an_address_that_may_lead_to_other_heads_is_refused_or_gets_a_warning() {
    let head = Setup::head().start();
    let bench = as_admin_at(head.addr.port());
    let other = Setup::head().joining(&head).start();
    // A starved head drops out of the table for a while, and the run then starts.
    wait_until("the run is refused", || {
        head.record(&other)["connected"] == true && {
            let report = bench.load("--policy p2c --requests 1");
            report
                .expect(1)
                .text
                .contains("this mesh has several heads")
        }
    });

    let front = Engine::new("m");
    front.script(|call| call.stream_one_token());
    let is_warned = |port, heads: &[&Node]| {
        let named = heads
            .iter()
            .map(|it| format!(" --admin-url http://{}", it.addr));
        let flags = "--policy p2c --requests 1".to_owned() + &String::from_iter(named);
        // Only a run that has reported names its seed.
        let text = as_admin_at(port).load(&flags).text;
        match text.contains("; seed ") {
            true => Ok(text.contains("leaves out 1 of the mesh's heads")),
            false => Err(text),
        }
    };
    wait_until("the run warns", || {
        is_warned(front.port, &[&head, &head]) == Ok(true)
    });
    assert_eq!(is_warned(front.port, &[&head, &other]), Ok(false));
    assert_eq!(is_warned(head.addr.port(), &[&head]), Ok(false));

    let (balancer, turn) = (Engine::new("m"), AtomicUsize::new(0));
    balancer.script(move |call| {
        let id = ["one", "other"][turn.fetch_add(1, Ordering::Relaxed) % 2];
        call.reply(
            200,
            &json!({"lb-policy": "random", "id": id, "role": ["head"]}).to_string(),
        );
    });
    let flags = format!(
        "--policy p2c --admin-url http://127.0.0.1:{}",
        balancer.port
    );
    let report = bench.load(&flags);
    report.expect(1).says("several heads answer here");
    assert!(balancer.calls().iter().all(|it| it.body.is_empty()));
}

#[test]
fn a_head_that_cannot_be_restored_is_named_with_the_remedy() {
    let (mut head, workers) = Setup::head()
        .set("lb-policy", "p2c")
        .with_holding_workers::<1>();
    let bench = as_admin_at(head.addr.port());
    let mut process = bench.begin_load("--policy random --requests 1");
    let _open = next_call(&workers);
    head.process.kill();
    assert_eq!(process.wait().code(), Some(1));
    assert_has(&process.log(), "run: otela admin routing lb-policy=p2c");
}

#[test]
fn nothing_is_sent_or_changed_without_the_admin_token_or_where_a_policy_has_no_effect() {
    let (head, [worker]) = Setup::head().with_workers();
    let bench = Bench::at(head.addr.port());
    let key = create_key(&head, "bench");
    let run = |flags: &str| bench.load(&format!("--policy {flags}"));
    run("p2c").expect(1).says("needs the heads' admin token");
    let report = run(&format!("p2c --admin-token {key}")).expect(1);
    assert!(
        !report
            .says("/v1/admin/routing: 40")
            .text
            .contains("cannot restore")
    );
    run("fastest").expect(1).says("round-robin");
    assert!(!head.process.log().contains("Routing changed"));

    head.patch_routing(json!({"weighted_routing": true}))
        .expect(200);
    let report = run(&format!("p2c --admin-token {ADMIN_TOKEN}"));
    report.expect(1).says("replaces every policy");
    assert_eq!(worker.engine.call_count(), 0);
}
