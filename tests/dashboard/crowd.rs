//! A thousand workers on one real head. Each is a real control plane in this process, with its own connection.

use std::time::Duration;

use otela_bench::SimEngine;
use otela_common::{Keypair, bridge};
use otela_controlplane::{BootstrapSource, Config, ControlPlane, ServiceConfig, start};

use super::page::open;
use crate::support::{MESH_SECRET, Node, Setup, checks, wait_until};

const WORKERS: usize = 1000;
const BATCH: usize = 50;
const NAMES: &str = "#workers td:first-child bdi";

async fn join(head: &Node, engine: &SimEngine, number: usize) -> ControlPlane {
    let mut config = Config::new(Keypair::generate_ed25519());
    let (side, ..) = bridge(config.keypair.public().to_peer_id(), 1).unwrap();
    let mut service = ServiceConfig::new("llm", engine.addr().port());
    service.host = engine.addr().ip().to_string();
    service.health_interval = Duration::from_secs(3600);
    config.security.mesh_secrets = vec![MESH_SECRET.to_owned()];
    config.services = vec![service];
    (config.bind, config.tcp_port, config.udp_port) = (engine.addr().ip(), 0, 0);
    config.bootstraps = BootstrapSource::parse_list(&head.join_addr).unwrap();
    let labels = [
        ("name", format!("node{number}")),
        ("cluster", format!("site{}", number % 10)),
    ];
    config.labels = labels.map(|(key, value)| (key.to_owned(), value)).into();
    start(config, side).await.unwrap()
}

#[test]
#[ignore = "needs Chromium, and 10,000 open files"]
fn a_thousand_workers_can_be_paged_sorted_and_filtered() {
    checks::raise_open_file_limit(10_000);
    let (head, runtime) = (
        Setup::head().start(),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let engine = runtime.block_on(SimEngine::start("m")).unwrap();
    let mut crowd = Vec::new();
    for number in 1..=WORKERS {
        crowd.push(runtime.block_on(join(&head, &engine, number)));
        if number % BATCH == 0 {
            wait_until("they have joined", || {
                head.get("/v1/demand").json()["models"][0]["workers"] == number
            });
        }
    }

    let mut page = open(&head);
    page.wait_for_text("#models", "1,000");
    page.wait_for_text("#mesh", "4 more clusters");
    page.screenshot("crowd");
    // What makes it quick is that the document does not grow with the mesh.
    let is_small = "document.querySelectorAll('*').length < 2000";
    assert_eq!(page.evaluate(is_small), true);
    page.activate("site0");
    page.wait_for_text(".pager", "1–50 of 100");
    // A lost worker has no path, so this filter would hide it.
    page.activate("Remove the filter Path: direct");
    page.wait_for(".chip", |chips| !chips.contains("Path"));
    page.activate("Remove the filter Cluster: site0");
    page.wait_for_text(".pager", "1–50 of 1,000");
    assert_eq!(page.evaluate(is_small), true);

    page.activate("Name");
    page.wait_for(NAMES, |names| names.starts_with("node1\nnode2\n"));
    page.wait_for_text("[aria-sort=ascending]", "Name");
    page.press("Enter");
    page.wait_for(NAMES, |names| names.starts_with("node1000\nnode999\n"));
    page.activate("Next");
    page.wait_for_text(".pager", "51–100 of 1,000");
    assert_eq!(page.texts(NAMES)[0], "node950");

    page.press("/");
    page.type_text("SITE7 node77");
    page.wait_for(NAMES, |names| names == "node777\nnode77");
    crowd.swap_remove(776);
    page.wait_for("#workers .pill", |states| states.ends_with("t\nserving"));
    assert_eq!(page.evaluate("document.activeElement.type"), "search");
    page.finish();
}
