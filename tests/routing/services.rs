//! A worker offers what its engines can serve, for as long as they can.

use crate::support::{Engine, Request, Setup, wait_until};

fn watchful(setup: Setup) -> Setup {
    setup.flag("service.health_interval", "100ms")
}

fn wait_for_more_probes(engine: &Engine, path: &str) {
    let seen = engine.probes(path).len();
    wait_until("the engine is asked again", || {
        engine.probes(path).len() > seen + 1
    });
}

#[test]
fn a_loading_engine_gets_nothing_until_it_is_healthy_and_has_models() {
    let head = Setup::head().start();
    let engine = Engine::new("m");
    engine.set_healthy(false);
    let worker = watchful(Setup::worker(engine.port)).joining(&head).start();
    wait_for_more_probes(&engine, "/health");
    assert_eq!(head.chat("m").refusal(400), "no providers found");

    engine.set_models(None);
    engine.set_healthy(true);
    wait_for_more_probes(&engine, "/v1/models");
    assert_eq!(head.chat("m").refusal(400), "no providers found");
    assert_eq!(engine.call_count(), 0);

    engine.set_models(Some(&["m"]));
    head.wait_for_worker(&worker);
    assert_eq!(head.chat("m").worker(), worker.id);
}

#[test]
fn an_engine_that_starts_late_or_restarts_is_found() {
    let head = Setup::head().start();
    let port = crate::support::free_port();
    let worker = watchful(Setup::worker(port)).joining(&head).start();
    for model in ["first", "second"] {
        let engine = Engine::at(([127, 0, 0, 1], port).into(), model);
        head.wait_for_worker(&worker);
        assert_eq!(head.models(), [model]);
        head.chat(model).expect(200);
        drop(engine);
        wait_until("the service is withdrawn", || !head.lists(&worker));
    }
}

#[test]
fn fewer_failed_checks_than_the_threshold_withdraw_nothing() {
    let head = Setup::head().start();
    let tolerant = |setup| watchful(setup).flag("service.health_failures", 1000);
    let worker = head.add_worker_with("m", tolerant);
    worker.engine.set_healthy(false);
    for _ in 0..3 {
        wait_for_more_probes(&worker.engine, "/health");
        head.chat("m").expect(200);
    }
}

#[test]
fn models_are_kept_current() {
    let head = Setup::head().start();
    let worker = head.add_worker_with("old", watchful);
    worker.engine.set_models(Some(&["adapter", "new"]));
    wait_until("the change is seen", || head.models() == ["adapter", "new"]);
    head.chat("adapter").expect(200);
    head.chat("old").refusal(503);

    worker.engine.set_models(None);
    wait_for_more_probes(&worker.engine, "/v1/models");
    head.chat("new").expect(200);
}

#[test]
fn another_service_uses_its_own_host_health_path_and_groups() {
    let head = Setup::head().start();
    let engine = Engine::at(([127, 0, 0, 2], 0).into(), "not-discovered");
    engine.set_healthy(false);
    let worker = Setup::worker(engine.port)
        .flag("service.name", "sandbox")
        .flag("service.host", "127.0.0.2")
        .flag("service.health_path", "ping")
        .flag("service.identity_group", "lang=python")
        .repeated_flag("service.identity_group", "lang=rust")
        .serve(&head);
    assert_eq!(engine.last_call().second_word(), "/ping");
    let send = |body| head.send(&Request::post("/v1/service/sandbox/run", body));
    assert_eq!(send(r#"{"lang":"python"}"#).worker(), worker.id);
    assert_eq!(send(r#"{"lang":"rust"}"#).worker(), worker.id);
    send(r#"{"model":"not-discovered"}"#).refusal(503);
    assert!(head.models().is_empty());
}

#[test]
fn one_node_offers_several_engines_and_withdraws_each_alone() {
    let head = Setup::head().start();
    let [small, large, tool] = ["small", "large", "unused"].map(Engine::new);
    let config = format!(
        "services:
  - {{name: llm, port: {}, health_interval: 100ms}}
  - {{name: llm, port: {}}}
  - {{name: tool, port: {}, identity_group: [kind=search]}}
",
        small.port, large.port, tool.port
    );
    let worker = Setup::new("worker").config(&config).serve(&head);
    wait_until("all are offered", || {
        head.record(&worker)["service"][2].is_object()
    });
    head.chat("small").expect(200);
    head.chat("large").expect(200);
    head.get("/v1/service/tool/run?kind=search").expect(200);
    assert_eq!(small.last_call().json()["model"], "small");
    assert_eq!(large.last_call().json()["model"], "large");
    assert_eq!(tool.call_count(), 1);

    small.set_healthy(false);
    wait_until("one model is withdrawn", || head.models() == ["large"]);
    head.chat("large").expect(200);
    assert_eq!(large.last_call().json()["model"], "large");
    assert_eq!(small.call_count(), 1);
}
