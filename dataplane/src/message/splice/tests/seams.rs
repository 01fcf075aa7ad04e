//! What a client has at a cut, and which legs may follow that.

use super::*;

fn chat_after(texts: &[&str]) -> (Head, Cut) {
    let request = json!({"messages": [{"role": "user", "content": "?"}], "stop": ["END"]});
    let mut head = Head::new(Api::Chat, &request);
    head.feed(chunks("content", texts), false);
    let cut = head.cut().unwrap().unwrap();
    (head, cut)
}

#[test]
fn a_leg_that_begins_anew_or_in_the_wrong_field_is_not_joined() {
    let (_, cut) = chat_after(&["Once upon", " a time, there"]);
    let opening = |field, texts: &[&str]| Opening::of(&cut, chunks(field, texts).as_bytes());
    assert_eq!(opening("content", &[" was"]), Opening::Right);
    assert_eq!(opening("content", &["Once upon"]), Opening::Undecided);
    assert_eq!(opening("content", &["Once", " more"]), Opening::Right);
    let again = ["Once upon a", " time, there was"];
    assert_eq!(opening("content", &again), Opening::Wrong);
    assert_eq!(opening("reasoning", &[" was"]), Opening::Wrong);
    let ended = chunks("content", &["Once upon"]) + "data: [DONE]\n\n";
    assert_eq!(Opening::of(&cut, ended.as_bytes()), Opening::Wrong);
}

#[test]
fn a_stop_string_across_the_seam_ends_the_answer() {
    let (mut head, mut cut) = chat_after(&["The", " E"]);
    let opening = |texts: &[&str]| Opening::of(&cut, chunks("content", texts).as_bytes());
    assert_eq!(opening(&["N"]), Opening::Undecided);
    assert_eq!(opening(&["N", "T"]), Opening::Right);
    assert_eq!(opening(&["N", "D."]), Opening::Stopped("END".into()));

    cut.stopped_by = Some("END".into());
    assert_eq!(head.further(&cut)["max_tokens"], 1);
    head.splice.join(cut);
    let ending = |reason| {
        format!(
            "data: {}\n\n",
            json!({"choices": [{"finish_reason": reason}]})
        )
    };
    head.feed(chunks("content", &["N"]) + &ending("length"), true);
    assert_eq!(
        head.text(),
        chunks("content", &["The", " E"]) + &ending("stop")
    );
}

#[test]
fn a_leg_is_joined_only_if_it_repeats_the_white_space_at_the_seam() {
    for (old, new, expected) in [
        ("a\n", ["\n", "\nb"], Ok("a\n\nb")),
        ("a \n", [" ", "\n b"], Ok("a \n b")),
        ("\n", ["b", " c"], Ok("\nb c")),
        ("a\n    ", ["\n", "  "], Err(Opening::Undecided)),
        ("a\n    ", ["\n", "b()"], Err(Opening::Diverged)),
        ("is ", ["n't", " it"], Err(Opening::Diverged)),
    ] {
        let ((mut head, cut), new) = (chat_after(&[old]), chunks("content", &new));
        let joined = match Opening::of(&cut, new.as_bytes()) {
            Opening::Right => {
                head.splice.join(cut);
                head.feed(new, false);
                Ok(read(head.text())[0]["text"].take())
            }
            other => Err(other),
        };
        assert_eq!(joined, expected.map(Value::from), "{old:?}");
    }
}

#[test]
fn white_space_waits_for_the_next_word_so_that_any_leg_can_follow() {
    let (mut head, cut) = chat_after(&["if", " x", ":\n", "    "]);
    assert_eq!(head.text(), chunks("content", &["if", " x"]));
    let other = chunks("content", &[" and", "\n", "\t", "y"]);
    assert_eq!(Opening::of(&cut, other.as_bytes()), Opening::Right);
    head.splice.join(cut);
    head.feed(&other, false);
    assert_eq!(head.text(), chunks("content", &["if", " x"]) + &other);

    // It waits only so long, and not in a stream that cannot move.
    let many = [&["a"], &["\n"; MAX_LOOKAHEAD + 1][..]].concat();
    assert_eq!(chat_after(&many).0.text(), chunks("content", &many));
    let (mut head, _) = chat_after(&["a", "\n"]);
    head.client.extend(&*head.splice.give_up(Obstacle::Memory));
    assert_eq!(head.text(), chunks("content", &["a", "\n"]));
}

#[test]
fn with_a_stop_string_and_no_sampling_the_last_word_is_said_again() {
    let cut_after = |field, texts: &[&str], temperature: f64| {
        let request = json!({"messages": [{"role": "user"}], "stop": "END", "max_tokens": 9,
            "temperature": temperature});
        let mut head = Head::new(Api::Chat, &request);
        head.feed(chunks(field, texts), false);
        let cut = head.cut().unwrap().unwrap();
        (head, cut)
    };
    let opening = |cut: &Cut, texts: &[&str]| Opening::of(cut, chunks("content", texts).as_bytes());
    let (mut head, mut cut) = cut_after("content", &["T", "he c", "api"], 0.0);
    let further = head.further(&cut);
    assert_eq!(further["messages"][1]["content"], "The");
    assert_eq!(further["max_tokens"], 8);
    assert_eq!(opening(&cut, &[" ca"]), Opening::Undecided);
    assert_eq!(opening(&cut, &[" ca", "pital"]), Opening::Right);
    assert_eq!(opening(&cut, &[" city"]), Opening::Diverged);
    let ended = |texts: &[&str]| {
        let leg = chunks("content", texts) + "data: [DONE]\n\n";
        Opening::of(&cut, leg.as_bytes())
    };
    assert_eq!(ended(&[]), Opening::Diverged);
    assert_eq!(ended(&[" ca"]), Opening::Diverged);
    assert_eq!(ended(&[" capi"]), Opening::Right);
    head.splice.join(cut.clone());
    head.feed(chunks("content", &[" ca", "pital", " is"]), false);
    assert_eq!(read(head.text())[0]["text"], "The capital is");

    cut.keep_last_word();
    assert_eq!(
        (&*cut.said.text, opening(&cut, &["x"])),
        ("The capi", Opening::Right)
    );
    assert_eq!(
        cut_after("content", &["The capi"], 0.7).1.said.text,
        "The capi"
    );
    for field in ["content", "reasoning"] {
        let (_, cut) = cut_after(field, &["Th"], 0.0);
        assert!(!cut.has_begun() && opening(&cut, &["A"]) == Opening::Diverged);
    }
    let (_, cut) = cut_after("content", &["Th"], 0.0);
    let reasons = chunks("reasoning", &["Hm"]);
    assert_eq!(Opening::of(&cut, reasons.as_bytes()), Opening::Diverged);

    // A last word of many events is no part of the guess, until it is kept.
    let (head, mut cut) = cut_after("content", &["See", " a", ".", "b", "/", "c"], 0.0);
    assert_eq!(head.further(&cut)["otela_tally"]["likely"], 1);
    assert!(cut.keep_last_word() && !cut.keep_last_word());
    assert_eq!(head.further(&cut)["otela_tally"]["likely"], 6);
}

#[test]
fn a_completion_without_a_limit_moves_after_16_tokens_however_few_its_words() {
    for (tokens, expected) in [(16, Err(Obstacle::Request)), (17, Ok(()))] {
        let mut head = Head::new(Api::Completions, &json!({"prompt": "?", "stop": "END"}));
        let event = json!({"choices": [{"text": "語", "finish_reason": null}]});
        head.feed(format!("data: {event}\n\n").repeat(tokens), false);
        let cut = head.cut().unwrap().unwrap();
        let request = Resumable::parse(Api::Completions, &head.request).unwrap();
        assert_eq!(cut.further(&request).map(drop), expected);
    }
}
