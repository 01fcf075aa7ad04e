//! Workers' access policies.

use tempfile::TempDir;

use super::trust::Wallet;
use crate::support::{ADMIN_TOKEN, Home, Keys, Node, Request, Setup, in_turn};

pub(crate) const NOT_OWN: &str =
    "access denied: only requests from the node operator's own wallet are accepted";
const NOT_LISTED: &str = "access denied: wallet not in whitelist";
const BLACKLISTED: &str = "access denied: wallet is blacklisted";

fn policy(setup: Setup, name: &str, wallet: &Wallet) -> Setup {
    let setup = setup.set("security.access_control.policy", name);
    match name {
        "self" => wallet.vouching()(setup),
        list => setup.set(&format!("security.access_control.{list}"), &wallet.account),
    }
}

/// `None` if the request is served.
fn verdict(node: &Node, request: Request) -> Option<String> {
    let reply = node.send(&request);
    (reply.status != 200).then(|| reply.complaint(403))
}

#[test]
fn a_worker_judges_the_wallet_of_the_links_peer_and_nothing_that_a_client_says() {
    let [a, b] = [(); 2].map(|()| Wallet::new());
    let head_a = a.vouching()(Setup::head()).start();
    let names = ["self", "whitelist", "blacklist"];
    let workers = names.map(|name| head_a.add_worker_with(name, |setup| policy(setup, name, &a)));
    let head_b = head_a.add_head(b.vouching()(Setup::head()), &workers);
    let nameless = head_a.add_head(Setup::head(), &workers);
    let unnamed = [
        Some(NOT_OWN),
        Some(NOT_LISTED),
        Some("access denied: the caller has no wallet"),
    ];
    let claim = |request: Request, wallet: &Wallet| {
        request
            .header("X-Otela-Client-Wallet", &wallet.account)
            .header("X_Otela_Client_Wallet", &wallet.account)
    };

    for (head, claimed, expected) in [
        (&head_a, &b, [None, None, Some(BLACKLISTED)]),
        (&head_b, &a, [Some(NOT_OWN), Some(NOT_LISTED), None]),
        (&nameless, &a, unnamed),
    ] {
        for ((name, worker), expected) in names.iter().zip(&workers).zip(expected) {
            for prefix in [String::new(), format!("/v1/p2p-service/{}/llm", worker.id)] {
                let chat = Request::chat_at(&format!("{prefix}/v1/chat/completions"), name);
                assert_eq!(
                    verdict(head, claim(chat, claimed)).as_deref(),
                    expected,
                    "{name}"
                );
            }
        }
    }
    // Nor is a worker's own port a way round, to its engine or to a neighbour that trusts its wallet.
    for ((name, worker), expected) in names.iter().zip(&workers).zip(unnamed) {
        for (target, model) in [
            ("/v1/_service/llm/v1/completions", *name),
            ("/v1/completions", "whitelist"),
        ] {
            let request = claim(Request::chat_at(target, model), &a);
            assert_eq!(verdict(worker, request).as_deref(), expected, "{name}");
        }
    }
    for worker in &workers {
        let seen = worker.engine.calls();
        assert_eq!(seen.len(), 2);
        assert!(seen.iter().all(|call| {
            !call
                .headers
                .iter()
                .any(|(name, _)| name.to_lowercase().contains("wallet"))
        }));
    }
}

#[test]
fn a_clients_wallet_counts_only_from_a_trusted_head() {
    let [client, trusted, stranger] = [(); 3].map(|()| Wallet::new());
    let keys = Keys::new();
    let listed = keys.create(&format!("listed --wallet {}", client.account));
    let unlisted = keys.create(&format!("unlisted --wallet {}", stranger.account));
    let head = |wallet: &Wallet| wallet.vouching()(keys.guarding(Setup::head()));
    let first = head(&trusted).start();
    let workers = [first.add_worker_with("m", |setup| {
        policy(setup, "whitelist", &client).set("trusted_wallets", &trusted.account)
    })];
    let second = first.add_head(head(&stranger), &workers);

    let ask = |head: &Node, key: &str| verdict(head, Request::chat("m").bearer(key));
    assert_eq!(ask(&first, &listed), None);
    let call = workers[0].engine.last_call();
    assert_eq!(call.header("x-otela-client-wallet"), Some(&*client.account));
    for (head, key) in [
        (&first, &*unlisted),
        (&first, ADMIN_TOKEN),
        (&second, &listed),
    ] {
        assert_eq!(ask(head, key).as_deref(), Some(NOT_LISTED));
    }
}

#[test]
fn a_worker_is_the_head_of_its_own_keys() {
    let (wallet, keys) = (Wallet::new(), Keys::new());
    let own = keys.create("own");
    let guest = keys.create(&format!("guest --wallet {}", Wallet::new().account));
    let head = Setup::head().start();
    let worker = head.add_worker_with("m", |setup| policy(keys.guarding(setup), "self", &wallet));
    assert_eq!(verdict(&worker, Request::chat("m").bearer(&own)), None);
    assert_eq!(
        verdict(&worker, Request::chat("m").bearer(&guest)).as_deref(),
        Some(NOT_OWN)
    );
}

#[test]
fn a_refused_request_goes_on_to_a_worker_that_takes_it() {
    let wallet = Wallet::new();
    let setup = in_turn();
    let head = setup.set("routing.retry_enabled", false).start();
    let _private = head.add_worker_with("m", |setup| policy(setup, "self", &wallet));
    let public = head.add_worker("m");
    assert!((0..12).all(|_| head.chat("m").worker() == public.id));
    assert_eq!(head.metric("otela_routing_retries_total", &[]), 0.0);
}

#[test]
fn a_denial_is_a_reset_for_a_head_that_asks_for_one_and_else_a_403() {
    use crate::support::rogue::{DATA, Link, REPLY, RESET, open};

    let (head, wallet) = (Setup::head().start(), Wallet::new());
    let worker = head.add_worker_with("m", |setup| {
        policy(setup.set("mesh.open", true), "self", &wallet)
    });
    let mut link = Link::dial(worker.addr);
    let request = |stream| open(stream, "GET /v1/_service/llm/ HTTP/1.1\r\n\r\n");
    let mut knowing = request(1);
    knowing[1] = 8;
    link.send(knowing);
    let answer = link.next(&[RESET, REPLY]);
    assert_eq!((answer.kind, answer.payload), (RESET, vec![10]));

    link.send(request(2));
    assert!(
        link.next(&[RESET, REPLY])
            .payload
            .starts_with(b"HTTP/1.1 403")
    );
    let body = String::from_utf8(link.next(&[DATA]).payload).unwrap();
    assert!(
        body.starts_with(&format!(r#"{{"error":"{NOT_OWN}""#)),
        "{body}"
    );
}

#[test]
fn a_policy_that_cannot_be_applied_stops_the_node() {
    let home = TempDir::new().unwrap();
    for (name, words) in [
        ("self", "no wallet configured"),
        ("whitelst", "one of any, self"),
    ] {
        let line = format!(
            "start --check --service.name llm --service.port 1 --set security.access_control.policy={name}"
        );
        home.fails(&line, words);
    }
}
