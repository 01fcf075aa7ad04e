//! What clients, and nodes of other versions, rely on: routes, headers, and the heads that cross a
//! link. These may be added to and never changed. `dataplane/src/transport/link/promises.rs` has the frames.

use super::keyed::{self, KEY, WALLET};
use crate::support::rogue::{DATA, Link, OPEN, REPLY, Rogue, frame, last_data, open};
use crate::support::{Message, Request, Setup, stay_on_http1, wait_until};

/// The pseudonym of the key `k1`, and where its response `resp_1` is filed.
const TENANT: &str = "ced8af119be7ce29";
const FILED: &str = "b45304a93af1bff6";

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn otela_headers(message: &Message) -> Vec<String> {
    let names = message.headers.iter().map(|(name, _)| name.to_lowercase());
    names.filter(|name| name.starts_with("x-otela-")).collect()
}

#[test]
fn every_route_leads_where_it_did() {
    let (head, [worker]) = Setup::head().with_workers();
    for path in [
        "/v1/audio/speech",
        "/v1/audio/transcriptions",
        "/v1/audio/translations",
        "/v1/chat/completions",
        "/v1/classify",
        "/v1/completions",
        "/v1/detokenize",
        "/v1/embeddings",
        "/v1/images/edits",
        "/v1/images/generations",
        "/v1/messages?beta=true",
        "/v1/messages/count_tokens",
        "/v1/moderations",
        "/v1/realtime",
        "/v1/rerank",
        "/v1/reranking",
        "/v1/responses",
        "/v1/responses/compact",
        "/v1/responses/input_tokens",
        "/v1/score",
        "/v1/tokenize",
        "/v1/videos",
    ] {
        assert_eq!(head.send(&Request::chat_at(path, "m")).worker(), worker.id);
        assert_eq!(worker.engine.last_call().second_word(), path);
    }
    for (node, prefix, path) in [
        (&head, "/v1/service/llm", "/a"),
        (&head, "/v1/p2p-service/PEER/llm", "/b"),
        (&head, "/v1/p2p/PEER/v1/_service/llm", "/c"),
        (&worker.node, "/v1/_service/llm", "/d"),
    ] {
        let target = prefix.replace("PEER", &worker.id) + path;
        node.send(&Request::chat_at(&target, "m")).expect(200);
        assert_eq!(worker.engine.last_call().second_word(), path);
    }
    for (path, pointer, expected) in [
        ("/v1/health", "/status", "ok"),
        ("/v1/p2p/PEER/v1/health", "/status", "ok"),
        ("/v1/models", "/data/0/id", "m"),
        ("/v1/models/m", "/id", "m"),
        ("/v1/service/llm/v1/models", "/data/0/id", "m"),
        ("/v1/service/llm/v1/models/m", "/id", "m"),
    ] {
        let answer = head.read(&path.replace("PEER", &worker.id)).json();
        assert_eq!(answer.pointer(pointer).unwrap(), expected, "{path}");
    }
    for path in ["/v1/files", "/v1/batches", "/v1/load_lora_adapter"] {
        head.send(&Request::chat_at(path, "m")).expect(404);
    }
}

#[test]
fn every_header_has_the_effect_that_it_had() {
    let head = Setup::head()
        .set("observability.timing_headers", true)
        .start();
    let worker = head.add_worker_with("m", |setup| setup.flag("service.identity_group", "all"));
    for (name, value, model, status) in [
        ("X-Otela-Fallback", "1", "other", 503),
        ("X-Otela-Fallback", "2", "other", 200),
        ("X-Otela-Identity-Group", "model=m", "other", 200),
        ("X-Otela-Allowed-Peers", &*head.id, "m", 503),
        ("X-Otela-Allowed-Peers", &*worker.id, "m", 200),
        ("X-Otela-Trust", "1", "m", 503),
        ("X-Otela-Race", "many", "m", 400),
    ] {
        let response = head.send(&Request::chat(model).header(name, value));
        assert_eq!(response.status, status, "{name}: {value}");
    }
    let the_nodes_own = [
        "X-Otela-Client-Wallet",
        "X-Otela-Held",
        "X-Otela-Key-Hash",
        "X-Otela-Request-Id",
        "X-Otela-Tenant",
        "X-Otela-Timing",
    ];
    let add = |request: Request, name| request.header(name, "the-clients");
    let response = head.send(&the_nodes_own.into_iter().fold(Request::chat("m"), add));
    let call = worker.engine.last_call();
    assert_eq!(otela_headers(&call), ["x-otela-request-id"]);
    assert_ne!(call.header("x-otela-request-id"), Some("the-clients"));
    assert_eq!(response.header("x-computing-node"), Some(&*worker.id));
    assert_eq!(
        otela_headers(&response),
        ["x-otela-worker-timing", "x-otela-request-id"]
    );
}

#[test]
fn a_head_writes_and_reads_the_heads_of_otela_link_1() {
    stay_on_http1();
    let first = Setup::head().start();
    let rogue = Rogue::join(&first);
    let setup = Setup::head().joining(&first).set("dataplane.threads", 1);
    let setup = setup.set("observability.timing_headers", true);
    let (head, _keys) = keyed::start(setup.set("link.transport", "direct"));
    wait_until("it lists the worker", || head.models() == ["rogue"]);

    let request = Request::post("/v1/responses?a=b", "{}").bearer(KEY);
    let mut client = head.begin(&request.header("X-Otela-Identity-Group", "model=rogue"));
    let mut link = rogue.accept();
    let opened = link.next(&[OPEN]);
    assert_eq!(
        (opened.stream, text(&link.next(&[DATA]).payload)),
        (1, "{}")
    );
    let reply = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nX-Otela-Held: 900000000\r\n\
                 X-Otela-Worker-Timing: local_proxy;dur=1.500, sglang_ttft;dur=2.250\r\n\
                 Content-Length: 2\r\n\r\n";
    link.send([frame(REPLY, 1, reply), last_data(1, "[]")].concat());
    let response = client.response().expect(200);
    assert_eq!(response.text(), "[]");
    let stages = "worker_local_proxy;dur=1.500, worker_sglang_ttft;dur=2.250, network;dur=0.000";
    assert!(response.header("server-timing").unwrap().ends_with(stages));
    let id = response.header("x-otela-request-id").unwrap();
    let expected = format!(
        "\0\0\0\0\0\0\0\0\0\x0bmodel=rogue\
         POST /v1/_service/llm/v1/responses?a=b HTTP/1.1\r\n\
         Content-Type: application/json\r\n\
         Content-Length: 2\r\n\
         X-Otela-Identity-Group: model=rogue\r\n\
         X-Otela-Tenant: {TENANT}\r\n\
         X-Otela-Cache-Scope: 15023759095818317025 only\r\n\
         X-Otela-Timing: 1\r\n\
         X-Otela-Request-Id: {id}\r\n\
         X-Otela-Client-Wallet: {WALLET}\r\n\
         Via: 1.1 otela\r\n\
         X-Forwarded-For: 127.0.0.1\r\n\r\n"
    );
    assert_eq!(text(&opened.payload), expected);

    let _client = head.begin(&Request::get("/v1/responses/resp_1").bearer(KEY));
    let question = format!("\0\0\0\0\0\0\0\0\0\0GET /v1/_responses/{FILED} HTTP/1.1\r\n\r\n");
    assert_eq!(text(&link.next(&[OPEN]).payload), question);
}

#[test]
fn a_worker_reads_and_writes_the_heads_of_otela_link_1() {
    let (_head, worker) = Setup::head().with_open_worker();
    (worker.engine).script(|call| call.reply(200, r#"{"id":"resp_1"}"#));
    let mut link = Link::dial(worker.addr);
    let request = format!(
        "POST /v1/_service/llm/v1/responses?a=b HTTP/1.1\r\nContent-Length: 2\r\n\
         X-Otela-Tenant: {TENANT}\r\nX-Otela-Timing: 1\r\nX-Otela-Request-Id: 1-0000000a\r\n\
         X-Forwarded-For: 192.0.2.1\r\n\r\n"
    );
    link.send([open(1, &request), frame(DATA, 1, "{}")].concat());
    let reply = link.next(&[REPLY]).payload;
    let time_after = |name| {
        let (_, rest) = text(&reply).split_once(name).unwrap();
        rest.split([',', '\r']).next().unwrap()
    };
    let held: u32 = time_after("Held: ").parse().unwrap();
    let [own, engine] =
        ["proxy;dur=", "ttft;dur="].map(|it| time_after(it).parse::<f64>().unwrap());
    let expected = format!(
        "HTTP/1.1 200 Mock\r\n\
         Content-Type: application/json\r\n\
         X-Otela-Held: {held}\r\n\
         X-Otela-Worker-Timing: local_proxy;dur={own:.3}, sglang_ttft;dur={engine:.3}\r\n\
         Content-Length: 15\r\n\r\n"
    );
    assert_eq!(text(&reply), expected);
    assert_eq!(text(&link.next(&[DATA]).payload), r#"{"id":"resp_1"}"#);
    let call = worker.engine.last_call();
    assert_eq!(
        (&*call.line, &*call.text()),
        ("POST /v1/responses?a=b HTTP/1.1", "{}")
    );
    assert_eq!(call.header("x-otela-request-id"), Some("1-0000000a"));
    assert_eq!(call.header("x-forwarded-for"), Some("192.0.2.1"));

    for (stream, key, status) in [(2, FILED, "200"), (3, "0000000000000001", "404")] {
        link.send(open(
            stream,
            &format!("GET /v1/_responses/{key} HTTP/1.1\r\n\r\n"),
        ));
        assert_eq!(text(&link.next(&[REPLY]).payload[9..12]), status);
    }
}
