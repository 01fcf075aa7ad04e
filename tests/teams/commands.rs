//! The commands, on a store whose head is stopped, on one whose head runs, and on a remote head.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Database, answer};
use crate::support::{
    ADMIN_TOKEN, Authority, Engine, Process, Request, Setup, assert_has, create_key_in, key_in,
    otela_in, status, wait_until,
};

on_both!(they_work_on_the_store_itself_before_a_head_starts_and_while_it_runs);

#[track_caller]
fn run(folder: &Path, line: &str) -> String {
    Process::run(
        otela_in(folder, line)
            .env("USER", "ana")
            .env_remove("SUDO_USER"),
    )
}

fn they_work_on_the_store_itself_before_a_head_starts_and_while_it_runs(database: &mut Database) {
    let home = TempDir::new().unwrap();
    let folder = &home.path().to_owned();
    if let Database::Postgres(server) = database {
        fs::write(
            folder.join("cfg.yaml"),
            format!("store.url: {}", server.url()),
        )
        .unwrap();
    }
    let plain = create_key_in(folder, "plain --rate 2");
    run(
        folder,
        "teams create --name red --token-budget 2_000_000/day --priority -1",
    );
    let member = create_key_in(folder, "member --team red --model m,chat --expires-at 90d");
    run(
        folder,
        "models set chat --target m=9 --target n --fallback o --team red",
    );
    let updated = run(folder, "keys update plain --clear rate --concurrency 3");
    assert_eq!(
        updated.contains("Only the store has changed"),
        matches!(database, Database::Sqlite)
    );
    assert_has(
        &run(folder, "teams list"),
        "red   2000000 tokens each day; priority -1\n",
    );
    assert_has(
        &run(folder, "models list"),
        "chat  m=9, n=1  o          red\n",
    );
    let listed = run(folder, "keys list");
    assert_has(&listed, "Z  3 at once\n");
    assert_has(&listed, "team red; models m, chat; until 2");

    let head = database.head().start_in(home);
    let worker = head.add_worker("m");
    worker.engine.script(answer);
    assert_eq!(status(&head, Request::chat("m"), &member), 200);
    head.wait_for_usage("member", 1);
    let table = run(folder, "usage --group-by team,model");
    assert_eq!(
        Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace()),
        ["red", "m", "1", "0", "30", "10", "70"]
    );

    let rotated = run(folder, &format!("keys rotate {member} --overlap 0s"));
    wait_until("the head has it", || {
        head.takes(key_in(&rotated)) && !head.takes(&member)
    });
    let by_api = head.new_key(json!({"name": "by-api"}));
    let mut again = otela_in(folder, "keys create --name by-api");
    assert_has(&Process::fail(&mut again), "already");
    for (name, key) in [("plain", &plain), ("by-api", &by_api.secret)] {
        assert_eq!(
            run(folder, &format!("keys revoke {key}")),
            format!("Revoked {name}\n")
        );
        wait_until("it is refused", || !head.takes(key));
    }
    let keys: Value = serde_json::from_str(&run(folder, "keys list --json")).unwrap();
    assert_eq!(
        keys.as_array()
            .unwrap()
            .iter()
            .filter(|key| key["revoked"].is_string())
            .count(),
        2
    );
    let audit: Value = serde_json::from_str(&run(folder, "audit --limit 1 --json")).unwrap();
    assert_eq!(
        json!([
            audit[0]["actor"],
            audit[0]["address"],
            audit[0]["subject"],
            audit[1]
        ]),
        json!(["ana", null, "by-api", null])
    );
}

#[test]
fn they_reach_a_remote_head_over_https_and_leave_no_file() {
    let (authority, desk) = (Authority::new(), TempDir::new().unwrap());
    let (head, [worker]) = authority.securing(Setup::head()).with_workers();
    let command = |line: &str| {
        let mut command = otela_in(
            desk.path(),
            &format!("{line} --url https://{}/v1", head.addr),
        );
        command
            .env("SSL_CERT_FILE", authority.root())
            .env("NO_PROXY", "*")
            .env("no_proxy", "*");
        command
    };
    let run = |line: &str| Process::run(command(line).env("OF_SECURITY_ADMIN_TOKEN", ADMIN_TOKEN));
    assert_has(&Process::fail(&mut command("keys list")), "admin token");
    run("teams create --name red");
    let made = run("keys create --name app --team red");
    assert!(head.takes(key_in(&made)));
    run("teams update red --concurrency 2");
    run("models set org/chat --target m");
    assert_has(&run("models show org/chat"), "\"org/chat\"");
    assert!(run("usage --csv").starts_with("key,key_id,requests,"));
    let own = Process::run(command("usage --own").env("OTELA_API_KEY", key_in(&made)));
    assert_eq!(
        serde_json::from_str::<Value>(&own).unwrap()["team_limits"]["concurrency"],
        2
    );
    run("admin routing max_retries=7 --all");
    run(&format!("admin drain {} --all --wait", worker.id));
    run("keys revoke app");
    run("teams delete red");
    let audit = run("audit");
    for action in ["routing.update", "peer.drain", "key.revoke", "team.delete"] {
        assert_has(&audit, &format!("127.0.0.1  {action}"));
    }

    let mut here = otela_in(desk.path(), "usage");
    assert_has(&Process::fail(&mut here), "there is no store here");
    assert_eq!(fs::read_dir(&desk).unwrap().count(), 0);
}

#[test]
fn a_key_with_terms_of_a_later_release_is_shown_and_a_list_says_what_to_do() {
    let (head, desk) = (Engine::new("unused"), TempDir::new().unwrap());
    let budget = json!({"tokens": 1, "per": "fortnight"});
    let key = json!({"id": "a", "name": "app", "key": "sk-new", "created_at": "2027-01-01T00:00:00Z", "token_budget": budget});
    head.script(move |call| match call.second_word() {
        "/v1/admin/keys" => call.reply(200, &key.to_string()),
        _ => call.reply(200, &json!({"keys": [key]}).to_string()),
    });
    let command = |line: &str| {
        let mut command = otela_in(desk.path(), &format!("keys {line} --port {}", head.port));
        command.env("OF_SECURITY_ADMIN_TOKEN", ADMIN_TOKEN);
        command
    };
    assert_has(&Process::run(&mut command("create --name app")), "sk-new");
    assert_has(&Process::fail(&mut command("list")), "add --json");
    assert_has(&Process::run(&mut command("list --json")), "fortnight");
}
