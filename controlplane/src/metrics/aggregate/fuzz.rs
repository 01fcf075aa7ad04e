//! The fuzzer's check of an engine's metrics.

use std::collections::HashSet;

use super::excerpt::{Excerpt, PREFIX};
use super::line::{self, Line};
use super::merge::merge;

/// Beside an honest engine's page, any page gives valid lines that name their owner, and no series
/// or type twice. Returns whether it had a sample.
pub(crate) fn page(input: &[u8]) -> bool {
    let excerpt = |page, peer: &str| Excerpt::of(page, &[("peer_id", peer.to_owned())], 1 << 20);
    let honest = excerpt(b"# TYPE s gauge\ns 1\n", "b").unwrap();
    let Some(other) = excerpt(input, "a") else {
        return false;
    };
    let merged = merge(honest.families.iter().chain(&other.families)).concat();
    let merged = String::from_utf8(merged).unwrap();
    let (mut typed, mut series, mut honest_samples) = (HashSet::new(), HashSet::new(), 0);
    for text in merged.lines() {
        assert!(text.contains(PREFIX) && !text.contains(char::is_control));
        match line::parse(&text.replacen(PREFIX, "", 1)) {
            Some(Line::Type(name, _)) => assert!(typed.insert(name.to_owned()), "{text}"),
            Some(Line::Sample(name, labels, _)) => {
                honest_samples += usize::from(labels["peer_id"] != "a");
                assert!(series.insert((name.to_owned(), labels)), "{text}");
            }
            Some(_) => assert!(text.starts_with("# "), "{text}"),
            // Our labels, too, may take a line beyond what we read.
            None => assert!(text.len() > 200, "{text}"),
        }
    }
    assert_eq!(honest_samples, 1);
    !other.families.is_empty()
}
