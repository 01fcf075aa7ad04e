//! What the unit tests share.

use std::io::Write;
use std::sync::Arc;

use otela_common::{Keypair, Offer, PeerId, PeerView, Snapshot, View, bridge};
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
pub(crate) fn seeded() -> Config {
    Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(8092),
        failure_persistence: None,
        ..Config::default()
    }
}

/// `input` cut in two at every boundary, and then into single bytes.
pub(crate) fn splits(input: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let halves = (0..=input.len()).map(|at| vec![&input[..at], &input[at..]]);
    halves.chain([input.chunks(1).collect()])
}

pub(crate) fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn peer_id(number: u8) -> PeerId {
    let keypair = Keypair::ed25519_from_bytes([number; 32]).unwrap();
    keypair.public().to_peer_id()
}

/// A connected worker of service `llm`.
pub(crate) fn worker(number: u8, groups: &[&str]) -> PeerView {
    PeerView::connected(peer_id(number), vec![Offer::new("llm", groups)])
}

pub(crate) fn snapshot(peers: impl IntoIterator<Item = PeerView>) -> Arc<Snapshot> {
    let (control, data, _) = bridge(peer_id(0), 1).unwrap();
    control.publish(View {
        peers: peers.into_iter().collect(),
        ..View::default()
    });
    data.snapshot()
}
