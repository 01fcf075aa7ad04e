//! The routing key is found as the engine would read it, and the body is left alone.

use std::io::Write;

use crate::support::{Node, Request, Setup, Worker, noise};

const CHAT: &str = "/v1/service/llm/v1/chat/completions";

/// A head with a worker for `wanted`, and one for `decoy` that must stay unused.
fn wanted_and_decoy() -> (Node, Worker, Worker) {
    let head = Setup::head().start();
    let (wanted, decoy) = (head.add_worker("wanted"), head.add_worker("decoy"));
    (head, wanted, decoy)
}

#[track_caller]
fn expect_routed_unchanged(head: &Node, worker: &Worker, body: &[u8]) {
    assert_eq!(head.send(&Request::post(CHAT, body)).worker(), worker.id);
    assert!(worker.engine.last_call().body == body, "the body changed");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn coded(coding: &str, body: Vec<u8>) -> Request {
    Request::post(CHAT, body).header("Content-Encoding", coding)
}

#[test]
fn only_the_last_top_level_key_counts() {
    let (head, wanted, _decoy) = wanted_and_decoy();
    for body in [
        r#"{"model":"wanted"}"#,
        " {\r\n\t\"model\" :\n \"wanted\" } ",
        r#"{"extra":{"model":"decoy"},"model":"wanted","list":[{"model":"decoy"}]}"#,
        r#"{"model":"wanted","prompt":"\",\"model\":\"decoy\"}"}"#,
        r#"{"prompt":"ends in a backslash \\","model":"wanted"}"#,
        r#"{"prompt":"]}","model":"wanted","models":"decoy","Model":"decoy"}"#,
        r#"{"model":"decoy","model":"wanted"}"#,
        r#"{"model":"decoy","\u006dodel":"w\u0061nted"}"#,
        "\u{feff}{\"model\":\"wanted\"}",
    ] {
        println!("{body}");
        expect_routed_unchanged(&head, &wanted, body.as_bytes());
    }
    for body in [
        r#"{"extra":{"model":"wanted"}}"#,
        r#"[{"model":"wanted"}]"#,
        r#"{"model":"wanted","model":null}"#,
        r#"{"model":["wanted"]}"#,
        r#"{"model":"Wanted"}"#,
        "model=wanted",
        "",
    ] {
        assert_eq!(head.send(&Request::post(CHAT, body)).status, 503, "{body}");
    }
}

#[test]
fn a_name_matches_however_it_is_escaped() {
    let head = Setup::head().start();
    let worker = head.add_worker("org/é 😀");
    for body in [
        r#"{"model":"org/é 😀"}"#,
        r#"{"model":"org\/\u00E9 \ud83d\ude00"}"#,
    ] {
        expect_routed_unchanged(&head, &worker, body.as_bytes());
    }
    let query = head.get("/v1/service/llm/info?model=org%2F%C3%A9+%F0%9F%98%80");
    assert_eq!(query.worker(), worker.id);
}

#[test]
fn a_body_arrives_byte_for_byte_however_odd_long_or_deep_it_is() {
    let (head, wanted, _decoy) = wanted_and_decoy();
    let odd = r#"{ "z":1.50, "seed":12345678901234567890,"return_token_ids":true,
        "chat_template_kwargs":{"enable_thinking":false},"model":"wanted","a":"\u00e9","stream":true}"#;
    let image = "QUJD".repeat(30_000_000 / 4);
    let long = format!(r#"{{"image":"data:image/png;base64,{image}","model":"wanted"}}"#);
    let (open, close) = ("[".repeat(200_000), "]".repeat(200_000));
    let deep = format!(r#"{{"schema":{open}{close},"model":"wanted"}}"#);
    for body in [odd, &long, &deep] {
        expect_routed_unchanged(&head, &wanted, body.as_bytes());
    }
    head.send(&Request::post("/v1/chat/completions", odd))
        .expect(200);
    assert_eq!(wanted.engine.last_call().text(), odd);
}

#[test]
fn a_multipart_field_after_a_large_file_routes_the_upload() {
    let (head, wanted, _decoy) = wanted_and_decoy();
    let part = |rest: &str| format!("--cut here\r\nContent-Disposition: form-data; {rest}");
    let body = [
        part("name=\"file\"; filename=\"model\"\r\nContent-Type: audio/wav\r\n\r\n").into_bytes(),
        noise(20_000_000),
        b"\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\ndecoy\r\n".to_vec(),
        part("name=\"model\"\r\n\r\nwanted\r\n--cut here--\r\n").into_bytes(),
    ]
    .concat();
    let content_type = "multipart/form-data; boundary=\"cut here\"";
    let request = Request::new("POST", "/v1/audio/transcriptions")
        .header("Content-Type", content_type)
        .body(body.clone());
    assert_eq!(head.send(&request).worker(), wanted.id);
    let call = wanted.engine.last_call();
    assert_eq!(call.header("content-type"), Some(content_type));
    assert!(call.body == body, "the upload changed");
}

#[test]
fn the_query_string_routes_a_request_whose_body_does_not() {
    let (head, wanted, _decoy) = wanted_and_decoy();
    let query = "/info?supermodel=decoy&model=wanted&x=%2F";
    assert_eq!(
        head.get(&format!("/v1/service/llm{query}")).worker(),
        wanted.id
    );
    assert_eq!(wanted.engine.last_call().second_word(), query);

    let both = Request::chat_at(&format!("{CHAT}?model=decoy"), "wanted");
    assert_eq!(head.send(&both).worker(), wanted.id);
}

#[test]
fn gzip_and_zstd_bodies_are_decoded_for_the_engine() {
    let (head, wanted, _decoy) = wanted_and_decoy();
    let plain = format!(
        r#"{{"prompt":"{}","model":"wanted"}}"#,
        "word ".repeat(50_000)
    );
    let (front, back) = plain.as_bytes().split_at(1000);
    for (coding, body) in [
        ("identity", plain.clone().into_bytes()),
        ("gzip", gzip(plain.as_bytes())),
        ("GZIP", [gzip(front), gzip(back)].concat()),
        ("zstd", zstd(plain.as_bytes())),
        ("zstd", [zstd(front), zstd(back)].concat()),
    ] {
        assert_eq!(head.send(&coded(coding, body)).worker(), wanted.id);
        let call = wanted.engine.last_call();
        assert!(call.body == plain.as_bytes(), "{coding}: {call:?}");
        assert!(matches!(
            call.header("content-encoding"),
            None | Some("identity")
        ));
    }
}

#[test]
fn a_body_that_cannot_be_decoded_is_refused() {
    let setup = Setup::head().set("routing.max_request_bytes", "1MiB");
    let (head, [worker]) = setup.with_workers();
    let plain = br#"{"model":"m"}"#;
    let huge = format!(r#"{{"model":"m","prompt":"{}"}}"#, " ".repeat(1 << 20));
    head.send(&coded("br", plain.to_vec())).refusal(415);
    for (coding, encode) in [("gzip", gzip as fn(&[u8]) -> Vec<u8>), ("zstd", zstd)] {
        let mut cut = encode(plain);
        cut.truncate(cut.len() - 3);
        head.send(&coded(coding, cut)).refusal(400);
        head.send(&coded(coding, plain.to_vec())).refusal(400);
        head.send(&coded(coding, encode(huge.as_bytes())))
            .refusal(413);
    }
    assert_eq!(worker.engine.call_count(), 0);
}

#[test]
fn a_body_is_not_scanned_again_for_each_identity_group() {
    let body = format!(r#"{{"list":[{}0],"key0":"v"}}"#, r#""a","#.repeat(250_000));
    let cpu_ticks_with = |groups: usize| {
        let head = Setup::head().start();
        let _worker = head.add_worker_with("m", |setup| {
            (0..groups).fold(setup, |setup, n| {
                setup.repeated_flag("service.identity_group", format!("key{n}=v"))
            })
        });
        let before = head.process.cpu_ticks();
        for _ in 0..5 {
            head.send(&Request::post(CHAT, body.as_str())).expect(200);
        }
        head.process.cpu_ticks() - before
    };
    let (one, hundred) = (cpu_ticks_with(1), cpu_ticks_with(100));
    assert!(hundred < 5 * (one + 2), "{one} ticks became {hundred}");
}
