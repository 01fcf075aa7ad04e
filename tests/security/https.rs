//! HTTPS on the port that also takes links and plain HTTP.

use std::fs;
use std::io::Write;
use std::process::Command;

use rustls::HandshakeKind;
use rustls::version::{TLS12, TLS13};
use tempfile::TempDir;

use super::tls::Secure;
use crate::support::outside::{NODE, in_own_network, public_port};
use crate::support::{
    Authority, Call, Connection, Engine, Home, MESH_SECRET, Process, Request, Setup, assert_has,
    noise, otela, wait_until,
};

const OK: &str = r#"{"ok":true}"#;

fn on_each_driver(test: impl Fn(&Authority, Setup)) {
    for driver in ["auto", "epoll"] {
        let authority = Authority::new();
        let head = Setup::head().set("dataplane.driver", driver);
        test(&authority, authority.securing(head));
    }
}

#[test]
fn both_versions_carry_requests_and_resume_on_any_thread() {
    on_each_driver(|authority, head| {
        let head = head.set("dataplane.threads", 4).start();
        // The head's links reach a worker that has a certificate too.
        let worker = head.add_worker_with("m", |setup| {
            authority.securing(setup.set("link.transport", "direct"))
        });
        for version in [&TLS12, &TLS13] {
            let config = authority.client(version);
            for round in 0..8 {
                let mut client = Secure::open(&config, head.addr);
                assert_eq!(client.send(&Request::chat("m")), (200, OK.into()));
                let resumed = client.tls.conn.handshake_kind() == Some(HandshakeKind::Resumed);
                assert_eq!(resumed, round > 0);
                assert_eq!(client.tls.conn.alpn_protocol(), Some(&b"http/1.1"[..]));
            }

            let (mut client, body) = (Secure::open(&config, head.addr), noise(3 << 20));
            let upload = Request::new("POST", "/v1/service/llm/upload")
                .header("X-Otela-Identity-Group", "model=m")
                .body(body.clone());
            client.write([Request::chat("m").bytes(), upload.bytes()].concat());
            client.until(OK);
            client.until(OK);
            assert!(worker.engine.last_call().body == body);
        }
        head.chat("m").expect(200);
    });
}

#[test]
fn only_a_whole_reply_ends_with_close_notify() {
    on_each_driver(|authority, head| {
        let (head, [worker]) = head.with_holding_workers();
        let body = noise(4 << 20);
        for (version, is_whole) in [("1.0", true), ("1.0", false), ("1.1", false)] {
            let request = String::from_utf8(Request::chat("m").bytes()).unwrap();
            let mut client = authority.connect(head.addr);
            client.write(request.replace("HTTP/1.1", &format!("HTTP/{version}")));
            let call = worker.engine.next_call();
            call.begin_stream();
            call.event("first");
            client.until("data: first\n\n");
            let (rest, is_clean) = std::thread::scope(|scope| {
                scope.spawn(|| match is_whole && call.chunk(&body) {
                    true => call.end_stream(),
                    false => call.reset(),
                });
                client.rest()
            });
            assert_eq!((is_clean, rest == body), (is_whole, is_whole), "{version}");
        }
    });
}

#[test]
fn a_websocket_runs_over_it_and_a_client_that_leaves_cancels_its_call() {
    on_each_driver(|authority, head| {
        let (head, [worker]) = head.with_holding_workers();
        let mut client = authority.connect(head.addr);
        let upgrade = Request::websocket("/v1/realtime?model=m");
        client.write(upgrade.bytes());
        let mut call = worker.engine.next_call();
        call.write("HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello");
        assert!(client.until("hello").starts_with("HTTP/1.1 101 "));
        client.write("there");
        assert_eq!(call.read_exactly(5), b"there");
        drop(call);
        assert_eq!(client.rest(), (Vec::new(), true));

        let mut client = authority.connect(head.addr);
        client.write(Request::chat("m").bytes());
        let mut call = worker.engine.next_call();
        client.tls.conn.send_close_notify();
        client.tls.flush().unwrap();
        call.expect_close();
    });
}

#[test]
fn a_new_pair_is_taken_up_without_dropping_a_stream_and_a_bad_one_is_not() {
    let authority = Authority::new();
    let (mut head, [worker]) = authority.securing(Setup::head()).with_holding_workers();
    let mut client = authority.connect(head.addr);
    client.write(Request::chat("m").bytes());
    let call = worker.engine.next_call();
    call.begin_stream();
    call.event("before");
    client.until("before");

    let (renewed, addr) = (authority.renew(), head.addr);
    let shows_it = || authority.connect(addr).certificate() == renewed;
    wait_until("the new certificate is shown", shows_it);
    authority.write("key.pem", authority.issue(&["localhost"]).1.serialize_pem());
    let cause = (head.process).wait_for_log("Keeping the old HTTPS certificate");
    assert!(cause.contains("not the key of a certificate"), "{cause}");
    assert!(shows_it());

    call.event("after");
    call.end_stream();
    client.until("data: after\n\n\r\n0\r\n\r\n");
}

#[test]
fn files_are_read_as_people_save_them() {
    let authority = Authority::new();
    let (own, key) = authority.issue(&["localhost"]);
    let (root, key) = (authority.certificate.pem(), key.serialize_pem());
    let joined = format!(
        "\u{FEFF}subject=x\n{}\u{FEFF}{}{key}",
        root.trim(),
        own.pem()
    );
    authority.write("cert.pem", joined.replace('\n', " \r\n  "));
    let both = authority.path("cert.pem");
    let head = authority.securing(Setup::head());
    let head = head.set("tls.key", both.display()).start();
    assert_eq!(authority.connect(head.addr).certificate(), *own.der());
}

#[test]
#[ignore = "needs openssl"]
fn the_keys_and_certificates_that_openssl_makes_are_taken() {
    let home = TempDir::new().unwrap();
    let openssl = |line: &str| {
        let mut openssl = Command::new("openssl");
        Process::run(openssl.args(line.split(' ')).current_dir(&home));
    };
    for make_key in [
        "genrsa -traditional -out key 2048",
        "ecparam -name secp384r1 -genkey -out key",
        "genpkey -algorithm ed25519 -out key",
    ] {
        openssl(make_key);
        openssl("req -new -key key -subj /CN=localhost -out request");
        openssl("x509 -req -in request -signkey key -out cert");
        home.run("start --check --set=tls.cert=~/cert --set=tls.key=~/key");
    }
}

#[test]
fn a_bad_pair_stops_start_up_and_is_named() {
    let (authority, home) = (Authority::new(), TempDir::new().unwrap());
    let key = fs::read_to_string(authority.path("key.pem")).unwrap();
    authority.write("cut.pem", &key[..100]);
    authority.write("locked.pem", key.replace("PRIVATE", "ENCRYPTED PRIVATE"));
    authority.write("cert.der", authority.certificate.der());
    for (cert, key, words) in [
        ("absent.pem", "key.pem", "absent.pem: No such file"),
        ("key.pem", "cert.pem", "no BEGIN CERTIFICATE"),
        ("cert.pem", "cert.pem", "no BEGIN PRIVATE KEY"),
        ("cert.der", "key.pem", "not PEM"),
        ("cert.pem", "cut.pem", "cut off"),
        ("cert.pem", "locked.pem", "passphrase"),
        ("ca.pem", "key.pem", "not the key of a certificate"),
    ] {
        let cert = format!("--set=tls.cert={}", authority.path(cert).display());
        let key = format!("--set=tls.key={}", authority.path(key).display());
        home.fails(&format!("start --check {cert} {key}"), words);
    }
    let half = Setup::head().set("tls.cert", authority.path("cert.pem").display());
    half.fails("tls.key");
}

#[test]
fn a_node_without_a_certificate_answers_a_hello_with_an_alert() {
    let head = Setup::head().start();
    let mut client = Authority::new().connect(head.addr);
    let error = client.tls.write_all(b"GET").unwrap_err().to_string();
    assert_eq!(error, "received fatal alert: HandshakeFailure");
}

#[test]
#[ignore = "needs root for a network namespace, and curl"]
fn plain_http_serves_only_health_checks_and_loopback_callers() {
    in_own_network(|| {
        let authority = Authority::new();
        let head = authority.securing(Setup::head().flag("bind", "0.0.0.0"));
        let (head, [worker]) = head.with_workers();
        let plain = |request| Connection::open(public_port(&head)).send(&request);
        plain(Request::get("/v1/health")).expect(200);
        wait_until("it is ready", || {
            plain(Request::get("/v1/ready")).status == 200
        });
        for request in [
            Request::chat("m").header("X-Forwarded-For", "127.0.0.1"),
            Request::get("/v1/dnt/table"),
            Request::get("/v1/health/../dnt/table"),
        ] {
            assert_eq!(plain(request).refusal(403), "this node requires HTTPS");
        }
        assert_eq!(worker.engine.call_count(), 0);
        head.chat("m").expect(200);

        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--data", r#"{"model":"m"}"#]);
        curl.arg("--cacert").arg(authority.path("ca.pem"));
        curl.arg(format!("https://{}/v1/completions", public_port(&head)));
        assert_eq!(Process::run(&mut curl), OK);
    });
}

#[test]
#[ignore = "needs root for a network namespace"]
fn our_own_callers_reach_a_head_that_listens_only_on_its_public_address() {
    in_own_network(|| {
        let authority = Authority::new();
        let head = Setup::head().flag("bind", NODE).flag("public-addr", NODE);
        let head = head
            .flag("seed", "s")
            .env("OF_IDENTITY_SECRET", "of-the-head");
        let head = authority.securing(head).start();
        head.dir.write("cfg.yaml", format!("bind: {NODE}"));
        let line = format!("admin --port {} routing", head.addr.port());
        assert_has(&head.dir.run(&line), "lb-policy");

        let (engine, ca) = (Engine::new("m"), authority.path("ca.pem"));
        let worker = |scheme| {
            let list = format!("{scheme}://{}/v1/dnt/bootstraps", head.addr);
            let worker = Setup::worker(engine.port).flag("bind", NODE);
            let worker = worker.env("SSL_CERT_FILE", ca.to_str().unwrap());
            worker.flag("bootstrap.addr", list).start()
        };
        worker("http").process.wait_for_log("requires HTTPS");
        let _worker = worker("https");
        engine.script(Call::ok);
        wait_until("the worker serves", || {
            authority.connect(head.addr).send(&Request::chat("m")).0 == 200
        });

        let list = format!("https://{}/v1/dnt/bootstraps", head.addr);
        let own_home = TempDir::new().unwrap();
        let mut connect = otela(own_home.path());
        connect
            .args(["connect", "--port=0", &list])
            .env("OF_MESH_SECRET", MESH_SECRET);
        let mut connect = Process::spawn("connect", connect.env("SSL_CERT_FILE", &ca));
        let own = connect.wait_for_addr("Point clients at http://");
        wait_until("`otela connect` serves", || {
            Connection::open(own).send(&Request::chat("m")).status == 200
        });

        let url = format!("https://{}", head.addr);
        let heads = format!("heads: [{{name: main, url: '{url}', seed: s, launch: 'true'}}]");
        fs::write(own_home.path().join("heads.yaml"), heads).unwrap();
        let mut fleet = Command::new(env!("CARGO_BIN_EXE_otela-fleet"));
        fleet.args(["heads", "watch", "heads.yaml"]).env_clear();
        fleet.env("HOME", own_home.path()).env("SSL_CERT_FILE", &ca);
        fleet
            .env("OF_MESH_SECRET", MESH_SECRET)
            .env("OF_IDENTITY_SECRET", "of-the-head");
        let mut fleet = Process::spawn("fleet", fleet.current_dir(own_home.path()));
        fleet.wait_for_log(&format!("ready at {url}"));
    });
}
