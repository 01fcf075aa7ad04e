//! The manual's line for nginx, through which every caller arrives from loopback.

use std::net::SocketAddr;

use crate::support::{
    Connection, Engine, Node, Proxy, Request, Setup, free_port, nginx, wait_until,
};

/// Serves `node` at `/otela/` on `addr`.
pub(crate) fn manuals_proxy(addr: SocketAddr, node: &Node) -> Proxy {
    let mut manual = include_str!("../../docs/dashboard.md").lines();
    let line = manual.find(|line| line.starts_with("location ")).unwrap();
    let line = line.replace("127.0.0.1:8092", &node.addr.to_string());
    nginx(addr, &format!("listen {addr}; {line}"))
}

fn write() -> Request {
    Request::new("PATCH", "/otela/v1/admin/routing")
        .header("Content-Type", "application/json")
        .body(r#"{"lb-policy":"round-robin"}"#)
}

/// Starts a node with an engine and no token of the operator's, and gives the statuses through nginx.
fn statuses(edit: impl Fn(Setup) -> Setup) -> [u16; 4] {
    let engine = Engine::new("m");
    let node = edit(Setup::worker(engine.port).by_default()).start();
    wait_until("it serves", || node.models() == ["m"]);
    let addr = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let _proxy = manuals_proxy(addr, &node);
    let send = |request| Connection::open(addr).send(&request).status;
    [
        write(),
        Request::get("/otela/v1/overview"),
        Request::chat_at("/otela/v1/chat/completions", "m"),
        write().bearer(&node.admin_token),
    ]
    .map(send)
}

#[test]
#[ignore = "needs nginx"]
fn it_lends_a_stranger_no_rights() {
    let head = |setup: Setup| setup.flag("role", "head");
    assert_eq!(statuses(head), [401, 401, 401, 200]);
    let open = |setup| head(setup).set("security.allow_anonymous", true);
    assert_eq!(statuses(open), [401, 200, 200, 200]);

    assert_eq!(statuses(|alone| alone), [403; 4]);
    let published = |alone: Setup| alone.set("security.allowed_origins", "head.example.org");
    assert_eq!(statuses(published), [401, 200, 200, 200]);
}
