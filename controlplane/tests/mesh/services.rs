//! A worker follows its engines.

use std::time::Duration;

use otela_common::Call;

use crate::engine::Engine;
use crate::harness::{Node, worker_config};

#[tokio::test]
async fn a_head_knows_of_an_engine_that_has_failed_but_not_of_one_that_has_unloaded_its_model() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let mut config = worker_config(engine.port, &[&head.addr()]);
    config.services[0].health_interval = Duration::from_millis(100);
    let worker = Node::start(config).await;
    let is_lost = || head.data.snapshot().peers[&worker.id].has_lost_engine;
    for (models, unhealthy) in [(vec![], false), (vec!["a"], true)] {
        head.until_routes(&[("a", worker.id)]).await;
        assert!(!is_lost());
        engine.with(|script| (script.models, script.unhealthy) = (models, unhealthy));
        head.until_routes(&[]).await;
        assert_eq!(is_lost(), unhealthy);
        engine.with(|script| (script.models, script.unhealthy) = (vec!["a"], false));
    }
    head.until_routes(&[("a", worker.id)]).await;
    assert!(!is_lost());

    engine.stop().await;
    head.until_routes(&[]).await;
    assert!(is_lost());
}

#[tokio::test]
async fn a_refused_request_has_the_engine_checked_and_withdrawn_at_once() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let mut config = worker_config(engine.port, &[&head.addr()]);
    config.services[0].health_interval = Duration::from_secs(3600);
    let worker = Node::start(config).await;
    head.until_routes(&[("a", worker.id)]).await;

    engine.stop().await;
    assert!(worker.data.call(Call::CheckService("llm".into())));
    head.until_routes(&[]).await;
}
