//! Routing and drains with `?scope=all`.

use serde_json::{Value, json};

use super::Database;
use crate::support::{Node, Setup, wait_until};

const PATCH: &str = "PATCH /v1/admin/routing?scope=all";

on_both!(what_is_stored_holds_on_every_head_and_after_a_restart);

fn shown(head: &Node) -> Value {
    let all = head.read("/v1/admin/routing").json();
    json!([
        all["lb-policy"],
        all["routing.max_retries"],
        all["weights"],
        all["drained"]
    ])
}

fn what_is_stored_holds_on_every_head_and_after_a_restart(database: &mut Database) {
    let (first, [worker]) = database.head().with_workers();
    // Heads on one machine can share SQLite too.
    let setup = database.head().set("store.dir", first.dir.path().display());
    let (second, id) = (first.add_head(setup.clone(), [&worker]), &worker.id);
    let usual = shown(&first);
    let agree_on = |expected: &Value| {
        assert_eq!(&shown(&first), expected);
        wait_until("the other head has it", || shown(&second) == *expected);
    };

    first.admin(
        PATCH,
        json!({"LB_policy": "random", "routing": {"max_retries": "7"}, "weights": {id: 3}}),
    );
    first.admin(
        &format!("POST /v1/admin/peers/{id}/drain?scope=all"),
        Value::Null,
    );
    let changed = json!(["random", 7, {id: 3}, [id]]);
    agree_on(&changed);
    second.chat("m").expect(503);
    let third = first.add_head(setup, [&worker]);
    assert_eq!(shown(&third), changed);

    // A head's own change lasts until that very parameter is stored again.
    second
        .patch_routing(json!({"lb-policy": "p2c", "max_retries": 1}))
        .expect(200);
    first.admin(PATCH, json!({"max_retries": 7}));
    wait_until("it is stored again", || {
        shown(&second) == json!(["p2c", 7, {id: 3}, [id]])
    });

    first.admin(
        PATCH,
        json!({"lb-policy": null, "max_retries": null, "weights": null}),
    );
    first.admin(
        &format!("POST /v1/admin/peers/{id}/undrain?scope=all"),
        Value::Null,
    );
    agree_on(&usual);
    second.chat("m").expect(200);

    // A head may not have heard yet that a drain was taken back.
    let route = |action: &str| format!("POST /v1/admin/peers/{id}/{action}?scope=all");
    second.admin(&route("drain"), Value::Null);
    first.admin(&route("undrain"), Value::Null);
    for _ in 0..2 {
        second.admin(&route("drain"), Value::Null);
    }
    let audit = first.read("/v1/admin/audit").json();
    assert_eq!(
        [0, 1].map(|at| &audit["entries"][at]["action"]),
        ["peer.drain", "peer.undrain"]
    );

    first.admin(PATCH, json!({"drained": [id, &second.id]}));
    first.admin(PATCH, json!({"drained": [id]}));
    let head = database.restart(first);
    assert_eq!(shown(&head), json!([usual[0], usual[1], {}, [id]]));
}

#[test]
fn a_worker_and_a_relay_open_no_store_and_say_so() {
    let head = Setup::head().start();
    let worker = head.add_worker("m");
    let relay = Setup::new("relay")
        .flag("role", "relay")
        .joining(&head)
        .start();
    for node in [&worker.node, &relay] {
        for (route, body) in [
            (PATCH, json!({})),
            ("POST /v1/admin/keys", json!({"name": "a"})),
        ] {
            assert_eq!(
                node.try_admin(route, body).refusal(503),
                "this node has no store"
            );
        }
        assert!(!node.dir.path().join("store.db").exists());
    }
    assert!(head.dir.path().join("store.db").exists());
}
