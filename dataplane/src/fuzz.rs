//! The fuzz targets of the data plane.

use crate::message::{http, scan, splice, watch};
use crate::transport::link;

#[path = "../../fuzz/harness.rs"]
mod harness;

pub(crate) use harness::Target;

const TARGETS: &[Target] = &[
    http::fuzz::HEADERS,
    http::fuzz::CHUNKED,
    scan::fuzz::JSON,
    scan::fuzz::MULTIPART,
    watch::fuzz::REPLY,
    splice::tests::fuzz::RESUME,
    link::fuzz::LINK,
];

/// `input` in pieces whose sizes follow from its content, so that the fuzzer varies them too.
pub(crate) fn pieces(mut input: &[u8]) -> Vec<&[u8]> {
    let mut random = fastrand::Rng::with_seed(otela_common::stable_hash(input));
    let (largest, mut pieces) = (1 << random.u8(..8), Vec::new());
    while !input.is_empty() {
        let piece;
        (piece, input) = input.split_at(random.usize(1..=input.len().min(largest)));
        pieces.push(piece);
    }
    pieces
}

pub(crate) fn owned(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}
