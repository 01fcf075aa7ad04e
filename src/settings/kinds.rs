//! How a setting's value becomes its type: one scalar, a list or a map.

use std::collections::BTreeMap;

use otela_common::yaml::{Node, Problem, Value};
use otela_common::{IdentityGroup, MAX_MESH_SECRETS, Networks, Origins};
use otela_controlplane::BootstrapSource;
use otela_dataplane::EngineRoutes;

use super::scalars::{Account, Hex32};

/// The type of a setting. `nodes` has one for each time that its flag was repeated.
pub(super) trait Kind: Sized {
    /// Kept out of messages and of `--check`.
    const SECRET: bool = false;
    /// A list or a map, which a flag or a variable may give in YAML's `[…]` or `{…}` form.
    const COLLECTION: bool = true;
    /// `KEY.name` sets one entry of it.
    const MAP: bool = false;

    fn read(nodes: &[Node]) -> Result<Self, Problem>;
}

/// A kind that is written as one piece of text. The error says what to write instead.
pub(super) trait Scalar: Sized {
    const SECRET: bool = false;

    fn parse(text: &str) -> Result<Self, String>;
}

fn text_of(node: &Node) -> Result<&str, Problem> {
    (node.scalar()).ok_or_else(|| node.problem("write one value here, not a list or a map"))
}

fn scalar<T: Scalar>(node: &Node) -> Result<T, Problem> {
    let text = text_of(node)?;
    T::parse(text).map_err(|remedy| match T::SECRET {
        true => node.problem(remedy),
        false => invalid(node, &remedy),
    })
}

fn invalid(node: &Node, remedy: &str) -> Problem {
    node.problem(format!("{:?} is not valid; {remedy}", node.to_string()))
}

impl<T: Scalar> Kind for T {
    const SECRET: bool = T::SECRET;
    const COLLECTION: bool = false;

    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        Option::read(nodes)?.ok_or_else(|| Problem::new("defaults", "it needs a value"))
    }
}

impl<T: Scalar> Kind for Option<T> {
    const SECRET: bool = T::SECRET;
    const COLLECTION: bool = false;

    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        nodes.last().map(scalar).transpose()
    }
}

/// Written as a map, or as `key=value` pairs.
impl<T: Scalar> Kind for BTreeMap<String, T> {
    const MAP: bool = true;

    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        let mut map = Self::new();
        for node in items(nodes) {
            if let Value::Map(entries) = &node.value {
                for (key, node) in entries {
                    if node.is_empty() && key.contains([':', '=']) {
                        let remedy = "write `KEY: VALUE`, with a space after the colon";
                        return Err(node.problem(format!("{key:?} has no value; {remedy}")));
                    }
                    map.insert(key.clone(), scalar(node)?);
                }
                continue;
            }
            for pair in pieces(text_of(node)?, |piece| piece.contains('=')) {
                let (key, value) = pair.split_once('=').ok_or_else(|| {
                    node.problem(format!("{pair:?} is not valid; write KEY=VALUE, or a map"))
                })?;
                map.insert(
                    key.trim().to_owned(),
                    scalar(&Node::text(&node.place, value))?,
                );
            }
        }
        Ok(map)
    }
}

impl Kind for Vec<BootstrapSource> {
    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        let mut sources = Vec::new();
        for node in items(nodes) {
            let parsed = BootstrapSource::parse_list(text_of(node)?);
            sources.extend(parsed.map_err(|error| node.problem(error.to_string()))?);
        }
        Ok(sources)
    }
}

impl Kind for Vec<Hex32> {
    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        words(nodes)?.iter().map(scalar).collect()
    }
}

impl Kind for Vec<Account> {
    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        words(nodes)?.iter().map(scalar).collect()
    }
}

impl Kind for Networks {
    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        let remedy = "write an IP address or a range, such as 10.0.0.0/8";
        gather(nodes, Self::add, remedy)
    }
}

impl Kind for Origins {
    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        let remedy = "write an origin such as https://chat.example.org, or a host name";
        gather(nodes, Self::add, remedy)
    }
}

impl Kind for EngineRoutes {
    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        let add = |paths: &mut Vec<String>, text: &str| {
            let path = text.trim_end_matches('/');
            paths.push(path.to_owned());
            is_all(path) || (path.starts_with('/') && !path.contains(['*', '?', '{']))
        };
        let remedy = "write all, or a path such as /v1/files, which covers those below it";
        Ok(match gather(nodes, add, remedy)? {
            paths if paths.iter().any(|path| is_all(path)) => Self::All,
            paths => Self::Also(paths),
        })
    }
}

fn is_all(word: &str) -> bool {
    word.eq_ignore_ascii_case("all")
}

/// A list whose items hold neither commas nor spaces, which therefore separate them.
fn words(nodes: &[Node]) -> Result<Vec<Node>, Problem> {
    let mut words = Vec::new();
    for node in items(nodes) {
        let pieces = pieces(text_of(node)?, |_| true);
        words.extend(pieces.iter().map(|word| Node::text(&node.place, word)));
    }
    Ok(words)
}

/// A set of [`words`]. `add` tells whether it has taken one.
fn gather<T: Default>(
    nodes: &[Node],
    add: fn(&mut T, &str) -> bool,
    remedy: &str,
) -> Result<T, Problem> {
    let (mut set, words) = (T::default(), words(nodes)?);
    match words.iter().find(|word| !add(&mut set, &word.to_string())) {
        Some(word) => Err(invalid(word, remedy)),
        None => Ok(set),
    }
}

/// Never split: each half of a secret with a comma in it would be a weak secret of its own.
pub(crate) struct MeshSecrets(pub(crate) Vec<String>);

impl Kind for MeshSecrets {
    const SECRET: bool = true;

    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        if let Some(extra) = items(nodes).nth(MAX_MESH_SECRETS) {
            return Err(extra.problem("write one secret, or two during a rotation"));
        }
        let secrets = items(nodes).map(|node| match text_of(node)? {
            text if text.contains(char::is_whitespace) => {
                Err(node.problem("a secret has no spaces; write two as [NEW, OLD]"))
            }
            text => Ok(text.to_owned()),
        });
        secrets.collect::<Result<_, _>>().map(Self)
    }
}

/// Identity groups: `key=value`, `key=*` or `all`.
pub(crate) struct Groups(pub(crate) Vec<String>);

impl Kind for Groups {
    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        // Groups are not trimmed, so `model = m` would match no request.
        let is_group = |text: &str| {
            IdentityGroup::parse(text).is_some() && !text.contains(" =") && !text.contains("= ")
        };
        let mut groups = Vec::new();
        for node in items(nodes) {
            let found = text_of(node).map(|text| pieces(text, is_group));
            let found = found.unwrap_or_default();
            if found.is_empty() || !found.iter().all(|text| is_group(text)) {
                let remedy = "write KEY=VALUE, KEY=* or all, with no space beside the =";
                return Err(invalid(node, remedy));
            }
            groups.extend(found.into_iter().map(str::to_owned));
        }
        Ok(Self(groups))
    }
}

/// A list whose items are read by a table of their own.
pub(crate) struct Entries(pub(super) Vec<Node>);

impl Kind for Entries {
    // They may hold secrets, and are shown one by one anyway.
    const SECRET: bool = true;

    fn read(nodes: &[Node]) -> Result<Self, Problem> {
        Ok(Self(items(nodes).cloned().collect()))
    }
}

fn items(nodes: &[Node]) -> impl Iterator<Item = &Node> {
    (nodes.iter().flat_map(Node::items)).filter(|node| !node.is_empty())
}

/// Splits at commas and white space, or failing that at commas alone, unless that would cut an item
/// such as `name=My Model` in two.
fn pieces(text: &str, is_item: impl Fn(&str) -> bool) -> Vec<&str> {
    let separators: [fn(char) -> bool; 2] = [|c| c == ',' || c.is_whitespace(), |c| c == ','];
    let split = |separator| {
        let pieces = text.split(separator).map(str::trim);
        Vec::from_iter(pieces.filter(|piece| !piece.is_empty()))
    };
    let mut splits = separators.into_iter().map(split);
    let whole_items = splits.find(|pieces| pieces.iter().all(|piece| is_item(piece)));
    whole_items.unwrap_or_else(|| vec![text])
}
