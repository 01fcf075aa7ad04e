//! The console against two heads on PostgreSQL and a relayed worker. Each action is done in the page
//! of the first head, and its effect is checked through the second.

use serde_json::{Value, json};

use super::page::{open, short};
use crate::support::browser::Browser;
use crate::support::{Node, Request, assert_has, status, wait_until};
use crate::teams::Site;

const BY_GROUP: &str = "scalability.expected_workers_by_group";

fn signed_in(head: &Node) -> Browser {
    let mut page = open(head);
    page.activate("Sign in");
    page.fill("name", "Zoë");
    page.sign_in(&head.admin_token);
    page
}

/// Reads the secret that the dialog shows, and closes it.
fn take_secret(page: &mut Browser) -> String {
    let secret = page.wait_for_text("dialog .copyable code", "sk-otela-");
    page.confirm("Close");
    let everything = page.evaluate("document.documentElement.outerHTML + location.href");
    assert!(!everything.as_str().unwrap().contains(&secret));
    secret
}

#[test]
#[ignore = "needs Chromium and PostgreSQL"]
fn an_operator_drains_and_routes_for_every_head_and_sees_why_a_request_went_where_it_did() {
    let mut site = Site::start();
    let [first, second] = &site.heads;
    let (worker, name) = (&site.worker, short(&site.worker.id));
    let has = |name: &str, value: Value| {
        wait_until(name, || {
            second.read("/v1/admin/routing").json()[name] == value
        });
    };
    let mut page = signed_in(first);
    page.wait_for_text("#mesh .relayed", "Workers");
    assert_eq!(page.texts("#mesh .direct"), [""; 0]);

    page.visit("Workers");
    page.activate(&format!("Drain {name}"));
    page.wait_for_text("dialog[role=alertdialog]", &format!("Drain {name}?"));
    page.press("Escape");
    page.wait_for("dialog", str::is_empty);
    assert_eq!(page.evaluate("document.activeElement.innerText"), "Drain");
    assert_eq!(first.read("/v1/admin/routing").json()["drained"], json!([]));
    page.press("Enter");
    page.confirm("Drain");
    has("drained", json!([worker.id]));
    wait_until("the other head gives it nothing", || {
        second.models().is_empty()
    });
    page.activate(&format!("Undrain {name}"));
    page.confirm("Undrain");
    wait_until("it serves again", || second.chat("m").status == 200);

    page.activate(name);
    page.activate("Set weight");
    page.fill("weight", "3");
    page.confirm("Save");
    has("weights", json!({&worker.id: 3}));
    page.activate("Probe");
    page.activate("Run");
    page.wait_for_text("dialog", "in the median");
    page.confirm("Close");

    page.visit("Routing");
    page.activate("Change Choosing a worker");
    page.choose("lb-policy", "max-flow");
    page.confirm("Apply");
    has("lb-policy", json!("max-flow"));
    page.wait_for_text("#flow", "The plan of max-flow");
    page.activate("Change The queue");
    page.fill("routing.queue_timeout", "soon");
    page.activate("Apply");
    page.wait_for_text("dialog [role=alert]", "Invalid routing.queue_timeout: ");
    page.fill("routing.queue_timeout", "45s");
    page.confirm("Apply");
    has("routing.queue_timeout", json!("45s"));

    let on_each =
        |name: &str| [first, second].map(|it| it.read("/v1/admin/routing").json()[name].take());
    page.wait_for_text("#parameters", "45s");
    page.activate("Change The queue");
    page.fill("routing.queue_timeout", "50s");
    page.choose("scope", "node");
    page.confirm("Apply");
    page.visit("Workers");
    page.activate(&format!("Drain {name}"));
    page.choose("scope", "node");
    page.confirm("Drain");
    page.visit("Routing");
    page.activate("Change Admission control");
    page.fill(BY_GROUP, "model=m");
    page.activate("Apply");
    page.wait_for_text("dialog [role=alert]", "a group and a number");
    page.fill(BY_GROUP, "model=m 2\nmodel=org/a b 4");
    page.confirm("Apply");
    has(BY_GROUP, json!({"model=m": 2, "model=org/a b": 4}));
    // The other head has this later change, so it would have had those two.
    assert_eq!(on_each("routing.queue_timeout"), ["50s", "45s"]);
    assert_eq!(on_each("drained"), [json!([worker.id]), json!([])]);
    page.activate(&format!("Undrain {name}"));
    page.choose("scope", "node");
    page.confirm("Undrain");
    page.wait_for_text("#parameters", "model=m 2\nmodel=org/a b 4");
    page.activate("Change Admission control");
    page.fill(BY_GROUP, "model=m 1");
    page.confirm("Apply");
    has(BY_GROUP, json!({"model=m": 1}));

    page.visit("Models");
    page.activate("New alias or private model");
    page.fill("name", "team/chat");
    page.fill("target-0", "m");
    page.confirm("Save");
    wait_until("the alias is served", || {
        second.chat("team/chat").status == 200
    });
    page.activate("Declare models");
    page.fill("models", "cold");
    page.confirm("Declare");
    wait_until("it is listed", || {
        second.models().contains(&"cold".to_owned())
    });

    let reply = first.chat("team/chat").expect(200);
    let id = reply.header("x-otela-request-id").unwrap();
    page.visit("Requests");
    page.search(id);
    page.wait_for("#requests td:first-child code", |ids| ids == id);
    page.evaluate("document.querySelector('#requests td a').focus()");
    page.press("Enter");
    let story = page.wait_for_text("#story", &format!("{name} answered it"));
    assert_has(&story, "the alias team/chat, which led to m");
    assert_has(&story, "The policy max-flow");
    page.visit("Requests");
    page.activate("Dry run");
    page.fill("model", "team/chat");
    page.fill("headers", "X-Otela-Trust: 2");
    page.activate("Explain");
    page.wait_for_text(
        "#explanation",
        &format!("{name}: its trust level is 0, below 2"),
    );

    page.visit("Models");
    page.activate("Edit team/chat");
    let theirs = json!({"targets": [{"model": "m", "weight": 2}]});
    second.admin("PUT /v1/admin/models/team/chat", theirs);
    page.activate("Save");
    page.wait_for_text("dialog [role=alert]", "has been changed meanwhile");
    page.confirm("Cancel");
    page.activate("Delete team/chat");
    page.confirm("Delete");
    wait_until("the alias is gone", || {
        second.chat("team/chat").status != 200
    });

    page.visit("This node");
    page.activate("Edit labels");
    page.fill("labels", "name=head-1");
    page.confirm("Save");
    wait_until("it is named", || {
        second.record(first)["labels"]["name"] == "head-1"
    });
    page.choose("route", "GET /v1/demand");
    page.wait_for_text("#any-route", "Running, queued and refused");
    page.activate("Call");
    page.wait_for_text("#any-route pre", r#""identity_group": "model=m""#);

    site.database.stop();
    page.visit("Workers");
    page.activate(&format!("Drain {name}"));
    page.activate("Drain");
    page.wait_for_text("dialog [role=alert]", "(503)");
    page.confirm("Cancel");
    page.visit("Overview");
    page.wait_for_text("#attention", "The store is out of reach");

    page.visit("This node");
    page.activate("Leave the mesh");
    page.confirm("Leave");
    wait_until("it has left", || {
        site.heads[1].record(&site.heads[0]).is_null()
    });
    page.finish();
}

#[test]
#[ignore = "needs Chromium and PostgreSQL"]
fn an_operator_manages_teams_and_keys_and_reads_their_usage_and_the_audit() {
    let site = Site::start();
    let [first, second] = &site.heads;
    let answers = |secret: &str, expected: u16| {
        wait_until("the other head agrees", || {
            status(second, Request::get("/v1/usage"), secret) == expected
        });
    };
    let mut page = signed_in(first);
    page.visit("Teams");
    page.activate("New team");
    page.fill("name", "red");
    page.fill("tokens", "1,500,000");
    page.confirm("Create");
    page.activate("Edit red");
    page.fill("concurrency", "8");
    page.confirm("Save");
    let team = second.admin("GET /v1/admin/teams/red", Value::Null);
    let budget = json!({"tokens": 1_500_000, "per": "month"});
    assert_eq!(
        json!([team["token_budget"], team["concurrency"]]),
        json!([budget, 8])
    );

    page.visit("Keys");
    page.activate("New key");
    page.fill("name", "ana");
    page.fill("team", "blue");
    page.fill("rate", "500");
    page.activate("Create");
    page.wait_for_text("dialog [role=alert]", "Invalid team");
    page.fill("team", "red");
    page.activate("Create");
    let secret = take_secret(&mut page);
    answers(&secret, 200);
    for _ in 0..3 {
        assert_eq!(status(second, Request::chat("m"), &secret), 200);
    }
    page.search(&secret);
    page.wait_for_text(".search", "That is a secret");

    page.activate("Edit ana");
    page.fill("rate", "");
    page.fill("models", "other");
    page.confirm("Save");
    wait_until("m is kept from it", || {
        let own = second
            .send(&Request::get("/v1/usage").bearer(&secret))
            .json();
        json!([own["models"], own["limits"]["rate"]]) == json!([["other"], null])
    });
    page.visit("Models");
    page.activate("New alias or private model");
    page.fill("name", "m");
    page.fill("teams", "red");
    page.confirm("Save");
    let rule = second.admin("GET /v1/admin/models/m", Value::Null);
    assert_eq!(
        json!([rule["teams"], rule["targets"]]),
        json!([["red"], []])
    );

    page.visit("Keys");
    page.activate("Rotate ana");
    page.choose("overlap", "0s");
    page.activate("Rotate");
    let rotated = take_secret(&mut page);
    answers(&rotated, 200);
    answers(&secret, 401);

    second.wait_for_usage("ana", 3);
    page.visit("Usage");
    page.wait_for_text("#usage tbody", "red\t3\t90\t30\t210");
    page.activate("red");
    page.wait_for_text("#usage tbody", "ana\t3");
    page.evaluate("document.querySelector('figure').focus()");
    let today = page.wait_for_text("figcaption", "Completion");
    page.press("ArrowLeft");
    page.wait_for("figcaption", |shown| shown != today);
    page.activate("Download CSV");
    page.confirm("Download");
    let said = page.evaluate("document.getElementById('toast').textContent");
    let file = said.as_str().unwrap().trim_start_matches("Downloaded ");
    let csv = second
        .read("/v1/admin/usage?group_by=key&format=csv")
        .text();
    assert_eq!(page.downloaded(file.trim_end_matches('.')), csv);

    page.visit("Teams");
    page.activate("Delete red");
    page.activate("Delete");
    page.wait_for_text("dialog [role=alert]", "This team has keys, such as \"ana\"");
    page.confirm("Cancel");
    page.visit("Keys");
    page.activate("Revoke ana");
    page.wait_for("dialog :focus", |focused| focused == "Cancel");
    page.press("Tab");
    page.press("Enter");
    answers(&rotated, 401);
    page.wait_for("dialog", str::is_empty);
    page.visit("Teams");
    page.activate("Delete red");
    page.confirm("Delete");
    second
        .try_admin("GET /v1/admin/teams/red", Value::Null)
        .expect(404);

    // Its private model does not pass to a new team of its name.
    second.admin("POST /v1/admin/teams", json!({"name": "red"}));
    let newcomer = second.new_key(json!({"name": "ben", "team": "red"}));
    site.wait_for_key(&newcomer);
    page.visit("Models");
    page.activate("Edit m");
    page.confirm("Save");
    let rule = second.admin("GET /v1/admin/models/m", Value::Null);
    assert_eq!(rule["teams"], json!([team["id"]]));
    let listed = first.send(&Request::get("/v1/models").bearer(&newcomer.secret));
    assert_eq!(listed.json()["data"], json!([]));

    page.visit("Audit log");
    page.search("revoke");
    let rows = page.wait_for("#audit tbody", |rows| {
        rows.contains("key.revoke") && !rows.contains("create")
    });
    assert_has(&rows, "Zoë (console)");
    page.finish();
}

#[test]
#[ignore = "needs Chromium and PostgreSQL"]
fn a_stranger_sees_nothing_and_a_keys_holder_only_its_own() {
    let site = Site::start();
    let [first, second] = &site.heads;
    second.admin("POST /v1/admin/teams", json!({"name": "blue"}));
    let other = second.new_key(json!({"name": "somebody-else", "team": "blue"}));
    site.wait_for_key(&other);
    let mut page = open(first);
    page.fill("secret", "wröng→");
    page.press("Enter");
    page.wait_for_text("#sign-in [role=alert]", "only ASCII");
    page.fill("secret", "sk-otela-wrong");
    page.press("Enter");
    page.wait_for_text("#sign-in [role=alert]", "did not accept");
    assert_eq!(page.texts("nav, #pulse"), [""; 0]);

    let alias = json!({"targets": [{"model": "m"}]});
    second.admin("PUT /v1/admin/models/chat", alias.clone());
    second.admin("PUT /v1/admin/models/not-listed", alias);
    second.admin(
        "PUT /v1/admin/models/blues-own",
        json!({"targets": [{"model": "m"}], "teams": ["blue"]}),
    );
    let budget = json!({"tokens": 100_000, "per": "month"});
    let terms = json!({"name": "ana", "models": ["chat", "blues-own"], "token_budget": budget, "concurrency": 4});
    let key = second.new_key(terms);
    site.wait_for_key(&key);
    assert_eq!(
        status(first, Request::chat("blues-own"), &other.secret),
        200
    );

    page.evaluate("location.hash = '#/keys'");
    page.sign_in(&key.secret);
    page.wait_for_text("#limits", "100,000 of 100,000 left this month");
    page.wait_for("#models li", |models| models == "chat");
    page.activate("Send");
    page.wait_for_text("#outcome", "Done");
    assert_eq!(page.texts("#answer"), ["Hi"]);
    second.wait_for_usage("ana", 1);
    page.wait_for_text("#usage tbody", "m\t1\t30\t70");
    page.screenshot("account");
    let everything = page.evaluate("document.body.innerText").to_string();
    for hidden in [
        "somebody-else",
        "blue",
        "not-listed",
        "Workers",
        short(&site.worker.id),
    ] {
        assert!(!everything.contains(hidden), "{hidden} is in {everything}");
    }

    second.admin("DELETE /v1/admin/keys/ana", Value::Null);
    page.wait_for_text("#sign-in", "That key is no longer valid");
    page.finish();
}
