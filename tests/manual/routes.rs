//! `routes.md`, and the operators' routes in all pages.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Page, check_pages, escaped};
use crate::observe::openapi::{document, operations};
use crate::support::{Request, Setup};

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

/// Who may call a route, in the page's words.
fn callers(operation: &Value) -> &'static str {
    let choices = operation["security"].as_array().unwrap();
    let takes = |scheme: &str| choices.iter().any(|it| it.get(scheme).is_some());
    match (takes("apiKey"), takes("adminToken"), choices.len()) {
        (true, true, _) => "Client",
        (true, false, _) => "Key holder",
        (false, true, 1) => "Admin",
        (false, true, _) => "Reader",
        (false, false, _) => "Anyone",
    }
}

#[test]
fn the_page_of_routes_is_the_openapi_document() {
    let (document, mut text) = (document(&Setup::head().start()), String::new());
    let mut operations = operations(&document);
    operations.sort_by_key(|(method, path, _)| (*path, METHODS.iter().position(|it| it == method)));
    for tag in ["clients", "operators"] {
        text += &format!("\n## Routes for {tag}\n\n");
        text += "| Path | Methods | Who may call it | What it does or gives |\n|---|---|---|---|\n";
        let tagged = Vec::from_iter(operations.iter().filter(|it| it.2["tags"][0] == tag));
        for alike in tagged.chunk_by(|a, b| a.1 == b.1 && a.2["summary"] == b.2["summary"]) {
            let (_, path, operation) = alike[0];
            let methods = Vec::from_iter(alike.iter().map(|it| &*it.0)).join(", ");
            let about = ["summary", "description"].map(|it| operation[it].as_str());
            let about = escaped(&Vec::from_iter(about.into_iter().flatten()).join(". "));
            let callers = callers(operation);
            text += &format!("| `{path}` | {methods} | {callers} | {about} |\n");
        }
    }
    Page::open("docs/routes.md").must_end_with(&text);
}

#[test]
fn each_route_admits_the_callers_that_the_page_says() {
    let anonymous = Setup::head().start();
    let guarded = Setup::head().set("security.allow_anonymous", false).start();
    for (method, path, operation) in operations(&document(&guarded)) {
        let target = path
            .replace("{id}", &guarded.id)
            .replace("{peer}", &guarded.id);
        let target = target.replace(['{', '}'], "");
        let (request, callers) = (Request::new(&method, &target), callers(operation));
        // A stream never ends, so only its head is read.
        let is_refused = guarded.begin(&request).head().status == 401;
        assert_eq!(is_refused, callers != "Anyone", "{method} {path}");
        if operation["tags"][0] == "operators" && !path.starts_with("/v1/p2p/") {
            let is_refused = anonymous.begin(&request).head().status == 401;
            assert_eq!(is_refused, callers == "Admin", "{method} {path}");
        }
        if callers == "Admin" {
            let request = Request::new(&method, &format!("/v1/p2p/{}{target}", anonymous.id));
            let refusal = anonymous.send_as_admin(&request).refusal(403);
            assert_eq!(refusal, "not allowed over the mesh", "{method} {path}");
        }
    }
}

/// Whether `named` is this route, or the beginning of it.
fn fits(route: &str, named: &str) -> bool {
    let mut segments = route.split('/');
    let mut named = named.trim_end_matches(['/', '.', '…']).split('/');
    named.all(|it| (segments.next()).is_some_and(|own| own == it || own.starts_with('{')))
}

/// Only paths below such as `/v1/admin` are checked, since any other could be an engine's.
#[test]
fn the_operators_routes_that_any_page_names_exist() {
    let document = document(&Setup::head().start());
    let mut routes = operations(&document);
    routes.retain(|it| it.2["tags"][0] == "operators" && !it.1.starts_with("/v1/p2p/"));
    let family = |path: &str| path.split('/').nth(2).map(str::to_owned);
    let families = BTreeSet::from_iter(routes.iter().filter_map(|it| family(it.1)));
    let mut count = 0;
    check_pages(|page| {
        let mut faults = Vec::new();
        for text in page.spans().chain(page.blocks()) {
            for (at, _) in text.match_indices("/v1/") {
                let path = text[at..]
                    .split(|it| " \n?\"',);]".contains(it))
                    .next()
                    .unwrap();
                let method = METHODS
                    .iter()
                    .find(|it| text[..at].trim_end().ends_with(*it));
                if !family(path).is_some_and(|it| families.contains(&it)) {
                    continue;
                }
                count += 1;
                let mut fitting = routes.iter().filter(|it| fits(it.1, path));
                if !fitting.any(|it| method.is_none_or(|method| it.0 == *method)) {
                    faults.push(format!("{} {path} is no route", method.unwrap_or(&"")));
                }
            }
        }
        faults
    });
    assert!(count > 40, "only {count} were found");
}
