//! Bootstrap lists, served over HTTP.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use otela_common::Keypair;
use serde_json::json;
use tokio::net::TcpListener;

use crate::engine::Engine;
use crate::harness::{Node, PATIENCE};

/// Returns the URL that redirects to the list, and the list's text.
async fn serve(text: &str) -> (String, Arc<Mutex<String>>) {
    let text = Arc::new(Mutex::new(text.to_owned()));
    let served = Arc::clone(&text);
    let router = Router::new()
        .route("/list", get(async move || served.lock().unwrap().clone()))
        .route("/old", get(async || Redirect::permanent("/list")));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/old", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    (url, text)
}

#[tokio::test]
async fn a_list_is_read_until_it_is_usable_and_again_when_its_head_is_lost() {
    let ((url, text), engine) = (serve("<html>").await, Engine::start("a").await);
    let worker = Node::worker(engine.port, &url).await;
    assert!(!worker.plane.bootstrap_connected(PATIENCE).await);

    for _ in 0..2 {
        let head = Node::head(&[]).await;
        // As an editor on Windows saves it, and with an entry that cannot be read.
        let entries = format!("[\r\n \"nonsense\",\r\n \" {} \"\r\n]", head.addr());
        *text.lock().unwrap() = format!("\u{feff}{{\"bootstraps\": {entries}}}\r\n");
        head.until_routes(&[("a", worker.id)]).await;
    }
}

#[tokio::test]
async fn the_one_live_head_of_a_list_is_found_at_its_start_or_its_end() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let stranger = || Keypair::generate_ed25519().public().to_peer_id();
    for position in [0, 40] {
        // An engine speaks no libp2p, so these dials fail.
        let dead = |_| format!("/ip4/127.0.0.1/tcp/{}/p2p/{}", engine.port, stranger());
        let mut entries: Vec<_> = (0..40).map(dead).collect();
        entries.insert(position, head.addr());
        let (url, _) = serve(&json!({"bootstraps": entries}).to_string()).await;
        let worker = Node::worker(engine.port, &url).await;
        // It would give up at the first moment when every entry that it dials has failed.
        assert!(worker.plane.bootstrap_connected(PATIENCE).await);
    }
}
