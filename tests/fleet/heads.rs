//! `heads watch` with real heads on loopback.

use std::net::SocketAddr;

use super::desk::{Desk, OWN_SECRET};
use crate::support::{Load, Node, Process, Request, Setup, create_key_in, wait_until};

const SEED: &str = "it's $(a) seed";
/// A `launch` that only notes its environment.
const NOTE: &str = "env | grep ^OF_ | sort >variables.new; mv variables.new variables";
const IDENTITY: &str = "home/.config/opentela/identity-secret";

fn head(seed: &str) -> Setup {
    Setup::head()
        .flag("seed", seed)
        .set("security.admin_token", "token")
        .set("identity.secret", "the-heads-identity-secret")
}

/// The `launch` command asks the test for a head, so that the test owns every process.
fn watch(desk: &Desk, head: &Node) -> Process {
    let file = r#"
interval: 100ms
down_after: 1s
heads:
  - name: main
    url: http://ADDRESS
    seed: "SEED"
    admin_token_file: token
    launch: |
      echo "$OTELA_HEAD_SEED" >>launches
      for i in $(seq 600); do [ -s launched ] || sleep 0.1; done
      echo starting; cat launched
    repoint: echo "$OTELA_HEAD_NAME $OTELA_OLD_URL $OTELA_NEW_HOST:$OTELA_NEW_PORT" >>repoints
"#;
    let file = file.replace("ADDRESS", &head.addr.to_string());
    desk.write(
        "heads.yaml",
        &file.replace("\"SEED\"", &format!("{SEED:?}")),
    );
    desk.write("token", "token\r\n");
    desk.write(IDENTITY, "the-heads-identity-secret\n");
    head.wait_until_ready();
    let mut watcher = desk.spawn("heads watch heads.yaml");
    watcher.wait_for_log("[main] ready at");
    watcher
}

#[track_caller]
fn launch(desk: &Desk, bootstrap: Option<&Node>) -> Node {
    wait_until("`launch` runs", || desk.read("launches").ends_with('\n'));
    let setup = head(desk.read("launches").trim_end());
    let new = bootstrap.into_iter().fold(setup, Setup::joining).start();
    desk.write("launched", &format!("http://{}\n", new.addr));
    new
}

fn repointed(old: SocketAddr, new: &Node) -> String {
    format!("main http://{old} {}\n", new.addr)
}

#[test]
fn a_killed_head_is_replaced_while_another_keeps_serving() {
    let desk = Desk::new();
    let other = head("other").start();
    let mut old = head(SEED).joining(&other).start();
    let _worker = other.add_worker("m");
    let mut watcher = watch(&desk, &old);
    desk.fails("heads watch heads.yaml", "already watches");
    let load = Load::start(other.addr, 1, &Request::chat("m"));

    old.process.kill();
    let new = launch(&desk, Some(&other));
    watcher.wait_for_log("replaced by");
    assert_eq!(new.id, old.id);
    assert_eq!(desk.read("repoints"), repointed(old.addr, &new));
    new.chat("m").expect(200);
    load.expect_no_failure();

    watcher.kill();
    let first_line = desk.spawn("heads watch heads.yaml").wait_for_log("[main] ");
    assert_eq!(first_line, format!("ready at http://{}", new.addr));
    assert_eq!(desk.read("launches").lines().count(), 1);
}

#[test]
fn a_frozen_head_that_comes_back_is_drained() {
    let desk = Desk::new();
    let mut old = head(SEED).start();
    let mut watcher = watch(&desk, &old);
    old.process.freeze();
    let new = launch(&desk, None);
    watcher.wait_for_log("replaced by");
    new.get("/v1/ready").expect(200);

    old.process.signal(libc::SIGCONT);
    watcher.wait_for_log("drained the old head");
    old.get("/v1/ready").expect(503);
    new.get("/v1/ready").expect(200);
    assert_eq!(desk.read("repoints"), repointed(old.addr, &new));
}

#[test]
fn another_node_at_the_old_address_is_left_alone() {
    let desk = Desk::new();
    let port = crate::support::free_port();
    let mut old = head(SEED).flag("port", port).start();
    let mut watcher = watch(&desk, &old);
    old.process.kill();
    let _new = launch(&desk, None);
    watcher.wait_for_log("replaced by");

    let newcomer = head("other").flag("port", port).start();
    watcher.wait_for_log(&format!("leaving http://{} alone", old.addr));
    newcomer.wait_until_ready();
}

/// The test starts the replacement with what `launch` has noted.
#[test]
fn a_replacement_has_the_old_heads_id_secrets_and_keys() {
    let (desk, bare) = (Desk::new(), Setup::head().by_default());
    let mut old = bare.clone().flag("seed", "main").start();
    let key = create_key_in(old.dir.path(), "app");
    let secret = old.secret("mesh-secret");
    let file = format!(
        "interval: 100ms\ndown_after: 1s\nheads:\n  - name: main\n    url: http://{}\n    \
         launch: {NOTE}\n",
        old.addr
    );
    desk.write("heads.yaml", &file);
    desk.write(IDENTITY, "another-nodes");
    desk.fails("heads watch heads.yaml", "give another peer ID");
    let folder = format!("    config_dir: {}\n", old.dir.path().display());
    desk.write("heads.yaml", &(file + &folder));
    let mut watcher = desk.spawn("heads watch heads.yaml");
    watcher.wait_for_log("[main] ready at");

    old.process.kill();
    wait_until("`launch` runs", || desk.path("variables").exists());
    let variables = desk.read("variables");
    let variables = variables.lines().map(|line| line.split_once('=').unwrap());
    let new = (variables.fold(bare, |setup, (name, value)| setup.env(name, value))).start();
    assert_eq!((&new.id, &new.admin_token), (&old.id, &old.admin_token));
    let _worker = new.add_worker_with("m", |setup| setup.env("OF_MESH_SECRET", &secret));
    new.send(&Request::chat("m").bearer(&key)).expect(200);
    new.chat("m").expect(401);
    new.get("/v1/dnt/table").expect(401);
    let log = watcher.log();
    assert!(!log.contains(&secret) && !log.contains("warning"), "{log}");
}

#[test]
fn a_long_seed_is_passed_without_the_identity_secret_that_it_does_not_use() {
    let (desk, seed) = (Desk::new(), "0123456789abcdef".repeat(2));
    desk.write(IDENTITY, "for-short-seeds");
    desk.write(OWN_SECRET, "new\nold\n");
    let mut old = head(&seed).start();
    let entry = format!(
        "{{name: main, url: 'http://{}', seed: {seed}, launch: {NOTE}}}",
        old.addr
    );
    desk.write(
        "heads.yaml",
        &format!("interval: 100ms\ndown_after: 1s\nheads: [{entry}]"),
    );
    let mut watcher = desk.spawn("heads watch heads.yaml");
    watcher.wait_for_log("main: `launch` gets no admin-token,");
    watcher.wait_for_log("[main] ready at");
    old.process.kill();
    wait_until("`launch` runs", || desk.path("variables").exists());
    let expected = format!("OF_MESH_SECRET=[\"new\",\"old\"]\nOF_SEED={seed}\n");
    assert_eq!(desk.read("variables"), expected);
}
