//! Heads whose database cannot be reached.

use std::net::TcpListener;
use std::time::UNIX_EPOCH;

use otela_common::tenants::{Period, Window};
use serde_json::json;
use tempfile::TempDir;

use super::{answer, assert_answers};
use crate::promises::home_with;
use crate::support::{
    DATABASE_PASSWORD, Postgres, Process, Request, Setup, assert_has, otela_in, status, wait_until,
};

/// The part of the password that reads the same in a URL.
fn password() -> &'static str {
    DATABASE_PASSWORD.split('@').next().unwrap()
}

#[test]
fn a_head_that_has_never_read_its_store_is_closed_and_not_ready_and_shows_no_password() {
    // It hangs up on whoever calls.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "postgres://otela:{}@{}/otela",
        password(),
        listener.local_addr().unwrap()
    );
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let setup = Setup::head()
        .env("OF_STORE_URL", &url)
        .flag("loglevel", "trace");
    let head = setup.start_in(home_with(&["api-keys.json"]));
    let _worker = head.add_worker("m");
    head.chat("m").expect(401);
    // The store may have revoked it.
    assert!(!head.takes("sk-otela-throwaway-free"));
    wait_until("only the store is missing", || {
        head.get("/v1/ready")
            .expect(503)
            .text()
            .contains("its store")
    });
    let refused = head
        .try_admin("POST /v1/admin/keys", json!({"name": "a"}))
        .expect(503)
        .text();
    assert_has(&refused, "the store is unavailable: ");

    let (mut texts, home) = (vec![refused, head.process.log()], TempDir::new().unwrap());
    texts.push(Process::run(
        otela_in(home.path(), "start --check").env("OF_STORE_URL", &url),
    ));
    for (line, url) in [
        ("teams list", url.clone()),
        ("start", url.replace("@", "/x@")),
        ("start", url.replace("postgres", "mysql")),
        ("start", format!("{url}?ssl_mode=verify-full")),
    ] {
        texts.push(Process::fail(
            otela_in(home.path(), line).env("OF_STORE_URL", url),
        ));
    }
    for text in texts {
        assert!(!text.contains(password()), "{text}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_open_head_waits_for_its_database_and_then_serves_its_keys() {
    let mut server = Postgres::start();
    let key = server
        .serving(Setup::head())
        .start()
        .new_key(json!({"name": "app"}));
    server.stop();
    let (head, [_worker]) = server.serving(Setup::head()).with_workers();
    head.chat("m").expect(401);
    assert_eq!(head.metric("otela_store_up", &[]), 0.0);
    server.resume();
    head.wait_until_ready();
    assert_eq!(status(&head, Request::chat("m"), &key.secret), 200);
    assert_eq!(head.metric("otela_store_up", &[]), 1.0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restart_in_an_outage_does_not_renew_a_budget_then_or_afterwards() {
    let mut server = Postgres::start();
    let (mut head, [worker]) = server.serving(Setup::head()).with_workers();
    worker.engine.script(answer);
    let key = head.new_key(json!({"name": "app", "token_budget": {"tokens": 200, "per": "month"}}));
    let (chat, month) = (Request::chat("m").bearer(&key.secret), this_month());
    head.send(&chat).expect(200);
    server.stop();
    wait_until("the rest is spent", || head.send(&chat).status == 200);
    wait_until("the head has it on disk", || {
        head.copy_sql("SELECT spent FROM tallies WHERE run = 'all'") == [200]
            || this_month() != month
    });
    head.process.kill();
    let head = server.serving(Setup::head()).start_in(head.dir);
    let _worker = head.add_worker("m");
    assert!(head.send(&chat).status == 429 || this_month() != month);

    server.resume();
    wait_until("the copy has handed over the first run", || {
        head.copy_sql("SELECT COUNT(*) FROM runs WHERE head <> ''") == [0]
    });
    let spent = server.sql("SELECT CAST(SUM(spent) AS BIGINT) FROM tallies");
    assert!(spent == [200] || this_month() != month, "{spent:?}");
    let other = head.add_head(server.serving(Setup::head()), []);
    let _worker = other.add_worker("m");
    for head in [&head, &other] {
        assert!(head.send(&chat).status == 429 || this_month() != month);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_head_whose_store_has_no_records_is_ready_after_a_restart_in_an_outage() {
    let mut server = Postgres::start();
    let mut head = server.serving(Setup::head()).start();
    wait_until("it has a copy", || {
        head.copy_sql("SELECT COUNT(*) FROM runs WHERE run = 'filled'") == [1]
    });
    head.process.kill();
    server.stop();
    let head = server.serving(Setup::head()).start_in(head.dir);
    let _worker = head.add_worker("m");
    head.wait_until_ready();
    head.chat("m").expect(200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn usage_that_the_copy_cannot_take_goes_straight_to_the_database() {
    let server = Postgres::start();
    let (head, [worker]) = server.serving(Setup::head()).with_workers();
    worker.engine.script(answer);
    let key = head.new_key(json!({"name": "app"}));
    let full = "CREATE TRIGGER no_room BEFORE INSERT ON usage BEGIN SELECT RAISE(ABORT, 'the disk is full'); END";
    for (count, change) in (1..).zip(["SELECT 1", full, "SELECT 1", "DROP TRIGGER no_room"]) {
        head.copy_sql(&format!("BEGIN IMMEDIATE; {change}; COMMIT"));
        assert_eq!(status(&head, Request::chat("m"), &key.secret), 200);
        assert_answers(&head.wait_for_usage("app", count), count);
    }
    assert_eq!(head.process.log().matches("the disk is full").count(), 1);
}

fn this_month() -> Window {
    Period::Month.window(UNIX_EPOCH.elapsed().unwrap().as_secs())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_batch_whose_commit_was_never_confirmed_counts_once() {
    let server = Postgres::start();
    let (mut head, [worker]) = server.serving(Setup::head()).with_workers();
    worker.engine.script(answer);
    let key = head.new_key(json!({"name": "app"}));
    // The commit of a batch goes on until the gate has a row.
    server.sql(
        "CREATE TABLE gate (id INT);
         CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NOT EXISTS (SELECT 1 FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON batches INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger()",
    );
    assert_eq!(status(&head, Request::chat("m"), &key.secret), 200);
    wait_until("it commits", || {
        server.sql("SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == [1]
    });
    head.process.kill();
    server.sql("INSERT INTO gate VALUES (1)");
    wait_until("it is in", || {
        server.sql("SELECT COUNT(*) FROM batches") == [1]
    });

    let unconfirmed = "SELECT COUNT(*) FROM outbox";
    assert_eq!(head.copy_sql(unconfirmed), [1]);
    let head = server.serving(Setup::head()).start_in(head.dir);
    wait_until("it is sent again", || head.copy_sql(unconfirmed) == [0]);
    assert_answers(&head.usage("key")[0], 1);
}
