//! Finding one among many: `search` in the lists, and `top` in the usage.

use serde_json::{Value, json};

use super::{Database, answer};
use crate::support::{Node, Request};

on_both!(lists_are_searched_and_paged_by_name_and_usage_gives_its_largest_rows);

/// One field of the entries of every page, two at a time.
fn listed(head: &Node, list: &str, query: &str, field: &str) -> Vec<Value> {
    let (mut found, mut after) = (Vec::new(), String::new());
    loop {
        let target = format!("/v1/admin/{list}?limit=2&{query}&after={after}");
        let page = head.read(&target).json();
        let entries = page[list.replace("audit", "entries")].as_array().unwrap();
        found.extend(entries.iter().map(|it| it[field].clone()));
        let Some(next) = page["next"].as_str() else {
            return found;
        };
        after = next.bytes().map(|it| format!("%{it:02X}")).collect();
    }
}

fn lists_are_searched_and_paged_by_name_and_usage_gives_its_largest_rows(database: &mut Database) {
    let head = database.head().start();
    head.admin("POST /v1/admin/teams", json!({"name": "Red"}));
    let names = ["lab3", "lab1", "x_y", "xzy", "lab2", "w100%"];
    let keys = names.map(|name| head.new_key(json!({"name": name, "team": "Red"})));
    head.admin("DELETE /v1/admin/keys/lab2", Value::Null);
    head.new_key(json!({"name": "lab2"}));

    let found = |query: &str| listed(&head, "keys", query, "name");
    assert_eq!(found("search=LAB"), ["lab1", "lab2", "lab2", "lab3"]);
    assert_eq!(found("search=lab&state=live&team=Red"), ["lab1", "lab3"]);
    assert_eq!(found("search=&state=revoked"), ["lab2"]);
    assert_eq!(found("search=x_"), ["x_y"]);
    assert_eq!(found("search=%25"), ["w100%"]);
    assert_eq!(found(&format!("search={}", &keys[3].id[..9])), ["xzy"]);
    assert_eq!(listed(&head, "teams", "search=red", "name"), ["Red"]);
    assert_eq!(
        listed(&head, "audit", "search=key.rev", "subject"),
        ["lab2"]
    );
    let refusal = head.try_admin("GET /v1/admin/keys?search=a&after=b", Value::Null);
    assert_eq!(refusal.refusal(400), "invalid after");

    let worker = head.add_worker("m");
    worker.engine.script(answer);
    for at in [0, 1, 1, 3, 3, 3] {
        head.send(&Request::chat("m").bearer(&keys[at].secret))
            .expect(200);
    }
    head.wait_for_usage("lab1", 2);
    head.wait_for_usage("xzy", 3);
    let largest = Vec::from_iter(head.usage("key&top=2").iter().map(|it| it["key"].clone()));
    assert_eq!(largest, ["xzy", "lab1"]);
}
