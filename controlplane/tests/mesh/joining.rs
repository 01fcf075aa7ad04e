//! Joining and leaving.

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use otela_controlplane::{Config, Role};
use serde_json::json;

use crate::engine::Engine;
use crate::harness::{Node, PATIENCE, config, until, worker_config};

pub(crate) fn tcp_port(addr: &str) -> u16 {
    match addr.parse::<Multiaddr>().unwrap().iter().nth(1) {
        Some(Protocol::Tcp(port)) => port,
        other => panic!("{other:?} is no TCP port"),
    }
}

#[tokio::test]
async fn a_worker_is_routable_and_listed_in_opentelas_shape() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let mut config = worker_config(engine.port, &[&head.addr()]);
    config.http_port = 1234;
    let worker = Node::start(config).await;
    assert!(worker.plane.bootstrap_connected(PATIENCE).await);
    head.until_routes(&[("a", worker.id)]).await;

    let direct = &head.data.snapshot().peers[&worker.id].direct;
    assert_eq!(direct[..], [([127, 0, 0, 1], 1234).into()]);
    let row = head.row(worker.id).await.unwrap();
    assert_eq!(
        (&row["role"], &row["connected"]),
        (&json!(["worker"]), &json!(true))
    );
    assert_eq!(row["service"][0]["port"], engine.port.to_string());
    assert_eq!(row["service"][0]["identity_group"], json!(["model=a"]));

    let gauge = format!("otela_routing_in_flight{{peer_id=\"{}\"}} 0", worker.id);
    assert!(head.get("/metrics").await.1.contains(&gauge));
    let unknown = ("HTTP/1.1 404 Not Found".into(), "404 page not found".into());
    assert_eq!(head.get("/nowhere").await, unknown);
}

#[tokio::test]
async fn a_head_that_starts_late_is_joined() {
    let (mut late, engine) = (config(Role::Head, &[]), Engine::start("a").await);
    // An address of its own, so that no other test takes the port in between.
    late.bind = [127, 0, 7, 1].into();
    let first = Node::start(late.clone()).await;
    let addr = first.addr();
    first.plane.stop().await;

    let worker = Node::worker(engine.port, &addr).await;
    assert!(!worker.plane.bootstrap_connected(PATIENCE).await);
    late.tcp_port = tcp_port(&addr);
    let head = until("the port is free", async || {
        Node::try_start(late.clone()).await.ok()
    })
    .await;
    head.until_routes(&[("a", worker.id)]).await;
}

#[tokio::test]
async fn a_worker_that_left_gets_no_request_but_stays_addressable_until_it_stops() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let worker = Node::worker(engine.port, &head.addr()).await;
    head.until_routes(&[("a", worker.id)]).await;

    worker.plane.leave().await;
    head.until_routes(&[]).await;
    assert!(worker.data.snapshot().draining);
    assert!(head.data.snapshot().peers.contains_key(&worker.id));
    assert_eq!(head.row(worker.id).await, None);

    worker.plane.stop().await;
    let is_gone = async || (!head.data.snapshot().peers.contains_key(&worker.id)).then_some(());
    until("it is gone", is_gone).await;
}

#[tokio::test]
async fn a_crashed_worker_is_dropped_and_its_successor_is_routed_to() {
    let (head, engine) = (Node::head(&[]).await, Engine::start("a").await);
    let config = worker_config(engine.port, &[&head.addr()]);
    let worker = Node::start(config.clone()).await;
    let id = worker.id;
    head.until_routes(&[("a", id)]).await;

    drop(worker);
    head.until_routes(&[]).await;
    assert!(!head.data.snapshot().peers.contains_key(&id));
    assert_eq!(head.row(id).await, None);

    engine.with(|script| script.models = vec!["b"]);
    let _successor = Node::start(config).await;
    head.until_routes(&[("b", id)]).await;
}

#[tokio::test]
async fn a_taken_mesh_port_stops_start_up() {
    let first = Node::head(&[]).await;
    let taken = tcp_port(&first.addr());
    let error = async |change: &dyn Fn(&mut Config)| {
        let mut second = config(Role::Head, &[]);
        change(&mut second);
        Node::try_start(second).await.err().unwrap().to_string()
    };
    let tcp = error(&|config| config.tcp_port = taken).await;
    assert!(
        tcp.contains("tcpport") && tcp.contains(&taken.to_string()),
        "{tcp}"
    );
    assert!(
        error(&|it| it.ws_port = Some(taken))
            .await
            .contains("wsport")
    );

    let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let taken = udp.local_addr().unwrap().port();
    assert!(error(&|it| it.udp_port = taken).await.contains("udpport"));
}
