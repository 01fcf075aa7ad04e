//! The limit on each client address.

use crate::support::{Node, Request, Setup};

const BURST: usize = 20;

fn limited(setup: Setup) -> Setup {
    setup
        .set("security.rate_limit.enabled", true)
        .set("security.rate_limit.requests_per_second", 0.001)
        .set("security.rate_limit.burst", BURST)
        .set("dataplane.threads", 4)
}

/// How many of twice the burst are let in, over many connections at once.
fn admitted(node: &Node, source: u8, forwarded_for: impl Fn(usize) -> String) -> usize {
    let begin = |number| {
        let client = node.connect_as(source);
        client.write(
            Request::get("/v1/models")
                .header("X-Forwarded-For", &forwarded_for(number))
                .bytes(),
        );
        client
    };
    let clients = Vec::from_iter((0..2 * BURST).map(begin));
    let replies = clients.into_iter().map(|mut client| client.response());
    let (served, refused): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.status == 200);
    for reply in refused {
        assert_eq!(reply.header("retry-after"), Some("1"));
        assert_eq!(reply.complaint(429), "rate limit exceeded");
    }
    served.len()
}

#[test]
fn each_address_gets_exactly_its_burst_and_only_a_trusted_proxy_names_others() {
    let head = limited(Setup::head())
        .set("security.trusted_proxies", "127.0.0.8/31")
        .start();
    head.wait_until_ready();
    let invented = |number| format!("198.51.100.{number}");
    assert_eq!(admitted(&head, 2, invented), BURST);
    assert_eq!(admitted(&head, 3, invented), BURST);
    assert_eq!(admitted(&head, 9, invented), 2 * BURST);
    assert_eq!(
        admitted(&head, 9, |number| format!(
            "{}, 203.0.113.1",
            invented(number)
        )),
        BURST
    );
    assert_eq!(
        admitted(&head, 8, |number| format!("2001:db8::{number}")),
        BURST
    );

    let mut spent = head.connect_as(2);
    for (target, status) in [
        ("/v1/health", 200),
        ("/v1/dnt/table", 429),
        ("/v1/ready", 200),
    ] {
        spent.send(&Request::get(target)).expect(status);
    }
    // The console's files have an allowance of their own, which ends too.
    let mut fetch = || spent.send(&Request::get("/ui/icon.svg")).status;
    assert!((0..256).all(|_| fetch() == 200));
    assert!((0..5000).any(|_| fetch() == 429));
}

#[test]
fn a_workers_limit_does_not_count_its_heads() {
    let head = Setup::head().start();
    let _worker = head.add_worker_with("m", limited);
    assert!((0..2 * BURST).all(|_| head.chat("m").status == 200));
}
