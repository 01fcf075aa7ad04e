//! Fuzz targets: the scan of JSON, against `serde_json`, and of forms.

use memchr::memmem;
use serde_json::{Map, Value as Json};

use super::*;
use crate::fuzz::{Target, owned};
use crate::message::body::Edited;
use crate::message::marks::{Marks, PrefixKey, Scope};

pub(crate) const JSON: Target = Target {
    name: "json",
    check: |input| json(input).is_some(),
    seeds: || {
        owned(&[
            r#"{"model":"a/b","stream":true,"messages":[{"role":"user","content":"\"}]\\"},{"a":[{}]}]}"#,
            r#" { "mod\u0065l" : "\ud83d\ude00\n", "tier" : -1.5e3 , "model2":{"model":null}} "#,
            r#"{"input":[[1],[2],[3],[4],[5]],"tools":[],"system":"s","user":"u","previous_response_id":"r"}"#,
            r#"{"user":"u", "stream" : true ,"input":[{"stream":false,"a":[{}]},{"user":"x"}]}"#,
            r#"{"instructions":"i","previous_response_id":null,"prompt_cache_key":"","user":"u"}"#,
            r#"{"system":[{"text":"x-anthropic-billing-header"},{}],"messages":[],"cache_salt":"a"}"#,
        ])
    },
    words: "\"model\":~\"tier\":~\"stream\":~\"prompt\":~\"input\":~\"messages\":~\"instructions\":~\
        \"prompt_cache_key\":~\"user\":~true~false~null~\"\"~[]~{}~,~\\\\~\\\"~\\u0022~\\ud800~\u{feff}~&model=~%2F",
};

pub(crate) const MULTIPART: Target = Target {
    name: "multipart",
    check: |input| {
        as_content(input);
        as_form(input).is_some()
    },
    seeds: || {
        owned(&[
            "multipart/form-data; boundary=b\n--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n\
             whisper\r\n--b--\r\n",
            "Multipart/Form-Data; charset=utf-8; boundary=\"b;1\"\npreamble\r\n--b;1 \r\n\
             Content-Type: a/b\r\ncontent-disposition: form-data; name=tier; filename=\"a\\\";b\"\r\n\r\n\
             \r\n--b;12\r\n--b;1\r\nContent-Disposition: form-data;name = model\r\n\r\nm\r\n--b;1--",
        ])
    },
    words: "\r\n~\r\n\r\n~--b~\r\n--b\r\n~\r\n--b--~; ~boundary=~name=~\"model\"~tier~filename=~filename*=~\\\"~\
        Content-Disposition: form-data; name=model\r\n\r\n",
};

const KEYS: [&str; 2] = ["model", "tier"];

fn scanned<'a>(content_type: &[u8], body: &'a [u8], query: &str) -> (Values, Traits<'a>) {
    find(&KEYS.map(String::from), content_type, body, query)
}

fn json(input: &[u8]) -> Option<()> {
    scanned(b"", b"", &String::from_utf8_lossy(input));
    let (values, traits) = scanned(b"", input, "");
    assert!((traits.turn_ends.iter()).all(|end| *end <= traits.prompt.len()));
    let marks = Marks::of(&PrefixKey::new([1; 16]), Scope::default(), &traits);
    assert!(marks.longest_first().all(|mark| mark.bytes <= marks.total));

    let Json::Object(object) = parse(input)? else {
        assert!(values.iter().all(|value| *value == Value::Absent));
        return None;
    };
    let expected = KEYS.map(|key| match object.get(key) {
        None => Value::Absent,
        Some(Json::String(text)) => Value::text(text.as_bytes()),
        Some(_) => Value::Other,
    });
    assert_eq!(values[..], expected);
    assert_eq!(
        traits.streams,
        object.get("stream") == Some(&Json::Bool(true))
    );

    // Under these keys only a text or a list is a prompt, so a later duplicate may be none.
    let others = ["prompt", "text", "input_ids", "inputs"];
    if !others.iter().any(|key| object.contains_key(*key)) {
        assert!(is_one_of(&object, traits.prompt, &["messages", "input"]));
    }
    let is_prompt =
        |key: &&str| (object.get(*key)).is_some_and(|it| it.is_string() || it.is_array());
    let prompts = Vec::from_iter(
        others
            .into_iter()
            .filter(is_prompt)
            .chain(["messages", "input"]),
    );
    let without_duplicates = serde_json::to_vec(&object).unwrap();
    // A long number may not read back as the same float.
    let read_back = serde_json::from_slice(&without_duplicates).unwrap();
    let prompt = scanned(b"", &without_duplicates, "").1.prompt;
    assert!(is_one_of(&read_back, prompt, &prompts));
    assert!(is_one_of(&object, traits.preamble[0], &["tools"]));
    assert!(is_one_of(
        &object,
        traits.preamble[1],
        &["system", "instructions"]
    ));
    if let Some(Json::Array(turns)) = parse(traits.prompt) {
        for end in &traits.turn_ends {
            let earlier = parse(&[&traits.prompt[..*end], b"]"].concat()).unwrap();
            assert!(turns.starts_with(earlier.as_array().unwrap()));
        }
    }

    let text = |key| {
        object
            .get(key)
            .filter(|it| it.is_string() && *it != "")
            .cloned()
    };
    let unquoted = |inside: &[u8]| parse(&[b"\"", inside, b"\""].concat()).unwrap();
    let session = text("prompt_cache_key").or_else(|| text("user"));
    assert_eq!(traits.session().map(unquoted), session);
    assert_eq!(
        traits.previous_response.map(unquoted),
        text("previous_response_id")
    );
    edits(input, object);
    Some(())
}

/// Whether `written` is the value of one of these members, or is empty if there is none.
fn is_one_of(object: &Map<String, Json>, written: &[u8], keys: &[&str]) -> bool {
    match parse(written) {
        Some(value) => keys.iter().any(|key| object.get(*key) == Some(&value)),
        None => written.is_empty() && keys.iter().all(|key| !object.contains_key(*key)),
    }
}

/// An edit changes its own member and no other.
fn edits(input: &[u8], mut expected: Map<String, Json>) {
    let Some(Object { values, end }) = object(KEYS, input) else {
        return assert!(expected.is_empty());
    };
    let mut edited = Edited::from(input);
    for (key, place) in KEYS.into_iter().zip(values) {
        edited.edits.set(key, place, end, "[1]");
        expected.insert(key.to_owned(), [1].into());
    }
    assert_eq!(parse(&edited.to_vec()), Some(expected.into()));
}

fn parse(text: &[u8]) -> Option<Json> {
    serde_json::from_slice(text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text)).ok()
}

/// The first line is the content type, and the rest is the body.
fn as_form(input: &[u8]) -> Option<()> {
    let (content_type, body) = input.split_at(memchr::memchr(b'\n', input)?);
    let (boundary, body) = (multipart::boundary(content_type)?, &body[1..]);
    let values = scanned(content_type, body, "").0;
    for value in &values {
        if let Value::Text(text) = value {
            let whole_field = [b"\r\n\r\n", &text[..], b"\r\n--", boundary].concat();
            assert!(memmem::find(body, &whole_field).is_some());
        }
    }
    let with_preamble = [b"preamble\r\n", body].concat();
    assert_eq!(scanned(content_type, &with_preamble, "").0, values);
    values[0].as_str().map(drop)
}

/// Whatever a field or a file holds, short of a delimiter, it is only content.
fn as_content(content: &[u8]) {
    let part = |parameters: &str| {
        let header = format!("--b\r\nContent-Disposition: form-data; {parameters}\r\n\r\n");
        [header.as_bytes(), content, b"\r\n"].concat()
    };
    let field = part("name=\"model\"");
    let is_delimiter = |at: usize| {
        matches!(
            field[at + 5..],
            [b'\r' | b' ' | b'\t', ..] | [b'-', b'-', ..]
        )
    };
    if !memmem::find_iter(&field, b"\r\n--b").any(is_delimiter) {
        let body = [field, part("name=tier; filename=f"), b"--b--".into()].concat();
        let values = scanned(b"multipart/form-data; boundary=b", &body, "").0;
        assert_eq!(values[..], [Value::text(content), Value::Other]);
    }
}
