//! Replies of each API, whole, in pieces and broken.

use serde_json::{Value, json};

use super::*;
use crate::run::outcome::Usage;

const ROLE: &str =
    "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
const TOKEN: &str =
    "data: {\"choices\":[{\"delta\":{\"content\":\"é\"},\ndata: \"finish_reason\":null}]}\n\n";
const FINISH: &str =
    "data:{\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}],\"usage\":null}\n\n";
const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":5,\
                     \"prompt_tokens_details\":{\"cached_tokens\":4}}}\n\n";

fn read<T: AsRef<[u8]>>(
    streamed: bool,
    pieces: impl IntoIterator<Item = T>,
) -> Result<Outcome, Failure> {
    read_as(Api::Chat, streamed, pieces)
}

/// Piece `n` arrives after `n` seconds.
fn read_as<T: AsRef<[u8]>>(
    api: Api,
    streamed: bool,
    pieces: impl IntoIterator<Item = T>,
) -> Result<Outcome, Failure> {
    let (mut reader, mut outcome) = (Reader::new(streamed), Outcome::default());
    outcome.asked.api = api;
    for (piece, second) in pieces.into_iter().zip(0..) {
        let now = Duration::from_secs(second);
        reader.handle_bytes(piece.as_ref(), now, &mut outcome)?;
    }
    reader.handle_end(&mut outcome)?;
    Ok(outcome)
}

#[test]
fn the_first_token_is_the_first_event_with_content() {
    let outcome = read(true, [": ping\n\n", ROLE, TOKEN, "", TOKEN, FINISH, USAGE]).unwrap();
    assert_eq!(outcome.first_token(), Some(Duration::from_secs(2)));
    // The second event brought half of the five tokens, in two seconds.
    assert_eq!(outcome.per_token(), Some(Duration::from_millis(800)));
    assert_eq!(outcome.answer, "éé");
    assert_eq!(
        outcome.usage,
        Usage {
            prompt: Some(9),
            cached: Some(4),
            output: Some(5),
            reasoning: None
        }
    );
}

#[test]
fn line_endings_and_splits_make_no_difference() {
    for ending in ["\n", "\r\n", "\r"] {
        let stream = [ROLE, TOKEN, TOKEN, USAGE, "data: [DONE]\n"]
            .concat()
            .replace('\n', ending);
        for size in 1..=stream.len() {
            let outcome = read(true, stream.as_bytes().chunks(size)).unwrap();
            assert_eq!(
                (outcome.token_times.len(), outcome.usage.output),
                (2, Some(5))
            );
        }
    }
}

#[test]
fn a_stream_that_stops_anywhere_before_its_finish_is_cut() {
    let stream = [ROLE, TOKEN, FINISH].concat();
    for length in 0..stream.len() {
        assert_eq!(
            read(true, [&stream.as_bytes()[..length]])
                .unwrap_err()
                .cause,
            Cause::Cut
        );
    }
}

#[test]
fn under_status_200_only_a_completion_succeeds() {
    let aborted = FINISH.replace("stop", "abort");
    for done in ["data: [DONE]\n\n", "data: [DONE]"] {
        for (before, cause) in [
            (&*(TOKEN.to_owned() + &aborted), Cause::Cut),
            ("data: <html>\n\n", Cause::Malformed),
            ("", Cause::Malformed),
            (ROLE, Cause::Malformed),
            (USAGE, Cause::Malformed),
        ] {
            assert_eq!(read(true, [before, done]).unwrap_err().cause, cause);
        }
        assert_eq!(read(true, [FINISH, done]).unwrap().first_token(), None);
    }
    for (reply, cause) in [
        ("{}", Cause::Malformed),
        (&USAGE[5..], Cause::Malformed),
        (&aborted[5..], Cause::Cut),
    ] {
        assert_eq!(read(false, [reply]).unwrap_err().cause, cause);
    }
    let whole = USAGE.replace("[]", r#"[{"text":"x"}]"#);
    let outcome = read(false, [&whole[5..20], &whole[20..]]).unwrap();
    assert_eq!(outcome.output_tokens(), 5);
}

#[test]
fn each_engines_way_of_failing_is_an_error_with_its_message() {
    for (streamed, reply) in [
        (true, "error: {\"code\":500,\"message\":\"full\"}\n\n"),
        (true, "error: {\"code\":500,\"message\":\"full\"}"),
        (true, "data: {\"error\":{\"message\":\"full\"}}\n\n"),
        (true, "event: error\ndata: {\"message\":\"full\"}\n\n"),
        (
            true,
            "data: {\"object\":\"error\",\"message\":\"full\"}\n\n",
        ),
        (false, r#"{"object":"error","message":"full"}"#),
    ] {
        let failure = read(streamed, [reply]).unwrap_err();
        assert_eq!(failure.cause, Cause::ErrorEvent, "{reply}");
        assert!(failure.detail.contains("full"), "{reply}");
    }
}

#[test]
fn a_byte_order_mark_and_pings_make_no_difference() {
    let ping = "event: ping\ndata: 2023-04-16 12:00:00\n\n:\n\n";
    let stream = ["\u{FEFF}", TOKEN, ping, TOKEN, FINISH].concat();
    let outcome = read(true, stream.as_bytes().chunks(2)).unwrap();
    assert_eq!(outcome.token_times.len(), 2);
}

fn event(delta: &str) -> String {
    format!("data: {{\"choices\":[{{\"delta\":{delta}}}]}}\n\n")
}

#[test]
fn whatever_the_model_wrote_is_content() {
    for (delta, tokens) in [
        (r#"{"reasoning":"x"}"#, 1),
        (r#"{"reasoning_content":"x","content":null}"#, 1),
        (r#"{"refusal":"x"}"#, 1),
        (r#"{"tool_calls":[{"index":0}]}"#, 1),
        (r#"{"function_call":{"arguments":"x"}}"#, 1),
        (r#"{"content":null,"refusal":null,"tool_calls":[]}"#, 0),
    ] {
        let outcome = read(true, [&event(delta), FINISH]).unwrap();
        assert_eq!(outcome.token_times.len(), tokens, "{delta}");
    }
}

#[test]
fn reasoning_that_was_not_sent_does_not_speed_up_the_tokens_that_were() {
    let usage = "data: {\"usage\":{\"completion_tokens\":10,\
                 \"completion_tokens_details\":{\"reasoning_tokens\":8}}}\n\n";
    for (first, millis) in [(r#"{"content":"x"}"#, 1000), (r#"{"reasoning":"x"}"#, 200)] {
        let outcome = read(true, [&event(first), TOKEN, FINISH, usage]).unwrap();
        assert_eq!(outcome.per_token(), Some(Duration::from_millis(millis)));
        assert_eq!(outcome.output_tokens(), 10);
    }
}

#[test]
fn the_tokens_of_the_first_event_took_no_part_of_the_time_after_it() {
    let usage = "data: {\"usage\":{\"completion_tokens\":60}}\n\n";
    for (sizes, seconds_a_token) in [([20, 20, 20], 2.0 / 40.0), ([1, 30, 29], 2.0 / 59.0)] {
        let events = sizes.map(|size| event(&json!({"content": " word".repeat(size)}).to_string()));
        let outcome = read(true, events.iter().map(|it| &**it).chain([FINISH, usage])).unwrap();
        assert!((outcome.per_token().unwrap().as_secs_f64() - seconds_a_token).abs() < 1e-6);
    }
}

fn stream(api: Api, events: &[Value]) -> Result<Outcome, Failure> {
    let written = |it: &Value| format!("event: {}\ndata: {it}\n\n", it["type"].as_str().unwrap());
    read_as(api, true, events.iter().map(written))
}

/// Nine tokens went in, of which four were cached, and `Hi you` came out.
#[track_caller]
fn assert_is_greeting(outcome: Result<Outcome, Failure>, first_token: Option<u64>) {
    let outcome = outcome.unwrap();
    let Usage {
        prompt,
        cached,
        output,
        ..
    } = outcome.usage;
    assert_eq!([prompt, cached, output], [9, 4, 3].map(Some));
    assert_eq!(outcome.first_token(), first_token.map(Duration::from_secs));
    assert_eq!(outcome.answer, "Hi you");
}

#[test]
fn the_messages_api_is_read_with_its_cached_tokens_and_its_failures() {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 3});
    let delta = |delta| json!({"type": "content_block_delta", "delta": delta});
    let stop = |reason| json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 3}});
    let mut events = vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}),
        delta(json!({"thinking": "Hm"})),
        delta(json!({"text": "Hi"})),
        delta(json!({"text": " you"})),
        json!({"type": "message_stop"}),
        stop(json!("end_turn")),
    ];
    assert_is_greeting(stream(Api::Messages, &events), Some(2));
    let whole = json!({"type": "message", "content": [{"text": "Hi you"}], "stop_reason": "max_tokens", "usage": usage});
    assert_is_greeting(read_as(Api::Messages, false, [whole.to_string()]), None);
    for (last, cause) in [
        (stop(Value::Null), Cause::Cut),
        (
            json!({"type": "error", "error": {"type": "overloaded_error"}}),
            Cause::ErrorEvent,
        ),
    ] {
        events[6] = last;
        assert_eq!(stream(Api::Messages, &events).unwrap_err().cause, cause);
    }
}

#[test]
fn the_responses_api_is_read_with_its_cached_tokens_and_its_failures() {
    let response = |status| {
        json!({"object": "response", "status": status, "error": null,
            "output": [{"content": [{"type": "reasoning_text", "text": "Hm"}, {"type": "output_text", "text": "Hi you"}]}],
            "usage": {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 3}})
    };
    let about =
        |kind, status| json!({"type": format!("response.{kind}"), "response": response(status)});
    let events = |last| {
        let delta = |text| json!({"type": "response.output_text.delta", "delta": text});
        [
            about("created", "in_progress"),
            delta("Hi"),
            delta(" you"),
            last,
        ]
    };
    for status in ["completed", "incomplete"] {
        assert_is_greeting(
            stream(Api::Responses, &events(about(status, status))),
            Some(1),
        );
        assert_is_greeting(
            read_as(Api::Responses, false, [response(status).to_string()]),
            None,
        );
    }
    for (kind, status, cause) in [
        ("failed", "failed", Cause::ErrorEvent),
        ("completed", "cancelled", Cause::Cut),
        ("in_progress", "in_progress", Cause::Cut),
    ] {
        let failure = stream(Api::Responses, &events(about(kind, status))).unwrap_err();
        assert_eq!(failure.cause, cause);
    }
}

#[test]
fn embeddings_need_a_vector_and_every_api_its_own_kind_of_reply() {
    let reply = r#"{"data":[{"embedding":[0.5]}],"usage":{"prompt_tokens":9}}"#;
    let usage = read_as(Api::Embeddings, false, [reply]).unwrap().usage;
    assert_eq!((usage.prompt, usage.output), (Some(9), Some(0)));
    for api in Api::all() {
        for (reply, cause) in [
            (r#"{"data":[]}"#, Cause::Malformed),
            ("[]", Cause::Malformed),
            (r#"{"error":{"message":"full"}}"#, Cause::ErrorEvent),
        ] {
            assert_eq!(read_as(api, false, [reply]).unwrap_err().cause, cause);
        }
    }
}
