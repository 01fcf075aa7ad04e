//! Turns an engine's page into series of ours. Pure.
//!
//! No byte of the page is copied: each line is read and written afresh, under a prefix and with
//! labels that say whose it is. So a page can harm no series but its own.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use axum::body::Bytes;

use super::line::{self, Kind, Labels, Line};
use crate::metrics::page::tame;

pub(super) const PREFIX: &str = "otela_node_";
const MAX_FAMILIES: usize = 1000;
/// Bad lines take no room, but reading them takes time.
const MAX_SKIPPED: usize = 1000;
/// An engine's label with one of these names gets `exported_` in front, as Prometheus would do it.
const RESERVED: [&str; 7] = [
    "peer_id",
    "provider_id",
    "service",
    "model",
    "address",
    "job",
    "instance",
];

/// One engine's part of a family.
#[derive(Clone, Debug)]
pub(super) struct Family {
    /// With the prefix.
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) help: String,
    /// Whole lines.
    pub(super) samples: Bytes,
}

#[derive(Debug, Default)]
pub(super) struct Excerpt {
    pub(super) families: Vec<Family>,
    /// Lines that were malformed or repeated.
    pub(super) skipped: usize,
}

impl Excerpt {
    /// `None` if it has too many families or bad lines, or would take more than `room` bytes.
    pub(super) fn of(page: &[u8], owner: &[(&str, String)], mut room: usize) -> Option<Self> {
        let page = String::from_utf8_lossy(page);
        let (mut kinds, mut helps) = (HashMap::new(), HashMap::new());
        let mut samples = BTreeMap::<&str, (Kind, String)>::new();
        let (mut seen, mut skipped) = (HashSet::new(), 0);
        for text in page.trim_start_matches('\u{feff}').lines() {
            let families = samples.len().max(kinds.len()).max(helps.len());
            if families > MAX_FAMILIES || skipped > MAX_SKIPPED {
                return None;
            }
            match line::parse(text) {
                None => skipped += 1,
                Some(Line::Comment) => {}
                Some(Line::Help(name, help)) => drop(helps.entry(name).or_insert(help)),
                Some(Line::Type(name, kind)) => drop(kinds.entry(name).or_insert(kind)),
                Some(Line::Sample(name, labels, value)) => {
                    let (family, kind) = family_of(name, &kinds);
                    let (kind, lines) = samples.entry(family).or_insert((kind, String::new()));
                    let series = fits(*kind, &name[family.len()..], &labels)
                        .then(|| series(name, labels, owner));
                    let Some(series) = series.filter(|it| seen.insert(it.clone())) else {
                        skipped += 1;
                        continue;
                    };
                    let before = lines.len();
                    let _ = writeln!(lines, "{series} {}", number(value));
                    room = room.checked_sub(lines.len() - before)?;
                }
            }
        }
        samples.retain(|_, (_, lines)| !lines.is_empty());
        let families = samples.into_iter().map(|(name, (kind, lines))| Family {
            name: format!("{PREFIX}{name}"),
            kind,
            help: tame(helps.get(name).unwrap_or(&"")).replace('\\', ""),
            samples: lines.into_boxed_str().into_boxed_bytes().into(),
        });
        let families = families.collect();
        Some(Self { families, skipped })
    }

    pub(super) fn bytes(&self) -> usize {
        let size = |it: &Family| it.name.len() + it.help.len() + it.samples.len();
        self.families.iter().map(size).sum()
    }
}

fn family_of<'a>(name: &'a str, kinds: &HashMap<&str, Kind>) -> (&'a str, Kind) {
    let found = Kind::Histogram.suffixes().iter().find_map(|suffix| {
        let family = name.strip_suffix(suffix)?;
        let kind = kinds
            .get(family)
            .filter(|it| it.suffixes().contains(suffix))?;
        Some((family, *kind))
    });
    found.unwrap_or((name, Kind::Untyped))
}

/// Parsers give up on the whole page at a bound that is no number.
fn fits(kind: Kind, suffix: &str, labels: &Labels) -> bool {
    let is_bound = |text: &String| text == "+Inf" || text.parse().is_ok_and(f64::is_finite);
    let bound = match kind {
        Kind::Histogram => labels.get("le"),
        Kind::Summary => labels.get("quantile"),
        _ => return suffix.is_empty(),
    };
    match (kind, suffix) {
        (_, "_sum" | "_count") => bound.is_none(),
        (Kind::Histogram, "_bucket") | (Kind::Summary, "") => {
            bound.is_some_and(|it| is_bound(it) && tame(it) == *it)
        }
        _ => false,
    }
}

fn series(name: &str, mut labels: Labels, owner: &[(&str, String)]) -> String {
    for reserved in RESERVED {
        if let Some(value) = labels.remove(reserved) {
            let mut name = format!("exported_{reserved}");
            while labels.contains_key(&name) {
                name.insert_str(0, "exported_");
            }
            labels.insert(name, value);
        }
    }
    labels.extend(
        owner
            .iter()
            .map(|(name, value)| ((*name).to_owned(), value.clone())),
    );
    // To Prometheus an empty value is no label, and two series that differ only so are one.
    let pairs = labels.iter().filter(|(_, value)| !value.is_empty());
    let pairs = pairs.map(|(name, value)| {
        let value = tame(value).replace('\\', "\\\\").replace('"', "\\\"");
        format!("{name}=\"{value}\"")
    });
    format!("{PREFIX}{name}{{{}}}", Vec::from_iter(pairs).join(","))
}

fn number(value: f64) -> String {
    match value {
        f64::INFINITY => "+Inf".to_owned(),
        f64::NEG_INFINITY => "-Inf".to_owned(),
        // Unlike `Display`, this writes a huge number with an exponent.
        value => format!("{value:?}"),
    }
}
