//! The secrets that a node makes, needs and keeps.

use std::fs;

use tempfile::TempDir;

use super::{add_worker, head, member};
use crate::support::{Engine, Home, Setup, assert_has};

const JOIN: &str = "http://127.0.0.1:1/v1/dnt/bootstraps";

#[test]
fn a_head_makes_private_secrets_once_and_its_log_only_names_their_files() {
    let setup = head().flag("seed", 1).flag("loglevel", "trace");
    let mut first = setup.start();
    let _worker = add_worker(&first, "m");
    first.process.kill();
    let (log, names) = (
        first.process.log(),
        ["mesh-secret", "admin-token", "identity-secret"],
    );
    let secrets = names.map(|name| first.secret(name));
    for (name, secret) in names.iter().zip(&secrets) {
        let path = first.dir.file(name);
        assert_eq!(first.dir.mode(name), 0o600);
        assert!(secret.len() == 64 && !log.contains(secret), "{name}");
        assert!(log.contains(path.to_str().unwrap()), "{name}");
    }
    assert!(log.contains("otela keys create --name NAME --file /") && !log.contains("WARN"));

    let second = setup.start_in(first.dir);
    assert_eq!(names.map(|name| second.secret(name)), secrets);
    assert_eq!(second.id, first.id);
}

#[test]
fn a_node_that_joins_stops_without_a_secret_and_says_where_to_get_it() {
    for line in [
        format!("start --bootstrap.addr {JOIN} --service.name llm --service.port 1"),
        format!("start --check --bootstrap.addr {JOIN}"),
        "start --role relay --public-addr 127.0.0.1".to_owned(),
        "start --mode local".to_owned(),
        format!("connect {JOIN}"),
    ] {
        let home = TempDir::new().unwrap();
        home.fails(&line, "The head keeps that in the file mesh-secret");
        assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
    }
}

#[test]
fn an_empty_secret_is_an_error_wherever_it_is_given() {
    for (setup, words) in [
        (
            head().env("OF_MESH_SECRET", ""),
            "OF_MESH_SECRET: mesh.secret is empty",
        ),
        (
            head().env("OF_MESH_SECRET", " ").set("mesh.open", true),
            "mesh.secret is empty",
        ),
        (head().set("mesh.secret", ""), "--set: mesh.secret is empty"),
        (
            head().config("mesh:\n  secret: ''"),
            "cfg.yaml:2: mesh.secret is empty",
        ),
        (
            head().env("OF_IDENTITY_SECRET", ""),
            "identity.secret is empty",
        ),
        (
            head().env("OF_SECURITY_ADMIN_TOKEN", ""),
            "security.admin_token is empty",
        ),
    ] {
        setup.fails(words);
    }
    for name in ["mesh-secret", "admin-token", "identity-secret"] {
        let home = TempDir::new().unwrap();
        home.write(name, "\n");
        home.fails("start --check --role head --seed 1", name);
    }
}

#[test]
fn a_member_cannot_take_an_identity_by_guessing_its_seed() {
    let head = head().flag("seed", 1).start();
    let engine = Engine::new("m");
    let seeded = |seed| {
        member(Setup::worker(engine.port), &head)
            .flag("seed", seed)
            .start()
    };
    assert_ne!(seeded("1").id, head.id);
    assert_ne!(seeded("gpu-node-7").id, seeded("gpu-node-7").id);

    // Nor by mixing in the one secret that it holds.
    let secret = head.secret("mesh-secret");
    let guess = format!("peer-id --seed 1 --set identity.secret={secret}");
    assert_ne!(TempDir::new().unwrap().run(&guess), head.id);
}

#[test]
fn a_replacement_head_is_closed_and_has_the_old_id_only_with_the_old_secrets() {
    let setup = head().flag("seed", 1);
    let old = setup.start();
    let bare = setup.start();
    assert_ne!(bare.id, old.id);
    bare.chat("m").expect(401);
    let advice = "to keep the ID on another machine, copy that file";
    assert_has(&bare.process.log(), advice);
    let mut refused = member(Setup::new("member"), &old).joining(&bare).start();
    refused.process.wait_for_log("has another mesh secret");

    let by_variable = setup
        .clone()
        .env("OF_IDENTITY_SECRET", &old.secret("identity-secret"));
    assert_eq!(by_variable.start().id, old.id);
    let home = TempDir::new().unwrap();
    home.write("identity-secret", old.secret("identity-secret"));
    assert_eq!(setup.start_in(home).id, old.id);
}

#[test]
fn a_long_seed_gives_its_id_alone_whatever_files_there_are() {
    let home = TempDir::new().unwrap();
    let line = "peer-id --seed 6f1d0c5be2a94873a1c07e55d39b2f48";
    let id = "12D3KooWBPwGUfDa1u1nE4V4tssLZaz9PZTApa5wnR9zJcQJuxQf";
    assert_eq!(home.run(line), id);
    home.run("peer-id --seed 1");
    assert_eq!(home.run(line), id);
}
