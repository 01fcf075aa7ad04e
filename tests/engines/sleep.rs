//! An engine that sleeps is not offered, although it passes its health check.

use std::time::{Duration, Instant};

use super::replay::Recording;
use crate::support::{Engine, Setup, wait_until};

fn play_vllm(engine: &Engine, state: &str) {
    let pages = [
        ("/is_sleeping", state),
        ("/health", "health"),
        ("/v1/models", "models"),
    ];
    for (path, name) in pages {
        engine.set_page(path, 200, Recording::of_vllm(name).body());
    }
}

#[test]
fn a_vllm_is_not_offered_while_it_sleeps() {
    let head = Setup::head().start();
    let [sleeper, other] = ["unused"; 2].map(Engine::new);
    play_vllm(&other, "awake");
    let _other = Setup::worker(other.port).serve(&head);
    play_vllm(&sleeper, "asleep");
    let mut worker = Setup::worker(sleeper.port).joining(&head).start();
    worker.process.wait_for_log("is not up yet: it is asleep");
    assert!(!head.lists(&worker));

    play_vllm(&sleeper, "awake");
    head.wait_for_worker(&worker);
    assert_eq!(head.record(&worker)["service"][0]["engine"], "vllm");

    play_vllm(&sleeper, "asleep");
    sleeper.hold_calls();
    let fell_asleep = Instant::now();
    wait_until("it is withdrawn", || !head.lists(&worker));
    // The next health check is 30 s away.
    assert!(fell_asleep.elapsed() < Duration::from_secs(15));
    for _ in 0..20 {
        head.chat("smol").expect(200);
    }
    assert_eq!((sleeper.call_count(), other.call_count()), (0, 20));

    play_vllm(&sleeper, "awake");
    head.wait_for_worker(&worker);
}

#[test]
fn an_sglang_is_not_offered_while_it_is_paused() {
    let (head, engine) = (Setup::head().start(), Engine::new("unused"));
    let list = r#"{"data":[{"id":"m","owned_by":"sglang"}]}"#;
    engine.set_page("/ready", 200, "");
    engine.set_page("/v1/models", 200, list);
    let worker = Setup::worker(engine.port).serve(&head);
    engine.set_page("/ready", 503, "");
    wait_until("it is withdrawn", || !head.lists(&worker));
    engine.set_page("/ready", 200, "");
    head.wait_for_worker(&worker);
}
