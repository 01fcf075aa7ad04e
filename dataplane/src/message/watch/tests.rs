use std::io::Write;

use super::*;
use crate::message::events::PART_BYTES;
use crate::testing::{gzip, splits};

const USAGE: Usage = Usage {
    prompt: 120,
    completion: 34,
    cached: 64,
};
const ROLE: &str =
    "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
const ERROR: &str = "data: {\"error\":{\"message\":\"no\",\"code\":500}}\n\n";
const DONE: &str = "data: [DONE]\n\n";

/// For a reply of unknown length with these further fields, to a request that is not streamed.
fn begun(api: Option<Api>, status: u16, fields: &str) -> ReplyWatch {
    let text = format!("HTTP/1.1 {status} A\r\n{fields}\r\n");
    let mut watch = ReplyWatch::new(api);
    watch.begin(
        &ReplyHeader::parse(text.as_bytes()).unwrap().unwrap().0,
        false,
    );
    watch
}

fn fed(mut watch: ReplyWatch, pieces: &[&[u8]], has_ended: bool) -> ReplyWatch {
    (pieces.iter()).for_each(|piece| _ = watch.feed(piece, false));
    if has_ended {
        watch.feed(b"", true);
    }
    watch
}

/// Checks `body` with each kind of line end, wherever it is split.
fn however_split(api: Api, body: &str, has_ended: bool, check: impl Fn(&ReplyWatch) -> bool) {
    for end in ["\n", "\r\n", "\r"] {
        for pieces in splits(body.replace('\n', end).as_bytes()) {
            let watch = fed(begun(Some(api), 200, ""), &pieces, has_ended);
            let first = String::from_utf8_lossy(pieces[0]);
            assert!(
                check(&watch),
                "{body:?} with {end:?}, split after {first:?}"
            );
        }
    }
}

#[test]
fn counts_are_found_wherever_the_reply_is_split_and_not_in_its_text() {
    let chat = r#"{"choices":[{"text":"\"prompt_tokens\":9,"}],"usage":{"prompt_tokens": 120,
        "completion_tokens":34,"cache_read_input_tokens":64,"prompt_tokens_details":{"cached_tokens":64}}}"#;
    let messages = "data: {\"text\":\"a\"}\n\ndata: {\"usage\":{\"input_tokens\":50,\"output_tokens\":1,\
        \"cache_creation_input_tokens\":6,\"cache_read_input_tokens\":64}}\n\n\
        data: {\"max_output_tokens\":7,\"output_tokens\":34}\n\n: \"output_tokens\":1,\n\n";
    let responses = "data: {\"response\":{\"max_output_tokens\":7,\"usage\":{\"input_tokens\":\ndata: 120,\
        \"input_tokens_details\":{\"cached_tokens\":64,\"cache_write_tokens\":5},\"output_tokens\":34,\
        \"output_tokens_details\":{\"reasoning_tokens\":8},\"total_tokens\":154}}}";
    for (api, body) in [
        (Api::Chat, chat),
        (Api::Messages, messages),
        (Api::Responses, responses),
    ] {
        however_split(api, body, true, |it| it.usage() == Some(USAGE));
        for api in [Api::Counting, Api::Stored] {
            assert_eq!(
                fed(begun(Some(api), 200, ""), &[body.as_bytes()], true).usage(),
                None
            );
        }
    }
}

#[test]
fn counts_are_found_between_the_parts_of_a_long_event() {
    let counts = r#""input_tokens":120,"output_tokens":34,"cached_tokens":64}"#;
    for short in 0..counts.len() {
        let event = format!("data: {}{counts}\n\n", " ".repeat(PART_BYTES - short));
        let watch = fed(begun(None, 200, ""), &[event.as_bytes()], false);
        assert_eq!(watch.usage(), Some(USAGE), "{short}");
    }
}

#[test]
fn how_far_a_stream_has_come_does_not_depend_on_the_pieces() {
    let silence = format!(
        "\u{feff}: hi\n\nretry: 3\n\n{ROLE}{}",
        "event: ping\ndata: {}\n\n".repeat(8)
    );
    for (rest, expected) in [
        (String::new(), (true, false, false, 200)),
        (TOKEN.to_owned(), (false, true, false, 200)),
        (
            "data: {\"audio\":\"UklG\"}\n\n".to_owned(),
            (false, true, false, 200),
        ),
        (format!("{TOKEN}{DONE}"), (false, true, true, 200)),
        (format!("{ERROR}{TOKEN}{DONE}"), (false, false, true, 500)),
        (format!("{TOKEN}{ERROR}{DONE}"), (false, true, true, 500)),
        (DONE.to_owned(), (false, false, true, 502)),
    ] {
        however_split(Api::Chat, &format!("{silence}{rest}"), false, |it| {
            (
                it.is_undecided(),
                it.has_content(),
                it.is_done(),
                it.status(),
            ) == expected
        });
    }
}

#[test]
fn a_stream_that_announces_an_answer_fails_unless_it_marks_its_end() {
    for (body, status) in [
        (format!("{ROLE}{TOKEN}{DONE}"), 200),
        (format!("{ROLE}{TOKEN}{DONE}data: {{\"cost\":1}}\n\n"), 200),
        (format!("{ROLE}{TOKEN}{DONE}").replace("\n\n", "\n"), 200),
        (TOKEN.to_owned(), 200),
        (format!("{ROLE}{TOKEN}"), 502),
        (": ping\n\n".to_owned(), 502),
    ] {
        for pieces in splits(body.as_bytes()).filter(|it| it.len() > 2 || body.contains("\n\n")) {
            let watch = fed(begun(Some(Api::Chat), 200, ""), &pieces, true);
            assert_eq!(watch.status(), status, "{body}");
        }
    }
}

#[test]
fn a_reply_that_is_no_stream_is_judged_when_it_is_whole() {
    for (reason, status) in [("stop", 200), ("abort", 502)] {
        let body = format!("\n{{\"choices\":[{{\"finish_reason\":\"{reason}\"}}]}}");
        however_split(Api::Chat, &body, false, ReplyWatch::is_undecided);
        however_split(Api::Chat, &body, true, |it| it.status() == status);
    }
    let long = format!("{{\"a\":\"{}", "a".repeat(WHOLE_BYTES));
    for body in ["words", &long] {
        let watch = fed(begun(Some(Api::Chat), 200, ""), &[body.as_bytes()], false);
        assert!(watch.has_content() && watch.kept_bytes() == 0);
    }
}

#[test]
fn a_reply_that_stops_short_fails_although_it_had_no_preamble() {
    let chunk = |index, reason| {
        let choice =
            format!(r#"{{"index":{index},"delta":{{"content":"a"}},"finish_reason":{reason}}}"#);
        format!("data: {{\"choices\":[{choice}]}}\n\n")
    };
    for (body, status) in [
        (chunk(0, "null"), 502),
        (chunk(0, "null") + &chunk(0, "\"stop\""), 200),
        (chunk(0, "\"stop\"") + &chunk(1, "null"), 502),
        (r#"{"choices":[{"text":"a"#.to_owned(), 502),
    ] {
        however_split(Api::Chat, &body, true, |it| it.status() == status);
    }
    let mut empty = ReplyWatch::new(Some(Api::Messages));
    empty.begin(
        &ReplyHeader::parse(b"HTTP/1.1 200 A\r\n\r\n")
            .unwrap()
            .unwrap()
            .0,
        true,
    );
    assert_eq!(fed(empty, &[], true).status(), 502);
}

#[test]
fn an_error_under_a_200_is_found_on_other_routes_too() {
    let error = "{ \"error\":{\"code\":429}}";
    for api in [Api::Embeddings, Api::Other] {
        however_split(api, error, false, ReplyWatch::is_undecided);
        however_split(api, error, true, |it| it.status() == 429);
        however_split(api, "{\"data\":[", false, ReplyWatch::has_content);
    }
    let lines = "{\"response\":\"a\"}\n{\"response\":\"error\"}\n";
    for (last, status) in [
        ("{\"done\":true}\n", 200),
        ("{\"error\":\"unexpected EOF\"}\n", 500),
    ] {
        for pieces in splits(format!("{lines}{last}").as_bytes()) {
            assert_eq!(
                fed(begun(Some(Api::Other), 200, ""), &pieces, true).status(),
                status
            );
        }
    }
}

#[test]
fn counts_in_a_tool_or_its_input_are_not_the_replys() {
    let foreign = r#"{"prompt_tokens":1,"usage":{"cache_read_input_tokens":4000000000}}"#;
    let usage = r#""usage":{"input_tokens":1000,"output_tokens":2}"#;
    let whole = format!(r#"{{"tools":[{foreign}],{usage},"stop_reason":"tool_use"}}"#);
    let created =
        format!("event: response.created\ndata: {{\"tools\":[{foreign}],\"usage\":null}}\n\n");
    let prompt = |it: &ReplyWatch| it.usage().map(|usage| usage.prompt);
    however_split(Api::Messages, &whole, true, |it| prompt(it) == Some(1000));
    however_split(Api::Responses, &whole, true, |it| prompt(it) == Some(1000));
    however_split(Api::Responses, &created, false, |it| prompt(it).is_none());
    let after = format!(r#"{{{usage},"metadata":{foreign}}}"#);
    let completed = format!("event: response.completed\ndata: {{\"response\":{after}}}\n\n");
    for reply in [after, completed] {
        however_split(Api::Responses, &reply, true, |it| prompt(it) == Some(1000));
    }
}

#[test]
fn an_error_is_judged_by_all_its_words() {
    let cause = |fields, pieces: &[&[u8]]| {
        let watch = fed(begun(Some(Api::Chat), 503, fields), pieces, true);
        watch.failure().unwrap().cause
    };
    for pieces in splits(br#"{"message":"The request queue is full."}"#) {
        assert_eq!(cause("", &pieces), Cause::Overload);
    }
    assert_eq!(cause("X-Queue: 1\r\n", &[b"{}"]), Cause::Engine);
    assert_eq!(cause("retry-after: 1\r\n", &[b"{}"]), Cause::Overload);
}

#[test]
fn another_services_events_are_never_failures() {
    let watch = fed(
        begun(None, 200, ""),
        &[ROLE.as_bytes(), ERROR.as_bytes()],
        true,
    );
    assert_eq!(watch.status(), 200);
}

/// A Brotli stream of one block that is stored as it is (RFC 7932, 9.2).
fn brotli(plain: &[u8]) -> Vec<u8> {
    let header = ((plain.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
    [&header[..3], plain, &[3]].concat()
}

#[test]
fn a_compressed_reply_means_what_it_would_mean_plain() {
    let plain = format!("{ROLE}{TOKEN}data: {{\"usage\":{{\"prompt_tokens\":7}}}}\n\n{ERROR}");
    let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
    deflate.write_all(plain.as_bytes()).unwrap();
    for (coding, body) in [
        ("GZip", gzip(plain.as_bytes())),
        ("deflate", deflate.finish().unwrap()),
        ("zstd", zstd::encode_all(plain.as_bytes(), 0).unwrap()),
        ("br", brotli(plain.as_bytes())),
        ("identity", plain.clone().into()),
    ] {
        for pieces in splits(&body) {
            let fields = format!("Content-Encoding: {coding}\r\n");
            let watch = fed(begun(Some(Api::Chat), 200, &fields), &pieces, false);
            let seen = (watch.has_content(), watch.status(), watch.usage());
            assert!(
                matches!(seen, (true, 500, Some(Usage { prompt: 7, .. }))),
                "{coding}"
            );
        }
    }
}

#[test]
fn what_cannot_be_decoded_within_the_limits_is_content() {
    let bomb = gzip(format!(":{}\n\n{ERROR}", " ".repeat(1 << 20)).as_bytes());
    for (coding, body) in [
        ("gzip", &bomb[..]),
        ("gzip", ERROR.as_bytes()),
        ("novelty", b"a"),
    ] {
        let fields = format!("Content-Encoding: {coding}\r\n");
        let watch = fed(begun(Some(Api::Chat), 200, &fields), &[body], true);
        assert!(watch.has_content() && watch.status() == 200, "{coding}");
    }
}
