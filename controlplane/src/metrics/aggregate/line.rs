//! Reads one line of Prometheus's text format. Pure.

use std::collections::BTreeMap;

const MAX_NAME_BYTES: usize = 200;
const MAX_LABELS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
    Summary,
    Untyped,
}

impl Kind {
    /// The endings with which a parser takes a name to belong to a family of this kind.
    pub(super) fn suffixes(self) -> &'static [&'static str] {
        match self {
            Self::Histogram => &["", "_sum", "_count", "_bucket"],
            Self::Summary => &["", "_sum", "_count"],
            _ => &[""],
        }
    }
}

pub(super) type Labels = BTreeMap<String, String>;

#[derive(Debug, PartialEq)]
pub(super) enum Line<'a> {
    Comment,
    Help(&'a str, &'a str),
    Type(&'a str, Kind),
    /// Without its timestamp or exemplar.
    Sample(&'a str, Labels, f64),
}

/// `None` if Prometheus would refuse it.
pub(super) fn parse(line: &str) -> Option<Line<'_>> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Some(comment(line).unwrap_or(Line::Comment));
    }
    let (name, rest) = take_name(line, b":")?;
    let (labels, rest) = match rest.trim_start().strip_prefix('{') {
        Some(rest) => labels(rest)?,
        None => (Labels::new(), rest.strip_prefix([' ', '\t'])?),
    };
    let value = rest.split_whitespace().next()?.parse().ok()?;
    Some(Line::Sample(name, labels, value))
}

fn comment(line: &str) -> Option<Line<'_>> {
    let (word, rest) = take_name(line.strip_prefix('#')?.trim_start(), b"")?;
    let (name, rest) = take_name(rest.trim_start(), b":")?;
    let kind = rest.trim().parse().ok().filter(|it| *it != Kind::Untyped);
    match word {
        "HELP" => Some(Line::Help(name, rest.trim())),
        "TYPE" => Some(Line::Type(name, kind?)),
        _ => None,
    }
}

fn take_name<'a>(text: &'a str, also: &[u8]) -> Option<(&'a str, &'a str)> {
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || also.contains(byte);
    let (name, rest) = text.split_at(text.bytes().take_while(is_part).count());
    let is_valid = name.len() <= MAX_NAME_BYTES && !name.bytes().next()?.is_ascii_digit();
    is_valid.then_some((name, rest))
}

/// Reads from after `{` to after `}`.
fn labels(mut text: &str) -> Option<(Labels, &str)> {
    let mut labels = Labels::new();
    while labels.len() <= MAX_LABELS {
        if let Some(rest) = text.trim_start().strip_prefix('}') {
            return Some((labels, rest));
        }
        let (name, rest) = take_name(text.trim_start(), b"")?;
        let rest = rest.trim_start().strip_prefix('=')?;
        let (value, rest) = quoted(rest.trim_start().strip_prefix('"')?)?;
        // Names that start so are Prometheus's own: `__name__` would rename the series.
        if name.starts_with("__") || labels.insert(name.to_owned(), value).is_some() {
            return None;
        }
        let rest = rest.trim_start();
        text = rest
            .strip_prefix(',')
            .or(rest.starts_with('}').then_some(rest))?;
    }
    None
}

/// Reads from after one quote to after the next.
fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut value, mut characters) = (String::new(), text.chars());
    loop {
        value.push(match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => '\n',
                escaped @ ('\\' | '"') => escaped,
                _ => return None,
            },
            plain => plain,
        });
    }
}
