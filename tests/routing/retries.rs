//! A failure before the client has a byte is retried elsewhere; nothing else is.

use std::time::{Duration, Instant};

use crate::security::access::NOT_OWN;
use crate::support::{
    Call, Load, Node, Request, Response, Setup, Stream, Worker, calls, in_turn, next_call,
    script_all, wait_until,
};

const UNREACHABLE: &str = "all workers unreachable for service llm";

fn retries(head: &Node, outcome: &str) -> f64 {
    let labels = [("service", "llm"), ("outcome", outcome)];
    head.metric("otela_routing_retries_total", &labels)
}

fn killing_a_worker_under_load_fails_no_request(driver: &str) {
    let on_driver = |setup: Setup| setup.set("dataplane.driver", driver);
    let mut head = on_driver(Setup::head()).start();
    assert!(
        head.process
            .wait_for_log("I/O driver: ")
            .starts_with(driver)
    );
    let [mut doomed, survivor] = [(); 2].map(|()| head.add_worker_with("m", on_driver));
    let load = Load::start(head.addr, 16, &Request::chat("m"));
    load.wait_for_answers(300);

    // Holding calls makes sure that the worker dies with requests in every unanswered state.
    doomed.engine.hold_calls();
    let held = [(); 4].map(|()| doomed.engine.next_call());
    held[0].begin_stream();
    doomed.node.process.kill();

    let before = survivor.engine.call_count();
    load.wait_for_answers(300);
    load.expect_no_failure();
    assert!(survivor.engine.call_count() > before);
    assert!(retries(&head, "succeeded_after_retry") >= 4.0);
    head.wait_for_in_flight(0);
}

#[test]
fn killing_a_worker_under_load_fails_no_request_on_epoll() {
    killing_a_worker_under_load_fails_no_request("epoll");
}

#[test]
#[ignore = "needs io_uring, which containers often block"]
fn killing_a_worker_under_load_fails_no_request_on_io_uring() {
    killing_a_worker_under_load_fails_no_request("io_uring");
}

#[test]
fn every_failure_before_the_first_body_byte_is_retried_on_another_worker() {
    let failures: [fn(Call); 5] = [
        Call::reset,
        drop,
        |call| call.begin_stream(),
        |call| assert!(call.write("HTTP/1.1 200 OK\r\nContent-Le")),
        |call| call.reply_raw("this is not HTTP\r\n\r\n"),
    ];
    let (head, workers) = Setup::head().with_holding_workers::<2>();
    for fail in failures {
        let mut client = head.begin(&Request::chat("m"));
        let (first, call) = next_call(&workers);
        let body = call.body.clone();
        fail(call);
        let (second, call) = next_call(&workers);
        assert_ne!(first, second);
        assert_eq!(call.body, body);
        call.write("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 4\r\n\r\ngood");
        let response = client.response();
        assert_eq!(response.worker(), workers[second].id);
        assert_eq!(response.text(), "good");
    }
    head.wait_for_counted(200, 5);
    assert_eq!(
        (retries(&head, "1"), retries(&head, "succeeded_after_retry")),
        (5.0, 5.0)
    );
}

#[test]
fn attempts_are_bounded_and_never_repeat_a_worker() {
    for (key, value, attempts) in [
        // A request that has broken two engines goes to no third.
        ("routing.max_retries", "9", 2),
        ("routing.max_retries", "0", 1),
        ("routing.retry_enabled", "false", 1),
        ("routing.retry_after_send", "false", 1),
    ] {
        let (head, workers) = Setup::head().set(key, value).with_workers::<3>();
        script_all(&workers, Call::reset);
        assert_eq!(head.chat("m").refusal(502), UNREACHABLE);
        assert_eq!(calls(&workers), attempts, "{key}={value}");
        assert!(workers.iter().all(|worker| worker.engine.call_count() < 2));
        head.wait_for_counted(502, 1);
        assert_eq!(retries(&head, "exhausted"), 1.0, "{key}={value}");
    }
}

#[test]
fn a_request_outlives_as_many_workers_as_it_has_retries() {
    for (retries, status) in [(2, 502), (3, 200)] {
        let setup = Setup::head().set("routing.max_retries", retries);
        let (head, mut workers) = setup.with_holding_workers::<4>();
        let mut client = head.begin(&Request::chat("m"));
        for _ in 0..3 {
            let (index, _call) = next_call(&workers);
            workers[index].node.process.kill();
        }
        if status == 200 {
            next_call(&workers).1.ok();
        }
        let response = client.response().expect(status);
        let advice = (status == 502).then_some("false");
        assert_eq!(response.header("x-should-retry"), advice);
        assert_eq!(calls(&workers), retries + 1);
    }
}

#[test]
fn a_refusal_that_no_engine_saw_spends_no_retry() {
    let setup = Setup::head().set("routing.max_retries", 0);
    let (head, mut workers) = setup.with_workers::<11>();
    let (stopped, leaving) = workers[1..].split_at_mut(4);
    // These workers go on offering their engines, and refuse each request.
    stopped.iter_mut().for_each(|worker| worker.engine.stop());
    let load = Load::start(head.addr, 16, &Request::chat("m"));
    load.wait_for_answers(200);
    leaving
        .iter_mut()
        .for_each(|it| it.node.process.terminate());
    leaving
        .iter_mut()
        .for_each(|it| assert!(it.node.process.wait().success()));
    load.wait_for_answers(100);
    load.expect_no_failure();
    assert!(retries(&head, "succeeded_after_retry") > 0.0);
}

#[test]
fn a_service_or_a_model_that_has_lost_its_last_worker_is_expected_back() {
    let (head, [mut worker]) = Setup::head().with_workers();
    let is_expected_back = |model| {
        let started = Instant::now();
        let response = head.chat(model).expect(503);
        assert!(started.elapsed() >= Duration::from_secs(2));
        assert_eq!(response.header("retry-after"), Some("1"));
    };
    worker.node.process.kill();
    wait_until("it is lost", || !head.lists(&worker));
    is_expected_back("m");
    head.get("/v1/service/never/x").refusal(400);

    let other = head.add_worker("other");
    is_expected_back("m");
    assert_eq!(head.chat("never").expect(503).header("retry-after"), None);

    head.drain(&other);
    let mut client = head.begin(&Request::chat("other"));
    // Nothing shows a request that waits, so this only makes it likely that it does.
    std::thread::sleep(Duration::from_millis(100));
    head.undrain(&other);
    assert_eq!(client.response().worker(), other.id);
}

/// Sends `request` while `workers` have kept-alive connections to engines that read a request and
/// drop the connection. Returns the reply, and how often an engine read the request.
fn send_to_dropping_engines(
    head: &Node,
    workers: &[Worker],
    request: &Request,
) -> (Response, usize) {
    for worker in workers {
        worker.engine.script(Call::ok);
        let only_it = Request::chat("m").only(&worker.id);
        head.send(&only_it).expect(200);
        worker.engine.script(drop);
    }
    let before = calls(workers);
    let response = head.send(request).expect(502);
    (response, calls(workers) - before)
}

#[test]
fn only_inference_and_safe_methods_are_sent_again_and_nothing_with_retries_off() {
    let on_one_thread = |setup: Setup| setup.set("dataplane.threads", 1);
    let head = on_one_thread(Setup::head()).start();
    let workers = [(); 2].map(|()| head.add_worker_with("m", on_one_thread));
    let send = |request: &Request| send_to_dropping_engines(&head, &workers, request);
    let at = |method, path: &str| {
        Request::new(method, &format!("/v1/service/llm{path}?model=m")).body("{}")
    };
    let named = |path| format!("/v1/p2p-service/{}/llm{path}", workers[0].id);

    for (method, path) in [
        ("POST", "/v1/batches"),
        ("POST", "/v1/messages/batches"),
        ("POST", "/v1/videos"),
        ("DELETE", "/v1/files/a"),
    ] {
        let (response, times) = send(&at(method, path));
        assert_eq!(times, 1, "{method} {path}");
        assert_eq!(response.header("x-should-retry"), Some("false"));
    }
    assert_eq!(send(&Request::post(&named("/v1/batches"), "{}")).1, 1);
    // Twice on the first worker, which cannot tell this from an idle connection's close.
    assert_eq!(send(&at("GET", "/v1/batches")).1, 3);
    assert_eq!(send(&Request::chat("m")).1, 3);

    for changes in [
        r#"{"retry_enabled": false}"#,
        r#"{"retry_enabled": true, "max_retries": 0}"#,
    ] {
        head.patch_routing(changes).expect(200);
        assert_eq!(send(&Request::chat("m")).1, 1, "{changes}");
        let to_one = Request::chat_at(&named("/v1/chat/completions"), "m");
        assert_eq!(send(&to_one).1, 1, "{changes}");
    }
}

#[test]
fn a_request_that_no_engine_saw_is_retried_even_without_retry_after_send() {
    let (head, [mut dead, alive]) = in_turn()
        .set("routing.retry_after_send", false)
        .with_workers();
    dead.engine.stop();
    for _ in 0..4 {
        assert_eq!(head.chat("m").worker(), alive.id);
    }
}

#[test]
fn an_engines_word_that_the_request_is_wrong_is_passed_on_and_not_retried() {
    let (head, workers) = Setup::head().with_holding_workers::<2>();
    let statuses = [400, 401, 403, 413, 422];
    // Even in the words with which a worker denies access, after which a request does move.
    let body = format!(r#"{{"error":"{NOT_OWN}"}}"#);
    for status in statuses {
        let mut client = head.begin(&Request::chat_at("/v1/chat/completions", "m"));
        next_call(&workers).1.reply(status, &body);
        assert_eq!(client.response().expect(status).text(), body);
    }
    assert_eq!(calls(&workers), statuses.len());
}

#[test]
fn a_client_that_leaves_is_not_the_workers_failure() {
    let (head, workers) = in_turn().with_holding_workers::<2>();
    let mut order = Vec::new();
    for _ in 0..6 {
        let client = head.begin(&Request::chat("m"));
        let (index, mut call) = next_call(&workers);
        drop(client);
        call.expect_close();
        order.push(index);
    }
    assert!(order.windows(2).all(|pair| pair[0] != pair[1]), "{order:?}");
    head.wait_for_counted(499, 6);
    assert_eq!(head.metric("otela_routing_retries_total", &[]), 0.0);
    assert_eq!(calls(&workers), 6);
}

#[test]
fn a_reply_that_has_begun_is_never_retried() {
    let (head, mut workers) = Setup::head().with_holding_workers::<2>();
    let client = head.begin(&Request::chat("m"));
    let (index, call) = next_call(&workers);
    let mut stream = Stream::begin(client, call);
    workers[index].node.process.kill();
    stream.client.broken_response();
    head.wait_for_counted(502, 1);
    assert_eq!(calls(&workers), 1);
}

#[test]
fn a_pooled_connection_that_the_engine_closes_is_replaced_unnoticed() {
    for close in [Call::reset, drop] {
        let (head, [worker]) = Setup::head().with_workers();
        worker
            .engine
            .script(move |call| if call.reused { close(call) } else { call.ok() });
        for _ in 0..10 {
            head.chat("m").expect(200);
        }
        assert!(worker.engine.call_count() > 10, "no connection was reused");
        assert_eq!(head.metric("otela_routing_retries_total", &[]), 0.0);
    }
}

#[test]
fn an_engine_that_closes_after_every_reply_without_saying_so_is_no_trouble() {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(|call| {
        call.write("HTTP/1.1 200 OK\r\nKeep-Alive: timeout=5\r\nContent-Length: 2\r\n\r\n{}");
    });
    let load = Load::start(head.addr, 4, &Request::chat("m"));
    load.wait_for_answers(300);
    load.expect_no_failure();
}

#[test]
fn a_worker_that_fails_fast_does_not_attract_the_traffic() {
    let setup = Setup::head().flag("lb-policy", "shortest-queue");
    let (head, [busy]) = setup.with_holding_workers();
    let _stream = Stream::open(head.connect(), &busy.engine);
    busy.engine.script(Call::ok);
    let broken = head.add_worker("m");
    broken.engine.script(Call::reset);

    let started = Instant::now();
    for _ in 0..50 {
        assert_eq!(head.chat("m").worker(), busy.id);
    }
    let one_a_second = 1..=started.elapsed().as_secs() as usize + 1;
    assert!(one_a_second.contains(&broken.engine.call_count()));

    broken.engine.script(Call::ok);
    wait_until("the mended worker is used", || {
        head.chat("m").worker() == broken.id
    });
}

#[test]
fn requests_waiting_on_a_frozen_worker_move_to_another() {
    let (head, mut workers) = Setup::head().with_holding_workers::<2>();
    let mut client = head.begin(&Request::chat("m"));
    let (frozen, _call) = next_call(&workers);
    workers[frozen].node.process.signal(libc::SIGSTOP);
    let other = &workers[1 - frozen];
    other.engine.next_call().ok();
    assert_eq!(client.response().worker(), other.id);
}
