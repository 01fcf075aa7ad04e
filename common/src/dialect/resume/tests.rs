use serde_json::{Value, json};

use super::*;
use crate::dialect::Api;

fn said(reasoning: &str, text: &str) -> Said {
    let (reasoning, text) = (reasoning.into(), text.into());
    Said { reasoning, text }
}

/// The request that goes on after `Hi` and five tokens.
fn further(api: Api, body: Value) -> Result<Value, Obstacle> {
    let body = body.to_string();
    let further = Resumable::parse(api, body.as_bytes())?.further(&said("", "Hi"), 5, false)?;
    Ok(serde_json::from_slice(&further).unwrap())
}

fn chat_with(key: &str, value: Value) -> Result<Value, Obstacle> {
    let mut body = json!({"messages": [{"role": "user", "content": "?"}]});
    body[key] = value;
    further(Api::Chat, body)
}

#[test]
fn fields_that_a_new_request_would_get_wrong_rule_it_out() {
    use Obstacle::*;
    for (key, harmless, harmful, obstacle) in [
        ("n", json!(1), json!(2), Choices),
        ("best_of", json!(null), json!("2"), Choices),
        ("seed", json!(-1), json!(0), Seed),
        ("logprobs", json!(false), json!(0), Logprobs),
        ("echo", json!(false), json!(true), Logprobs),
        ("grammar", json!(""), json!("root ::= x"), Grammar),
        ("json_schema", json!(null), json!({}), Grammar),
        ("tool_choice", json!("auto"), json!("required"), Grammar),
        (
            "tool_choice",
            json!({"type": "auto"}),
            json!({"type": "function"}),
            Grammar,
        ),
        (
            "response_format",
            json!({"type": "text"}),
            json!({"type": "json_object"}),
            Grammar,
        ),
        (
            "text",
            json!({"verbosity": "low"}),
            json!({"format": {"type": "json_schema"}}),
            Grammar,
        ),
        ("max_tokens", json!(100), json!(100.0), Request),
        ("min_tokens", json!(null), json!("9"), Request),
        ("include_reasoning", json!(true), json!(false), Reasoning),
        ("previous_response_id", json!(null), json!("a"), Stored),
        ("add_generation_prompt", json!(true), json!(false), Request),
        ("continue_final_message", json!(false), json!(true), Request),
    ] {
        assert!(chat_with(key, harmless).is_ok(), "{key}");
        assert_eq!(chat_with(key, harmful), Err(obstacle), "{key}");
    }
}

#[test]
fn what_is_not_changed_stays_as_its_client_wrote_it() {
    let tools = r#"[{"z":1, "a":0.10000000000000000001}]"#;
    let user = r#"{"role":"user","content":"\u00e9"}"#;
    let body = format!(r#"{{"tools":{tools},"x":123456789012345678901234,"messages":[{user}]}}"#);
    let request = Resumable::parse(Api::Chat, body.as_bytes()).unwrap();
    let further = request.further(&said("Hm", "Hi"), 2, false).unwrap();
    let expected = format!(
        r#"{{"add_generation_prompt":false,"continue_final_message":true,"messages":[{user},{}],"tools":{tools},"x":123456789012345678901234}}"#,
        r#"{"content":"Hi","reasoning":"Hm","reasoning_content":"Hm","role":"assistant"}"#
    );
    assert_eq!(String::from_utf8(further).unwrap(), expected);
}

#[test]
fn limits_shrink_by_what_has_been_used() {
    for (key, given, left) in [
        ("max_tokens", 8, 3),
        ("max_completion_tokens", 5, 1),
        ("n_predict", -1, -1),
        ("min_tokens", 4, 0),
    ] {
        assert_eq!(chat_with(key, json!(given)).unwrap()[key], left);
    }
}

#[test]
fn a_completion_needs_one_text_and_a_known_limit() {
    let complete = |prompt| further(Api::Completions, json!({"prompt": prompt, "max_tokens": 9}));
    assert_eq!(complete(json!("a ")).unwrap()["prompt"], "a Hi");
    assert_eq!(complete(json!(["a"])).unwrap()["prompt"], "aHi");
    assert_eq!(complete(json!(["a", "b"])), Err(Obstacle::Choices));
    assert_eq!(complete(json!([1, 2])), Err(Obstacle::Request));

    let unlimited = Resumable::parse(Api::Completions, br#"{"prompt":"a"}"#).unwrap();
    let after = |used| unlimited.further(&said("", "b"), used, false);
    assert!(unlimited.may_end_by_default(16) && !unlimited.may_end_by_default(17));
    assert_eq!(after(17).unwrap(), br#"{"max_tokens":null,"prompt":"ab"}"#);
}

#[test]
fn a_clients_own_prefill_grows_if_every_engine_would_have_continued_it() {
    let prefilled = |content| json!({"messages": [{"role": "assistant", "content": content}]});
    let mut chat = prefilled(json!("Oh "));
    assert_eq!(further(Api::Chat, chat.clone()), Err(Obstacle::Request));
    chat["continue_final_message"] = true.into();
    assert_eq!(
        further(Api::Chat, chat).unwrap()["messages"],
        prefilled(json!("Oh Hi"))["messages"]
    );
    let blocks = |text| prefilled(json!([{"type": "text", "text": text}]));
    assert_eq!(
        further(Api::Messages, blocks("Oh")).unwrap()["messages"],
        blocks("OhHi")["messages"]
    );
}

#[test]
fn a_response_goes_on_from_an_item_in_progress_unless_it_was_to_be_stored() {
    let body = further(Api::Responses, json!({"input": "?"})).unwrap();
    assert_eq!(body["input"][0], json!({"role": "user", "content": "?"}));
    assert_eq!(body["input"][1]["status"], "in_progress");
    assert_eq!(body["input"][1]["content"][0]["text"], "Hi");
    let stored = further(Api::Responses, json!({"input": "?", "store": true}));
    assert_eq!(stored, Err(Obstacle::Stored));
}

#[test]
fn events_that_are_not_plain_text_rule_it_out() {
    use Obstacle::*;
    let delta = |delta| json!({"choices": [{"delta": delta}]});
    let block = |kind| json!({"type": "content_block_start", "content_block": {"type": kind}});
    let item = |kind| json!({"type": "response.output_item.added", "item": {"type": kind}});
    for (api, event, obstacle) in [
        (Api::Chat, delta(json!({"tool_calls": [{}]})), ToolCall),
        (Api::Chat, delta(json!({"audio": {}})), Format),
        (Api::Chat, json!({"choices": [{"index": 1}]}), Choices),
        (Api::Chat, json!({"choices": [{"logprobs": {}}]}), Logprobs),
        (Api::Messages, block("tool_use"), ToolCall),
        (Api::Messages, block("thinking"), Reasoning),
        (Api::Responses, item("function_call"), ToolCall),
        (Api::Responses, item("reasoning"), Reasoning),
    ] {
        assert_eq!(Reading::of(api, &event).kind, Kind::Foreign(obstacle));
    }
    let plain = delta(json!({"content": "a", "tool_calls": [], "refusal": null}));
    assert_eq!(Reading::of(Api::Chat, &plain).text, "a");
}

#[test]
fn abilities_keep_their_numbers() {
    let abilities: Abilities = serde_json::from_str("1105").unwrap();
    assert!(abilities.covers(Abilities::text_in(Api::Chat) | Abilities::REASONING));
    let names = Vec::from_iter(abilities.names());
    assert_eq!(names, ["chat", "reasoning", "tokenize"]);
}

#[test]
fn half_a_surrogate_pair_in_a_prompt_is_passed_on_or_is_an_obstacle() {
    for (api, body, is_passed) in [
        (Api::Responses, r#"{"input":"\ud800"}"#, true),
        (Api::Responses, r#"{"input":[{"content":"\ud800"}]}"#, true),
        (Api::Chat, r#"{"messages":[{"content":"\ud800"}]}"#, true),
        (Api::Completions, r#"{"prompt":"\ud800"}"#, false),
        (
            Api::Messages,
            r#"{"messages":[{"role":"assistant","content":"\ud800"}]}"#,
            false,
        ),
    ] {
        let request = Resumable::parse(api, body.as_bytes()).unwrap();
        let further = request.further(&said("", "Hi"), 1, false);
        let has_it = further.map(|it| String::from_utf8(it).unwrap().contains(r#""\ud800""#));
        assert_eq!(has_it, is_passed.then_some(true).ok_or(Obstacle::Request));
    }
}
