//! curl, httpx, Chromium and HAProxy, unmodified.

use std::process::Command;

use serde_json::json;

use crate::support::browser::Browser;
use crate::support::{
    Authority, Call, Connection, Engine, Node, Process, Request, SWITCHING, Setup, Stream, Worker,
    free_port, haproxy, python, stay_on_http1,
};

/// A head with HTTPS, its worker, and the authority that certifies it.
fn secured(setup: Setup) -> (Node, Worker, Authority) {
    let authority = Authority::new();
    let (head, [worker]) = authority.securing(setup).with_holding_workers();
    (head, worker, authority)
}

/// The next call, which must have come over HTTP/2, as a stream.
#[track_caller]
fn next_stream(engine: &Engine) -> Call {
    let call = engine.next_call();
    assert_eq!(call.header("via"), Some("2 otela"));
    call.begin_stream();
    call
}

/// A program must print each event before the next is sent, and fail only if the stream is cut.
#[track_caller]
fn follows_and_notices_a_cut(command: &mut Command, engine: &Engine) -> String {
    let mut log = String::new();
    for is_whole in [true, false] {
        let mut client = Process::spawn("client", command);
        let call = next_stream(engine);
        for word in ["one", "two", "three"] {
            call.event(word);
            client.wait_for_log(&format!("data: {word}"));
        }
        match is_whole {
            true => call.end_stream(),
            false => call.reset(),
        }
        assert_eq!(client.wait().success(), is_whole, "{}", client.log());
        log = client.log();
    }
    log
}

#[test]
#[ignore = "needs curl"]
fn curl_streams_by_alpn_and_by_prior_knowledge() {
    let (head, worker, authority) = secured(Setup::head());
    for (scheme, flag) in [("https", "--http2"), ("http", "--http2-prior-knowledge")] {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--show-error",
            "--no-buffer",
            "--noproxy",
            "*",
            flag,
        ]);
        curl.args(["--json", r#"{"model":"m"}"#, "--cacert"])
            .arg(authority.root());
        curl.arg(format!("{scheme}://{}/v1/chat/completions", head.addr));
        let log = follows_and_notices_a_cut(&mut curl, &worker.engine);
        assert!(log.contains("INTERNAL_ERROR"), "{log}");
    }
}

#[test]
#[ignore = "needs .ci/install/engines, and httpx[http2] in its venv"]
fn httpx_streams_and_is_told_why_an_upload_is_refused() {
    let (head, worker, authority) = secured(Setup::head().set("routing.max_request_bytes", "1MiB"));
    let mut python = python("routing/http2/httpx_client.py");
    python
        .arg(format!("https://{}", head.addr))
        .arg(authority.root());
    let log = follows_and_notices_a_cut(&mut python, &worker.engine);
    assert!(
        log.contains("refused: HTTP/2 413") && log.contains("StreamReset"),
        "{log}"
    );
}

#[test]
#[ignore = "needs Chromium, which .ci/install/dashboard installs"]
fn a_browser_has_more_than_six_streams_and_a_websocket_beside_them() {
    let (head, worker, _authority) = secured(Setup::head());
    let mut browser = Browser::open(&format!("https://{}/", head.addr));
    browser.evaluate(
        "window.opened = Array.from({length: 20}, async () => {
            const reply = await fetch('/v1/chat/completions', {method: 'POST', body: '{\"model\":\"m\"}'});
            return reply.body.pipeThrough(new TextDecoderStream()).getReader();
        });
        window.read = () => Promise.all(opened.map(async (reader) =>
            (await reader).read().then((it) => it.value ?? 'whole', () => 'cut')));
        0",
    );
    let calls = [(); 20].map(|()| next_stream(&worker.engine));
    for word in ["one", "two"] {
        assert!(calls.iter().all(|call| call.event(word)));
        assert_eq!(
            browser.evaluate("read()"),
            json!(vec![format!("data: {word}\n\n"); 20])
        );
    }

    browser.evaluate(
        "window.socket = new WebSocket(`wss://${location.host}/v1/realtime?model=m`);
        window.heard = new Promise((done) => { socket.onmessage = socket.onerror = (it) => done(it.data) });
        0",
    );
    let socket = worker.engine.next_call();
    // RFC 6455, 4.2.2.
    let key = json!(format!(
        "{}258EAFA5-E914-47DA-95CA-C5AB0DC85B11",
        socket.header("sec-websocket-key").unwrap()
    ));
    let accept = browser.evaluate(&format!(
        "crypto.subtle.digest('SHA-1', new TextEncoder().encode({key}))
            .then((hash) => btoa(String.fromCharCode(...new Uint8Array(hash))))"
    ));
    socket.write(format!(
        "{SWITCHING}Sec-WebSocket-Accept: {}\r\n\r\n",
        accept.as_str().unwrap()
    ));
    socket.write(b"\x81\x02hi");
    assert_eq!(browser.evaluate("heard"), "hi");

    for (index, call) in calls.into_iter().enumerate() {
        match index {
            0 => call.reset(),
            _ => call.end_stream(),
        }
    }
    let ends = browser.evaluate("read().then((ends) => ends.sort())");
    assert_eq!(ends, json!([&["cut"][..], &["whole"; 19]].concat()));
}

#[test]
#[ignore = "needs HAProxy"]
fn haproxy_streams_with_proto_h2() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    let addr = ([127, 0, 0, 1], free_port()).into();
    let _haproxy = haproxy(
        addr,
        &format!(
            "global\n nbthread 1\n\
             defaults\n mode http\n option http-no-delay\n option abortonclose\n http-reuse always\n\
             \x20timeout connect 10s\n timeout client 60s\n timeout server 60s\n\
             listen front\n bind {addr}\n server head {} proto h2 ws h1\n",
            head.addr
        ),
    );
    let open = || Stream::open(Connection::open(addr), &worker.engine);
    let sockets = head.process.open_files();
    let whole = [(); 40].map(|()| open());
    assert_eq!(whole[0].call.header("via"), Some("2 otela"));
    assert!(
        head.process.open_files() < sockets + 20,
        "they share no connection"
    );

    let [mut cut, mut left] = [(); 2].map(|()| open());
    cut.call.reset();
    cut.client.broken_response();
    drop(left.client);
    left.call.expect_close();
    drop(whole.map(Stream::finish));

    let upgrade = Request::websocket("/v1/realtime?model=m")
        .header("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==");
    let mut client = Connection::open(addr);
    client.write(upgrade.bytes());
    let call = worker.engine.next_call();
    call.write(format!(
        "{SWITCHING}Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n"
    ));
    client.response().expect(101);
    call.write(b"\x81\x02hi");
    assert_eq!(client.read_exactly(4), b"\x81\x02hi");
}
