//! The routes and the series that stay as they are from one release to the next.

use std::collections::BTreeSet;

use super::monitoring::{busy_page, labels_by_name};
use super::openapi::{document, operations};
use crate::promises::{assert_lists_agree, entries};
use crate::support::{Engine, Request, Setup, wait_until};

#[test]
fn a_head_serves_the_promised_routes_and_describes_no_other() {
    // Without the token a write is refused, so no request here changes the node.
    let head = Setup::head().start();
    let worker = head.add_worker("m");
    let is_served = |method: &str, path: &str| {
        let path = path.replace("{peer}", &worker.id).replace("{name}", "llm");
        let request = Request::new(method, &path.replace(['{', '}'], ""));
        let mut client = head.begin(&request.body(r#"{"model":"m"}"#));
        match client.head().status {
            // Other refusals, such as that of an unknown model, come from a route that exists.
            404 => client.response().text() != "404 page not found",
            status => status != 405,
        }
    };
    assert!(!is_served("GET", "/v1/nothing") && !is_served("PUT", "/v1/ready"));

    let mut promised = BTreeSet::new();
    for line in entries(include_str!("routes.txt")) {
        let (path, methods) = line.split_once(' ').unwrap();
        for method in methods.split(' ') {
            let called = path.replace("p2p/{peer}/{path}", "p2p/{peer}/v1/_service/llm/path");
            assert!(is_served(method, &called), "{method} {path} is not served");
            promised.insert(format!("{method} {path}"));
        }
    }
    let document = document(&head);
    let described = operations(&document).into_iter();
    let described = described.map(|(method, path, _)| format!("{method} {path}"));
    assert_lists_agree("observe/routes.txt", &promised, &described.collect());
}

/// The page of a node with what a plain head lacks: an engine, a policy module, and a job's end.
fn unusual_page() -> String {
    let policy = concat!(
        "wasm:",
        env!("CARGO_MANIFEST_DIR"),
        "/deploy/policies/lightest.wat"
    );
    let (engine, head) = (Engine::new("own"), Setup::head().flag("lb-policy", policy));
    let head = head.offering(engine.port).start();
    let worker = head.add_worker_with("m", |setup| setup.flag("service.expires_at", "1h"));
    wait_until("its end is known", || {
        head.record(&worker)["expires_at"].is_u64()
    });
    head.get("/metrics").text()
}

#[test]
fn a_head_exports_the_promised_series_and_no_other() {
    let pages = busy_page() + &unusual_page();
    let labels = labels_by_name(&pages);
    let families = pages.lines().filter_map(|it| it.strip_prefix("# TYPE "));
    let own = families.filter(|it| !it.starts_with("otela_node_") && !it.contains("_quic_"));
    let found = own.map(|family| {
        let series = family.replace(" histogram", "_count");
        let labels = labels[series.split(' ').next().unwrap()].iter().copied();
        Vec::from_iter([family].into_iter().chain(labels)).join(" ")
    });
    let promised = entries(include_str!("series.txt")).map(str::to_owned);
    assert_lists_agree("observe/series.txt", &promised.collect(), &found.collect());
}
