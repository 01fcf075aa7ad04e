//! The links between the pages.

use std::path::Path;

use super::{Page, check_pages};

/// The names by which links reach a page's headings, as GitHub makes them.
fn anchors(page: &Page) -> impl Iterator<Item = String> {
    let lines = page.prose().flat_map(str::lines);
    lines.filter(|line| line.starts_with('#')).map(|heading| {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase();
        anchor.retain(|it| it.is_alphanumeric() || " -_".contains(it));
        anchor.replace(' ', "-")
    })
}

fn broken_links(page: &Page) -> Vec<String> {
    let resolves = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let path = match file {
            "" => page.path.clone(),
            file => page.path.with_file_name(file),
        };
        path.exists() && (anchor.is_empty() || anchors(&Page::open(path)).any(|it| it == anchor))
    };
    let links = page.prose().flat_map(|it| it.split("](").skip(1));
    let links = links.filter_map(|it| it.split(')').next());
    let broken = links.filter(|it| !it.contains("://") && !resolves(it));
    broken.map(|it| format!("{it} leads nowhere")).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let planted = Page {
        text: "[1](fleet.md#apply---watch) [2](fleet.md#fleetyaml) [3](none.md)".to_owned(),
        ..Page::open("docs/README.md")
    };
    let expected = ["fleet.md#fleetyaml leads nowhere", "none.md leads nowhere"];
    assert_eq!(broken_links(&planted), expected);
    check_pages(broken_links);
}

#[test]
fn the_index_lists_every_page_of_the_manual() {
    let index = Page::open("docs/README.md");
    let is_listed = |name: &Path| index.text.contains(&format!("]({})", name.display()));
    check_pages(|page| {
        let name = page.path.strip_prefix(index.path.parent().unwrap());
        let is_missing = page.path != index.path && name.is_ok_and(|it| !is_listed(it));
        Vec::from_iter(is_missing.then(|| "docs/README.md has no link to it".to_owned()))
    });
}
