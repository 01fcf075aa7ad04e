//! What another page can do in a browser whose console is signed in: nothing.

use serde_json::json;

use super::page::open;
use crate::support::{Call, Engine, Request, Setup, wait_until};

fn give_a_page(call: Call) {
    call.reply_raw("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 2\r\n\r\nHi");
}

/// A script that gives the statuses of a read, a write and a prompt, none of which needs a preflight.
fn calls_to(base: &str, peer: &str) -> String {
    format!(
        "Promise.all([['GET', 'v1/admin/requests'], ['POST', 'v1/admin/peers/{peer}/drain'],
            ['GET', 'v1/overview'], ['POST', 'v1/chat/completions', '{{\"model\":\"absent\"}}']]
        .map(async ([method, path, body]) => {{
            await fetch('{base}' + path, {{method, body, mode: 'no-cors', credentials: 'include'}});
            return (await fetch('{base}' + path, {{method, body}})).status;
        }}))"
    )
}

#[test]
#[ignore = "needs Chromium"]
fn no_other_site_acts_on_a_node_that_asks_loopback_for_no_token() {
    let (engine, site) = (Engine::new("m"), Engine::new("site"));
    site.script(give_a_page);
    let node = Setup::worker(engine.port).by_default().start();
    wait_until("it serves", || node.models() == ["m"]);
    let mut page = open(&node);
    page.sign_in(&node.admin_token);
    let (base, port) = (format!("http://{}/", node.addr), node.addr.port());
    let elsewhere = format!("http://elsewhere.test:{}/page", site.port);
    assert_eq!(
        page.evaluate_at(&elsewhere, &calls_to(&base, &node.id)),
        json!([403; 4].to_vec())
    );

    // The site's name now leads to the node, so the browser takes both for one origin.
    let rebound = format!("http://elsewhere.test:{port}/v1/self");
    assert_eq!(
        page.evaluate_at(&rebound, &calls_to("/", &node.id)),
        json!([403; 4].to_vec())
    );

    let opener = format!(
        "{{ const opened = open('{base}ui/');
            new Promise((done) => setInterval(() => opened.closed && done('cut off'), 50)) }}"
    );
    assert_eq!(page.evaluate_at(&elsewhere, &opener), "cut off");
    // Even a page of the node's own origin cannot frame it, and finds nothing stored.
    let framing = "new Promise((done) => {
        const frame = Object.assign(document.createElement('iframe'), {src: '/ui/'});
        frame.onload = () => done([frame.contentDocument, document.cookie, localStorage.length]);
        document.body.append(frame);
    })";
    assert_eq!(
        page.evaluate_at(&format!("{base}v1/health"), framing),
        json!([null, "", 0])
    );
    assert_eq!(page.evaluate("sessionStorage.length"), 0);
    assert_eq!(node.read("/v1/admin/routing").json()["drained"], json!([]));
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn neither_another_site_nor_a_workers_page_has_the_admins_rights_on_a_head() {
    let (head, [worker]) = Setup::head().with_workers();
    worker.engine.script(give_a_page);
    let mut page = open(&head);
    page.sign_in(&head.admin_token);
    let base = format!("http://{}/", head.addr);
    let calls = calls_to(&base, &worker.id);

    let served = format!("{base}v1/p2p/{}/v1/_service/llm/page", worker.id);
    let identity = "[origin, document.body.innerText]";
    assert_eq!(page.evaluate_at(&served, identity), json!(["null", "Hi"]));
    // This head shows its mesh and its models to anyone, and so to these pages too.
    assert_eq!(
        page.evaluate_at(&served, &calls),
        json!([401, 401, 200, 404])
    );

    head.new_key(json!({"name": "closes the head"}));
    head.send(&Request::get("/v1/overview")).expect(401);
    let elsewhere = format!("http://elsewhere.test:{}/page", worker.engine.port);
    assert_eq!(
        page.evaluate_at(&elsewhere, &calls),
        json!([401; 4].to_vec())
    );
    assert_eq!(head.read("/v1/admin/routing").json()["drained"], json!([]));
    page.finish();
}
