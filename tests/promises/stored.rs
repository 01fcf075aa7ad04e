//! The files that a node stores. Each is opened from a literal sample, by the real binary.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Engine, Home, Process, Request, Setup, assert_has, wait_until};

pub(crate) const WALLET: &str = "AiYdCZ4iYuEUUiDg6aqeqq4V6GhLRKSSf8EAhGDiPxvL";
const BUILD_KEY: &str = "2cbc3d7e1a974e10f8b367951dfbc0325a67f5e149815cf768c2af67542232d8";
const BUILD_SHA256: &str = "030519dd665a6426f0222ff8d6a06dbc015ef5d91dde83b04cce1c80c508b325";
const IDS: [(&str, &str); 2] = [
    (
        "keys/ed25519",
        "12D3KooWN4PGhRv2EKUzopAGLuH9p3n9EyNToRgXbddBjPDNrePi",
    ),
    ("keys/rsa", "QmRiWTvp7jwNtZoxLwBAURP8nNnKcpoYPzXm41ekcoDSj1"),
];

fn sample(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/promises/samples");
    fs::read(folder.join(name)).unwrap()
}

/// A config folder with these samples.
pub(crate) fn home_with(names: &[&str]) -> TempDir {
    let home = TempDir::new().unwrap();
    names.iter().for_each(|name| home.write(name, sample(name)));
    home
}

#[test]
fn a_key_of_either_type_keeps_its_peer_id_and_joins_a_mesh() {
    let head = Setup::head().start();
    for (name, id) in IDS {
        let (home, engine) = (TempDir::new().unwrap(), Engine::new(name));
        home.write("keys/id", sample(name));
        assert_eq!(home.run("peer-id"), id);
        let worker = Setup::worker(engine.port).joining(&head).start_in(home);
        head.wait_for_worker(&worker);
        assert_eq!(head.chat(name).worker(), id);
    }
}

#[test]
fn a_wallet_in_either_form_is_stored_as_the_sample_is() {
    let stored = format!("wallets/{WALLET}.json");
    assert_eq!(home_with(&[&stored]).run("wallet list"), WALLET);
    for name in [&stored, "wallet.base58"] {
        let home = TempDir::new().unwrap();
        home.write("exported", sample(name));
        assert_eq!(home.run("wallet import exported"), WALLET);
        assert_eq!(fs::read(home.file(&stored)).unwrap(), sample(&stored));
    }
}

#[test]
fn a_wallet_is_found_where_opentela_keeps_it() {
    let (home, wallet) = (
        TempDir::new().unwrap(),
        sample(&format!("wallets/{WALLET}.json")),
    );
    home.write(&format!("accounts/{WALLET}/keypair.json"), &wallet);
    let output = home.run(&format!("start --check --wallet.account {WALLET}"));
    assert_has(&output, &format!("Wallet {WALLET} vouches"));
}

#[test]
fn a_head_takes_its_keys_token_secret_and_wallet_from_its_folder() {
    let wallet = format!("wallets/{WALLET}.json");
    let home = home_with(&[
        "cfg.yaml",
        "api-keys.json",
        "admin-token",
        "mesh-secret",
        &wallet,
    ]);
    let head = Setup::head()
        .by_default()
        .flag("wallet.account", WALLET)
        .start_in(home);
    let as_admin = |target| head.send(&Request::get(target).bearer(&"ad".repeat(32)));
    assert_eq!(as_admin("/v1/self").expect(200).json()["owner"], WALLET);
    head.get("/v1/self").expect(401);

    // Only a head that holds the same secret is joined.
    let engine = Engine::new("m");
    let worker = Setup::worker(engine.port).set("mesh.secret", "5e".repeat(32));
    let _worker = worker.joining(&head).start();
    let ask = |name: &str, model| {
        let key = format!("sk-otela-throwaway-{name}");
        head.send(&Request::chat(model).bearer(&key)).status
    };
    wait_until("the worker serves", || ask("free", "m") == 200);
    assert_eq!([ask("revoked", "m"), ask("unknown", "m")], [401, 401]);
    assert_eq!([ask("limited", "m"), ask("limited", "other")], [200, 403]);
    assert!((0..3).any(|_| ask("limited", "m") == 429));
}

#[test]
fn a_store_opens_as_a_heads_own_and_as_a_backup() {
    let restored = TempDir::new().unwrap();
    restored.write("backup.db", sample("store.db"));
    restored.run("store restore backup.db");
    for home in [home_with(&["store.db"]), restored] {
        let head = Setup::head().start_in(home);
        let ask = Request::get("/v1/usage").bearer("sk-otela-throwaway-free");
        let own = head.send(&ask).expect(200).json();
        let budget = &own["team_limits"]["token_budget"]["tokens"];
        assert_eq!(
            json!([own["team"], own["completion_tokens"], budget]),
            json!(["red", 5, 1_000_000])
        );
        assert!(!head.takes("sk-otela-throwaway-revoked"));
        assert_eq!(head.usage("site,day")[0]["site"], "north");
        let read = |route: &str| head.read(&format!("/v1/admin/{route}")).json();
        assert_eq!(
            read("models/chat")["targets"][0],
            json!({"model": "sim", "weight": 9})
        );
        assert_eq!(read("routing")["routing.max_retries"], 7);
        assert_eq!(read("audit?after=2")["entries"][0]["actor"], "ana");
    }
}

#[test]
fn a_change_to_the_api_keys_keeps_every_field_of_the_others() {
    let home = home_with(&["api-keys.json"]);
    home.run("keys create --name new");
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let mut written = parse(&fs::read(home.file("api-keys.json")).unwrap());
    let added = written["keys"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(added["name"], "new");
    assert_eq!(written, parse(&sample("api-keys.json")));
}

#[test]
fn a_signed_build_verifies_and_its_key_signs_the_same_bytes() {
    let home = home_with(&["build.key", "build.signed", "build.unsigned"]);
    let signed =
        format!("Signed by {BUILD_KEY}: version 0.1.0, commit 0a1b2c3, sha256 {BUILD_SHA256}");
    let verify = format!("attest verify --public-key {BUILD_KEY} build.signed");
    assert_eq!(home.run(&verify), signed);
    assert_eq!(
        home.run("attest sign --key build.key build.unsigned"),
        signed
    );
    let written = fs::read(home.file("build.unsigned")).unwrap();
    assert_eq!(written, sample("build.signed"));
}

#[test]
fn each_line_of_the_settings_file_that_init_wrote_can_be_switched_on() {
    let (home, text) = (TempDir::new().unwrap(), sample("cfg.yaml"));
    let (_, body) = str::from_utf8(&text).unwrap().split_once("\n\n").unwrap();
    let enabled = body.replace("\n# ", "\n");
    home.write("cfg.yaml", enabled.as_bytes());
    let output = home.run("start --check");
    let shown = output
        .lines()
        .map(|line| line.split("  # ").next().unwrap());
    let written = super::entries(&enabled).filter(|line| !line.ends_with(':'));
    assert_eq!(BTreeSet::from_iter(shown), written.collect());
}

#[test]
fn a_file_of_a_later_format_is_refused_and_left_as_it_is() {
    let verify = format!("attest verify --public-key {BUILD_KEY} build.signed");
    let keys = [
        "keys list",
        "keys create --name new",
        "keys revoke free",
        "start --check",
    ];
    let sign = "attest sign --key build.key build.signed";
    let later = "version is 2, and this release reads 1";
    // The first field of a node's key is its type.
    let key_type = (
        "keys/ed25519",
        "keys/id",
        "\x08",
        9,
        "of type Ed25519 or RSA",
    );
    for ((name, stored_as, before, byte, words), lines) in [
        (
            (
                "api-keys.json",
                "api-keys.json",
                "\"version\": ",
                b'2',
                later,
            ),
            &keys[..],
        ),
        (
            ("build.key", "build.key", "otela-build-key-", b'2', later),
            &[sign],
        ),
        (
            ("build.signed", "build.signed", "otela-signed/", b'2', later),
            &[sign, &verify],
        ),
        (key_type, &["peer-id", "init", "start --check"]),
    ] {
        let (home, mut bytes) = (home_with(&["build.key", "build.signed"]), sample(name));
        let at = memchr::memmem::find(&bytes, before.as_bytes()).unwrap();
        bytes[at + before.len()] = byte;
        home.write(stored_as, &bytes);
        for line in lines {
            let log = Process::fail(&mut home.otela(line));
            assert!(log.contains(words) && log.contains(stored_as), "{log}");
            assert_eq!(fs::read(home.file(stored_as)).unwrap(), bytes);
        }
    }
}
