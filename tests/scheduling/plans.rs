//! The policies that an operator supplies: a flow plan, and a WebAssembly module.

use serde_json::json;

use crate::support::{Call, Request, Setup, assert_has, next_call, script_all};

#[test]
fn max_flow_keeps_a_shared_link_within_its_capacity_and_shows_its_plan() {
    let head = Setup::head().flag("lb-policy", "max-flow").start();
    let workers = [(10, true), (30, true), (12, false)].map(|(capacity, shares)| {
        head.add_worker_with("m", |setup| match setup.set("service.capacity", capacity) {
            setup if shares => setup.set("link.name", "north").set("link.capacity", 8),
            setup => setup,
        })
    });
    let plan = head.get("/v1/admin/flow").expect(200).json();
    assert_eq!(plan["total"], 20.0);
    assert_eq!(
        plan["links"],
        json!({"north": {"capacity": 8.0, "flow": 8.0}})
    );
    assert_eq!(
        plan["workers"][&workers[1].id],
        json!([{"capacity": 30.0, "flow": 6.0}])
    );

    (0..200).for_each(|_| drop(head.chat("m").expect(200)));
    for (worker, share) in workers.iter().zip([20, 60, 120]) {
        assert!(
            worker.engine.call_count().abs_diff(share) <= 1,
            "{}",
            worker.engine.call_count()
        );
    }
}

#[test]
fn the_example_plugin_routes_and_is_replaced_while_it_runs() {
    let example = concat!(
        "wasm:",
        env!("CARGO_MANIFEST_DIR"),
        "/deploy/policies/lightest.wat"
    );
    let head = Setup::head()
        .flag("lb-policy", example)
        .set("dataplane.threads", 1)
        .start();
    let workers = [1, 3]
        .map(|weight| head.add_worker_with("m", |setup| setup.flag("service.weight", weight)));
    workers.iter().for_each(|worker| worker.engine.hold_calls());
    let open: Vec<_> = (0..20)
        .map(|_| (head.begin(&Request::chat("m")), next_call(&workers)))
        .collect();
    assert_eq!(
        workers.each_ref().map(|worker| worker.engine.call_count()),
        [5, 15]
    );
    let faults = || head.metric("otela_routing_policy_faults_total", &[]);
    assert_eq!(faults(), 0.0);

    let file = head.dir.path().join("policy.wat");
    let load = |text: &str| {
        std::fs::write(&file, text).unwrap();
        head.patch_routing(json!({"lb-policy": format!("wasm:{}", file.display())}))
    };
    assert_has(&load("(module)").expect(400).text(), "must export pick");
    assert_eq!(head.get("/v1/admin/routing").json()["lb-policy"], example);
    load(r#"(module (func (export "pick") (param i32 i64) (result i32) unreachable))"#).expect(200);
    script_all(&workers, Call::ok);
    assert_eq!(
        head.chat("m").worker(),
        workers[0].id,
        "p2c takes the less loaded"
    );
    assert_eq!(faults(), 1.0);
    for (mut client, (_, call)) in open {
        call.ok();
        client.response().expect(200);
    }
}
