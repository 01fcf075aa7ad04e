//! Reads the sources. No crate may have a cycle of top-level modules, and in the data plane no
//! import may point up a layer or close a cycle of files.
//!
//! A module is a file. It depends on the files that define the names in its paths, so a `mod.rs`
//! that only passes names on hides nothing and causes nothing. Code under `#[cfg(test)]` is exempt.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The data plane's, from the top down.
const LAYERS: [&str; 10] = [
    "node",
    "ingress",
    "serve",
    "dispatch",
    "worker",
    "auth",
    "transport",
    "state",
    "message",
    "rt",
];

type Path = Vec<String>;
/// The text of each file, by its module's path.
type Sources = BTreeMap<Path, String>;
/// The modules that each module uses.
type Edges = BTreeMap<String, BTreeSet<String>>;

/// What one file says.
#[derive(Clone, Default)]
struct Module {
    /// Its paths, apart from those that it re-exports.
    paths: BTreeSet<Path>,
    /// What its `use` items name, under the names that they give.
    imports: BTreeMap<String, Path>,
    /// The modules that it declares, and those of them that only tests have.
    children: Vec<String>,
    test_modules: Vec<String>,
}

impl Module {
    /// `depth` is the number of inline modules around `stream`.
    fn read(&mut self, stream: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(stream);
        let (mut rest, mut is_public) = (&tokens[..], false);
        let in_file = |mut path: Path| {
            let supers = path.iter().take_while(|it| *it == "super").count();
            path.drain(..supers.min(depth));
            path
        };
        while let [token, after @ ..] = rest {
            rest = match (token, after) {
                (_, [TokenTree::Group(attribute), item @ ..])
                    if is(token, "#")
                        && attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
                {
                    let end = item
                        .iter()
                        .position(|it| is(it, ";") || is_braces(it))
                        .unwrap();
                    if let [.., keyword, name] = &item[..end]
                        && is(keyword, "mod")
                    {
                        self.test_modules.push(name.to_string());
                    }
                    &item[end + 1..]
                }
                (_, [next, beyond @ ..]) if is(token, "pub") => {
                    rest = if let TokenTree::Group(_) = next {
                        beyond
                    } else {
                        after
                    };
                    is_public = true;
                    continue;
                }
                (_, [name, body, after @ ..]) if is(token, "mod") => {
                    match body {
                        TokenTree::Group(body) => self.read(body.stream(), depth + 1),
                        _ => self.children.push(name.to_string()),
                    }
                    after
                }
                (TokenTree::Ident(_), _) => {
                    let is_use = is(token, "use");
                    let (paths, after) =
                        tree(if is_use { after } else { rest }, Path::new(), is_use);
                    for (name, path) in paths {
                        let path = in_file(path);
                        if is_use {
                            self.imports.entry(name).or_insert(path.clone());
                        }
                        if !(is_use && is_public) {
                            self.paths.insert(path);
                        }
                    }
                    after
                }
                (TokenTree::Group(group), _) => {
                    self.read(group.stream(), depth);
                    after
                }
                _ => after,
            };
            is_public = false;
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_braces(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

/// The paths that `tokens` start with, each with the name that a `use` gives it, and what follows.
fn tree(tokens: &[TokenTree], mut path: Path, is_use: bool) -> (Vec<(String, Path)>, &[TokenTree]) {
    match tokens {
        [TokenTree::Ident(segment), after @ ..] => {
            if segment != "self" || path.is_empty() {
                path.push(segment.to_string());
            }
            match after {
                [a, b, after @ ..] if is(a, ":") && is(b, ":") => tree(after, path, is_use),
                [word, name, after @ ..] if is_use && is(word, "as") => {
                    (vec![(name.to_string(), path)], after)
                }
                _ => (vec![(path[path.len() - 1].clone(), path)], after),
            }
        }
        [TokenTree::Group(group), after @ ..] if is_use => {
            let inside = Vec::from_iter(group.stream());
            let items = inside.split(|it| is(it, ",")).filter(|it| !it.is_empty());
            (
                items
                    .flat_map(|item| tree(item, path.clone(), true).0)
                    .collect(),
                after,
            )
        }
        // A glob, or a type's parameters.
        _ => {
            path.push("*".to_owned());
            (vec![("*".to_owned(), path)], tokens)
        }
    }
}

#[derive(Clone)]
struct Crate(BTreeMap<Path, Module>);

impl Crate {
    fn read(sources: &Sources) -> Self {
        let (mut modules, mut tests) = (BTreeMap::new(), Vec::<Path>::new());
        // A parent sorts before its children.
        for (path, text) in sources {
            if !tests.iter().any(|test| path.starts_with(test)) {
                let mut module = Module::default();
                module.read(text.parse().unwrap(), 0);
                tests.extend(module.test_modules.iter().map(|name| child(path, name)));
                // A `#[path]` may put one outside the folder.
                let children = module.children.iter().map(|name| child(path, name));
                modules.extend(children.map(|path| (path, Module::default())));
                modules.insert(path.clone(), module);
            }
        }
        Self(modules)
    }

    /// The module that `path` leads to from `at`, and whether it names something inside that.
    /// What belongs to another crate counts as `at`'s own.
    fn resolve(&self, at: &[String], path: &[String]) -> (Path, bool) {
        let [first, rest @ ..] = path else {
            return (at.to_vec(), false);
        };
        let (inner, import) = (child(at, first), self.0[at].imports.get(first));
        match (first.as_str(), import) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) if !at.is_empty() => self.resolve(&at[..at.len() - 1], rest),
            ("self", _) => self.resolve(at, rest),
            _ if self.0.contains_key(&inner) && (!rest.is_empty() || import.is_none()) => {
                self.resolve(&inner, rest)
            }
            (_, Some(import)) if import[0] != *first || self.0.contains_key(&inner) => {
                self.resolve(at, &[import, rest].concat())
            }
            _ => (at.to_vec(), true),
        }
    }

    fn violations(&self) -> Vec<String> {
        let (mut found, mut edges) = (BTreeSet::new(), Edges::new());
        let rank = |path: &Path| {
            LAYERS
                .iter()
                .position(|it| path.first().is_some_and(|first| first == it))
        };
        for (from, module) in self.0.iter().filter(|(path, _)| !path.is_empty()) {
            if rank(from).is_none() {
                found.insert(format!("{} is in no layer", from.join("::")));
            }
            for path in module.paths.iter().chain(module.imports.values()) {
                let (to, _) = self.resolve(from, path);
                if rank(&to) < rank(from) {
                    found.insert(format!("up: {} > {}", from.join("::"), to.join("::")));
                }
            }
            let used = module.paths.iter().map(|path| self.resolve(from, path));
            let used = used.filter(|(to, is_item)| *is_item && to != from);
            edges.insert(from.join("::"), used.map(|(to, _)| to.join("::")).collect());
        }
        found.into_iter().chain(cycles(&edges)).collect()
    }

    /// The crate's root only lists the modules and holds constants, so it is left out.
    fn top_level_cycles(&self) -> BTreeSet<String> {
        let mut edges = Edges::new();
        for (from, module) in &self.0 {
            for path in module.paths.iter().chain(module.imports.values()) {
                if let ([from, ..], [to, ..]) = (&from[..], &self.resolve(from, path).0[..])
                    && from != to
                {
                    edges.entry(from.clone()).or_default().insert(to.clone());
                }
            }
        }
        cycles(&edges)
    }

    fn with(&self, module: &str, code: &str) -> Self {
        let (mut planted, path) = (self.clone(), module.split("::").map(str::to_owned));
        let module = planted.0.entry(path.collect()).or_default();
        module.read(code.parse().unwrap(), 0);
        planted
    }
}

fn cycles(edges: &Edges) -> BTreeSet<String> {
    let (mut done, mut found) = (BTreeSet::new(), BTreeSet::new());
    for start in edges.keys() {
        find_cycles(edges, start, &mut Vec::new(), &mut done, &mut found);
    }
    found
}

fn find_cycles<'a>(
    edges: &'a Edges,
    at: &'a str,
    trail: &mut Vec<&'a str>,
    done: &mut BTreeSet<&'a str>,
    found: &mut BTreeSet<String>,
) {
    if let Some(start) = trail.iter().position(|it| *it == at) {
        found.insert(format!("cycle: {} > {at}", trail[start..].join(" > ")));
    } else if done.insert(at) {
        trail.push(at);
        for next in edges.get(at).into_iter().flatten() {
            find_cycles(edges, next, trail, done, found);
        }
        trail.pop();
    }
}

fn child(parent: &[String], name: &str) -> Path {
    [parent, &[name.to_owned()]].concat()
}

fn sources(package: &str) -> Sources {
    let mut sources = Sources::new();
    let root = format!("{}/{package}/src", env!("CARGO_MANIFEST_DIR"));
    let mut folders = vec![(root.into(), Path::new())];
    while let Some((folder, module)) = folders.pop() {
        for entry in fs::read_dir::<std::path::PathBuf>(folder).unwrap() {
            let file = entry.unwrap().path();
            let path = match file.file_stem().unwrap().to_str().unwrap() {
                "mod" | "lib" => module.clone(),
                name => child(&module, name),
            };
            if file.is_dir() {
                folders.push((file, path));
            } else if file.extension().is_some_and(|it| it == "rs") {
                sources.insert(path, fs::read_to_string(file).unwrap());
            }
        }
    }
    sources
}

#[test]
fn no_crate_has_a_cycle_of_top_level_modules() {
    let manifest = include_str!("../Cargo.toml").lines();
    let mut members = manifest.filter_map(|line| line.strip_prefix("members = "));
    let members: Vec<&str> = serde_json::from_str(members.next().unwrap()).unwrap();
    let found = ["."].into_iter().chain(members).flat_map(|package| {
        let cycles = Crate::read(&sources(package)).top_level_cycles();
        cycles.into_iter().map(move |it| format!("{package}: {it}"))
    });
    assert_eq!(Vec::from_iter(found), [""; 0]);

    // No file imports itself by this way, but a folder does.
    let planted = Crate::read(&sources("controlplane")).with("table::new", "use crate::start;");
    assert!(!planted.top_level_cycles().is_empty());
}

#[test]
fn the_data_planes_imports_point_down_and_form_no_cycle() {
    let violations = Crate::read(&sources("dataplane")).violations();
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn a_planted_import_is_found_however_it_is_written() {
    let sound = Crate::read(&sources("dataplane"));
    let up = "up: rt::buf > serve::table";
    let cycle = "cycle: auth::config > auth::access > auth::config";
    let pair = "cycle: rt::cipher > rt::socket > rt::cipher";
    for (module, code, expected) in [
        ("rt::buf", "use crate::serve::Route;", up),
        ("rt::buf", "use super::super::serve::Route as Way;", up),
        ("rt::buf", "use crate::{rt, serve::{self, Route}};", up),
        ("rt::buf", "pub(crate) use crate::serve::Route;", up),
        (
            "rt::buf",
            "fn f() { dbg!(crate::serve::Route::Health); }",
            up,
        ),
        ("rt::buf", "use crate::serve::*;", "up: rt::buf > serve"),
        (
            "rt::buf",
            "use crate::Config;",
            "up: rt::buf > node::config",
        ),
        ("auth::access", "use super::config::AuthConfig;", cycle),
        ("auth::access", "use crate::auth::{AuthConfig};", cycle),
        ("rt::cipher", "use crate::rt; fn f(_: rt::Socket) {}", pair),
        (
            "rt::cipher",
            "mod inner { use super::super::Socket; }",
            pair,
        ),
        ("stray", "", "stray is in no layer"),
    ] {
        let violations = sound.with(module, code).violations();
        // A cycle is reported from whichever of its modules is reached first.
        let words = |text: &str| BTreeSet::from_iter(text.split(' ').map(str::to_owned));
        let is_found = violations.iter().any(|it| words(it) == words(expected));
        assert!(is_found, "{code}: {violations:#?}");
    }
}
