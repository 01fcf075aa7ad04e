use std::time::UNIX_EPOCH;

use serde_json::json;

use super::*;

fn listed(id: &str, context: u32) -> ListedModel<'_> {
    ListedModel {
        id,
        created: UNIX_EPOCH,
        context,
    }
}

#[test]
fn a_context_is_given_only_if_it_is_known() {
    let entry = |sdk: Sdk, context| sdk.model(&listed("m", context));
    assert_eq!(entry(Sdk::OpenAi, 4096)["max_model_len"], 4096);
    assert_eq!(entry(Sdk::OpenAi, 0).get("max_model_len"), None);
    assert_eq!(entry(Sdk::Anthropic, 4096)["max_input_tokens"], 4096);
    assert_eq!(entry(Sdk::Anthropic, 0)["max_input_tokens"], Value::Null);
}

#[test]
fn anthropics_list_is_paged_in_both_directions() {
    let models = ["a", "b", "d", "e"].map(|id| listed(id, 0));
    for (after, before, limit, expected) in [
        (None, None, None, json!(["a", "e", false])),
        (None, None, Some(3), json!(["a", "d", true])),
        (Some("b"), None, Some(2), json!(["d", "e", false])),
        (Some("c"), None, Some(1), json!(["d", "d", true])),
        (Some("e"), None, Some(1), json!([null, null, false])),
        (None, Some("e"), Some(2), json!(["b", "d", true])),
        (None, Some("b"), Some(2), json!(["a", "a", false])),
    ] {
        let page = Page {
            after,
            before,
            limit,
        };
        let list = Sdk::Anthropic.models(&models, page);
        let got = json!([list["first_id"], list["last_id"], list["has_more"]]);
        assert_eq!(got, expected, "{page:?}");
    }
}

#[test]
fn any_error_body_becomes_one_event_with_its_message() {
    for (body, message) in [
        (
            "{\"error\": {\n\"message\": \"a\\nb\", \"code\": 400}}",
            "a\nb",
        ),
        (
            r#"{"type":"error","error":{"type":"x","message":"a"}}"#,
            "a",
        ),
        (r#"{"error":"a","hint":"b"}"#, "a (b)"),
        (r#"{"object":"error","message":"a"}"#, "a"),
        (r#"{"detail":"a"}"#, "a"),
        (r#"{"error":{}}"#, r#"status 400: {"error":{}}"#),
        ("<p>\n\na</p>\n", "status 400: <p>\n\na</p>"),
    ] {
        for (api, start) in [
            (Api::Chat, "data: "),
            (Api::Completions, "data: "),
            (Api::Responses, "event: error\ndata: "),
            (Api::Messages, "event: error\ndata: "),
        ] {
            let event = error_event(api, 400, body.as_bytes(), None);
            let data = event.strip_prefix(start).unwrap().strip_suffix("\n\n");
            let data = data.filter(|data| !data.contains('\n')).unwrap();
            let data: Value = serde_json::from_str(data).unwrap();
            assert_eq!(data["error"]["message"], message, "{event}");
            assert_eq!(data["type"] == "error", start != "data: ", "{event}");
            assert_eq!(data["message"] == message, api == Api::Responses);
        }
    }
}

#[test]
fn a_429_has_the_type_that_each_vendor_gives_it() {
    let kind = |sdk: Sdk, code| {
        let error = ErrorReply {
            status: 429,
            code,
            error: "",
            hint: "",
            request_id: None,
        };
        sdk.error(&error)["error"]["type"].take()
    };
    assert_eq!(kind(Sdk::OpenAi, "key_rate_exceeded"), "requests");
    assert_eq!(kind(Sdk::OpenAi, "token_budget_exceeded"), "tokens");
    assert_eq!(
        kind(Sdk::Anthropic, "token_budget_exceeded"),
        "rate_limit_error"
    );
}
