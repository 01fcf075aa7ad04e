//! An engine that gives content is alive whatever its health check says.

use crate::support::{Call, Connection, Engine, Node, Request, Setup, wait_until};

/// A head, its worker, the engine, and both ends of a stream.
type Scene = (Node, Node, Engine, Call, Connection);

/// A worker that one failed check would withdraw.
fn strict_worker(head: &Node, engine: &Engine) -> Node {
    let setup = Setup::worker(engine.port).flag("service.health_interval", "1s");
    setup.flag("service.health_failures", 1).serve(head)
}

/// Gives a token every few milliseconds until `is_done`.
fn give_tokens(call: &Call, what: &str, mut is_done: impl FnMut() -> bool) {
    wait_until(what, || {
        assert!(call.say("a"), "the stream was closed");
        is_done()
    });
}

fn keeps_an_engine_that_gives_tokens(spoil_health: impl Fn(&Engine), checks: usize) -> Scene {
    let (head, engine) = (Setup::head().start(), Engine::holding("m"));
    let worker = strict_worker(&head, &engine);
    let mut client = head.begin(&Request::streamed("m"));
    let call = engine.next_call();
    call.begin_stream();
    call.say("a");
    client.wait_for_text("content");

    spoil_health(&engine);
    let checked = engine.probes("/health").len();
    give_tokens(&call, "checks have failed", || {
        engine.probes("/health").len() > checked + checks
    });
    let log = worker.process.log();
    assert!(head.lists(&worker) && !log.contains("withdrawn"), "{log}");
    (head, worker, engine, call, client)
}

#[test]
fn an_engine_that_gives_tokens_is_kept_while_its_health_check_never_answers() {
    keeps_an_engine_that_gives_tokens(|engine| engine.hang_on("/health"), 1);
}

#[test]
fn an_engine_that_fails_its_health_check_is_offered_just_while_it_gives_tokens() {
    let (head, worker, mut engine, call, _client) =
        keeps_an_engine_that_gives_tokens(|engine| engine.set_healthy(false), 2);
    wait_until("its silence withdraws it", || !head.lists(&worker));
    give_tokens(&call, "tokens bring it back", || head.lists(&worker));

    engine.stop();
    give_tokens(&call, "a closed port withdraws it", || !head.lists(&worker));
}
