//! Drivers on loopback whose records say what no setting can make them say.

use std::net::Ipv4Addr;
use std::time::Duration;

use otela_common::{Keypair, Origin, bridge};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Driver;
use crate::net::Permits;
use crate::node::{Command, Node, Status};
use crate::security::IdentityAttestation;
use crate::{Config, Role, api};

const WALLET: [u8; 32] = [7; 32];

fn config() -> Config {
    let mut config = Config::new(Keypair::generate_ed25519());
    (config.bind, config.tcp_port, config.udp_port) = (Ipv4Addr::LOCALHOST.into(), 0, 0);
    config
}

fn start(config: Config, shown: Option<IdentityAttestation>) -> Node {
    let (side, _, _) = bridge(config.keypair.public().to_peer_id(), 1).unwrap();
    let permits = Permits::default();
    permits.grant(config.bind);
    let (mut driver, node) = Driver::new(config, side, &permits).unwrap();
    driver.base_record.identity_attestation = shown;
    tokio::spawn(driver.run(node.listening.clone()));
    node
}

async fn table(node: &Node) -> Value {
    let (mut ours, theirs) = tokio::net::UnixStream::pair().unwrap();
    let request = b"GET /v1/dnt/table HTTP/1.0\r\n\r\n";
    ours.write_all(request).await.unwrap();
    let router = api::router(node.clone(), Default::default());
    let origin = Origin::Http((Ipv4Addr::LOCALHOST, 1).into());
    tokio::spawn(api::serve(router, origin, theirs.into_std().unwrap()));
    let mut reply = String::new();
    ours.read_to_string(&mut reply).await.unwrap();
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

#[tokio::test]
async fn a_copied_attestation_gives_no_trust_and_no_owner() {
    let mut head = config();
    (head.role, head.security.wallet) = (Role::Head, Some(WALLET));
    let (head, owner) = (start(head, None), config());
    let attestation = IdentityAttestation::sign(&WALLET, owner.keypair.public().to_peer_id(), 1);
    let [owner, copier] = [owner, config()].map(|it| start(it, Some(attestation.clone())));
    for node in [&owner, &copier] {
        let addr = head.listening.advertised[0].clone().with_p2p(head.id);
        node.command(Command::Bootstraps(0, vec![addr.unwrap()]));
    }
    let both_show_it = |status: &Status| {
        let connected = status.rows.iter().filter(|row| row.connection.is_some());
        let shown = connected.filter_map(|row| row.node.record.identity_attestation.as_ref());
        shown.eq([&attestation; 2])
    };
    let status = head.wait_for(Duration::from_secs(40), both_show_it).await;
    assert!(both_show_it(&status));

    let (snapshot, table) = (head.side.snapshot(), table(&head).await);
    for (node, trust, wallet) in [(owner, 2, Some(attestation.wallet())), (copier, 0, None)] {
        let (routed, listed) = (&snapshot.peers[&node.id], &table[format!("/{}", node.id)]);
        assert_eq!((routed.trust, routed.wallet.as_deref()), (trust, wallet));
        assert_eq!(listed["trust_level"], trust);
        assert_eq!(listed["owner"], wallet.unwrap_or_default());
    }
}
