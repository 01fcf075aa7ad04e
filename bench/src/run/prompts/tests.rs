//! The requests that each format gives, and records that must be refused.

use serde_json::{Value, json};

use super::*;
use crate::run::args::parse;
use crate::run::body::Template;

/// The bodies that `text` gives, where every reply is `reply`. Beside it lies an image, `a.gif`.
fn bodies(text: &str, api: Api, splits_messages: bool) -> Result<Vec<Value>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("prompts");
    std::fs::write(&path, text).unwrap();
    std::fs::write(folder.path().join("a.gif"), "GIF89a").unwrap();
    let prompts = Prompts {
        path,
        api,
        has_model: true,
        splits_messages,
    };
    let template = Template::new(&parse("--url u --model m --extra-body {\"stream\":null}"))?;
    let (mut reader, mut bodies) = (prompts.open()?, Vec::new());
    while let Some(mut conversation) = reader.next()? {
        conversation.model = "m".to_owned();
        while let Some((_, prepared)) = conversation.write_next(&template) {
            bodies.push(serde_json::from_str(&prepared.body).unwrap());
            conversation.handle_reply(Some("reply".to_owned()));
        }
    }
    Ok(bodies)
}

fn chat(text: &str) -> Vec<Value> {
    bodies(text, Api::Chat, false).unwrap()
}

/// Each request as `role: content` for its messages, and then its limit.
fn outline(bodies: &[Value]) -> Vec<String> {
    let line = |body: &Value| {
        let said = body["messages"].as_array().unwrap().iter();
        let said = said.map(|it| format!("{}: {}, ", it["role"], it["content"]));
        (String::from_iter(said) + &body["max_tokens"].to_string()).replace('"', "")
    };
    bodies.iter().map(line).collect()
}

#[test]
fn a_number_in_quotes_is_sent_as_a_number_or_refused_with_its_line() {
    let record = r#"{"messages": [{"role": "user", "content": "A"}], "top_p": "0.5", "n": " 2"}"#;
    let batch = format!(r#"{{"url": "/v1/chat/completions", "body": {record}}}"#);
    for text in [record, &batch] {
        let body = &chat(text)[0];
        assert_eq!([&body["top_p"], &body["n"]], [&json!(0.5), &json!(2)]);
        let bad = format!("\n{}", text.replace("0.5", "n/a"));
        let error = bodies(&bad, Api::Chat, false).unwrap_err().to_string();
        assert!(
            error.ends_with(r#"line 2: top_p is "n/a"; expected a number"#),
            "{error}"
        );
    }
}

#[test]
fn a_record_is_sent_with_its_own_text_model_and_options() {
    let tool_use = json!([
        {"role": "user", "content": " é\t"},
        {"role": "assistant", "content": null, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "4", "tool_call_id": "1"},
    ]);
    let first = json!({"messages": tool_use, "model": "b", "temperature": 0, "max_tokens": 7});
    let second = r#"{"prompt": "Hi", "category": "chat", "max_tokens": null}"#;
    let wanted = json!({"model": "m", "messages": [{"role": "user", "content": "Hi"}]});
    let spread = format!("{first:#}").replace(": 7", ": \"7\"");
    for text in [
        format!("{first}\n{second}"),
        format!("\u{FEFF}# mine\r\n{first}\r\n\r\n\u{FEFF}{second}\r\n"),
        format!("```json\n[\n{spread},\n{second},\n]\n```").replace('\n', "\r"),
    ] {
        assert_eq!(chat(&text), [first.clone(), wanted.clone()], "{text}");
    }
}

#[test]
fn a_batch_line_is_a_whole_request_for_its_own_api() {
    let chat_body = json!({"model": "a", "messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 3, "any": 1});
    let embedding = json!({"model": "b", "input": ["x", "y"]});
    let line = |url, body| json!({"custom_id": "1", "method": "POST", "url": url, "body": body});
    let lines = [
        line("/v1/chat/completions", &chat_body),
        line("/v1/embeddings", &embedding),
    ];
    assert_eq!(chat(&json!(lines).to_string()), [chat_body, embedding]);
}

#[test]
fn a_conversation_sends_back_the_engines_replies_and_not_the_recorded_ones() {
    let said = |from, value| json!({"from": from, "value": value, "markdown": 1});
    let shared = json!([
        {"id": "empty", "conversations": []},
        {"conversations": [said("gpt", "cut off"), said("system", "S"), said("human", "A"),
            said("gpt", "twelve bytes"), said("Human", "B"), said("user", "C")]},
    ]);
    assert_eq!(
        outline(&chat(&shared.to_string())),
        [
            "system: S, user: A, 3",
            "system: S, user: A, assistant: reply, user: B\\n\\nC, null"
        ]
    );
    let two_turns = ["user: A, null", "user: A, assistant: reply, user: B, null"];
    assert_eq!(outline(&chat(r#"{"turns": ["A", "B"]}"#)), two_turns);
    let sessions = [(1, "A"), (1, "B"), (2, "C")];
    let sessions = json!(sessions.map(|(id, text)| json!({"session_id": id, "prompt": text})));
    assert_eq!(
        outline(&chat(&sessions.to_string())),
        [two_turns[0], two_turns[1], "user: C, null"]
    );
}

#[test]
fn messages_are_one_request_without_their_answer_unless_turns_are_asked_for() {
    let said = [
        ("user", "A"),
        ("assistant", "a"),
        ("user", "B"),
        ("assistant", "eight by"),
    ];
    let said = said.map(|(role, content)| json!({"role": role, "content": content}));
    let text = json!({"messages": said}).to_string();
    assert_eq!(outline(&chat(&text)), ["user: A, assistant: a, user: B, 2"]);
    assert_eq!(
        outline(&bodies(&text, Api::Chat, true).unwrap()),
        ["user: A, 1", "user: A, assistant: reply, user: B, 2"]
    );
}

#[test]
fn images_come_from_beside_the_file_or_stay_urls() {
    let text = r#"{"prompt": "<image>\nWhat?", "images": ["a.gif", "https://example.org/b.png"]}"#;
    let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
    assert_eq!(
        chat(text)[0]["messages"][0]["content"],
        json!([image("data:image/gif;base64,R0lGODlh"), image("https://example.org/b.png"),
            {"type": "text", "text": "What?"}])
    );
    let error = bodies(text, Api::Embeddings, false).unwrap_err();
    assert!(error.to_string().contains("takes only text"));
}

#[test]
fn a_bad_record_is_refused_with_its_line() {
    for (record, complaint) in [
        (r#"{"question": "Hi"}"#, "expected messages, prompt"),
        (r#"{"prompt": ""}"#, "prompt is empty"),
        (r#"{"prompt": [1, 2]}"#, "prompt must be a text"),
        (r#"{"messages": []}"#, "messages is empty"),
        (r#"{"messages": "Hi"}"#, "messages must be a list"),
        (
            r#"{"messages": [{"role": "user"}]}"#,
            "message 1 of messages: its content",
        ),
        (
            r#"{"conversations": [{"from": "me"}]}"#,
            "message 1 of conversations: its role is \"me\"",
        ),
        (r#"{"prompt": "Hi", "max_tokens": 0}"#, "max_tokens is 0"),
        (
            r#"{"prompt": "Hi", "max_tokens": "1.000"}"#,
            "max_tokens is \"1.000\"",
        ),
        (
            r#"{"prompt": "Hi", "session_id": "a\nb"}"#,
            "session_id has",
        ),
        (
            r#"{"prompt": "Hi", "image": "prompts"}"#,
            "cannot read the image \"prompts\": it is no PNG",
        ),
        (
            r#"{"url": "/v1/files", "body": {}}"#,
            "url is \"/v1/files\"",
        ),
        (
            r#"{"url": "/v1/embeddings", "body": {}}"#,
            "its body has no input",
        ),
        (r#"{"url": "/v1/embeddings"}"#, "body must be"),
        (r#"{"prompt": "Hi"#, "the request that starts here is not"),
        (
            r#"{"top_p": NaN}"#,
            "the request that starts here is not a JSON object: expected value, near `{\"top_p\": NaN}`",
        ),
        ("Hi", "expected a JSON object"),
    ] {
        let text = format!("{{\"prompt\": \"Hi\"}}\n\n{record}\n{{\"prompt\": \"Hi\"}}");
        let error = bodies(&text, Api::Chat, false).unwrap_err().to_string();
        assert!(
            error.contains(&format!("prompts: line 3: {complaint}")),
            "{error}"
        );
    }
    let error = bodies("[]", Api::Chat, false).unwrap_err();
    assert!(error.to_string().ends_with("holds no prompts"));
}

#[test]
fn a_conversation_that_would_fill_the_memory_is_refused() {
    for (turns, tool_bytes, most) in [(1001, 0, 1000), (100, 1 << 20, 63)] {
        let record = json!({"turns": vec!["A"; turns], "tools": "x".repeat(tool_bytes)});
        let error = bodies(&record.to_string(), Api::Chat, false).unwrap_err();
        let complaint = format!("line 1: it has {turns} turns, and may have {most}");
        assert!(error.to_string().ends_with(&complaint), "{error}");
    }
}

#[test]
fn damaged_records_never_panic() {
    let original = r#"{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"é"}},7]},"x"],"system":[1],"image":"a.gif","n":2}"#;
    let mut random = fastrand::Rng::with_seed(1);
    for api in Api::all().cycle().take(300) {
        let mut text = Vec::from_iter(original.chars());
        let at = random.usize(..text.len());
        text[at] = random
            .choice(b"0,:\"\\{}[]x")
            .map_or(' ', |it| char::from(*it));
        if let Err(error) = bodies(&String::from_iter(text), api, random.bool()) {
            assert!(error.to_string().contains("line 1"), "{error}");
        }
    }
}
