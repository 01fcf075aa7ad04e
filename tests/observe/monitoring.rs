//! What `deploy/monitoring` ships, against a real head's page and Prometheus's own checker.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::aggregation::{gathering, page_with, shows, wait_for_running};
use super::metrics::exercise;
use crate::install::files::{path, read};
use crate::support::{Process, Setup, installed, wait_until};

const MANUAL: &str = include_str!("../../docs/operations.md");

/// The page of a head on which a bit of everything has happened.
pub(crate) fn busy_page() -> String {
    let head = gathering(Setup::head()).start();
    let _worker = exercise(&head);
    wait_until("the worker is scraped and measured", || {
        let names = [
            "otela_scraper_duration_seconds_count",
            "otela_peer_rtt_seconds",
        ];
        names.iter().all(|name| head.metric(name, &[]) > 0.0)
    });
    head.get("/metrics").text()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
}

fn is_metric(word: &&str) -> bool {
    word.starts_with("otela_") || word.starts_with("process_")
}

/// The label names of each series name.
pub(crate) fn labels_by_name(page: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for line in page.lines().filter(|it| !it.starts_with('#')) {
        // What follows the last label's name is its value and the sample's.
        let before_values = line.rsplit("=\"").skip(1);
        let names = before_values.filter_map(|it| words(it).last());
        found
            .entry(words(line).next().unwrap())
            .or_default()
            .extend(names);
    }
    found
}

fn queries(dashboard: &Value) -> Vec<&str> {
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|it| it["targets"].as_array()).flatten();
    targets.map(|it| it["expr"].as_str().unwrap()).collect()
}

/// What a query groups by, and matches on.
fn labels_in(query: &str) -> Vec<&str> {
    let groups = query
        .split(" by (")
        .skip(1)
        .flat_map(|it| words(it.split(')').next().unwrap()));
    let matchers = query
        .split('{')
        .skip(1)
        .flat_map(|it| it.split('}').next().unwrap().split(','));
    let labels = groups.chain(matchers.filter_map(|it| words(it).next()));
    labels
        .filter(|it| !["", "instance", "job"].contains(it))
        .collect()
}

#[test]
fn every_metric_in_the_dashboard_and_the_alerts_exists_and_is_in_the_manual() {
    let (page, dashboard) = (busy_page(), read("monitoring/grafana.json"));
    let exported = labels_by_name(&page);
    let everything = dashboard.clone() + &read("monitoring/alerts.yml");
    let named = BTreeSet::from_iter(words(&everything).filter(is_metric));
    assert!(named.len() > 20, "{named:?}");
    for name in named {
        assert!(exported.contains_key(name), "{name} is not in {page}");
    }
    for query in queries(&serde_json::from_str(&dashboard).unwrap()) {
        for label in labels_in(query) {
            let mut names = words(query).filter(is_metric);
            assert!(
                names.all(|it| exported[it].contains(label)),
                "no {label} in {query}"
            );
        }
    }
    for family in page.lines().filter_map(|it| it.strip_prefix("# TYPE ")) {
        let name = words(family).next().unwrap();
        let is_described = name.starts_with("otela_node_") || words(MANUAL).any(|it| it == name);
        assert!(is_described, "docs/operations.md lacks {name}");
    }
}

fn check_metrics(page: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, page).unwrap();
    let mut promtool = Command::new(installed("promtool"));
    promtool
        .args(["check", "metrics"])
        .stdin(File::open(&file).unwrap());
    promtool.output().unwrap()
}

#[test]
#[ignore = "needs .ci/install/observe"]
fn promtool_finds_nothing_in_a_heads_metrics() {
    let checked = check_metrics(&busy_page());
    assert!(checked.status.success(), "{checked:?}");
}

#[test]
#[ignore = "needs .ci/install/observe"]
fn promtool_reads_a_page_that_a_worker_has_tried_to_spoil() {
    let (head, [good, bad]) = gathering(Setup::head()).with_workers();
    let forged = format!(
        "# TYPE vllm:num_requests_running counter\n\
         vllm:num_requests_running{{peer_id=\"{id}\"}} 100\n\
         vllm:num_requests_running{{peer_id=\"{id}\"}} 200\n\
         # HELP vllm:wait_seconds_sum \\q\n# TYPE vllm:wait_seconds_sum gauge\n\
         vllm:wait_seconds_sum{{note=\"\0\"}} 1 99\nvllm:wait_seconds_bucket{{le=\"soon\"}} 1\n\
         otela_ready 0\n<html>\n# EOF\nunfinished{{a=\"",
        id = good.id
    );
    assert_eq!(check_metrics(&forged).status.code(), Some(1));
    shows(&good.engine, page_with(3));
    shows(&bad.engine, forged);
    wait_for_running(&head, &bad, 100);
    let honest = format!(",peer_id=\"{}\",service=\"llm\"}} 3.0", good.id);
    wait_until("both are on the page", || {
        head.get("/metrics").text().contains(&honest)
    });
    head.wait_until_ready();
    assert_eq!(head.metric("otela_ready", &[]), 1.0);

    // Its lint dislikes the colon in the names that engines choose, and that alone.
    let checked = check_metrics(&head.get("/metrics").text());
    let remarks = String::from_utf8(checked.stderr).unwrap();
    let is_about_a_colon = |it: &str| it.ends_with("metric names should not contain ':'");
    assert!(remarks.lines().all(is_about_a_colon), "{remarks}");
    assert_eq!(checked.status.code(), Some(3));
}

#[test]
#[ignore = "needs .ci/install/observe"]
fn promtool_accepts_the_alerts_and_the_dashboards_queries_and_each_alert_fires() {
    let (dir, dashboard) = (TempDir::new().unwrap(), read("monitoring/grafana.json"));
    let dashboard = serde_json::from_str(&dashboard).unwrap();
    let rules = queries(&dashboard).into_iter().enumerate().map(|(number, query)| {
        json!({"record": format!("query_{number}"), "expr": query.replace("$__rate_interval", "1m")})
    });
    let groups = json!({"groups": [{"name": "dashboard", "rules": Value::from_iter(rules)}]});
    let file = dir.path().join("queries.yml");
    fs::write(&file, groups.to_string()).unwrap();
    for args in [
        ["check", "rules", file.to_str().unwrap()],
        ["check", "rules", "alerts.yml"],
        ["test", "rules", "alerts.test.yml"],
    ] {
        Process::run(
            Command::new(installed("promtool"))
                .current_dir(path("monitoring"))
                .args(args),
        );
    }
    let (alerts, tests) = (
        read("monitoring/alerts.yml"),
        read("monitoring/alerts.test.yml"),
    );
    for alert in words(&alerts).filter(|it| it.starts_with("Otela")) {
        assert!(tests.contains(alert) && MANUAL.contains(alert), "{alert}");
    }
}
