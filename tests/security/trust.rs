//! Wallets and trust levels.

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Call, Home, Node, Request, Setup, assert_has, in_turn, script_all};

pub(crate) struct Wallet {
    pub(crate) account: String,
    file: PathBuf,
    home: TempDir,
}

impl Wallet {
    pub(crate) fn new() -> Self {
        let home = TempDir::new().unwrap();
        let account = home.run("wallet create");
        let file = home.path().join(format!("wallets/{account}.json"));
        Self {
            account,
            file,
            home,
        }
    }

    pub(crate) fn vouching(&self) -> impl Fn(Setup) -> Setup {
        |setup| setup.flag("account.wallet", self.file.display())
    }
}

fn ask(head: &Node, level: &str) -> crate::support::Response {
    let request = Request::chat("m").header("X-Otela-Fallback", "2");
    head.send(&request.header("X-Otela-Trust", level))
}

#[test]
fn a_request_reaches_only_workers_of_the_level_that_it_asks_for() {
    let [own, friend, stranger] = [(); 3].map(|()| Wallet::new());
    let head = own.vouching()(in_turn());
    let head = head.set("trusted_wallets", &friend.account).start();
    let unmet = |level| format!("No provider meets the requested trust level ({level}).");

    let nameless = head.add_worker("m");
    assert_eq!(ask(&head, "0").worker(), nameless.id);
    assert_eq!(ask(&head, "1").refusal(503), unmet(1));
    ask(&head, "high").refusal(400);
    for prefix in [
        "/v1/_service".to_owned(),
        format!("/v1/p2p-service/{}", nameless.id),
    ] {
        let own = |levels: &[&str]| {
            let chat = Request::chat_at(&format!("{prefix}/llm/v1/completions"), "m");
            nameless
                .send(
                    &levels
                        .iter()
                        .fold(chat, |chat, level| chat.header("X-Otela-Trust", level)),
                )
                .status
        };
        assert_eq!(
            [own(&["0"]), own(&["1"]), own(&["1", "0"])],
            [200, 503, 503]
        );
        assert_eq!([own(&["junk"]), own(&["-1"]), own(&[""])], [400; 3]);
    }
    let named = head.add_worker_with("m", stranger.vouching());
    assert!((0..4).all(|_| ask(&head, "1").worker() == named.id));
    assert_eq!(ask(&head, "2").refusal(503), unmet(2));

    let trusted = [&own, &friend].map(|wallet| head.add_worker_with("m", wallet.vouching()));
    let mut served = [(); 2].map(|()| ask(&head, "2").worker());
    let mut expected = trusted.each_ref().map(|worker| worker.id.clone());
    served.sort();
    expected.sort();
    assert_eq!(served, expected);
    assert_eq!(ask(&head, "3").refusal(503), unmet(3));

    for (worker, status) in [(&named, 503), (&trusted[0], 200)] {
        let named = Request::chat_at(
            &format!("/v1/p2p-service/{}/llm/v1/chat/completions", worker.id),
            "m",
        );
        head.send(&named.header("X-Otela-Trust", "2"))
            .expect(status);
    }

    // When the trusted workers fail, no retry goes to the others.
    let calls = || nameless.engine.call_count() + named.engine.call_count();
    let before = calls();
    script_all(&trusted, Call::reset);
    ask(&head, "2").refusal(502);
    assert_eq!(calls(), before);

    let record = head.record(&named);
    let shown = json!([
        record["owner"],
        record["provider_id"],
        record["trust_level"]
    ]);
    let provider = format!("otela-{}", &stranger.account[..12]);
    assert_eq!(shown, json!([stranger.account, provider, 1]));
    assert_eq!(record["identity_attestation"]["peer_id"], named.id);
}

#[test]
fn a_wallet_is_imported_listed_and_chosen_by_its_public_key() {
    let (wallet, other) = (Wallet::new(), Wallet::new());
    let (home, file) = (&other.home, &wallet.file);
    let check = format!("start --check --wallet.account {}", wallet.account);
    let import = format!("wallet import {}", file.display());
    home.fails(&check, "otela wallet import");
    for _ in 0..2 {
        assert_eq!(home.run(&import), wallet.account);
    }
    let mut accounts = [&*wallet.account, &other.account];
    accounts.sort_unstable();
    assert_eq!(home.run("wallet list"), accounts.join("\n"));
    fs::copy(file, home.file("wallets/id.json")).unwrap();
    let listed = home.run("wallet list");
    assert!(listed.contains("id.json is not named after") && !listed.lines().any(|it| it == "id"));
    let vouches = format!("Wallet {} vouches", wallet.account);
    assert_has(&home.run(&check), &vouches);

    let another = format!("{check} --account.wallet {}", other.file.display());
    home.fails(&another, "holds the key of");
    fs::write(file, "[1, 2, 3]").unwrap();
    home.fails(&import, "must hold 64 bytes");
}
