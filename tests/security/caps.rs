//! Caps on connections.

use crate::support::outside::{NODE, in_own_network, public_port};
use crate::support::{
    Connection, Engine, Http2, Request, Setup, Stream, connect_from, wait_for, wait_until,
};

const TOO_MANY: &str = "the node has too many connections";

fn counted(mut client: Connection) -> Connection {
    client.send(&Request::get("/v1/dnt/table")).expect(200);
    client
}

#[test]
fn beyond_the_total_a_client_is_told_why_and_health_checks_and_links_pass() {
    let head = Setup::head().set("link.transport", "direct").start();
    let mut worker = head.add_worker_with("m", |setup| {
        let setup = setup.set("dataplane.threads", 3);
        setup.set("security.max_connections", 6)
    });
    let mut held: Vec<_> = (0..6).map(|_| counted(worker.connect())).collect();
    let refused = worker.get("/v1/dnt/table");
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(refused.refusal(503), TOO_MANY);
    (worker.node.process).wait_for_log("security.max_connections");
    worker.get("/v1/health").expect(200);
    head.chat("m").expect(200);
    // Whoever only holds a connection beyond the cap loses it.
    worker.connect().expect_close();

    held.pop();
    worker.wait_for_status(&Request::get("/v1/dnt/table"), 200);
}

#[test]
fn without_descriptors_a_new_client_is_told_why_while_streams_go_on() {
    let (head, [worker]) = Setup::head().set("dataplane.threads", 1).with_workers();
    worker.engine.hold_calls();
    let mut stream = Stream::open(head.connect(), &worker.engine);
    (head.process).limit_open_files(head.process.open_files() + 8);
    let crowd: Vec<_> = (0..32).map(|_| head.connect()).collect();
    assert_eq!(head.chat("m").refusal(503), TOO_MANY);
    stream.pass_event();
    drop(crowd);
    wait_until("it serves again", || head.get("/v1/health").status == 200);
    stream.finish();
}

#[test]
#[ignore = "needs root for a network namespace"]
fn the_streams_of_an_http2_connection_count_towards_its_address() {
    in_own_network(|| {
        let head = Setup::head()
            .flag("bind", "0.0.0.0")
            .flag("public-addr", NODE);
        let (head, [worker]) =
            (head.set("security.max_connections_per_address", 3)).with_holding_workers();
        let from =
            |host| Http2::over(connect_from([198, 51, 100, host], public_port(&head))).unwrap();
        let (greedy, table) = (from(7), Request::get("/v1/dnt/table"));
        let [first, _second, _third] =
            [(); 3].map(|()| Stream::open(greedy.client(), &worker.engine));
        for connection in [&greedy, &from(7)] {
            let refusal = connection.send(&table).refusal(429);
            assert_eq!(refusal, "too many connections from this address");
        }
        from(8).send(&table).expect(200);
        first.finish();
        wait_until("the address has room again", || {
            greedy.send(&table).status == 200
        });
    });
}

#[test]
#[ignore = "needs root for a network namespace"]
fn an_address_has_its_share_but_loopback_proxies_and_links_are_exempt() {
    in_own_network(|| {
        let capped = |setup: Setup| {
            let setup = setup.set("security.max_connections_per_address", 2);
            let setup = setup.set("security.trusted_proxies", "198.51.100.64/26");
            setup.set("link.transport", "direct")
        };
        let head = Setup::head().flag("bind", "0.0.0.0");
        let head = capped(head.flag("public-addr", NODE)).set("dataplane.threads", 4);
        let head = head.start();
        let from = |host| Connection::open_from([198, 51, 100, host], public_port(&head));
        let mut held = vec![counted(from(7)), counted(from(7))];
        for _ in 0..8 {
            let refusal = from(7).send(&Request::get("/v1/dnt/table")).refusal(429);
            assert_eq!(refusal, "too many connections from this address");
        }
        counted(from(8));
        held.extend((0..8).flat_map(|_| [from(70), head.connect()].map(counted)));
        held.swap_remove(0);
        wait_until("the address has room again", || {
            from(7).send(&Request::get("/v1/dnt/table")).status == 200
        });

        // Each of the head's threads opens a link from one address, which then still has its share.
        let engine = Engine::new("m");
        let worker = capped(Setup::worker(engine.port).flag("bind", NODE)).serve(&head);
        (0..40).for_each(|_| drop(head.chat("m").expect(200)));
        // A link that has lost its race to a dial-back counts until the worker sees it close.
        let _share = [(); 2].map(|()| {
            wait_for("the address has its share", || {
                let mut client = worker.connect();
                (client.send(&Request::get("/v1/dnt/table")).status == 200).then_some(client)
            })
        });
        worker.get("/v1/dnt/table").refusal(429);
    });
}
