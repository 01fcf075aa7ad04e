//! The file of keys that a store takes in, its schema's version, backups, and the move to PostgreSQL.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Database, answer, assert_answers};
use crate::promises::home_with;
use crate::support::{
    Node, Postgres, Process, Request, Setup, assert_has, create_key_in, lose_keys, otela_in,
    status, wait_until,
};

const FREE: &str = "sk-otela-throwaway-free";
const LIMITED: &str = "sk-otela-throwaway-limited";

on_both!(
    the_keys_of_a_file_move_into_the_store_and_no_file_undoes_a_revocation,
    one_change_among_many_keys_reads_one_record,
    a_newer_schema_is_refused_and_left_as_it_is,
    a_backup_of_a_running_head_restores_everything,
);

fn edit_keys(head: &Node, edit: impl FnOnce(&mut Vec<Value>)) {
    let (path, new) = (
        head.dir.path().join("api-keys.json"),
        head.dir.path().join("new"),
    );
    let mut file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(file["keys"].as_array_mut().unwrap());
    fs::write(&new, file.to_string()).unwrap();
    fs::rename(new, path).unwrap();
}

fn the_keys_of_a_file_move_into_the_store_and_no_file_undoes_a_revocation(database: &mut Database) {
    let head = database.head().start_in(home_with(&["api-keys.json"]));
    let expected = json!({
        "id": "00000000000000a1", "name": "limited", "created_at": "2026-12-25T08:00:00Z", "models": ["m"],
        "rate": 0.001, "burst": 3, "concurrency": 8, "wallet": "AiYdCZ4iYuEUUiDg6aqeqq4V6GhLRKSSf8EAhGDiPxvL",
    });
    let keys = head.read("/v1/admin/keys").json()["keys"].take();
    assert_eq!(
        [&keys[0], &keys[2]["revoked_at"]],
        [&expected, &json!("2026-12-25T09:00:00Z")]
    );
    assert!(head.takes(FREE) && !head.takes("sk-otela-throwaway-revoked"));

    head.admin("DELETE /v1/admin/keys/limited", Value::Null);
    edit_keys(&head, |keys| {
        keys[0]["rate"] = json!(5);
        keys[2].as_object_mut().unwrap().remove("revoked");
    });
    let file = head.dir.path().join("api-keys.json");
    let added = create_key_in(head.dir.path(), &format!("added --file {}", file.display()));
    wait_until("the store has taken it in", || head.takes(&added));
    assert!(!head.takes(LIMITED) && !head.takes("sk-otela-throwaway-revoked"));
    edit_keys(&head, |keys| {
        keys[3]["revoked"] = json!("2026-12-26T09:00:00Z")
    });
    wait_until("the file has revoked it", || !head.takes(&added));

    let head = database.restart(head);
    assert!(head.takes(FREE) && !head.takes(LIMITED));
    fs::remove_file(file).unwrap();
    let head = database.restart(head);
    let newest = create_key_in(head.dir.path(), "newest");
    wait_until("it works", || head.takes(&newest));
    assert!(head.takes(FREE) && !head.takes(&added));
}

#[test]
fn an_open_head_is_closed_by_its_first_stored_key_even_if_the_store_is_then_lost() {
    let mut head = Setup::head().start();
    head.get("/v1/models").expect(200);
    head.new_key(json!({"name": "app"}));
    head.get("/v1/models").expect(401);
    wait_until("that is noted", || {
        head.dir.path().join("api-keys.json.used").exists()
    });
    head.process.kill();
    lose_keys(head.dir.path());
    Setup::head()
        .start_in(head.dir)
        .get("/v1/models")
        .expect(401);
}

#[test]
fn with_sqlite_a_key_follows_its_entry_until_it_is_rotated() {
    let head = Setup::head().start_in(home_with(&["api-keys.json"]));
    head.admin("PATCH /v1/admin/keys/free", json!({"priority": 3}));
    let mut entry = Value::Null;
    edit_keys(&head, |keys| entry = keys.remove(1));
    wait_until("it is refused", || !head.takes(FREE));
    entry["concurrency"] = json!(2);
    edit_keys(&head, |keys| keys.push(entry));
    wait_until("it is back", || head.takes(FREE));
    let key = head.read("/v1/admin/keys/free").json();
    assert_eq!(json!([key["concurrency"], key["priority"]]), json!([2, 3]));

    head.admin("POST /v1/admin/keys/free/rotate", json!({"overlap": 0}));
    edit_keys(&head, |keys| {
        keys.iter_mut()
            .for_each(|key| key["concurrency"] = json!(9))
    });
    wait_until("the file is read", || {
        head.read("/v1/admin/keys/limited").json()["concurrency"] == 9
    });
    assert!(!head.takes(FREE));
    edit_keys(&head, |keys| {
        (keys[0]["concurrency"], keys[2]["id"]) = (json!(7), json!("another"));
    });
    wait_until("the file is read again", || {
        head.read("/v1/admin/keys/limited").json()["concurrency"] == 7
    });
    assert!(!head.takes(FREE));
}

#[test]
fn a_command_that_finds_the_file_empty_or_gone_ends_no_key_and_the_file_is_followed_again() {
    let head = Setup::head().start_in(home_with(&["api-keys.json"]));
    let [file, away] = ["api-keys.json", "away"].map(|name| head.dir.path().join(name));
    let list = || Process::run(&mut otela_in(head.dir.path(), "keys list"));
    let before = list();
    fs::copy(&file, &away).unwrap();
    fs::write(&file, "").unwrap();
    assert_eq!(list(), before);
    fs::remove_file(&file).unwrap();
    assert_eq!(list(), before);
    assert!(head.takes(FREE));
    fs::rename(away, file).unwrap();
    edit_keys(&head, |keys| drop(keys.remove(1)));
    wait_until("its entry is gone", || !head.takes(FREE));
}

#[test]
fn a_backup_that_has_only_usage_is_restored_once() {
    let (head, home) = (Setup::head().start(), TempDir::new().unwrap());
    let file = home.path().join("backup.db");
    Process::run(otela_in(head.dir.path(), "store backup").arg(&file));
    let restore = || Process::spawn("restore", otela_in(home.path(), "store restore").arg(&file));
    assert!(restore().wait().success());
    assert_has(&restore().failure(), "not empty");
}

#[test]
fn a_head_that_waits_for_its_store_can_be_stopped() {
    let home = TempDir::new().unwrap();
    let lock = home.path().join("store.db.lock");
    let turn = fs::File::create(&lock).unwrap();
    turn.lock().unwrap();
    let mut head = Setup::head().spawn(home.path());
    wait_until("it waits", || {
        let open = fs::read_dir(format!("/proc/{}/fd", head.pid())).unwrap();
        // Until it runs its own program, it has this test's files.
        !head.log().is_empty()
            && open
                .flatten()
                .any(|it| fs::read_link(it.path()).is_ok_and(|it| it.ends_with("store.db.lock")))
    });
    head.terminate();
    assert!(head.wait().success());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_head_that_comes_second_does_not_drop_its_revocations() {
    let mut head = Setup::head().start_in(home_with(&["api-keys.json"]));
    head.admin("DELETE /v1/admin/keys/free", Value::Null);
    head.process.kill();
    let server = Postgres::start();
    let setup = server.serving(Setup::head());
    let _first = setup.start_in(home_with(&["api-keys.json"]));
    assert_has(
        &setup.spawn(head.dir.path()).failure(),
        "each have records of their own",
    );
    fs::remove_file(head.dir.path().join("cfg.yaml")).unwrap();
    assert!(!Setup::head().start_in(head.dir).takes(FREE));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_was_made_anew_revives_no_key_and_can_be_restored_under_a_running_head() {
    let server = Postgres::start();
    let setup = server.serving(Setup::head());
    let mut head = setup.start_in(home_with(&["api-keys.json"]));
    let key = head.new_key(json!({"name": "app"}));
    head.admin("DELETE /v1/admin/keys/free", Value::Null);
    let backup = head.dir.path().join("backup.db");
    Process::run(otela_in(head.dir.path(), "store backup").arg(&backup));
    let mut running = setup.start();

    head.process.kill();
    server.sql("ALTER SCHEMA public RENAME TO former; CREATE SCHEMA public");
    let head = setup.start_in(head.dir);
    let words = "is not the store that this head has used";
    running.process.wait_for_log(words);
    for head in [&head, &running] {
        assert_has(
            &head
                .try_admin("POST /v1/admin/teams", json!({"name": "red"}))
                .refusal(503),
            words,
        );
        assert!(head.takes(&key.secret) && !head.takes(FREE));
    }
    let mut command = otela_in(head.dir.path(), "teams create --name red");
    assert_has(&Process::fail(&mut command), "store-copy.db");

    Process::run(otela_in(head.dir.path(), "store restore").arg(&backup));
    head.admin("DELETE /v1/admin/keys/app", Value::Null);
    wait_until("both follow it again", || !running.takes(&key.secret));
    assert!(!head.takes(FREE));
}

fn one_change_among_many_keys_reads_one_record(database: &mut Database) {
    let home = TempDir::new().unwrap();
    let entry = |number| json!({"id": format!("{number}"), "name": format!("k{number}"), "sha256": format!("{number:064}"), "created": ""});
    let file = json!({"version": 1, "keys": Vec::from_iter((0..1000).map(entry))});
    fs::write(home.path().join("api-keys.json"), file.to_string()).unwrap();
    let mut head = database.head().flag("loglevel", "debug").start_in(home);
    head.admin("PATCH /v1/admin/keys/k500", json!({"rate": 1}));
    assert_eq!(
        head.process.wait_for_log("Records read from the store: "),
        "1"
    );
    assert_eq!(
        head.process
            .log()
            .matches("API keys in use: 1000, ")
            .count(),
        1
    );
}

fn a_newer_schema_is_refused_and_left_as_it_is(database: &mut Database) {
    let mut head = database.head().start();
    let key = head.new_key(json!({"name": "app"}));
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
        SELECT 99, 'later', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    database.sql(&head, later);
    let words = "schema is version 99, and this release reads up to 1";
    assert_has(
        &head
            .try_admin("POST /v1/admin/keys", json!({"name": "new"}))
            .refusal(503),
        words,
    );
    assert!(head.takes(&key.secret));

    head.process.kill();
    let state = "SELECT revision FROM store UNION ALL SELECT COUNT(*) FROM runs UNION ALL SELECT COUNT(*) FROM _sqlx_migrations";
    let before = (
        database.sql(&head, state),
        fs::read(head.dir.path().join("store.db")).ok(),
    );
    assert_has(&database.head().spawn(head.dir.path()).failure(), words);
    let mut command = otela_in(head.dir.path(), "teams create --name red");
    assert_has(&Process::fail(&mut command), words);
    assert!(
        (
            database.sql(&head, state),
            fs::read(head.dir.path().join("store.db")).ok()
        ) == before
    );
}

/// Gives a head a team with a budget, a key that has used 100 tokens, an alias and routing. Returns the key.
fn furnish(head: &Node) -> String {
    let worker = head.add_worker("m");
    worker.engine.script(answer);
    head.admin(
        "POST /v1/admin/teams",
        json!({"name": "red", "token_budget": {"tokens": 1000, "per": "month"}}),
    );
    head.admin(
        "PUT /v1/admin/models/chat",
        json!({"targets": [{"model": "m"}]}),
    );
    head.admin(
        "PATCH /v1/admin/routing?scope=all",
        json!({"max_retries": 7}),
    );
    let key = head.new_key(json!({"name": "app", "team": "red"}));
    assert_eq!(status(head, Request::chat("m"), &key.secret), 200);
    assert_answers(&head.wait_for_usage("app", 1), 1);
    key.secret
}

fn contents(head: &Node) -> [Value; 6] {
    let routes = [
        "keys",
        "teams",
        "models",
        "routing",
        "audit",
        "usage?group_by=key,team,worker,hour",
    ];
    routes.map(|route| head.read(&format!("/v1/admin/{route}")).json())
}

fn a_backup_of_a_running_head_restores_everything(database: &mut Database) {
    let head = database.head().start();
    let (key, home) = (furnish(&head), TempDir::new().unwrap());
    let file = home.path().join("a backup?.db");
    let store = |folder: &TempDir, action: &str| {
        Process::spawn(
            action,
            otela_in(folder.path(), &format!("store {action}")).arg(&file),
        )
    };
    assert!(store(&head.dir, "backup").wait().success());
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_has(&store(&head.dir, "backup").failure(), "exists");
    assert_has(&store(&head.dir, "restore").failure(), "not empty");

    assert!(store(&home, "restore").wait().success());
    let restored = Setup::head().start_in(home);
    assert!(restored.takes(&key));
    assert_eq!(contents(&restored), contents(&head));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_head_that_is_given_a_url_brings_its_store_along_and_does_not_go_back_by_accident() {
    let mut head = Setup::head().start();
    let key = furnish(&head);
    let (before, server) = (contents(&head), Postgres::start());
    head.process.kill();
    let mut head = server.serving(Setup::head()).start_in(head.dir);
    let second = server.serving(Setup::head()).start();
    for head in [&head, &second] {
        assert!(head.takes(&key));
        assert_eq!(contents(head), before);
    }
    assert!(head.dir.path().join("store.db.moved").exists());

    head.process.kill();
    fs::remove_file(head.dir.path().join("cfg.yaml")).unwrap();
    assert_has(
        &Setup::head().spawn(head.dir.path()).failure(),
        "has used a shared store",
    );
    // Nor does a command act on the file alone.
    let file = head.dir.path().join("api-keys.json");
    create_key_in(head.dir.path(), &format!("app --file {}", file.display()));
    for line in ["keys revoke app", "keys list"] {
        let mut command = otela_in(head.dir.path(), line);
        assert_has(&Process::fail(&mut command), "set store.url");
    }
}

#[test]
fn a_head_whose_store_has_gone_back_to_a_backup_follows_it_there() {
    let head = Setup::head().start();
    let [kept, lost] = ["kept", "lost"].map(|name| head.new_key(json!({"name": name})));
    // The same revision, by another history.
    let restore = "BEGIN IMMEDIATE; DELETE FROM records WHERE name = 'lost'; UPDATE store SET stamp = 'other'; \
        UPDATE audit SET stamp = 'other' WHERE revision = 2; COMMIT";
    Database::Sqlite.sql(&head, restore);
    wait_until("the key is gone", || !head.takes(&lost.secret));
    assert!(head.takes(&kept.secret));
}
