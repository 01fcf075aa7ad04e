use otela_common::MAX_GROUP_BYTES;
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::Value as Json;

use super::*;

use crate::testing::seeded;

const FORM: &[u8] = b"Multipart/Form-Data; charset=utf-8; boundary=\"b;1\"";

fn model(content_type: &[u8], body: &[u8], query: &str) -> Value {
    find(&["model".to_owned()], content_type, body, query)
        .0
        .remove(0)
}

/// A JSON string, with each character escaped or not at random.
fn spelled(text: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (text, any::<u64>()).prop_map(|(text, escapes)| {
        let spell = |(index, c): (usize, char)| match escapes >> (index % 64) & 1 {
            0 => {
                let quoted = Json::from(c.to_string()).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            _ => (c.encode_utf16(&mut [0; 2]).iter())
                .map(|unit| format!("\\u{unit:04x}"))
                .collect(),
        };
        format!(
            "\"{}\"",
            text.chars().enumerate().map(spell).collect::<String>()
        )
    })
}

fn object(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let members = vec(
        (spelled("model|mode|model2|x"), "[ \t\r\n]{0,2}", value),
        0..5,
    );
    members.prop_map(|members| {
        let members = members
            .iter()
            .map(|(key, gap, value)| format!("{gap}{key}{gap}:{gap}{value}{gap}"));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    })
}

fn json_object() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![spelled(r#"[a"\\{}\[\],:é😀\n]{0,8}"#), "null|true|-1\\.5e3"];
    object(leaf.prop_recursive(3, 16, 4, |inner| {
        let array = vec(inner.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(", ")));
        prop_oneof![array, object(inner)]
    }))
}

fn part(disposition: &str, content: &[u8]) -> Vec<u8> {
    let header = format!("--b;1\r\ncontent-disposition: form-data; {disposition}\r\n\r\n");
    [header.as_bytes(), content, b"\r\n"].concat()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn json_is_read_as_a_full_parser_reads_it(body in json_object()) {
        let expected = match serde_json::from_str::<Json>(&body).unwrap().get("model") {
            None => Value::Absent,
            Some(Json::String(text)) => Value::text(text.as_bytes()),
            Some(_) => Value::Other,
        };
        prop_assert_eq!(model(b"", body.as_bytes(), ""), expected);
    }

    #[test]
    fn json_cut_at_any_byte_gives_no_part_of_a_value(rest in json_object()) {
        let body = format!(r#"{{"a":{rest},"model":"whole"}}"#);
        for end in 0..=body.len() {
            let expected = if end >= body.len() - 1 { Value::text(b"whole") } else { Value::Absent };
            prop_assert_eq!(model(b"", &body.as_bytes()[..end], ""), expected);
        }
    }

    #[test]
    fn a_form_field_is_found_behind_any_file_and_only_when_whole(
        file in vec(proptest::sample::select(&b"\r\n-b;\0\xFF"[..]), 0..60),
    ) {
        let upload = part(r#"name="file"; filename="a;name=model.wav""#, &file);
        let body = [&upload, &part("name=\"model\"", b"whisper"), &b"--b;1--"[..]].concat();
        for end in 0..=body.len() {
            let expected = if end == body.len() { Value::text(b"whisper") } else { Value::Absent };
            prop_assert_eq!(model(FORM, &body[..end], ""), expected);
        }
    }
}

#[test]
fn a_form_begins_only_at_a_whole_delimiter_and_ends_at_the_last() {
    let field = "\r\nContent-Disposition: form-data; name=model\r\n\r\nm\r\n--b;1--";
    let after = |start: &str| model(FORM, format!("{start}{field}").as_bytes(), "");
    assert_eq!(after("--b;1"), Value::text(b"m"));
    assert_eq!(after("--b;12"), Value::Absent);
    assert_eq!(after("--b;1--\r\n--b;1"), Value::Absent);
}

#[test]
fn the_query_counts_only_where_the_body_is_silent() {
    let query = "model=first&mod%65l=a%2Fb+c&x";
    assert_eq!(model(b"", b"", query), Value::text(b"a/b c"));
    assert_eq!(model(b"", br#"{"model":"m"}"#, query), Value::text(b"m"));
    assert_eq!(model(b"", br#"{"model":null}"#, query), Value::Other);
}

#[test]
fn depth_and_length_are_no_obstacle() {
    let (open, close) = ("[".repeat(100_000), "]".repeat(100_000));
    let deep = format!("\u{FEFF}{{\"a\":{open}{close},\"model\":\"m\"}}");
    assert_eq!(model(b"", deep.as_bytes(), ""), Value::text(b"m"));
    let long = format!(r#"{{"model":"{}"}}"#, "m".repeat(MAX_GROUP_BYTES + 1));
    assert_eq!(model(b"", long.as_bytes(), ""), Value::Other);
}
