//! API keys and their limits.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{
    ADMIN_TOKEN, CHAT, Call, Connection, Home, Keys, Node, Request, Setup, Stream, status,
    wait_until,
};

const MISSING: &str = "invalid or missing bearer token";
const REVOKED: &str = "invalid or revoked token";

#[test]
fn every_forwarding_route_needs_a_key_which_reaches_no_worker_and_no_log() {
    let keys = Keys::new();
    let key = keys.create("app");
    let traced = |setup: Setup| {
        setup
            .flag("loglevel", "trace")
            .set("observability.access_log", "-")
    };
    let head = traced(keys.guarding(Setup::head())).start();
    let worker = head.add_worker_with("m", traced);
    for prefix in worker.prefixes().into_iter().chain([String::new()]) {
        let chat = || Request::chat_at(&format!("{prefix}{CHAT}"), "m");
        let refused = head.send(&chat());
        assert_eq!(refused.header("www-authenticate"), Some("Bearer"));
        assert_eq!(refused.complaint(401), MISSING);
        assert_eq!(
            head.send(&chat().bearer("sk-otela-guess")).complaint(401),
            REVOKED
        );
        head.send(&chat().bearer(&key)).expect(200);
        head.send(&chat().bearer("unused").header("x-api-key", &key))
            .expect(200);
        head.send(&chat().bearer(ADMIN_TOKEN)).expect(200);
    }
    let careless = Request::chat("m").bearer(&key).header("api-key", &key);
    head.send(&careless.header("Sec-WebSocket-Protocol", &format!("a, b.{key}")))
        .expect(200);
    assert_eq!(worker.engine.call_count(), 13);
    for target in ["/v1/models", "/v1/_service/llm/health"] {
        assert_eq!(head.get(target).complaint(401), MISSING);
    }
    assert_eq!(head.metric("otela_routing_requests_total", &[]), 7.0);

    wait_until("the key is logged by its name", || {
        head.process.log().contains(r#""key":"app""#)
    });
    let seen = [
        format!(
            "{:?}",
            Vec::from_iter(worker.engine.calls().iter().map(|call| &call.headers))
        ),
        head.process.log(),
        worker.process.log(),
        fs::read_to_string(keys.file()).unwrap(),
        keys.run("list") + &keys.run("list --json"),
    ];
    for text in seen {
        assert!(
            !text.contains(&key[9..]) && !text.contains(ADMIN_TOKEN),
            "{text}"
        );
    }
}

#[test]
fn a_stranger_is_refused_before_the_body_and_a_refusal_keeps_a_usable_connection() {
    let keys = Keys::new();
    let key = keys.create("app");
    let (head, [_worker]) = keys.guarding(Setup::head()).with_workers();
    for (target, status) in [
        (CHAT, 401),
        ("/v1/dnt/_node", 401),
        ("/v1/dnt/bootstraps", 413),
    ] {
        let mut client = head.connect();
        client.write(format!(
            "POST {target} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 9000000\r\n\r\n"
        ));
        client.response().expect(status);
        client.expect_close();
    }
    let mut client = head.connect();
    client.send(&Request::chat("m")).expect(401);
    client.send(&Request::chat("m").bearer(&key)).expect(200);
}

#[test]
fn keys_come_and_go_without_a_restart_and_a_damaged_file_changes_nothing() {
    let keys = Keys::new();
    let first = keys.create("first");
    let (mut head, [worker]) = keys.guarding(Setup::head()).with_workers();
    fs::set_permissions(keys.file(), fs::Permissions::from_mode(0o640)).unwrap();
    let second = keys.create("second");
    head.wait_for_status(&Request::chat("m").bearer(&second), 200);
    assert_eq!(keys.0.mode("api-keys.json"), 0o640);

    assert_eq!(keys.run("revoke first"), "Revoked first");
    head.wait_for_status(&Request::chat("m").bearer(&first), 401);
    let calls = worker.engine.call_count();
    assert_eq!(
        head.send(&Request::chat("m").bearer(&first)).complaint(401),
        REVOKED
    );
    assert_eq!(worker.engine.call_count(), calls);
    assert!(keys.run("list").contains("revoked 20"));

    let home = &keys.0;
    home.fails("keys create --name second", "already");
    home.fails("keys revoke third", "no such key");
    fs::write(keys.file(), "").unwrap();
    head.process.wait_for_log("api-keys.json is empty");
    fs::write(keys.file(), "{").unwrap();
    head.process.wait_for_log("is not a file of");
    let statuses = [&first, &second].map(|key| status(&head, Request::chat("m"), key));
    assert_eq!(statuses, [401, 200]);
    home.fails("keys create --name third", "is not a file of");
    home.fails("start --check", "is not a file of");
    let absent = "start --check --set security.api_keys_file=none";
    home.fails(absent, "does not exist");
}

#[test]
fn keys_that_are_made_at_the_same_time_are_all_kept() {
    let keys = &Keys::new();
    std::thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || keys.create(&format!("app-{number}")));
        }
    });
    assert_eq!(keys.run("list").matches("app-").count(), 8);
}

#[test]
fn no_way_leads_a_key_to_another_model() {
    let keys = Keys::new();
    let key = keys.create("app --model m,absent");
    let head = keys.guarding(Setup::head()).start();
    let own = head.add_worker("m");
    let other = head.add_worker_with("other", |setup| {
        setup
            .repeated_flag("service.identity_group", "all")
            .repeated_flag("service.identity_group", "gpu=big")
    });
    let status = |request: Request| status(&head, request.header("X-Otela-Fallback", "2"), &key);
    let named = |request: Request, group| request.header("X-Otela-Identity-Group", group);
    let at = |node: &Node| format!("/v1/p2p-service/{}/llm{CHAT}", node.id);
    let via = |node: &Node| format!("/v1/p2p/{}/v1/_service/llm{CHAT}", node.id);
    const FORM: &str = "application/x-www-form-urlencoded";
    const MULTIPART: &str = "multipart/form-data; boundary=x";
    const PART: &str =
        "--x\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nm\r\n--x--\r\n";
    let typed = |kind, body: &str| {
        Request::new("POST", CHAT)
            .header("Content-Type", kind)
            .body(body)
    };
    let utf_16 = Vec::from_iter(r#"{"model":"other"}"#.encode_utf16().flat_map(u16::to_le_bytes));
    for (number, refused) in [
        Request::chat("other"),
        Request::post(CHAT, "{}"),
        Request::post(CHAT, r#"{"model":"m","model":"other"}"#),
        Request::post(CHAT, r#"{"model":"other","model":"m"}"#),
        Request::post(CHAT, r#"{"model":"m","Model":"other"}"#),
        typed(FORM, r#"{"model":"m","x":"&model=other&"}"#),
        typed(MULTIPART, &format!("{{\"model\":\"other\"}}\r\n{PART}")),
        Request::chat_at(&format!("{CHAT}?model=other&model=m"), "m"),
        Request::post(&format!("{CHAT}?model=m"), utf_16),
        Request::chat_at(&format!("{CHAT}?model=other"), "m"),
        named(Request::chat("other"), "model=m"),
        named(Request::chat("m"), "model=other"),
        named(Request::chat("m"), "gpu=big"),
        Request::chat_at(&at(&own), "other"),
        Request::chat_at(&at(&other), "m"),
        Request::chat_at(&via(&other), "m"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(status(refused), 403, "request {number}");
    }
    assert_eq!(
        status(Request::chat("m").header("Content-Type", MULTIPART)),
        400
    );
    assert_eq!(status(Request::chat("absent")), 503);
    assert_eq!(own.engine.call_count(), 0);
    for _ in 0..8 {
        assert_eq!(
            status(Request::post(CHAT, r#"{"model":"m","gpu":"big"}"#)),
            200
        );
    }
    for allowed in [
        Request::chat_at(&at(&own), "m"),
        Request::chat_at(&via(&own), "m"),
        typed(FORM, r#"{"model":"m"}"#),
        typed(MULTIPART, PART),
    ] {
        assert_eq!(status(allowed), 200);
    }
    assert_eq!(
        (own.engine.call_count(), other.engine.call_count()),
        (12, 0)
    );
    let listed = head
        .send(&named(Request::get("/v1/models"), "model=m").bearer(&key))
        .json();
    assert_eq!(
        json!([listed["data"][0]["id"], listed["data"][1]]),
        json!(["m", null])
    );
}

#[test]
fn a_keys_rate_and_concurrency_hold_across_threads_and_routes() {
    let keys = Keys::new();
    let (slow, single) = (
        keys.create("slow --rate 0.001 --burst 5"),
        keys.create("single --concurrency 1"),
    );
    let (head, [worker]) = keys
        .guarding(Setup::head())
        .set("dataplane.threads", 4)
        .set("observability.access_log", "-")
        .with_workers();
    let routes = [
        CHAT.to_owned(),
        format!("/v1/p2p-service/{}/llm{CHAT}", worker.id),
    ];
    let ask = |number: usize, key: &str| {
        head.send(&Request::chat_at(&routes[number % 2], "m").bearer(key))
    };
    assert_eq!(
        (0..20)
            .filter(|number| ask(*number, &slow).status == 200)
            .count(),
        5
    );
    let refused = ask(0, &slow);
    assert!(
        refused
            .header("retry-after")
            .unwrap()
            .parse::<u32>()
            .unwrap()
            > 900
    );
    assert_eq!(refused.complaint(429), "rate limit exceeded");
    wait_until("the log names the key that was refused", || {
        let names_it = |line: &str| line.contains("key_rate_exceeded") && line.contains("\"slow\"");
        head.process.log().lines().any(names_it)
    });

    assert!((0..20).all(|number| ask(number, &single).status == 200));
    worker.engine.hold_calls();
    let open = || {
        Stream::begin(
            head.begin(&Request::chat("m").bearer(&single)),
            worker.engine.next_call(),
        )
    };
    let stream = open();
    for number in 0..8 {
        assert_eq!(
            ask(number, &single).complaint(429),
            "too many concurrent requests"
        );
    }
    stream.finish();
    let mut left = open();
    drop(left.client);
    left.call.expect_close();
    worker.engine.script(Call::ok);
    // A client that has left holds no place.
    head.wait_for_status(&Request::chat_at(CHAT, "m").bearer(&single), 200);
}

#[test]
fn keys_take_turns_in_the_queue_from_one_address() {
    let keys = Keys::new();
    let tokens = [keys.create("greedy"), keys.create("modest")];
    let head = keys.guarding(Setup::head()).start();
    let worker = head.add_limited_worker(1);
    let ask = |key: usize| {
        head.begin(
            &Request::chat("m")
                .bearer(&tokens[key])
                .header("X-Key", &key.to_string()),
        )
    };
    let (_running, mut call) = (ask(0), worker.engine.next_call());
    let mut waiting: Vec<Connection> = Vec::new();
    for key in [0, 0, 0, 1] {
        waiting.push(ask(key));
        head.wait_for_queued(waiting.len());
    }
    let mut order = String::new();
    for _ in 0..4 {
        call.ok();
        call = worker.engine.next_call();
        order += call.header("x-key").unwrap();
    }
    assert_eq!(order, "0100");
}

#[test]
fn a_stored_response_is_its_keys_own_on_every_head() {
    let keys = Keys::new();
    let (owner, other) = (keys.create("owner --model m"), keys.create("other"));
    let (first, [worker]) = keys.guarding(Setup::head()).with_workers();
    let second = first.add_head(keys.guarding(Setup::head()), [&worker]);
    // As an engine does that lets its client choose the ID.
    worker
        .engine
        .script(|call| call.reply(200, r#"{"id":"resp_1"}"#));
    for key in [&owner, &other] {
        assert_eq!(
            status(&first, Request::chat_at("/v1/responses", "m"), key),
            200
        );
    }
    let next = |id: &str| format!(r#"{{"model":"m","previous_response_id":"{id}"}}"#);
    let get = |target: &str| Request::get(target).header("X-Otela-Identity-Group", "model=m");
    let direct = format!("/v1/p2p-service/{}/llm/v1/responses", worker.id);
    for head in [&first, &second] {
        let plain = || {
            [
                Request::get("/v1/responses/resp_1"),
                Request::new("POST", "/v1/responses/resp_1/cancel"),
                Request::post("/v1/responses", next("resp_1")),
                Request::get(&format!("{direct}/resp_1")),
                Request::post(&direct, next("resp_1")),
                Request::get(&format!(
                    "/v1/p2p/{}/v1/_service/llm/v1/responses/resp_1",
                    worker.id
                )),
            ]
        };
        assert_eq!(
            plain().map(|request| status(head, request, &owner)),
            [200; 6]
        );
        assert_eq!(
            plain().map(|request| status(head, request, ADMIN_TOKEN)),
            [200; 6]
        );
        let calls = worker.engine.call_count();
        let multipart = "multipart/form-data; boundary=x";
        let disguised = [
            get("/v1/responses/%72esp_1"),
            get("/v1/responses//resp_1"),
            get("/v1/responses/compact/resp_1"),
            get("/v1/service/llm/v1/%72esponses/resp_1"),
            get("/v1/service/llm//v1/./responses/resp_1"),
            Request::post("/v1/responses", next(r"\u0072esp_1")),
            Request::new("POST", "/v1/responses?model=m")
                .body(next("resp_1"))
                .header("Content-Type", multipart),
        ];
        for (number, request) in plain().into_iter().chain(disguised).enumerate() {
            assert_eq!(status(head, request, &other), 404, "request {number}");
        }
        assert_eq!(worker.engine.call_count(), calls);
    }
}

#[test]
fn a_node_that_refuses_anonymous_callers_still_serves_its_mesh() {
    let head = Setup::head().start();
    let worker = head.add_worker_with("m", |setup| setup.set("security.allow_anonymous", false));

    let own = format!("/v1/p2p-service/{}/llm", worker.id);
    for prefix in ["", "/v1/_service/llm", &own] {
        let chat = || Request::chat_at(&format!("{prefix}{CHAT}"), "m");
        assert_eq!(worker.send(&chat()).complaint(401), MISSING);
        assert_eq!(status(&worker, chat(), &worker.admin_token), 200);
    }
    worker
        .get(&format!("/v1/p2p/{}/v1/health", head.id))
        .expect(401);
    worker.get("/v1/dnt/table").expect(401);
    let mut stranger = worker.connect();
    stranger.write("OPTIONS / HTTP/1.1\r\nHost: x\r\nContent-Length: 9000000\r\n\r\n");
    stranger.response().expect(413);
    head.chat("m").expect(200);
}
