//! The routes for keys, teams, models and the audit.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::{Database, Key};
use crate::support::{Request, assert_has, column, status, wait_until};

const NONE: Value = Value::Null;

on_both!(
    a_key_is_made_changed_rotated_and_revoked_and_each_step_is_audited,
    what_is_not_valid_is_refused_by_its_field_and_changes_nothing,
    teams_and_models_refer_to_each_other_by_id_and_lists_come_in_pages,
);

fn a_key_is_made_changed_rotated_and_revoked_and_each_step_is_audited(database: &mut Database) {
    let (head, [_worker]) = database.head().with_workers();
    let terms = json!({
        "name": "Zoë's app", "models": ["m"], "rate": 500.5, "burst": 900, "concurrency": 4, "priority": -2,
        "token_budget": {"tokens": 5_000_000_000_u64, "per": "month"}, "expires_at": "2126-01-01T00:00:00Z",
    });
    let request = Request::post("/v1/admin/keys", terms.to_string()).header("X-Otela-Actor", "ana");
    let mut made = head.send_as_admin(&request).expect(200).json();
    let (key, one) = (Key::of(&made), |method: &str, key: &Key| {
        format!("{method} /v1/admin/keys/{}", key.id)
    });
    made.as_object_mut().unwrap().remove("key");
    assert_eq!(head.admin(&one("GET", &key), NONE), made);
    for (field, value) in terms.as_object().unwrap() {
        assert_eq!(&made[field], value);
    }
    let ask = |model: &str| status(&head, Request::chat(model), &key.secret);
    assert_eq!(
        [ask("m"), ask("other"), head.chat("m").status],
        [200, 403, 401]
    );
    for route in ["keys", "teams", "models", "usage", "audit"] {
        assert_eq!(
            status(
                &head,
                Request::get(&format!("/v1/admin/{route}")),
                &key.secret
            ),
            401
        );
    }

    let changed = head.admin(
        &one("PATCH", &key),
        json!({"models": ["other"], "priority": null, "name": "app"}),
    );
    assert_eq!(
        json!([changed["priority"], changed["burst"], changed["name"]]),
        json!([null, 900, "app"])
    );
    assert_eq!(ask("m"), 403);
    head.admin(&one("PATCH", &key), json!({"expires_at": 1}));
    assert!(!head.takes(&key.secret));
    head.admin(&one("PATCH", &key), json!({"expires_at": null}));

    let rotate = |overlap: Value| {
        Key::of(&head.admin(
            "POST /v1/admin/keys/app/rotate",
            json!({"overlap": overlap}),
        ))
    };
    let second = rotate(json!("1h"));
    assert!(second.id == key.id && head.takes(&key.secret) && head.takes(&second.secret));
    let third = rotate(json!(1));
    wait_until("the overlap has ended", || !head.takes(&second.secret));
    assert!(!head.takes(&key.secret) && head.takes(&third.secret));

    let head = database.restart(head);
    assert!(!head.takes(&second.secret) && head.takes(&third.secret));
    let revoked = head.admin(&one("DELETE", &key), NONE);
    assert!(revoked["revoked_at"].is_string() && !head.takes(&third.secret));
    assert_eq!(head.admin(&one("DELETE", &key), NONE), revoked);
    head.try_admin(&one("PATCH", &key), json!({"rate": 1}))
        .expect(409);
    let head = database.restart(head);
    assert!(!head.takes(&third.secret));

    let audit = head.read("/v1/admin/audit").json()["entries"].take();
    let actions = "key.revoke key.rotate key.rotate key.update key.update key.update key.create";
    assert_eq!(
        column(&audit, "action"),
        Value::from_iter(actions.split(' '))
    );
    let told = |entry: &Value| {
        json!([
            entry["actor"],
            entry["address"],
            entry["subject"],
            entry["change"]["id"]
        ])
    };
    assert_eq!(
        told(&audit[6]),
        json!(["ana", "127.0.0.1", "Zoë's app", key.id])
    );
    assert_eq!(
        told(&audit[0]),
        json!(["admin", "127.0.0.1", "app", key.id])
    );
    assert_eq!(audit[5]["change"]["models"], json!(["other"]));

    let stored = "SELECT COUNT(*) FROM records, audit WHERE body LIKE '%sk-otela-%' OR change LIKE '%sk-otela-%'";
    assert_eq!(database.sql(&head, stored), [0]);
    for file in fs::read_dir(&head.dir)
        .unwrap()
        .flat_map(|it| fs::read(it.unwrap().path()))
    {
        assert!(memchr::memmem::find(&file, &third.secret.as_bytes()[9..]).is_none());
    }
}

fn what_is_not_valid_is_refused_by_its_field_and_changes_nothing(database: &mut Database) {
    let head = database.head().start();
    head.new_key(json!({"name": "taken"}));
    let named = |field: &str, value: Value| json!({"name": "new", field: value});
    for (field, value) in [
        ("name", json!("")),
        ("name", json!("two\nlines")),
        ("name", json!("zero\0byte")),
        ("name", json!("sk-otela-pasted")),
        ("team", json!("nobody\0")),
        ("models", json!("m")),
        ("models", json!([""])),
        ("rate", json!(0)),
        ("burst", json!(5)),
        ("concurrency", json!(0)),
        ("concurency", json!(1)),
        ("token_budget", json!({"tokens": 0, "per": "day"})),
        ("token_budget", json!({"tokens": 1, "per": "week"})),
        ("priority", json!(1.5)),
        ("expires_at", json!("2027-01-31T18:00:00")),
        ("wallet", json!("0")),
    ] {
        for route in ["POST /v1/admin/keys", "PATCH /v1/admin/keys/taken"] {
            let error = head
                .try_admin(route, named(field, value.clone()))
                .refusal(400);
            assert_has(&error, &format!("invalid {field}"));
        }
    }
    for (route, body, status) in [
        ("POST /v1/admin/keys", json!({}), 400),
        ("POST /v1/admin/keys", json!({"name": "taken"}), 409),
        ("PATCH /v1/admin/keys/taken", json!({"name": null}), 400),
        ("POST /v1/admin/keys/taken/rotate", json!({}), 400),
        ("DELETE /v1/admin/keys/absent%00", NONE, 404),
        ("GET /v1/admin/keys?limit=0", NONE, 400),
        ("GET /v1/admin/keys?teem=a", NONE, 400),
        ("GET /v1/admin/audit?after=x", NONE, 400),
        ("POST /v1/admin/teams", named("expires_at", json!(1)), 400),
        ("PUT /v1/admin/models/a", json!({}), 400),
        (
            "PUT /v1/admin/models/a",
            json!({"targets": [{"model": "m", "weight": 0}]}),
            400,
        ),
        ("PUT /v1/admin/models/a", json!({"teams": ["nobody"]}), 400),
        ("GET /v1/admin/models/a", NONE, 404),
        ("GET /v1/admin/usage?group_by=colour", NONE, 400),
        ("GET /v1/admin/usage?since=2026-01-01", NONE, 400),
        (
            "GET /v1/admin/usage?from=2026-02-01&to=2026-01-01",
            NONE,
            400,
        ),
        ("GET /v1/admin/usage?key=absent", NONE, 404),
        (
            "PATCH /v1/admin/routing?scope=al",
            json!({"max_retries": 1}),
            400,
        ),
        (
            "PATCH /v1/admin/routing?scope=all",
            json!({"max_retries": 1, "nothing": 1}),
            400,
        ),
    ] {
        head.try_admin(route, body).refusal(status);
    }
    assert_eq!(database.sql(&head, "SELECT revision FROM store"), [1]);

    // Of those who want one name at once, one gets it.
    let statuses = std::thread::scope(|scope| {
        let callers = [(); 6].map(|()| {
            scope.spawn(|| {
                head.try_admin("POST /v1/admin/keys", json!({"name": "new"}))
                    .status
            })
        });
        callers.map(|it| it.join().unwrap())
    });
    assert_eq!(statuses.iter().sum::<u16>(), 200 + 5 * 409, "{statuses:?}");
}

fn teams_and_models_refer_to_each_other_by_id_and_lists_come_in_pages(database: &mut Database) {
    let head = database.head().start();
    let team = head.admin(
        "POST /v1/admin/teams",
        json!({"name": "red", "concurrency": 3, "cache_group": "lab"}),
    );
    head.try_admin("POST /v1/admin/teams", json!({"name": "red"}))
        .refusal(409);
    let members = [("a", &team["name"]), ("b", &team["id"])]
        .map(|(name, team)| head.new_key(json!({"name": name, "team": team})));
    let mut ids = BTreeSet::from_iter(members.iter().map(|key| key.id.clone()));
    ids.extend((0..3).map(|number| head.new_key(json!({"name": format!("k{number}")})).id));
    let rule = json!({"targets": [{"model": "m", "weight": 9}, {"model": "n"}], "fallbacks": ["o"], "teams": ["red"]});
    head.admin("PUT /v1/admin/models/org/chat", rule);

    head.admin(
        "PATCH /v1/admin/teams/red",
        json!({"name": "blue", "cache_group": null}),
    );
    let head = database.restart(head);
    assert_eq!(
        head.read("/v1/admin/teams").json(),
        json!({"teams": [{"id": team["id"], "name": "blue", "concurrency": 3}], "next": null})
    );
    let rule = json!({"name": "org/chat", "targets": [{"model": "m", "weight": 9}, {"model": "n", "weight": 1}], "fallbacks": ["o"], "teams": ["blue"]});
    assert_eq!(head.read("/v1/admin/models/org%2Fchat").json(), rule);
    assert_eq!(
        head.read("/v1/admin/models").json()["models"],
        json!([rule])
    );
    let listed = head.read("/v1/admin/keys?team=blue").json()["keys"].take();
    assert_eq!(
        json!([listed[1]["team"], listed[1]["team_id"], listed[2]]),
        json!(["blue", team["id"], null])
    );

    let (mut after, mut seen) = (Some(String::new()), Vec::new());
    while let Some(cursor) = after {
        let page = head
            .read(&format!("/v1/admin/keys?limit=2&after={cursor}"))
            .json();
        let keys = page["keys"].as_array().unwrap();
        assert!((1..=2).contains(&keys.len()));
        seen.extend(
            keys.iter()
                .map(|key| key["id"].as_str().unwrap().to_owned()),
        );
        after = page["next"].as_str().map(str::to_owned);
    }
    assert_eq!(seen, Vec::from_iter(ids));

    head.try_admin("DELETE /v1/admin/teams/blue", NONE)
        .refusal(409);
    head.admin("PATCH /v1/admin/keys/a", json!({"team": null}));
    head.admin("DELETE /v1/admin/keys/b", NONE);
    head.admin("DELETE /v1/admin/teams/blue", NONE);
    assert!(head.takes(&members[0].secret));
    // A new team of that name is another team.
    assert_ne!(
        head.admin("POST /v1/admin/teams", json!({"name": "blue"}))["id"],
        team["id"]
    );
    // What is read and sent back gives it nothing of the old one's.
    let mut rule = head.read("/v1/admin/models/org/chat").json();
    rule.as_object_mut().unwrap().remove("name");
    let saved = head.admin("PUT /v1/admin/models/org/chat", rule);
    assert_eq!(saved["teams"], json!([team["id"]]));
    let old = team["id"].as_str().unwrap();
    let revoked = head.read(&format!("/v1/admin/keys?team={old}")).json();
    assert_eq!(revoked["keys"][0]["team"], old);
    head.try_admin("PATCH /v1/admin/keys/a", json!({"team": old}))
        .refusal(400);
    head.try_admin("POST /v1/admin/teams", json!({"name": old}))
        .refusal(409);
    head.admin("DELETE /v1/admin/models/org/chat", NONE);
    assert_eq!(head.read("/v1/admin/models").json()["models"], json!([]));
}
